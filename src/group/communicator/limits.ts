import { reasonOf } from '../../base/abort.js';
import { checkSignal, checkTimeout } from '../../base/arguments.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { deadline } from '../../loop/deadline.js';
import { afterRunning } from '../../loop/timers.js';
import { listRanks } from '../bootstrap/roster.js';
import type { CollectiveCall } from '../collective/sequencer.js';
import type { Communicator } from './communicator.js';

/**
 * What every collective takes. One that is aborted or times out fails the group.
 *
 * So does one whose input or `into` is transferred or shrunk before it settles. The other ranks then get
 * `ERR_INVALID_ARGUMENT`, unless they have finished it.
 *
 * A call whose arguments are refused keeps its place in the sequence. The other ranks get `ERR_COLLECTIVE_MISMATCH`,
 * but if every rank refuses its call, the group goes on.
 */
export interface CollectiveOptions {
  signal?: AbortSignal;
  /**
   * In milliseconds. None by default. Time in which this process was stopped, or this thread blocked, does not count.
   */
  timeout?: number;
}

/** A signal that has aborted passes, since the other ranks must hear of that. */
export function checkDeadline({ signal, timeout }: CollectiveOptions): void {
  checkTimeout(timeout);
  if (!signal?.aborted) checkSignal(signal);
}

/** Runs a collective under its signal and timeout, which have been checked. */
export function runWithDeadline<T>(
  communicator: Communicator,
  call: CollectiveCall<T>,
  options?: CollectiveOptions,
): Promise<T> {
  const signal = options?.signal;
  const timeout = options?.timeout ?? Infinity;
  return !signal && timeout === Infinity
    ? communicator.collective(call)
    : runBounded(communicator, call, signal, timeout);
}

async function runBounded<T>(
  communicator: Communicator,
  call: CollectiveCall<T>,
  signal: AbortSignal | undefined,
  timeout: number,
): Promise<T> {
  const { rank, sequencer, job } = communicator;
  const number = sequencer.started;
  const catchUp = (): void => {
    for (const driver of job.network.drivers) driver.catchUp();
  };
  const end = deadline({ signals: [signal], timeout, clock: { after: afterRunning, catchUp } }, (reason) => {
    if (reason !== undefined) {
      const problem = `rank ${rank} aborted ${call.signature}: ${messageOf(reason)}`;
      communicator.fail(new RinglaneError('ERR_ABORTED', problem, { ranks: [rank] }));
    } else if (sequencer.finished <= number) {
      const ranks = sequencer.missing();
      const whom = ranks.length > 0 ? `, waiting for ${listRanks(ranks)}` : '';
      const problem = `${call.signature} took over ${timeout} ms at rank ${rank}${whom}`;
      communicator.fail(new RinglaneError('ERR_TIMEOUT', problem, { ranks }));
    }
  });
  try {
    return await communicator.collective(call);
  } catch (error) {
    throw signal?.aborted ? reasonOf(signal) : error;
  } finally {
    end();
  }
}
