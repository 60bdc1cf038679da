import { reasonOf, watchAbort } from '../../base/abort.js';
import { checkSignal, checkTimeout } from '../../base/arguments.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { afterRunning } from '../../loop/timers.js';
import { listRanks } from '../bootstrap/roster.js';
import type { Call } from '../collective/sequencer.js';
import type { Communicator } from './communicator.js';

/** What every collective takes. One that is aborted or times out fails the group. */
export interface CollectiveOptions {
  signal?: AbortSignal;
  /** In milliseconds. None by default. */
  timeout?: number;
}

/** A signal that has aborted passes, since the other ranks must hear of that. */
export function checkDeadline({ signal, timeout }: CollectiveOptions): void {
  checkTimeout(timeout);
  if (!signal?.aborted) checkSignal(signal);
}

/** Runs a collective under its signal and timeout, which have been checked. */
export function runWithDeadline<T>(communicator: Communicator, call: Call<T>, options?: CollectiveOptions): Promise<T> {
  const signal = options?.signal;
  const timeout = options?.timeout ?? Infinity;
  if (!signal && timeout === Infinity) return communicator.collective(call);
  const { rank } = communicator;

  const abort = (reason: unknown): void => {
    const problem = `rank ${rank} aborted ${call.signature}: ${messageOf(reason)}`;
    communicator.fail(new RinglaneError('ERR_ABORTED', problem, { ranks: [rank] }));
  };
  if (signal?.aborted) {
    abort(reasonOf(signal));
    return Promise.reject(reasonOf(signal));
  }
  const promise = communicator.collective(call);
  const number = communicator.sequencer.started;
  const expire = (): void => {
    // The collective may have ended while this thread was busy.
    for (const driver of communicator.job.network.drivers) driver.catchUp();
    if (communicator.sequencer.finished >= number) return;
    const ranks = communicator.sequencer.missing();
    const whom = ranks.length > 0 ? `, waiting for ${listRanks(ranks)}` : '';
    communicator.fail(
      new RinglaneError('ERR_TIMEOUT', `${call.signature} took over ${timeout} ms at rank ${rank}${whom}`, { ranks }),
    );
  };
  const cancelTimer = afterRunning(timeout, expire);
  const unwatch = signal && watchAbort(signal, abort);
  return promise
    .finally(() => {
      cancelTimer();
      unwatch?.();
    })
    .catch((error: unknown) => {
      throw signal?.aborted ? reasonOf(signal) : error;
    });
}
