// Collectives on a ring, where every rank sends only to the next. No rank moves more than twice the data.
import { slice } from '../../base/bytes.js';
import { type Combine, type Place, type Program, receiveAll, segments, sendAll } from './program.js';

/** The rank `steps` places before this one. */
function behind({ rank, size }: Place, steps: number): number {
  return (((rank - steps) % size) + size) % size;
}

function block(all: Uint8Array, offsets: readonly number[], rank: number): Buffer {
  return slice(all, offsets[rank], offsets[rank + 1]);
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
  input: Uint8Array,
  out: Uint8Array,
  elementBytes: number,
  combine: Combine,
): Program<void> {
  const { size } = place;
  const count = input.length / elementBytes;
  const offsets = Array.from({ length: size + 1 }, (_, rank) => Math.floor((count * rank) / size) * elementBytes);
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
