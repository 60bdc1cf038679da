// Reductions by a function of the user's. It gets whole arrays, strictly in rank order, so it need not be associative.
import { Buffer } from 'node:buffer';
import { copy, slice } from '../../base/bytes.js';
import { barrier } from './hierarchy.js';
import { broadcast } from './move.js';
import { type Program, receiveAll, type Site, sendAll, TURN } from './program.js';
import type { Goal } from './reduce.js';

/** The accumulator goes from each rank to the next. `apply` folds its second argument into its first, and may change both. */
export function* reduceInOrder(
  site: Site,
  own: Buffer,
  apply: (accumulator: Buffer, next: Buffer) => void,
  goal: Goal,
): Program<void> {
  const { rank, size } = site;
  let accumulator = own;
  yield* barrier(site);
  if (rank > 0) {
    accumulator = Buffer.allocUnsafeSlow(own.length);
    yield* receiveAll(site, rank - 1, accumulator);
  }
  if (goal.is === 'scan' && goal.identity) copy(goal.out, 0, rank > 0 ? accumulator : goal.identity());
  if (rank > 0) {
    yield TURN;
    apply(accumulator, own);
  }
  if (rank + 1 < size) sendAll(site, rank + 1, accumulator);
  if (goal.is === 'scan') {
    if (!goal.identity) copy(goal.out, 0, accumulator);
    return;
  }
  const parts = rank + 1 === size ? [accumulator] : [];
  const [all] = (yield* broadcast(site, { parts, root: size - 1, algorithm: 'auto', into: undefined })) as Buffer[];
  if (goal.out)
    copy(goal.out, 0, goal.is === 'reduceScatter' ? slice(all, goal.offsets[rank], goal.offsets[rank + 1]) : all);
}
