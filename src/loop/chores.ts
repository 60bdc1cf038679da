// Housekeeping that must go on while a blocking call keeps this thread's timers from running. None of it runs user code.
import { after, type Cancel, now } from './timers.js';

export class Chore {
  private static readonly pending = new Set<Chore>();
  /** When the first is due, by `now()`. */
  static dueAt = Infinity;
  private dueAt = Infinity;
  private cancelTimer: Cancel | undefined = undefined;

  constructor(private readonly action: () => void) {}

  static runDue(time: number): void {
    for (const chore of [...Chore.pending]) if (chore.dueAt <= time) chore.run();
    Chore.dueAt = Math.min(...Array.from(Chore.pending, ({ dueAt }) => dueAt));
  }

  get scheduled(): boolean {
    return this.cancelTimer !== undefined;
  }

  /** Runs it once, after this long, unless it is due sooner. It keeps no process alive. */
  schedule(milliseconds: number): void {
    const dueAt = now() + milliseconds;
    if (dueAt >= this.dueAt) return;
    this.cancelTimer?.();
    this.dueAt = dueAt;
    this.cancelTimer = after(milliseconds, () => this.run(), false);
    Chore.pending.add(this);
    Chore.dueAt = Math.min(Chore.dueAt, dueAt);
  }

  cancel(): void {
    this.cancelTimer?.();
    this.cancelTimer = undefined;
    this.dueAt = Infinity;
    Chore.pending.delete(this);
  }

  private run(): void {
    this.cancel();
    this.action();
  }
}
