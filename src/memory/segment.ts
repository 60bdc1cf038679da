import { addon, type Handle, type NativeSegment } from '../addon/addon.js';
import { allocatePages } from './pages.js';
import type { PoolReaders } from './readers.js';

/** What becomes of a segment when a claim on it ends. Of several, the highest counts. */
export const enum Fate {
  /** Nobody is reading it any more. */
  Reuse = 0,
  /** Another process may still be reading it, so it must never be written again. */
  Drop = 1,
  /** The same, but that process may be this one, so the pages stay until the collector takes them. */
  Leave = 2,
}

/** A peer that has mapped a segment. */
export interface Dependant {
  /** Who that is, while it holds a claim on the segment. */
  readonly holder: Holder | undefined;
  onSegmentEnded(): void;
}

/** A process that may hold loans. */
export interface Holder {
  readonly remoteAddress: string;
  readonly name?: string | undefined;
  readonly pid?: number | undefined;
}

/**
 * The one kind of memory that processes share: a loan's, a pair of rings', a region's or a board's. Its addresses stay valid
 * for as long as any view of it exists. Without `native` it is private, and its bytes travel like any others.
 */
export class Segment {
  readonly dependants = new Set<Dependant>();
  /** The connections of other users to which it has been offered. A mapping cannot be taken back. */
  readonly outsiders = new Set<object>();
  /** Made ahead for its next loans, and all of one length. */
  readonly views: Buffer[] = [];
  /** Those of its pool, if this process has lent it. */
  readers: PoolReaders | undefined = undefined;
  /** Whether what this process writes stays here, because others read the same file. */
  copyOnWrite = false;
  private buffer: ArrayBufferLike | undefined = undefined;

  constructor(
    readonly size: number,
    private native?: NativeSegment,
    private readonly forLoans: boolean = false,
  ) {}

  /** Zeroed pages, which exist only once they are touched. `readers` are given for a loan's. */
  static create(size: number, readers?: PoolReaders): Segment {
    const native = addon().createSegment(size, readers !== undefined, readers?.readOnly === true);
    if (!native)
      throw new Error('there is no descriptor to spare for shared memory (ulimit -n), or ulimit -f forbids it');
    return Object.assign(new Segment(size, native, readers !== undefined), { readers });
  }

  /** Maps the oldest file that has come over a socket, which must have this size. */
  static receive(socket: Handle, size: number): Segment {
    const native = addon().takeSegment(socket);
    const segment = new Segment(native.size, native);
    if (segment.size === size) return segment;
    segment.end();
    throw new Error(`the peer passed ${segment.size} bytes of memory, in place of ${size}`);
  }

  /** What lets another process map it, or -1. */
  get fd(): number {
    return this.native?.fd ?? -1;
  }

  /** User code gets only what `lend` makes of it. */
  get memory(): ArrayBufferLike {
    this.buffer ??= this.native ? this.view(0, this.size) : allocatePages(this.size).buffer;
    return this.buffer;
  }

  view(offset: number, length: number): ArrayBuffer {
    return addon().view(this.handle, offset, length, this.forLoans);
  }

  /** For a peer's region: another mapping of it, which lasts. Call once. */
  viewRegion(): SharedArrayBuffer | undefined {
    return addon().viewRegion(this.handle);
  }

  /** Whether its first bytes may differ from the file's. */
  diverges(length: number): boolean {
    return this.copyOnWrite && addon().written(this.handle, length);
  }

  /** Makes those the file's again. */
  revert(length: number): void {
    addon().revert(this.handle, length);
  }

  /** The same as `fd`, for an engine to have. */
  file(): Handle {
    return addon().fileOf(this.handle);
  }

  /** Call once all who should have mapped it. */
  closeFile(): void {
    addon().closeFile(this.handle);
  }

  /** Gives some pages back. They then read as zeros, in every process. */
  discard(offset: number, length: number): void {
    addon().discard(this.handle, offset, length);
  }

  /** Unless it is left, its memory goes now, without waiting for the collector. Views then show zeros. */
  end(fate: Fate = Fate.Drop): void {
    for (const dependant of this.dependants) dependant.onSegmentEnded();
    if (!this.native) return;
    this.closeFile();
    if (fate !== Fate.Leave) addon().retire(this.handle);
    addon().release(this.handle);
    this.native = undefined;
  }

  /** Only until it ends. */
  get handle(): Handle {
    return (this.native as NativeSegment).handle;
  }
}
