import { throwIfAborted } from '../base/abort.js';
import { checkInteger, limitsIn, type WaitOptions } from '../base/arguments.js';
import { trace } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { List, type Node } from '../base/list.js';
import { wait } from '../loop/deadline.js';
import { doneWith } from '../loop/pump.js';
import { Claim, Lease, type Lender } from './claim.js';
import { describeHoldings, holdingsOf, type LoanStats } from './holdings.js';
import { Loan } from './loan.js';
import { LoanSite, type Origin } from './origin.js';
import type { PoolReaders } from './readers.js';
import { Fate, Segment } from './segment.js';
import { Spares } from './spares.js';

const PAGE_BITS = 12;

/**
 * Options of `loan`. Loans that must wait are granted in turn.
 *
 * A loan may hold the bytes of an earlier one from the same pool. The runtime's pool clears them while it has a peer
 * that is not among its readers, which costs a pass over each loan. The other pools never do.
 */
export interface LoanOptions {
  signal?: AbortSignal;
  /** Milliseconds to wait for other loans to come back, before `ERR_TIMEOUT`. None by default. */
  timeout?: number;
}

/** What a pool has from its runtime or its connection. */
export interface PoolHost {
  readonly maxLoanBytes: number;
  /** Throws if no message may have this size. */
  checkSize(size: number): void;
  /** Is told as the number of waiting loans changes. */
  readonly hold: (change: number) => void;
  /** Takes in what has come back. No user code runs. */
  catchUp(): void;
}

/** Sizes within an eighth of each other share their segments. */
export function capacityFor(size: number): number {
  const step = 1 << Math.max(PAGE_BITS, 28 - Math.clz32(size));
  return Math.max(1, Math.ceil(size / step)) * step;
}

/** The segments for one set of readers: how much is on loan, who waits for that to fall, and the spare ones. */
export class SegmentPool implements Lender {
  /** Of the leases that are not excused. */
  lentBytes = 0;
  /** Set while its loans may be copied to others than its readers, who must not find what earlier loans held. */
  clears = false;
  private readonly spares = new Spares();
  private readonly leases = new List<Lease>();
  private readonly sites = new Map<number, LoanSite>();
  private readonly waiting = new List<{ readonly capacity: number; readonly done: (error?: unknown) => void }>();
  private refusal: unknown = undefined;

  /** Without `readers` nobody can map its memory. `onMade` may refuse a new segment, by throwing. */
  constructor(
    private readonly name: string,
    private readonly host: PoolHost,
    private readonly readers: PoolReaders | undefined,
    private readonly onMade?: (segment: Segment) => void,
  ) {}

  get closed(): boolean {
    return this.refusal !== undefined;
  }

