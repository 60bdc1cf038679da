import { watchAbort } from '../../base/abort.js';
import { checkSignal, checkTimeout } from '../../base/arguments.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { doneWith } from '../../driver/pump.js';
import { listRanks } from '../bootstrap/roster.js';
import type { Program } from '../collective/program.js';
import type { Communicator } from './communicator.js';

/** What every collective takes. One that is aborted or times out fails the group. */
export interface CollectiveOptions {
  signal?: AbortSignal;
  /** In milliseconds. None by default. */
  timeout?: number;
}

/** Runs a collective under its signal and timeout. */
export function runWithDeadline<T>(
  communicator: Communicator,
  signature: string,
  program: Program<T>,
  options: CollectiveOptions,
): Promise<T> {
  const { signal } = options;
  const timeout = checkTimeout(options.timeout);
  const { rank, size } = communicator.plan;
  const abort = (reason: unknown): void => {
    const problem = `rank ${rank} aborted ${signature}: ${messageOf(reason)}`;
    communicator.fail(new RinglaneError('ERR_PEER_LOST', problem, { ranks: [rank] }));
  };
  if (signal?.aborted) abort(signal.reason);
  checkSignal(signal);
  const promise = communicator.collective(signature, program);
  // Alone, a rank never waits for anything, and a loop of collectives would starve its event loop.
  if (!signal && timeout === Infinity) return size === 1 ? promise.then(doneWith) : promise;

  const expire = (): void => {
    const ranks = communicator.sequencer.missing();
    const whom = ranks.length > 0 ? `, waiting for ${listRanks(ranks)}` : '';
    communicator.fail(
      new RinglaneError('ERR_TIMEOUT', `${signature} took over ${timeout} ms at rank ${rank}${whom}`, { ranks }),
    );
  };
  const timer = timeout === Infinity ? undefined : setTimeout(expire, timeout);
  const unwatch = signal && watchAbort(signal, abort);
  return promise
    .finally(() => {
      clearTimeout(timer);
      unwatch?.();
    })
    .then(doneWith, (error: unknown) => {
      throw signal?.aborted ? signal.reason : error;
    });
}
