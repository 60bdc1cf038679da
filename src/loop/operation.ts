import { wait } from './deadline.js';

/** A `wait` with one signal and no timeout. */
export function operation(
  hold: (change: number) => void,
  signal: AbortSignal | undefined,
  start: (done: (error?: unknown) => void) => () => unknown,
): Promise<void> {
  return wait({ hold, signals: [signal] }, start);
}
