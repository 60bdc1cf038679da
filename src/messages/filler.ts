import { Buffer } from 'node:buffer';
import { BufferView } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import type { Connection } from '../channel/connection.js';
import { ignore, type Sender } from '../channel/sender.js';
import type { Fill } from '../link/transport.js';
import { isThenable } from '../loop/turnstile.js';
import { lend, lendBuffer, lock, revoke } from '../memory/lent.js';
import { INLINE_BYTES } from '../protocol/frames.js';

const LEAST_SCRATCH_BYTES = 16 * 1024;

/** A message leaves when `fill` returns, so what an async function wrote later would be missing from it. */
function refusingPromises(fill: Fill): Fill {
  return (data: Buffer): void => {
    const result: unknown = fill(data);
    if (!isThenable(result)) return;
    // It may yet throw, on finding its data empty.
    Promise.resolve(result).catch(ignore);
    throw new RinglaneError(
      'ERR_INVALID_ARGUMENT',
      'fill returned a promise, and nothing was sent; use a loan to wait',
    );
  };
}

/** Memory for small messages, each after the last. Its view is revoked before any of it is used again. */
class Scratch {
  private bytes: Buffer = Buffer.alloc(0);
  private view: ArrayBuffer | undefined = undefined;
  private used = 0;

  take(size: number): Buffer {
    if (!this.view || this.used + size > this.bytes.length) {
      revoke(this.view);
      if (this.bytes.length <= 4 * size) this.bytes = Buffer.alloc(Math.max(8 * size, LEAST_SCRATCH_BYTES));
      this.view = lend(this.bytes);
      this.used = 0;
    }
    const data = new BufferView(this.view, this.used, size);
    this.used += (size + 7) & ~7;
    return data;
  }
}

/** Finds the memory in which user code writes a message: the peer's ring, a segment, or else some that is then copied. */
export class Filler {
  /** It shows only this peer's messages. */
  private scratch: Scratch | undefined = undefined;

  constructor(
    private readonly connection: Connection,
    private readonly sender: Sender,
    private readonly sendCopy: (data: Uint8Array, tag: number) => boolean,
  ) {}

  /** The sender must be ready. Returns false if `fill` has closed the connection. */
  send(size: number, given: Fill, tag: number): boolean {
    const fill = refusingPromises(given);
    const result = this.sender.fillNow(size, tag, fill);
    if (result === true) return !this.connection.ended;
    if (result) return this.sendCopy(result, tag);
    return size <= INLINE_BYTES ? this.fillScratch(size, fill, tag) : this.fillLarge(size, fill, tag);
  }

  private fillScratch(size: number, fill: Fill, tag: number): boolean {
    const scratch = this.scratch ?? new Scratch();
    // `fill` may send too.
    this.scratch = undefined;
    const sent = this.fillAndCopy(scratch.take(size), fill, tag);
    this.scratch = scratch;
    return sent;
  }

  private fillLarge(size: number, fill: Fill, tag: number): boolean {
    const claim = this.connection.multiplexer.loans.stage(size);
    if (!claim) {
      const data = Buffer.alloc(size);
      lock(data.buffer);
      return this.fillAndCopy(data, fill, tag);
    }
    const data = lendBuffer(claim);
    let queued = false;
    try {
      fill(data);
      queued = !this.connection.refusal;
      if (queued) this.sender.give(claim, tag, '', false, ignore);
      return queued;
    } finally {
      revoke(data.buffer);
      if (!queued) claim.end();
    }
  }

  private fillAndCopy(data: Buffer, fill: Fill, tag: number): boolean {
    fill(data);
    return this.sendCopy(data, tag);
  }
}