  /** What every public `loan` does. */
  loan(size: number, options: LoanOptions | undefined): Promise<Loan> {
    try {
      const limits = limitsIn(options);
      const capacity = capacityFor(checkInteger('size', size, 0, 2 ** 32));
      if (this.refusal) throw this.refusal;
      this.host.checkSize(size);
      const origin = this.siteOf(capacity).origin(this.loan);
      const segment = this.waiting.size === 0 && this.fits(capacity) ? this.takeSpare(capacity) : undefined;
      if (!segment) return this.loanLater(size, capacity, limits, origin);
      this.lentBytes += capacity;
      return doneWith(new Loan(this.lend(segment, size, true), origin));
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** A claim that does not count against the limit, and so never waits. It may hold earlier bytes. */
  claimNow(size: number): Claim {
    const capacity = capacityFor(size);
    const claim = this.lend(this.takeSpare(capacity) ?? this.grow(capacity), size, false);
    claim.lease.excused = true;
    return claim;
  }

  /** It does not count as on loan, and goes back by `putBack`. */
  takeSpare(capacity: number): Segment | undefined {
    for (let segment = this.spares.take(capacity); segment; segment = this.spares.take(capacity)) {
      if (this.isReusable(segment)) return segment;
      segment.end();
    }
    return undefined;
  }

  grow(capacity: number): Segment {
    if (this.lentBytes + this.spares.bytes > this.host.maxLoanBytes) this.spares.clear();
    if (!this.readers) return new Segment(capacity);
    let segment: Segment | undefined;
    try {
      segment = Segment.create(capacity, this.readers);
      this.onMade?.(segment);
      return segment;
    } catch (error) {
      segment?.end();
      trace('%s: a loan of %d bytes will be copied: %s', this.name, capacity, messageOf(error));
      return new Segment(capacity);
    }
  }

  putBack(segment: Segment, fate: Fate): void {
    if (fate === Fate.Reuse && !this.refusal && this.isReusable(segment)) this.spares.add(segment);
    else segment.end(fate);
  }

  onExcused({ segment }: Lease): void {
    this.credit(segment.size);
  }

  onEnded(lease: Lease): void {
    this.leases.remove(lease.node as Node<Lease>);
    this.putBack(lease.segment, lease.fate);
    if (!lease.excused) this.credit(lease.segment.size);
  }

  get starved(): boolean {
    return this.waiting.size > 0;
  }

  /** Nothing, if no loan is out. */
  stats(): LoanStats[] {
    if (this.leases.size === 0) return [];
    const holders = holdingsOf(this.leases);
    return [{ pool: this.name, loanedBytes: this.lentBytes, waiting: this.waiting.size, holders }];
  }

  /** Loans that users hold stay valid. */
  close(refusal: unknown): void {
    this.refusal ??= refusal;
    for (const { done } of this.waiting.drain()) done(refusal);
    this.spares.clear();
  }

  /** Private memory that stood in while something was short would make later loans copies too. */
  private isReusable(segment: Segment): boolean {
    return segment.readers === this.readers && this.readers?.cover(segment) !== false;
  }

  /** While nothing is on loan, one of any size fits. */
  private fits(capacity: number): boolean {
    return this.lentBytes === 0 || this.lentBytes + capacity <= this.host.maxLoanBytes;
  }

  private siteOf(capacity: number): LoanSite {
    if (!this.sites.has(capacity)) this.sites.set(capacity, new LoanSite());
    return this.sites.get(capacity) as LoanSite;
  }

  private lend(segment: Segment, size: number, used: boolean): Claim {
    const lease = new Lease(segment, size, this);
    const claim = new Claim(lease);
    lease.node = this.leases.push(lease);
    if (used && this.clears) claim.fill(0);
    return claim;
  }

  private async loanLater(size: number, capacity: number, limits: WaitOptions, origin: Origin): Promise<Loan> {
    // New pages cost far more than a look for some that have come back.
    this.host.catchUp();
    if (this.refusal) throw this.refusal;
    await this.waitForRoom(capacity, limits);
    try {
      throwIfAborted(limits.signal);
      if (this.refusal) throw this.refusal;
      const spare = this.takeSpare(capacity);
      return new Loan(this.lend(spare ?? this.grow(capacity), size, spare !== undefined), origin);
    } catch (error) {
      this.credit(capacity);
      throw error;
    }
  }

  private waitForRoom(capacity: number, { signal, timeout }: WaitOptions): Promise<void> {
    const { hold, maxLoanBytes } = this.host;
    const late = (): RinglaneError => {
      const who = describeHoldings(holdingsOf([...this.leases].filter(({ excused }) => !excused)));
      const problem = `loan waited ${timeout} ms, with ${this.lentBytes} bytes on loan (maxLoanBytes is ${maxLoanBytes})`;
      return new RinglaneError('ERR_TIMEOUT', `${problem}: ${who}`);
    };
    return wait({ hold, signals: [signal], timeout, late }, (done) => {
      const node = this.waiting.push({ capacity, done });
      this.admit();
      return (): void => {
        this.waiting.remove(node);
        this.admit();
      };
    });
  }

  private admit(): void {
    for (let next = this.waiting.first; next && this.fits(next.capacity); next = this.waiting.first) {
      this.waiting.shift();
      this.lentBytes += next.capacity;
      next.done();
    }
  }

  private credit(capacity: number): void {
    this.lentBytes -= capacity;
    this.admit();
  }
}
