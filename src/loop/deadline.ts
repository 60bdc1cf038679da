// The one way to bound a wait: by a time, by signals, or by both.
import { reasonOf, throwIfAborted, watchAbort } from '../base/abort.js';
import { after, afterRunning, type Cancel } from './timers.js';

/** What times a wait. A connection's scheduler is one. */
export interface Clock {
  after(milliseconds: number, action: () => void, keepsAlive: boolean): Cancel;
  /** A last look before the time is up, since this thread may have been too busy to notice the answer. */
  catchUp?(): void;
}

const WALL_TIME: Clock = { after };
/** For a wait whose end blames another process: see `afterRunning`. */
export const RUNNING_TIME: Clock = { after: afterRunning };

export interface Limits {
  readonly signals?: readonly (AbortSignal | undefined)[];
  /** In milliseconds. None by default. */
  readonly timeout?: number;
  /** Makes the error for a wait whose time is up. */
  readonly late?: () => unknown;
  readonly clock?: Clock;
  /** The timer does not keep the process alive. */
  readonly background?: boolean;
  /** Counts the wait among the reasons to keep the process alive, with or without a timer. */
  readonly hold?: (change: number) => void;
}

/** Ends a wait: with an error, or else with its value. Only the first call counts. */
export type Settle<T> = (error?: unknown, value?: T) => void;

/**
 * Calls `giveUp` for each limit that is reached: with a signal's reason, which is never undefined, or with what `late`
 * gives. For a signal that has aborted already, that is before it returns. Call the result once the wait is over.
 */
export function deadline(limits: Limits, giveUp: (reason: unknown) => void): Cancel {
  const { signals, timeout = Infinity, clock = WALL_TIME, hold } = limits;
  let over = false;
  const expire = (): void => {
    clock.catchUp?.();
    if (!over) giveUp(limits.late?.());
  };
  const cancelTimer = timeout === Infinity ? undefined : clock.after(timeout, expire, !limits.background);
  const watches = signals?.map((each) =>
    each?.aborted ? void giveUp(reasonOf(each)) : each && watchAbort(each, (reason) => giveUp(reason)),
  );
  hold?.(1);
  return (): void => {
    if (over) return;
    over = true;
    cancelTimer?.();
    if (watches) for (const unwatch of watches) unwatch?.();
    hold?.(-1);
  };
}

/**
 * The promise for work that reports to a callback. `start` may return the function that withdraws the work when a limit
 * is reached. If that returns false, it is too late, and the wait goes on.
 */
export function wait<T = void>(limits: Limits, start: (settle: Settle<T>) => (() => unknown) | undefined): Promise<T> {
  return new Promise((resolve, reject) => {
    limits.signals?.forEach(throwIfAborted);
    const settle: Settle<T> = (error, value) => {
      end();
      if (error === undefined) resolve(value as T);
      else reject(error);
    };
    const end = deadline(limits, (reason) => withdraw?.() !== false && settle(reason));
    const withdraw = start(settle);
  });
}

/** Settles as `work` does, unless a limit is reached first. The work then goes on. */
export function within<T>(limits: Limits, work: Promise<T>): Promise<T> {
  let end: Cancel;
  return new Promise<T>((resolve, reject) => {
    end = deadline(limits, reject);
    work.then(resolve, reject);
  }).finally(() => end());
}

/** Resolves once any limit is reached. */
export function pause(limits: Limits): Promise<void> {
  return wait(limits, () => undefined).catch(() => {});
}
