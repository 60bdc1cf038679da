import { trace, warn } from '../base/diagnostics.js';
import { messageOf } from '../base/errors.js';
import type { SegmentExchange } from '../link/segment-exchange.js';
import { capacityFor, SegmentPool } from '../memory/pool.js';
import { Claim, Fate, Segment } from '../memory/segment.js';
import { type Export, Exports } from './exports.js';
import { Imports } from './imports.js';
import { MOST_SEGMENTS } from './kinds.js';
import type { Output } from './output.js';
import type { Terms } from './terms.js';

/** A staged message is copied in one go, which must not hold up the event loop for long. */
const MOST_STAGED_BYTES = 16 << 20;

/** How a claim's bytes can reach the peer. */
export type Passage = 'reference' | 'copy' | 'not yet known';

/** The messages of one connection that stay where they are, in segments that both ends map. */
export class Loans {
  readonly pool: SegmentPool;
  readonly exports: Exports;
  readonly imports: Imports;
  /** How many messages have been sent by reference. */
  shared = 0;
  private readonly exchange: SegmentExchange | undefined;
  private stagedBytes = 0;
  private warned = false;

  constructor(
    private readonly output: Output,
    private readonly terms: Terms,
  ) {
    const { exchange, scheduler } = output.transport;
    this.exchange = exchange;
    this.exports = new Exports(output, exchange);
    this.imports = new Imports(output, exchange);
    this.pool = new SegmentPool(terms.maxLoanBytes, (capacity) => this.allocate(capacity), scheduler.hold);
  }

  readonly onForgotten = (): void => {
    if (this.warned) return;
    this.warned = true;
    warn(
      'RINGLANE_LOAN_FORGOTTEN',
      `a loan or a borrowed message of the peer at ${this.terms.remoteAddress} was never released. The collector ` +
        'has now done that, but new loans may wait for it. Call release().',
    );
  };

  passageOf({ segment }: Claim): Passage {
    const state = this.imports.has(segment) ? 'mapped' : this.exports.offer(segment)?.state;
    return state === 'mapped' ? 'reference' : state === 'offered' ? 'not yet known' : 'copy';
  }

  /** Hands the peer a claim whose passage is by reference. Returns the message's serial. */
  send(channel: number, tag: number, claim: Claim): number {
    const back = this.imports.has(claim.segment);
    const entry = back ? undefined : (this.exports.offer(claim.segment) as Export);
    if (entry) entry.endClaim = claim.pass();
    this.shared++;
    return this.output.loan(channel, tag, claim.length, entry ? entry.id : this.imports.sendBack(claim), back);
  }

  /**
   * Memory that the peer has mapped, for a large message that is not a loan. It never waits, nor makes a loan wait.
   * If there is none, it returns undefined and allocates some for the next such message.
   */
  stage(size: number): Claim | undefined {
    if (!this.exchange || size > MOST_STAGED_BYTES) return undefined;
    const capacity = capacityFor(size);
    const segment = this.pool.peekSpare(capacity);
    if (!segment) this.growFor(capacity);
    if (!segment || this.exports.offer(segment)?.state !== 'mapped') return undefined;
    this.pool.takeSpare(capacity);
    this.stagedBytes += capacity;
    return new Claim(segment, size, (fate) => {
      this.stagedBytes -= capacity;
      this.pool.putBack(segment, fate);
    });
  }

  /** Call once the transport has ended. */
  close(): void {
    this.exports.close();
    this.imports.close();
  }

  /** Enough for a full window, one message beyond it, and one that is being read. */
  private growFor(capacity: number): void {
    if (this.stagedBytes <= this.terms.remoteWindow + capacity) this.pool.putBack(this.pool.grow(capacity), Fate.Reuse);
  }

  private allocate(capacity: number): Segment {
    if (!this.exchange) return new Segment(capacity);
    try {
      if (this.exports.full) throw new Error(`it has ${MOST_SEGMENTS} pieces of memory mapped`);
      const segment = Segment.create(capacity, this.exchange.readers);
      // Now, so that the peer maps it while the user fills it.
      this.exports.offer(segment);
      return segment;
    } catch (error) {
      trace('%s gets a copy of a loan of %d bytes: %s', this.terms.remoteAddress, capacity, messageOf(error));
      return Object.assign(new Segment(capacity), { reusable: false });
    }
  }
}
