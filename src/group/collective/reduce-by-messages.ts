// Reductions by messages.
import { Buffer } from 'node:buffer';
import { copy, EMPTY } from '../../base/bytes.js';
import { INLINE_BYTES, usesRing } from './choice.js';
import { barrier } from './move-by-messages.js';
import { type Place, type Program, segments } from './program.js';
import type { Operands } from './reduce.js';
import { ringAllreduce } from './ring.js';
import { branchOf, fence, treeBroadcast, treeReduce } from './tree.js';

function fitsInFence({ input, algorithm }: Operands): boolean {
  return algorithm !== 'ring' && input.length <= INLINE_BYTES;
}

function reduceInFence(place: Place, { input, combine }: Operands): Program<Buffer> {
  return fence(place, input, ([own, ...others]) => {
    const partial = Buffer.from(own);
    for (const other of others) combine(partial, partial, other);
    return partial;
  });
}

/** `out` is the input's own memory, or apart from it. */
export function* allreduce(place: Place, operands: Operands, out: Buffer): Program<void> {
  const { input, algorithm } = operands;
  if (fitsInFence(operands)) return copy(out, 0, yield* reduceInFence(place, operands));
  yield* barrier(place);
  if (usesRing(place, algorithm, input.length)) return yield* ringAllreduce(place, operands, out);
  const branch = branchOf(place, place.width);
  yield* treeReduce(place, branch, operands, out);
  yield* treeBroadcast(place, branch, out);
}

/** `out` is given at the root only. */
export function* reduce(place: Place, operands: Operands, out: Buffer | undefined, root: number): Program<void> {
  const { input, algorithm } = operands;
  if (fitsInFence(operands)) {
    const result = yield* reduceInFence(place, operands);
    if (out) copy(out, 0, result);
    return;
  }
  yield* barrier(place);
  const branch = branchOf(place, usesRing(place, algorithm, input.length) ? 1 : place.width, root);
  const partials = out ?? (branch.children.length > 0 ? Buffer.allocUnsafeSlow(input.length) : EMPTY);
  yield* treeReduce(place, branch, operands, partials);
}

/** Along a chain, in rank order. `out` is the input's own memory, or apart from it. If `exclusive`, rank 0's is not set. */
export function* scan(place: Place, { input, combine }: Operands, out: Buffer, exclusive: boolean): Program<void> {
  const { rank, size } = place;
  const outs = segments(out);
  for (const [index, own] of segments(input).entries()) {
    // Apart from `out`, which an exclusive scan overwrites while this is still on its way.
    const sum = Buffer.from(own);
    const before = rank > 0 ? yield { from: rank - 1, length: own.length, transient: true } : undefined;
    if (before) combine(sum, before, own);
    if (rank + 1 < size) place.send(rank + 1, sum);
    if (before || !exclusive) copy(outs[index], 0, exclusive ? (before as Buffer) : sum);
  }
}
