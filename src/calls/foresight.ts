import type { Connection } from '../channel/connection.js';
import { shareOf } from '../channel/kinds.js';
import type { SizeEstimate } from './size-estimate.js';

/** A result that is likely to be smaller is not worth counting before it is there. */
const NOTABLE_BYTES = 16 * 1024;

/**
 * The results that asynchronous handlers are making for one caller of one method. They count against the budget, and once
 * they would fill the caller's window, no more start until it has shown that it reads.
 */
export class Foresight {
  private foreseen = 0;
  private asking = false;
  /** How many more calls may start because the caller has read something since it made them. */
  private proven = 0;

  constructor(
    private readonly connection: Connection,
    /** Returns how many calls are waiting. It must not run user code. */
    private readonly onProven: () => number,
  ) {}

  /** Whether another handler may start. After false, `onProven` is called if the caller reads. */
  allows(): boolean {
    if (this.foreseen === 0 || this.proven > 0 || this.foreseen < shareOf(this.connection.terms.remoteWindow))
      return true;
    if (!this.asking) this.connection.multiplexer.output.ping(() => this.onPong());
    this.asking = true;
    return false;
  }

  /** A handler has given a promise. Returns the function to call when that has settled, if it matters. */
  expect({ bytes, known }: SizeEstimate): (() => void) | undefined {
    if (bytes <= NOTABLE_BYTES) return undefined;
    const { output } = this.connection.multiplexer;
    let counted = bytes;
    const uncount = (): void => {
      output.account.addOutbound(-counted);
      counted = 0;
    };
    output.account.addOutbound(bytes);
    // A method that never returns, as a long poll may not, must not keep memory tight for a guess.
    if (!known) output.ping(uncount);
    if (this.proven > 0) this.proven--;
    this.foreseen += bytes;
    return (): void => {
      uncount();
      this.foreseen -= bytes;
      if (this.foreseen === 0) this.proven = 0;
    };
  }

  private onPong(): void {
    this.asking = false;
    this.proven = this.onProven();
  }
}
