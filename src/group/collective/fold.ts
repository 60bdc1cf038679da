// Reductions among the ranks of one board. Every element is combined in the order of the seats, whoever does it.
import type { Buffer } from 'node:buffer';
import type { Hosts } from './hosts.js';
import type { Operands } from './reduce.js';
import { ALIGNED, BANK_BYTES, Schedule } from './schedule.js';

/** A round's input takes the first half of a bank, and the results of the round before take the second. */
const ROUND_BYTES = BANK_BYTES / 2;
const RESULTS = ALIGNED + ROUND_BYTES;
/** Up to this much from all ranks together, a second round costs more than each rank's combining it all by itself. */
const SMALL_BYTES = 64 * 1024;

/** Where each of `count` nearly equal blocks starts, and where the last ends. */
export function evenOffsets(length: number, elementBytes: number, count: number): number[] {
  const elements = length / elementBytes;
  const share = Math.floor(elements / count);
  return Array.from(
    { length: count + 1 },
    (_, index) => (index * share + Math.min(index, elements % count)) * elementBytes,
  );
}

/** Each rank that has an `out` gets the first `count` seats' inputs combined there, and divided by `divisor`. */
export function foldPrefix(
  { seat }: Hosts,
  operands: Operands,
  out: Buffer | undefined,
  count: number,
  divisor: number,
): Schedule {
  const schedule = new Schedule(operands);
  const input = schedule.use(operands.input);
  const result = out === operands.input || !out ? input : schedule.use(out);
  const start = operands.length <= ALIGNED ? 0 : ALIGNED;
  let at = 0;
  do {
    const length = Math.min(ROUND_BYTES, operands.length - at);
    schedule.copy(~seat, start, input, at, length);
    schedule.meet();
    if (out && count === 1) schedule.copy(result, at, ~0, start, length);
    if (out && count > 1) schedule.combine(result, at, ~0, start, ~1, start, length);
    for (let next = 2; out && next < count; next++) schedule.accumulate(result, at, ~next, start, length);
    if (out && divisor > 1) schedule.divide(result, at, divisor, length);
    at += length;
  } while (at < operands.length);
  return schedule;
}

/**
 * Seat s combines the block from `offsets[s]` to `offsets[s + 1]`. If `shared`, each rank that has an `out` gets all the
 * blocks there, and it may be the input. Otherwise each gets its own block, in an `out` that is apart from the input.
 */
export function foldBlocks(
  { seat, seats }: Hosts,
  operands: Operands,
  offsets: readonly number[],
  out: Buffer | undefined,
  shared: boolean,
  divisor: number,
): Schedule {
  const schedule = new Schedule(operands);
  const input = schedule.use(operands.input);
  const result = out ? schedule.use(out) : 0;
  const slot = Math.max(8, (ROUND_BYTES / seats) & ~63);
  const piece = (owner: number, at: number): number => Math.min(slot, offsets[owner + 1] - offsets[owner] - at);
  let longest = 1;
  for (let owner = 0; owner < seats; owner++) longest = Math.max(longest, offsets[owner + 1] - offsets[owner]);

  for (let at = 0; at < longest + (shared ? slot : 0); at += slot) {
    for (let owner = 0; owner < seats; owner++) {
      const length = piece(owner, at);
      if (length > 0 && owner !== seat)
        schedule.copy(~seat, ALIGNED + owner * slot, input, offsets[owner] + at, length);
    }
    schedule.meet();
    for (let owner = 0; shared && out && at > 0 && owner < seats; owner++) {
      const length = piece(owner, at - slot);
      if (length > 0) schedule.copy(result, offsets[owner] + at - slot, ~owner, RESULTS, length);
    }
    const length = piece(seat, at);
    if (length <= 0) continue;
    const [to, toAt] = shared ? [~seat, RESULTS] : [result, at];
    const spaceOf = (from: number): number => (from === seat ? input : ~from);
    const offsetOf = (from: number): number => (from === seat ? offsets[seat] + at : ALIGNED + seat * slot);
    schedule.combine(to, toAt, spaceOf(0), offsetOf(0), spaceOf(1), offsetOf(1), length);
    for (let next = 2; next < seats; next++) schedule.accumulate(to, toAt, spaceOf(next), offsetOf(next), length);
    if (divisor > 1) schedule.divide(to, toAt, divisor, length);
  }
  return schedule;
}

/** Each rank that has an `out` gets all the inputs combined there. It may be the input. */
export function foldAll(hosts: Hosts, operands: Operands, out: Buffer | undefined, divisor: number): Schedule {
  const { seats } = hosts;
  if (seats === 2 || operands.length * seats <= SMALL_BYTES) return foldPrefix(hosts, operands, out, seats, divisor);
  return foldBlocks(hosts, operands, evenOffsets(operands.length, operands.elementBytes, seats), out, true, divisor);
}
