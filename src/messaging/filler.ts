import { Buffer } from 'node:buffer';
import { resized, slice } from '../base/bytes.js';
import type { Connection } from '../connection/connection.js';
import { Memory, type Sender } from '../connection/sender.js';
import { userView } from '../memory/loan.js';
import { Fate } from '../memory/segment.js';
import { INLINE_BYTES } from '../transport/frames.js';
import type { Fill } from '../transport/transport.js';

/** Finds the memory in which user code writes a message: the peer's ring, a segment, or else some that is then copied. */
export class Filler {
  /** For small messages. It shows only this peer's. */
  private scratch: Buffer | undefined = undefined;

  constructor(
    private readonly connection: Connection,
    private readonly sender: Sender,
    private readonly sendCopy: (data: Uint8Array, tag: number) => boolean,
  ) {}

  /** The sender must be ready. Returns false if `fill` has closed the connection. */
  send(size: number, fill: Fill, tag: number): boolean {
    const result = this.sender.fillNow(size, tag, fill);
    if (result === true) return !this.connection.ended;
    if (result) return this.sendCopy(result, tag);
    return size <= INLINE_BYTES ? this.fillScratch(size, fill, tag) : this.fillLarge(size, fill, tag);
  }

  private fillScratch(size: number, fill: Fill, tag: number): boolean {
    const scratch = this.scratch && this.scratch.length >= size ? this.scratch : Buffer.alloc(2 * size);
    // `fill` may send too.
    this.scratch = undefined;
    const sent = this.fillAndCopy(slice(scratch, 0, size), fill, tag);
    this.scratch = scratch;
    return sent;
  }

  private fillLarge(size: number, fill: Fill, tag: number): boolean {
    const claim = this.connection.multiplexer.loans.stage(size);
    if (!claim) return this.fillAndCopy(Buffer.alloc(size), fill, tag);
    let queued = false;
    try {
      fill(userView(claim));
      if (claim.length !== size) throw resized('data');
      queued = !this.connection.refusal;
      if (queued) this.sender.send(claim, tag, '', Memory.Read, () => claim.end(Fate.Reuse));
      return queued;
    } finally {
      if (!queued) claim.end(Fate.Reuse);
    }
  }

  private fillAndCopy(data: Buffer, fill: Fill, tag: number): boolean {
    const size = data.length;
    fill(data);
    if (data.length !== size) throw resized('data');
    return this.sendCopy(data, tag);
  }
}
