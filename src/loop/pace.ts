import { soon } from './timers.js';
import { Waiters } from './waiters.js';

/** Lets only so many start in each turn of the event loop, so that those which have started are served in between. */
export class Pace {
  private readonly waiters = new Waiters<void>();
  private started = 0;

  constructor(private readonly perTurn: number) {}

  /** Returns what to await first, if anything. */
  next(signal: AbortSignal): Promise<void> | undefined {
    if (this.started === this.perTurn) return this.waiters.wait({ signals: [signal] });
    this.count();
    return undefined;
  }

  private count(): void {
    if (this.started++ === 0) soon(() => this.onTurn());
  }

  private onTurn(): void {
    this.started = 0;
    while (this.started < this.perTurn && this.waiters.resolveOne()) this.count();
  }
}
