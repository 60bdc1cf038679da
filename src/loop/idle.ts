import { YIELD_AFTER_NANOS, YIELD_COST_NANOS } from '../protocol/engine-layout.js';

/** A wait of up to this many limits would have been shorter still had the other side not slept too. */
const NEAR_MISS = 3;
const YIELD_AFTER_MS = YIELD_AFTER_NANOS / 1e6;
export const YIELD_COST_MS: number = YIELD_COST_NANOS / 1e6;
/** Away for longer, it has yielded to a thread that computes. Only a sleeper gets the core back from that in time. */
const LONGEST_YIELD_MS = 1;

export const enum Idle {
  Poll = 0,
  Yield = 1,
  Sleep = 2,
}

/**
 * Decides how long to poll before sleeping: the whole limit while work comes soon, and less each time it does not.
 *
 * The limit is `spinMicros`. The time halves whenever polling did not pay, and comes back when it would have. The
 * thread yields between its looks, and time in which other threads ran does not count: with more processes than cores,
 * a yield is cheaper than a sleep and a wake-up.
 */
export class IdlePolicy {
  private budget = 0.5;
  private idleSince = Number.NaN;
  private yieldedAt = Number.NaN;
  /** Whether another thread took the core at the latest yield. */
  private crowded = false;

  constructor(private readonly limitMs: number) {
    this.budget = limitMs;
  }

  worked(now: number): void {
    const waited = this.waited(now);
    this.idleSince = Number.NaN;
    if (waited <= NEAR_MISS * this.limitMs) this.budget = this.limitMs;
    else if (waited > 0) this.budget = this.budget < this.limitMs / 8 ? 0 : this.budget / 2;
  }

  /** What to do after a look that found nothing. */
  idle(now: number): number {
    if (Number.isNaN(this.idleSince)) this.idleSince = now;
    const waited = this.waited(now);
    if (waited >= this.budget) return Idle.Sleep;
    if (waited < YIELD_AFTER_MS && !this.crowded) return Idle.Poll;
    this.yieldedAt = now;
    return Idle.Yield;
  }

  private waited(now: number): number {
    const away = now - this.yieldedAt;
    if (away >= 0) {
      this.yieldedAt = Number.NaN;
      this.crowded = away > YIELD_COST_MS && away < LONGEST_YIELD_MS;
      if (this.crowded) this.idleSince += away - YIELD_COST_MS;
    }
    return now - this.idleSince;
  }
}
