// Collectives on a tree: collect from the children, forward up, forward down.
//
// A fence takes 2 * (leaders - 1) messages, whatever the tree's width. Among 4096 leaders that is 8190, of which rank 0
// sends or receives 4 at a `treeWidth` of 2, 32 at 16, and all at 4096. test/unit/collectives.test.js checks these.
import { Buffer } from 'node:buffer';
import { copy, slice } from '../../base/bytes.js';
import { type Place, type Program, receiveAll, segments, sendAll } from './program.js';
import type { Operands } from './reduce.js';

export interface Branch {
  /** Undefined at the root. */
  readonly parent: number | undefined;
  readonly children: readonly number[];
  /** How many ranks the subtree has. They are consecutive from this rank, wrapping round. */
  readonly span: number;
}

/** Each rank splits the rest of its span evenly among its children. A width of 1 makes a chain. */
export function branchOf({ rank, size }: Pick<Place, 'rank' | 'size'>, width: number, root: number = 0): Branch {
  const me = (rank - root + size) % size;
  let parent = width === 1 && me > 0 ? me - 1 : undefined;
  let start = width === 1 ? me : 0;
  let end = size;
  const share = (): number => Math.ceil((end - start - 1) / width);
  while (start !== me) {
    const step = share();
    parent = start;
    start += 1 + step * Math.floor((me - start - 1) / step);
    end = Math.min(end, start + step);
  }
  const children: number[] = [];
  for (let child = me + 1; child < end; child += share()) children.push((child + root) % size);
  return { parent: parent === undefined ? undefined : (parent + root) % size, children, span: end - me };
}

/**
 * Between hosts, every collective starts with this, on the one tree that depends on nothing that ranks could disagree about.
 * So ranks that call different things always meet and find out, and none gets more than one collective ahead.
 * `merge` gets this rank's part and then its subtrees', in rank order. All ranks get the root's result.
 */
export function* fence(place: Place, own: Uint8Array, merge: (parts: Uint8Array[]) => Buffer): Program<Buffer> {
  const { parent, children } = branchOf(place, place.width);
  const parts = [own];
  for (const from of children) parts.push(yield { from, among: children });
  let result = merge(parts);
  if (parent !== undefined) {
    place.send(parent, result);
    result = yield { from: parent };
  }
  for (const child of children) place.send(child, result);
  return result;
}

/** The root's `bytes` fill everyone else's. */
export function* treeBroadcast(place: Place, { parent, children }: Branch, bytes: Uint8Array): Program<void> {
  if (parent !== undefined) return yield* receiveAll(place, parent, bytes, children);
  for (const segment of segments(bytes)) for (const child of children) place.send(child, segment);
}

/** Leaves the result in the root's `out`. A leaf does not use its `out`. */
export function* treeReduce(
  place: Place,
  branch: Branch,
  { input, combine }: Operands,
  out: Uint8Array,
): Program<void> {
  const outs = segments(out);
  for (const [index, own] of segments(input).entries()) {
    let partial: Uint8Array = own;
    for (const from of branch.children) {
      combine(outs[index], partial, yield { from, length: own.length, transient: true });
      partial = outs[index];
    }
    if (branch.parent !== undefined) place.send(branch.parent, partial);
    else if (partial === own) copy(outs[index], 0, Buffer.from(own));
  }
}

/** Rank r's block is `all` from `offsets[r]` to `offsets[r + 1]`. Each rank has filled in its own. */
export function* treeAllgather(place: Place, all: Uint8Array, offsets: readonly number[]): Program<void> {
  const branch = branchOf(place, place.width);
  const end = place.rank + branch.span;
  for (const [index, child] of branch.children.entries()) {
    yield* receiveAll(place, child, slice(all, offsets[child], offsets[branch.children[index + 1] ?? end]));
  }
  if (branch.parent !== undefined) sendAll(place, branch.parent, slice(all, offsets[place.rank], offsets[end]));
  yield* treeBroadcast(place, branch, all);
}
