// Makes the call of each collective from checked arguments: its signature, its program, and what it resolves to.
import { Buffer } from 'node:buffer';
import { createHash } from 'node:crypto';
import { asBuffer, clone, copy, isResizable, toBytes } from '../../base/bytes.js';
import { RinglaneError } from '../../base/errors.js';
import { slab } from '../../memory/slab.js';
import type { NumericArray } from './elements.js';
import { barrier } from './hierarchy.js';
import { alltoall, broadcast, type Move, type Mover, scatter } from './move.js';
import type { Contribution } from './operands.js';
import { overlap } from './overlap.js';
import { type Program, SENT, type Site, SLAB_PART_BYTES } from './program.js';
import { arrayMaker, BARE_RECIPE, partsMaker, type Recipe } from './recipe.js';
import { type Goal, isOneSchedule, reduce } from './reduce.js';
import type { Schedule } from './schedule.js';
import type { CollectiveCall } from './sequencer.js';

/** The signature of a call whose arguments were refused. It takes that call's place, so that later ones pair up rightly. */
export const REFUSED = 'a collective with a bad argument';

export function barrierCall(site: Site, signature: string): CollectiveCall<void> {
  return { signature, program: barrier(site), eager: site.hosts.single, recipe: () => BARE_RECIPE };
}

export function moveCall(
  site: Site,
  signature: string,
  mover: Mover,
  move: Move<ArrayBufferView>,
): CollectiveCall<unknown> {
  const { parts, into } = move;
  const target = into === undefined ? into : asBuffer('into', into);
  const plain = !parts.some(isResizable) && !(target && isResizable(target));
  const eager = plain && move.algorithm === 'auto' && site.hosts.single;
  const intact = watch(target ? [...parts, target] : parts);
  // A part that is set aside has a buffer of its own, which no later call would have.
  const recipe = ({ buffers, expected }: Schedule): Recipe | undefined =>
    target && buffers.length > parts.length + 1
      ? undefined
      : moveRecipe(site, signature, mover, move.root, parts.length, expected);
  return { signature, program: moveAndPlace(site, signature, mover, move, target, plain), eager, intact, recipe };
}

function moveRecipe(
  site: Site,
  signature: string,
  mover: Mover,
  root: number,
  inputs: number,
  lengths: readonly number[] | undefined,
): Recipe {
  const restart = (views: ArrayBufferView[], into: unknown): Program<unknown> => {
    const parts = views.map((view) => toBytes(view));
    return moveCall(site, signature, mover, { parts, root, algorithm: 'auto', into: into as Buffer }).program;
  };
  const dealt = inputs > 0 && (mover === scatter || mover === alltoall);
  const maker = lengths && partsMaker(lengths, givesOne(mover));
  return { ...BARE_RECIPE, inputs, dealt, receives: lengths !== undefined, maker, restart };
}

function givesOne(mover: Mover): boolean {
  return mover === broadcast || mover === scatter;
}

/** An array that is transferred or shrunk can only get shorter. */
function watch(arrays: readonly Uint8Array[]): () => boolean {
  const lengths = arrays.map(({ length }) => length);
  return (): boolean => arrays.every(({ length }, index) => length >= lengths[index]);
}

/** Whatever the user does to one result, such as transferring it, must leave all other memory alone. */
function separate(part: Buffer): Buffer {
  if (part.length === 0) return Buffer.alloc(0);
  if (part.buffer === slab.memory) return part;
  if (part.length <= SLAB_PART_BYTES) return slab.clone(part);
  return part.length === part.buffer.byteLength ? part : clone(part);
}

/** Alone in its group, a rank gets its own part from any move. */
function keep(own: Uint8Array, into: Buffer | undefined): Buffer[] | undefined {
  if (!into || own.length > into.length || overlap(own, into)) return [clone(own)];
  copy(into, 0, own);
  return undefined;
}

function* moveAndPlace(
  site: Site,
  signature: string,
  mover: Mover,
  { parts: own, root, algorithm, into }: Move<ArrayBufferView>,
  target: Buffer | undefined,
  plain: boolean,
): Program<unknown> {
  const move = { parts: plain ? own : own.map(clone), root, algorithm, into: plain ? target : undefined };
  const parts = site.size === 1 ? keep(own[0], target) : yield* mover(site, move);
  if (!parts) return into;
  if (!target) return givesOne(mover) ? separate(parts[0]) : parts.map(separate);
  const total = parts.reduce((sum, { length }) => sum + length, 0);
  if (total > target.length) {
    const problem = `${signature} gave ${total} bytes, but into holds ${target.length}; the other ranks have their results`;
    return new RinglaneError('ERR_MESSAGE_TOO_LARGE', problem);
  }
  // It may overlap the inputs.
  yield SENT;
  let at = 0;
  for (const part of parts) {
    copy(target, at, part);
    at += part.length;
  }
  return into;
}

/** `result` is called once `goal.out` is ready. */
export function reductionCall<A extends NumericArray, T>(
  site: Site,
  contribution: Contribution<A>,
  goal: Goal,
  detail: string,
  result: () => T,
): CollectiveCall<T> {
  const plain = contribution.isPlain(goal);
  const outLength = goal.out?.length;
  return {
    signature: contribution.signature(goal.is, detail),
    program: ending(plain ? reduce(site, contribution, goal) : contribution.reduceAside(site, goal), result),
    eager: plain && isOneSchedule(site, contribution, goal),
    intact: (): boolean => contribution.input.length === contribution.length && goal.out?.length === outLength,
    recipe: ({ buffers }) => reductionRecipe(contribution, goal.out, buffers),
  };
}

function reductionRecipe<A extends NumericArray>(
  { input, scalar, elementBytes }: Contribution<A>,
  out: Buffer | undefined,
  buffers: readonly Uint8Array[],
): Recipe | undefined {
  // An exclusive scan's rank 0 also has the identity.
  if (buffers.some((buffer) => buffer !== input && buffer !== out)) return undefined;
  const maker = out && !scalar ? arrayMaker(out.length / elementBytes) : undefined;
  return { ...BARE_RECIPE, inputs: 1, typed: true, receives: out !== undefined, scalar: scalar?.array.slice(), maker };
}

function* ending<T>(program: Program<void>, result: () => T): Program<T> {
  yield* program;
  return result();
}

/** A list for a signature, which must fit in a bank: see BoardLayout.SignatureBytes. */
export function abridge(numbers: readonly number[]): string {
  const text = numbers.join(' ');
  return text.length <= 48
    ? text
    : `${text.slice(0, 24)}... ${createHash('sha256').update(text).digest('hex').slice(0, 16)}`;
}
