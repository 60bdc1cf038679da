import { watchAbort } from '../base/abort.js';
import { checkSignal, checkTimeout } from '../base/arguments.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Program } from '../collective/program.js';
import { doneWith } from '../engine/pump.js';
import { listRanks } from './roll.js';
import type { Session } from './session.js';

/** What every collective takes. One that is aborted or times out fails the group. */
export interface CollectiveOptions {
  signal?: AbortSignal;
  /** In milliseconds. None by default. */
  timeout?: number;
}

/** Runs a collective under its signal and timeout. */
export function runBounded<T>(
  session: Session,
  signature: string,
  program: Program<T>,
  options: CollectiveOptions,
): Promise<T> {
  const { signal } = options;
  const timeout = checkTimeout(options.timeout);
  const { rank, size } = session.plan;
  const abort = (reason: unknown): void => {
    const problem = `rank ${rank} aborted ${signature}: ${messageOf(reason)}`;
    session.fail(new RinglaneError('ERR_PEER_LOST', problem, { ranks: [rank] }));
  };
  if (signal?.aborted) abort(signal.reason);
  checkSignal(signal);
  const promise = session.collective(signature, program);
  // Alone, a rank never waits for anything, and a loop of collectives would starve its event loop.
  if (!signal && timeout === Infinity) return size === 1 ? promise.then(doneWith) : promise;

  const expire = (): void => {
    const ranks = session.sequencer.missing();
    const whom = ranks.length > 0 ? `, waiting for ${listRanks(ranks)}` : '';
    session.fail(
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
