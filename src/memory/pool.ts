import { throwIfAborted } from '../base/abort.js';
import { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import { wait } from '../loop/deadline.js';
import { after, type Cancel } from '../loop/timers.js';
import { Claim, Fate, type Segment } from './segment.js';

const PAGE_BYTES = 4096;
/** A spare segment is given back after between one and two of these. */
const SPARE_MS = 1000;

/** Sizes within an eighth of each other share their segments. */
export function capacityFor(size: number): number {
  const step = Math.max(PAGE_BYTES, 2 ** Math.floor(Math.log2(size) - 3));
  return Math.max(1, Math.ceil(size / step)) * step;
}

/** One peer's segments: how much is on loan, who waits for that to fall, and the spare ones. */
export class SegmentPool {
  lentBytes = 0;
  private spareBytes = 0;
  /** By capacity, with the one that came back last at the end. */
  private readonly spare = new Map<number, Segment[]>();
  /** The spare ones that have not been used since the timer last fired. */
  private readonly stale = new Set<Segment>();
  private cancelTrim: Cancel | undefined = undefined;
  private readonly waiting = new List<{ readonly capacity: number; readonly done: (error?: unknown) => void }>();
  private refusal: unknown = undefined;

  /** `hold` is told as the number of waiting loans changes. */
  constructor(
    private readonly limit: number,
    private readonly allocate: (capacity: number) => Segment,
    private readonly hold: (change: number) => void,
  ) {}

  /** Returns undefined if the loan would have to wait. */
  lendNow(size: number): Claim | undefined {
    const capacity = capacityFor(size);
    const segment = this.waiting.size === 0 && this.fits(capacity) ? this.takeSpare(capacity) : undefined;
    if (segment) this.lentBytes += capacity;
    return segment && this.claim(segment, size);
  }

  async lend(size: number, signal: AbortSignal | undefined, timeout: number): Promise<Claim> {
    const capacity = capacityFor(size);
    await this.waitForRoom(capacity, signal, timeout);
    let claim: Claim | undefined;
    try {
      claim = this.claim(this.takeSpare(capacity) ?? this.grow(capacity), size);
      throwIfAborted(signal);
      if (this.refusal) throw this.refusal;
      return claim;
    } catch (error) {
      if (claim) claim.end(Fate.Reuse);
      else this.credit(capacity);
      throw error;
    }
  }

  peekSpare(capacity: number): Segment | undefined {
    return this.spare.get(capacity)?.at(-1);
  }

  /** It does not count as on loan, and goes back by `putBack`. */
  takeSpare(capacity: number): Segment | undefined {
    const segment = this.spare.get(capacity)?.pop();
    if (!segment) return undefined;
    this.spareBytes -= capacity;
    this.stale.delete(segment);
    return segment;
  }

  grow(capacity: number): Segment {
    if (this.lentBytes + this.spareBytes > this.limit) this.dropSpare(() => true);
    return this.allocate(capacity);
  }

  putBack(segment: Segment, fate: Fate): void {
    if (fate !== Fate.Reuse || this.refusal || !segment.reusable) {
      segment.end(fate);
      return;
    }
    const spare = this.spare.get(segment.size) ?? [];
    this.spare.set(segment.size, spare);
    spare.push(segment);
    this.spareBytes += segment.size;
    this.cancelTrim ??= after(SPARE_MS, () => this.trim(), false);
  }

  /** Loans that users hold stay valid. */
  close(refusal: unknown): void {
    this.refusal = refusal;
    for (const { done } of this.waiting.drain()) done(refusal);
    this.dropSpare(() => true);
    this.cancelTrim?.();
  }

  /** While nothing is on loan, one of any size fits. */
  private fits(capacity: number): boolean {
    return this.lentBytes === 0 || this.lentBytes + capacity <= this.limit;
  }

  private waitForRoom(capacity: number, signal: AbortSignal | undefined, timeout: number): Promise<void> {
    const late = (): RinglaneError => {
      const problem = `loan waited ${timeout} ms, with ${this.lentBytes} bytes on loan (maxLoanBytes is ${this.limit})`;
      return new RinglaneError('ERR_TIMEOUT', problem);
    };
    return wait({ hold: this.hold, signals: [signal], timeout, late }, (done) => {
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

  private claim(segment: Segment, size: number): Claim {
    return new Claim(segment, size, (fate) => {
      this.putBack(segment, fate);
      this.credit(segment.size);
    });
  }

  private credit(capacity: number): void {
    this.lentBytes -= capacity;
    this.admit();
  }

  private trim(): void {
    this.dropSpare((segment) => this.stale.has(segment));
    for (const segment of [...this.spare.values()].flat()) this.stale.add(segment);
    this.cancelTrim = this.spareBytes > 0 ? after(SPARE_MS, () => this.trim(), false) : undefined;
  }

  private dropSpare(isDue: (segment: Segment) => boolean): void {
    for (const [capacity, segments] of this.spare) {
      const kept = segments.filter((segment) => !isDue(segment));
      for (const segment of segments.filter(isDue)) segment.end(Fate.Drop);
      this.spareBytes -= capacity * (segments.length - kept.length);
      if (kept.length > 0) this.spare.set(capacity, kept);
      else this.spare.delete(capacity);
    }
    this.stale.clear();
  }
}
