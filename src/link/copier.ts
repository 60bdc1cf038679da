import { addon } from '../addon/addon.js';
import { copy } from '../base/bytes.js';
import { now } from '../loop/timers.js';

/** Below this, the fence after streaming stores costs more than they can save. */
const LEAST_BYTES = 2048;
/** The last two copies of each round are a trial: one each way. */
const ROUND = 64;
/** Streaming must win by this much, because the reader then has to fetch from memory. */
const MARGIN = 1.5;
/** How far the trials' votes add up, so that one that was interrupted changes nothing. */
const MOST_VOTES = 2;

/**
 * Copies into a peer's ring. Ordinary stores are the faster way while the reader's core shares a cache with this one, and
 * several times the slower when it does not. Threads move between cores, so this keeps trying both.
 */
export class Copier {
  private votes = -MOST_VOTES;
  private left = ROUND;
  private ordinaryCost = 0;

  constructor(
    private readonly target: Buffer,
    private readonly clock: { now(): number } = { now },
  ) {}

  get streaming(): boolean {
    return this.votes > 0;
  }

  copy(at: number, source: Uint8Array, length: number): void {
    if (length < LEAST_BYTES) copy(this.target, at, source, length);
    else if (--this.left > 1) this.copyLarge(at, source, this.streaming);
    else this.runTrial(at, source);
  }

  private copyLarge(at: number, source: Uint8Array, streaming: boolean): void {
    if (streaming) addon().streamingCopy(this.target, at, source);
    else addon().copy(this.target, at, source);
  }

  private runTrial(at: number, source: Uint8Array): void {
    const streaming = this.left === 0;
    const start = this.clock.now();
    this.copyLarge(at, source, streaming);
    const cost = (this.clock.now() - start) / source.length;
    if (!streaming) {
      this.ordinaryCost = cost;
      return;
    }
    this.left = ROUND;
    const vote = this.ordinaryCost > MARGIN * cost ? 1 : -1;
    if (Math.abs(this.votes + vote) <= MOST_VOTES) this.votes += vote;
  }
}
