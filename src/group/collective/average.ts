// The mean of elements whose sum would not fit in their own type: integers, and Float16.

import { addon } from '../../addon/addon.js';
import { viewBytes } from '../../base/bytes.js';
import { ElementType, Operator } from '../../protocol/board-layout.js';
import { viewAs } from './elements.js';
import type { Program, Site } from './program.js';
import { type Goal, type Operands, reduce, termsOf } from './reduce.js';

/** Doubles hold any sum of 32-bit values exactly, so a 64-bit integer is summed as its two halves. */
function widen(name: string, input: Uint8Array): Float64Array {
  if (!name.startsWith('Big')) return new Float64Array(viewAs(name, input) as Int32Array);
  const halves = new Float64Array(viewAs('Uint32Array', input) as Uint32Array);
  if (name === 'BigInt64Array') for (let high = 1; high < halves.length; high += 2) halves[high] |= 0;
  return halves;
}

/** The mean of integers is rounded as a store to their array rounds: toward zero, unless it is clamped. */
export function* averageExactly(site: Site, name: string, operands: Operands, goal: Goal): Program<void> {
  const input = viewBytes('array', widen(name, operands.input));
  const big = name.startsWith('Big');
  const scale = big ? 2 : 8 / operands.elementBytes;
  const sums = new Float64Array(((goal.out?.length ?? 0) * scale) / 8);
  const wide = {
    ...goal,
    out: goal.out && viewBytes('into', sums),
    ...(goal.is === 'reduceScatter' && { offsets: goal.offsets.map((offset) => offset * scale) }),
    ...(goal.is === 'scan' && goal.identity && { identity: (): Uint8Array => new Uint8Array(input.length) }),
  } as Goal;
  const [type, operator] = [ElementType.Float64Array, Operator.Sum];
  const combine: Operands['combine'] = (...arrays) => addon().combine(type, operator, ...arrays);
  const { algorithm } = operands;
  yield* reduce(
    site,
    { input, length: input.length, elementBytes: 8, type, operator, averages: false, algorithm, combine },
    wide,
  );
  if (!goal.out) return;
  const out = viewAs(name, goal.out);
  const terms = Math.max(1, termsOf(goal, site));
  for (let i = 0; i < out.length; i++)
    out[i] = big ? (BigInt(sums[2 * i]) + (BigInt(sums[2 * i + 1]) << 32n)) / BigInt(terms) : sums[i] / terms;
}
