// Making a group from another: by `split`, and by `shrink`.
import { Buffer } from 'node:buffer';
import { RinglaneError } from '../../base/errors.js';
import { ignore } from '../../channel/sender.js';
import { deadline, RUNNING_TIME } from '../../loop/deadline.js';
import { listRanks } from '../bootstrap/roster.js';
import { barrierCall } from '../collective/calls.js';
import { barrier } from '../collective/hierarchy.js';
import { allgather } from '../collective/move.js';
import type { Program } from '../collective/program.js';
import { agreeOnSurvivors } from '../job/survivors.js';
import type { Communicator } from './communicator.js';
import { type CollectiveOptions, runWithDeadline } from './limits.js';

/** Options of `group.shrink`. */
export interface ShrinkOptions extends CollectiveOptions {
  /**
   * With `false`, each side of a pause or of a cut in the network gets a group of its own. By default at most one does:
   * the side with more than half of the ranks that have not left the group and are not known to be dead. Of two equal
   * halves, it is the one with the lowest rank.
   *
   * - If any number of ranks are killed or exit, the rest go on, down to one.
   * - If rank 0 of 3 is stopped for longer than `peerTimeout`, ranks 1 and 2 go on.
   * - If rank 0 of 2 is stopped, rank 0 goes on once it wakes.
   * - If the network is cut with ranks 0 and 3 on one side and ranks 1 and 2 on the other, ranks 0 and 3 go on.
   * - If a host with half the ranks, rank 0 among them, loses power, nobody goes on: that looks just like a cut.
   * - If the whole job is stopped and continued, nothing fails.
   *
   * A rank is known to be dead if its socket closes while it had no cause to give this rank up, so neither during nor
   * just after a pause or a cut here. Just after the hub's death, a refused connection counts too. A firewall that
   * answers for a live rank with TCP resets therefore makes it look dead. What a stopped rank says of the others is
   * believed only by the ranks that were stopped with it.
   */
  quorum?: boolean;
}

export type Color = number | 'host' | undefined;

/** Resolves once a new group is ready for the user's collectives. */
export async function form(communicator: Communicator, options: CollectiveOptions): Promise<void> {
  const call = communicator.seating();
  if (call) await runWithDeadline(communicator, call, options);
  if (communicator.over && !call) throw communicator.refusal;
}

/** The other ranks may have the group already, and would wait for this one. */
function abandon(child: Communicator | undefined, error: unknown): void {
  const problem = `rank ${child?.rank} gave up while the group formed: ${(error as Error)?.message}`;
  child?.fail(new RinglaneError('ERR_ABORTED', problem, { ranks: [child.rank] }));
  child?.close().catch(ignore);
}

export async function split(
  parent: Communicator,
  color: Color,
  key: number,
  options: CollectiveOptions,
): Promise<Communicator | undefined> {
  const { sequencer } = parent;
  const own = color === 'host' ? parent.hostNames[parent.rank] : color;
  let child: Communicator | undefined;
  function* program(): Program<void> {
    const parts = [Buffer.from(JSON.stringify([own, key]))];
    const all = (yield* allgather(sequencer, { parts, root: 0, algorithm: 'auto', into: undefined })) as Buffer[];
    const chosen = all
      .map((part, rank): [unknown, number, number] => [...(JSON.parse(String(part)) as [unknown, number]), rank])
      .filter(([theirs]) => theirs === own)
      .sort(([, a], [, b]) => a - b);
    if (chosen.length > 0)
      child = parent.spawn(
        String(sequencer.finished),
        chosen.map(([, , rank]) => parent.members[rank]),
      );
    // Nobody may use the new group before all have made it.
    yield* barrier(sequencer);
  }
  try {
    await runWithDeadline(parent, { signature: 'split()', program: program() }, options);
    if (child) await form(child, options);
    return child;
  } catch (error) {
    abandon(child, error);
    throw error;
  }
}

function noQuorum(old: Communicator, absent: readonly number[]): RinglaneError {
  const ranks = absent.map((member) => old.rankOf(member));
  return new RinglaneError(
    'ERR_PEER_LOST',
    `rank ${old.rank} has no quorum to shrink the group: ${listRanks(ranks)} may be going on without it, after a pause ` +
      'or beyond a cut in the network. If the parts of this job may go on apart, use shrink({ quorum: false }).',
    { ranks },
  );
}

/** If it is aborted or times out, this rank leaves, and the others go on without it. */
export async function shrink(old: Communicator, options: ShrinkOptions): Promise<Communicator> {
  const { job } = old;
  const { signal, timeout, quorum = true } = options;
  const controller = new AbortController();
  const late = (): RinglaneError =>
    new RinglaneError('ERR_TIMEOUT', `shrink() took over ${timeout} ms at rank ${old.rank}`);
  const limits = { signals: [old.closed.signal, signal], timeout, late, clock: RUNNING_TIME };
  const end = deadline(limits, (reason) => controller.abort(reason));
  let child: Communicator | undefined;
  try {
    // In a group that has not failed it takes a collective's place, so that a rank which calls something else finds out.
    if (!old.refusal)
      await runWithDeadline(old, barrierCall(old.sequencer, 'shrink()'), { signal: controller.signal }).catch(ignore);
    controller.signal.throwIfAborted();
    old.stop(new RinglaneError('ERR_CLOSED', 'the group is being shrunk'));
    const remaining = (): number[] => old.members.filter((_, rank) => !old.left.has(rank));
    const create = (survivors: readonly number[]): Communicator => {
      controller.signal.throwIfAborted();
      child = old.spawn('shrunk', survivors);
      return child;
    };
    const { created, missing, outvotedBy } = await job.until(
      agreeOnSurvivors(job.coordinator, old, remaining, create),
      controller.signal,
    );
    if (quorum && outvotedBy) throw noQuorum(old, outvotedBy);
    old.retire();
    const ranks = missing.map((member) => created.rankOf(member));
    if (ranks.length > 0)
      created.fail(new RinglaneError('ERR_PEER_LOST', `${listRanks(ranks)} went away during shrink()`, { ranks }));
    // Every survivor must get the same group, so a failure from here on is left for its operations to report.
    await form(created, { signal: controller.signal }).catch(ignore);
    return created;
  } catch (error) {
    abandon(child, error);
    old.close().catch(ignore);
    throw error;
  } finally {
    end();
  }
}
