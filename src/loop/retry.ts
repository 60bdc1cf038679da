import { trace } from '../base/diagnostics.js';
import { messageOf, type RinglaneError } from '../base/errors.js';
import { pause } from './deadline.js';

const FIRST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 1000;

export const LONGEST_RESTART_PAUSE_MS = 10_000;

/** How long to wait before starting a thread or a process again, after so many in a row have failed. */
export function restartPause(failures: number): number {
  return Math.min(100 * 2 ** (failures - 1), LONGEST_RESTART_PAUSE_MS);
}

/** Pauses that grow, with jitter so that many processes do not all try again at once. */
export class Backoff {
  private next = FIRST_PAUSE_MS;

  /** Without `ref`, a pause does not keep the process alive. */
  constructor(private readonly ref: boolean = true) {}

  /** Resolves early if a signal aborts. */
  async wait(...signals: AbortSignal[]): Promise<void> {
    const timeout = this.next * (0.5 + Math.random() / 2);
    this.next = Math.min(1.5 * this.next, LONGEST_PAUSE_MS);
    await pause({ timeout, signals, background: !this.ref });
  }

  reset(): void {
    this.next = FIRST_PAUSE_MS;
  }
}

/** Repeats `attempt`, with backoff, while `mayHeal` says so of its error and until `signal` aborts. */
export async function retry<T>(
  signal: AbortSignal,
  attempt: () => Promise<T>,
  mayHeal: (error: RinglaneError) => boolean,
): Promise<T> {
  for (const backoff = new Backoff(); ; await backoff.wait(signal)) {
    signal.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (signal.aborted || !mayHeal(error as RinglaneError)) throw error;
      trace('will try again: %s', messageOf(error));
    }
  }
}
