import { addon, type Handle, type NativeSegment } from '../addon/addon.js';
import { BufferView } from '../base/bytes.js';
import { allocatePages } from './pages.js';
import type { PathCounts } from './paths.js';
import { ownCopy, SLAB_BYTES } from './slab.js';

/** What becomes of a segment when a claim on it ends. */
export const enum Fate {
  /** Nobody is reading it any more. */
  Reuse = 0,
  /** Another process may still be reading it, so it must never be written again. */
  Drop = 1,
  /** The same, but that process may be this one, so the pages stay until the collector takes them. */
  Leave = 2,
}

/**
 * The one kind of memory that processes share: a loan's, a pair of rings', a region's or a board's. Its addresses stay valid
 * for as long as any view of it exists. Without `native` it is private, and its bytes travel like any others.
 */
export class Segment {
  /** Each is called when the segment ends. */
  readonly dependants = new Set<() => void>();
  /** Cleared for one that is being copied only because something was short. A pool does not keep it. */
  reusable = true;
  private buffer: ArrayBufferLike | undefined = undefined;

  /** A loan's `readers` stand for those who may ever map it. */
  constructor(
    readonly size: number,
    private native?: NativeSegment,
    readonly readers?: object,
  ) {}

  /** Zeroed pages, which exist only once they are touched. */
  static create(size: number, readers?: object): Segment {
    const native = addon().createSegment(size, readers !== undefined);
    if (!native)
      throw new Error('there is no descriptor to spare for shared memory (ulimit -n), or ulimit -f forbids it');
    return new Segment(size, native, readers);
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
    return addon().view(this.handle, offset, length, this.readers !== undefined);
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
    for (const onEnd of this.dependants) onEnd();
    if (!this.native) return;
    this.closeFile();
    if (fate !== Fate.Leave) addon().retire(this.handle);
    addon().release(this.handle);
    this.native = undefined;
  }

  private get handle(): Handle {
    return (this.native as NativeSegment).handle;
  }
}

/** A message's bytes in a segment, and the sole right to them. Users never see one: they get a Loan, or a copy. */
export class Claim extends BufferView {
  /** Those of the connection on which it came. */
  paths: PathCounts | undefined = undefined;
  /** Undefined once the claim has ended, or has passed to a peer. */
  private onEnd: ((fate: Fate) => void) | undefined;

  constructor(
    readonly segment: Segment,
    size: number,
    onEnd: (fate: Fate) => void,
  ) {
    super(segment.memory, 0, size);
    this.onEnd = onEnd;
  }

  /** Makes `end` do nothing, and returns what it would have called. */
  pass(): (fate: Fate) => void {
    const onEnd = this.onEnd as (fate: Fate) => void;
    this.onEnd = undefined;
    return onEnd;
  }

  end(fate: Fate): void {
    if (this.onEnd) this.pass()(fate);
  }
}

/** A received message, as one that its reader owns for good. */
export function owned(data: Buffer): Buffer {
  return data instanceof Claim ? copyOut(data) : data;
}

function copyOut(claim: Claim): Buffer {
  const data = ownCopy(claim);
  if (claim.length > SLAB_BYTES && claim.paths) claim.paths.copied += claim.length;
  claim.end(Fate.Reuse);
  return data;
}
