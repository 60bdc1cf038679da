// Collectives on a ring, where every rank sends only to the next. No rank moves more than twice the data.
import { slice } from '../../base/bytes.js';
import { PieceLimit } from '../../protocol/board-layout.js';
import { type Place, type Program, receiveAll, segments, sendAll } from './program.js';
import type { Operands } from './reduce.js';
import type { Schedule } from './schedule.js';

type RingPosition = Pick<Place, 'rank' | 'size'>;

/** The rank `steps` places before this one. */
function behind({ rank, size }: RingPosition, steps: number): number {
  return (((rank - steps) % size) + size) % size;
}

function block(all: Uint8Array, offsets: readonly number[], rank: number): Buffer {
  return slice(all, offsets[rank], offsets[rank + 1]);
}

function blockOffsets({ size }: RingPosition, length: number, elementBytes: number): number[] {
  const count = length / elementBytes;
  return Array.from({ length: size + 1 }, (_, rank) => Math.floor((count * rank) / size) * elementBytes);
}

/** Rank r's block is `all` from `offsets[r]` to `offsets[r + 1]`. Each rank has filled in its own. */
export function* ringAllgather(place: Place, all: Uint8Array, offsets: readonly number[]): Program<void> {
  const next = behind(place, -1);
  if (place.size > 1) sendAll(place, next, block(all, offsets, place.rank));
  for (let step = 1; step < place.size; step++) {
    const onward = step < place.size - 1 ? [next] : [];
    yield* receiveAll(place, behind(place, 1), block(all, offsets, behind(place, step)), onward);
  }
}

/**
 * Each block goes once round the ring, gathering every rank's part, and then once more to reach all ranks. One rank
 * finishes each block, so all get the same bits. The group has at least two ranks.
 */
export function* ringAllreduce(
  place: Place,
  { input, elementBytes, combine }: Operands,
  out: Uint8Array,
): Program<void> {
  const { size } = place;
  const offsets = blockOffsets(place, input.length, elementBytes);
  const next = behind(place, -1);
  const from = behind(place, 1);
  sendAll(place, next, block(input, offsets, from));
  for (let step = 2; step <= size; step++) {
    const outs = segments(block(out, offsets, behind(place, step)));
    for (const [index, own] of segments(block(input, offsets, behind(place, step))).entries()) {
      combine(outs[index], own, yield { from, length: own.length, transient: true });
      if (step < size) place.send(next, outs[index]);
    }
  }
  yield* ringAllgather(place, out, offsets);
}

/** The same as steps for a leader's engine, and with the same bits. Only a burst of each block is on the ring at a time. */
export function scheduleRingAllreduce(
  position: RingPosition,
  schedule: Schedule,
  operands: Operands,
  result: Uint8Array,
  divisor: number,
): void {
  const { size } = position;
  const offsets = blockOffsets(position, operands.length, operands.elementBytes);
  const [input, out] = [schedule.use(operands.input), schedule.use(result)];
  const burstBytes = PieceLimit.Burst * PieceLimit.Bytes;
  schedule.greet();
  for (let burst = 0; burst < offsets[size] - offsets[size - 1]; burst += burstBytes) {
    for (let step = 1; step < 2 * size; step++) {
      const owner = behind(position, step);
      const end = Math.min(offsets[owner + 1], offsets[owner] + burst + burstBytes);
      for (let at = offsets[owner] + burst; at < end; at += PieceLimit.Bytes) {
        const length = Math.min(PieceLimit.Bytes, end - at);
        if (step > 1) schedule.receive(out, at, length, step <= size ? input : undefined);
        if (step === size && divisor > 1) schedule.divide(out, at, divisor, length);
        if (step < 2 * size - 1) schedule.send(step > 1 ? out : input, at, length);
      }
    }
  }
}
