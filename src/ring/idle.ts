/** A wait of up to this many limits would have been shorter still had the other side not slept too. */
const NEAR_MISS = 3;
/** After this long, a polling thread lets others run between looks, in case it is waiting for one of them. */
const YIELD_AFTER_MS = 0.003;

export const enum Idle {
  Poll = 0,
  Yield = 1,
  Sleep = 2,
}

/** Decides how long to poll before sleeping: the whole limit while work comes soon, and less each time it does not. */
export class IdlePolicy {
  private budget = 0.5;
  private idleSince = Number.NaN;

  constructor(private readonly limitMs: number) {
    this.budget = limitMs;
  }

  worked(now: number): void {
    const waited = now - this.idleSince;
    this.idleSince = Number.NaN;
    if (waited <= NEAR_MISS * this.limitMs) this.budget = this.limitMs;
    else if (waited > 0) this.budget = this.budget < this.limitMs / 8 ? 0 : this.budget / 2;
  }

  /** What to do after a look that found nothing. */
  idle(now: number): number {
    if (Number.isNaN(this.idleSince)) this.idleSince = now;
    const waited = now - this.idleSince;
    return waited >= this.budget ? Idle.Sleep : waited < YIELD_AFTER_MS ? Idle.Poll : Idle.Yield;
  }
}
