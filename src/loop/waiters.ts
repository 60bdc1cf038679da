import { watchAbort } from '../base/abort.js';
import { List } from '../base/list.js';
import { after } from './timers.js';

interface Waiter<T> {
  resolve(value: T): void;
  reject(error: unknown): void;
}

/** Promises that wait their turn for something. `hold` is told as their number changes. */
export class Waiters<T> {
  private readonly list = new List<Waiter<T>>();

  constructor(private readonly hold: (change: number) => void = (): void => {}) {}

  get size(): number {
    return this.list.size;
  }

  /** Like `wait`, but after `timeout` it rejects with what `late` gives. */
  waitAtMost(timeout: number, late: () => unknown, ...signals: (AbortSignal | undefined)[]): Promise<T> {
    const either = new AbortController();
    const cancelTimer = after(timeout, () => either.abort(late()));
    const watches = signals.map((signal) => signal && watchAbort(signal, (reason) => either.abort(reason)));
    return this.wait(either.signal).finally(() => {
      cancelTimer();
      for (const unwatch of watches) unwatch?.();
    });
  }

  wait(signal?: AbortSignal): Promise<T> {
    return new Promise<T>((resolve, reject) => {
      const settle =
        <V>(how: (value: V) => void) =>
        (value: V): void => {
          this.list.remove(node);
          this.hold(-1);
          unwatch?.();
          how(value);
        };
      const node = this.list.push({ resolve: settle(resolve), reject: settle(reject) });
      const unwatch = signal && watchAbort(signal, node.value.reject);
      this.hold(1);
    });
  }

  /** Returns false if nobody was waiting. */
  resolveOne(value: T): boolean {
    const waiter = this.list.first;
    waiter?.resolve(value);
    return waiter !== undefined;
  }

  resolveAll(value: T): void {
    while (this.resolveOne(value));
  }

  rejectAll(error: unknown): void {
    for (const waiter of this.list.drain()) waiter.reject(error);
  }
}
