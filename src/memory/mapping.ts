import { addon, type NativeMapping } from '../addon/addon.js';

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

  view(offset: number = 0, length: number = this.size): ArrayBuffer {
    return addon().view(this.handle, offset, length);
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
