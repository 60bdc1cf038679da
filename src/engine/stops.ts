import { now } from '../loop/timers.js';
import { Word } from '../protocol/engine-layout.js';

/**
 * Tells when this process was stopped, by a debugger, a frozen container or a suspended machine. An engine ticks while
 * it has links, however busy JavaScript is, so a tick that is late means that nothing here was running.
 *
 * A wait whose end blames another process leaves that time out, by using `afterRunning`. A deadline counts it, and uses
 * `after`. Both are in src/loop/timers.ts.
 */
export class Stops {
  private readonly times: Float64Array;

  /** `memory` is an engine's. */
  constructor(memory: SharedArrayBuffer) {
    this.times = new Float64Array(memory, 0, Word.End / 2);
  }

  /** When the latest stop ended, by `now()`, or 0. After a stop, this thread may run before the engine does. */
  get thawedAt(): number {
    const time = now();
    const overdueAt = this.times[Word.OverdueAt / 2];
    return overdueAt > 0 && time > overdueAt ? time : this.times[Word.ThawedAt / 2];
  }

  /** Whether one ended within so many milliseconds. */
  within(milliseconds: number): boolean {
    const { thawedAt } = this;
    return thawedAt > 0 && now() - thawedAt < milliseconds;
  }
}
