import { setTimeout as sleep } from 'node:timers/promises';
import { trace } from './diagnostics.js';
import { messageOf, type RinglaneError } from './errors.js';

const FIRST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 1000;

/** Repeats `attempt`, with jittered backoff, while `mayHeal` says so of its error and until `signal` aborts. */
export async function retry<T>(
  signal: AbortSignal,
  attempt: () => Promise<T>,
  mayHeal: (error: RinglaneError) => boolean,
): Promise<T> {
  for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(1.5 * pause, LONGEST_PAUSE_MS)) {
    signal.throwIfAborted();
    try {
      return await attempt();
    } catch (error) {
      if (signal.aborted || !mayHeal(error as RinglaneError)) throw error;
      trace('will try again: %s', messageOf(error));
    }
    await sleep(pause * (0.5 + Math.random() / 2), undefined, { signal }).catch(() => {});
  }
}
