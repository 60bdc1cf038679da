import { addon, type NativeMapping } from './addon.js';

const OWNER = Symbol('mapping');

/** Memory that other processes map too. Its addresses stay valid for as long as any view of it exists. */
export class Mapping {
  readonly size: number;
  /** What lets another process map it, for as long as the process that allocated it keeps it registered. */
  readonly key: Buffer;
  private readonly handle: unknown;

  constructor({ size, key, handle }: NativeMapping) {
    this.size = size;
    this.key = key;
    this.handle = handle;
  }

  /** A new ArrayBuffer, which can be revoked by itself. */
  view(offset: number = 0, length: number = this.size): ArrayBuffer {
    // Node's thread pool may still be reading a revoked one, and then holds only this object.
    return Object.defineProperty(addon().view(this.handle, offset, length), OWNER, { value: this.handle });
  }

  /** Makes the key useless. The memory stays. */
  unregister(): void {
    addon().unregister(this.handle);
  }

  /** Gives the memory back now, without waiting for the collector. Views then show zeros. */
  retire(): void {
    addon().retire(this.handle);
  }
}

/** Empties a view, and all that were made from it. */
export function revoke(view: ArrayBuffer | undefined): void {
  if (view?.byteLength) addon().detach(view);
}
