import { watchAbort } from '../base/abort.js';

/**
 * The promise for an operation that reports to a callback. It keeps the process alive through `hold`. `start` returns
 * the function that `signal` calls to cancel it, which returns false if it is too late for that.
 */
export function operation(
  hold: (change: number) => void,
  signal: AbortSignal | undefined,
  start: (done: (error?: unknown) => void) => () => unknown,
): Promise<void> {
  return new Promise((resolve, reject) => {
    let pending = true;
    const done = (error?: unknown): void => {
      if (!pending) return;
      pending = false;
      unwatch?.();
      hold(-1);
      if (error === undefined) resolve();
      else reject(error);
    };
    const unwatch = signal && watchAbort(signal, (reason) => cancel() !== false && done(reason));
    hold(1);
    const cancel = start(done);
  });
}
