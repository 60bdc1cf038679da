// A group's first collective, which gives each host with several ranks a board.
import { Buffer } from 'node:buffer';
import { warn } from '../../base/diagnostics.js';
import { messageOf } from '../../base/errors.js';
import type { Invitation } from '../../net/unix/meeting.js';
import type { Place, Program } from '../collective/program.js';
import type { Sequencer } from '../collective/sequencer.js';
import { fence } from '../collective/tree.js';
import type { Board } from './board.js';

/** Gives every rank the entries of all. It uses a star, so that a job opens no links beyond those to rank 0. */
function* collect<T>(site: Place, entries: T[]): Program<T[]> {
  const { rank, size, direct } = site;
  const star: Place = { rank, size, direct, width: size, send: (to, data) => site.send(to, data) };
  const own = Buffer.from(entries.map((entry) => `,${JSON.stringify(entry)}`).join(''));
  const all = yield* fence(star, own, (parts) => Buffer.concat(parts));
  return JSON.parse(`[${all.toString('utf8', 1)}]`);
}

function warnOf(error: unknown): void {
  warn('RINGLANE_NO_BOARD', `collectives on this host will use messages, and not shared memory: ${messageOf(error)}`);
}

/** Opens the board of a leader that shares memory with no other rank, and needs one only to run its schedules. */
export function sitAlone(board: Board): Board | undefined {
  try {
    board.create();
    board.open();
    return board;
  } catch (error) {
    warnOf(error);
    board.close();
    return undefined;
  }
}

/**
 * `lists` are the ranks that should be able to share memory, and `board` is this rank's if its list has several. If one of
 * them cannot map it, they all do without.
 */
export function* seat(
  sequencer: Sequencer,
  lists: readonly (readonly number[])[],
  board: Board | undefined,
): Program<void> {
  const { rank } = sequencer;
  const [leader] = lists.find((list) => list.includes(rank)) as number[];
  let problem: unknown;
  const attempt = <T>(leads: boolean, step: (board: Board) => T): T | undefined => {
    try {
      return board && !problem && leads === (rank === leader) ? step(board) : undefined;
    } catch (error) {
      problem = error;
      return undefined;
    }
  };
  // The ranks of a host may have no links to each other, so they meet at a socket of the leader's.
  attempt(true, (own) => own.create());
  const made = attempt(true, (own) => own.invite());
  const invitation = new Map(yield* collect<[number, Invitation]>(sequencer, made ? [[rank, made]] : [])).get(leader);
  if (invitation) attempt(false, (own) => own.attend(invitation));
  yield* collect(sequencer, []);
  attempt(true, (own) => own.handOut());
  yield* collect(sequencer, []);
  if (invitation) attempt(false, (own) => own.take());
  const failed = new Set(yield* collect(sequencer, problem ? [leader] : []));
  // A board also goes when its leader dies or fails the group. Only one that answers again has had a board to map.
  if (failed.size > 0) yield* collect(sequencer, []);
  if (problem) warnOf(problem);
  if (failed.has(leader)) board?.close();
  else board?.open();
  const seated = lists.flatMap((list) => (failed.has(list[0]) ? list.map((each) => [each]) : [list]));
  sequencer.useBoards(
    seated.sort(([a], [b]) => a - b),
    failed.has(leader) ? undefined : board,
  );
}
