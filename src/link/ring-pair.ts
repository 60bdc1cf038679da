import { Buffer } from 'node:buffer';
import { addon, type Handle } from '../addon/addon.js';
import { endSlice } from '../loop/pump.js';
import type { Segment } from '../memory/segment.js';
import { blockStart } from '../protocol/peer-layout.js';

/** One direction's memory, with two ways to reach it. */
export class RingMemory {
  readonly bytes: Buffer;
  readonly words: Int32Array;

  constructor(
    private readonly segment: Segment,
    private readonly offset: number,
    readonly blocks: number,
  ) {
    this.bytes = Buffer.from(segment.view(offset, blockStart(blocks)));
    this.words = new Int32Array(this.bytes.buffer);
  }

  discard(block: number): void {
    this.segment.discard(this.offset + blockStart(block), blockStart(block + 1) - blockStart(block));
  }
}

/** How many blocks each end's inbound ring has. */
export interface RingSizes {
  readonly dialler: number;
  readonly listener: number;
}

/** What a ring link holds: one segment with a ring each way, and its end of a socket on which each end rings the other. */
export class RingPair {
  readonly inbound: RingMemory;
  readonly outbound: RingMemory;
  /** Whether the peer is a runtime of this thread, which cannot hear its bell while the thread polls. */
  sameThread = false;
  private silent = false;

  constructor(
    private readonly segment: Segment,
    readonly bell: Handle,
    sizes: RingSizes,
    dialled: boolean,
  ) {
    const diallers = new RingMemory(segment, 0, sizes.dialler);
    const listeners = new RingMemory(segment, blockStart(sizes.dialler), sizes.listener);
    [this.inbound, this.outbound] = dialled ? [diallers, listeners] : [listeners, diallers];
  }

  static bytesFor({ dialler, listener }: RingSizes): number {
    return blockStart(dialler) + blockStart(listener);
  }

  ringPeer(): void {
    if (!this.silent) addon().ring(this.bell);
    if (this.sameThread) endSlice();
  }

  closeBell(): void {
    this.silent = true;
    addon().release(this.bell);
  }

  close(): void {
    this.closeBell();
    this.segment.end();
  }
}
