// The collectives that move bytes without looking at them, by messages.
import { Buffer } from 'node:buffer';
import { clone, copy, EMPTY } from '../../base/bytes.js';
import { type Algorithm, INLINE_BYTES, usesRing } from './choice.js';
import { encodeLength, type Place, type Program, receiveSized, sendSized, spaced } from './program.js';
import { ringAllgather } from './ring.js';
import { branchOf, fence, treeAllgather, treeBroadcast } from './tree.js';

/** What all ranks together may put into one fence. */
const FENCE_BYTES = 256 * 1024;

/** Zero-filled, because padding goes to other ranks. */
export function concatenate(parts: Uint8Array[]): Buffer {
  let length = 0;
  for (const part of parts) length += spaced(part.length);
  if (length === 0) return EMPTY;
  const all = Buffer.allocUnsafe(length);
  let at = 0;
  for (const part of parts) {
    copy(all, at, part);
    for (at += part.length; at % 8 !== 0; at++) all[at] = 0;
  }
  return all;
}

/** A length, and the data too if it is small enough to travel with the fence. */
function describe(data: Uint8Array, inlineLimit: number): Buffer {
  return concatenate([encodeLength(data.length), data.length <= inlineLimit ? data : EMPTY]);
}

export function* barrier(place: Place): Program<void> {
  yield* fence(place, EMPTY, concatenate);
}

/** `data` is given at the root only. */
export function* broadcast(
  place: Place,
  data: Uint8Array | undefined,
  root: number,
  algorithm: Algorithm,
): Program<Buffer> {
  const inlineLimit = algorithm === 'ring' ? 0 : INLINE_BYTES;
  const described = yield* fence(place, data ? describe(data, inlineLimit) : EMPTY, concatenate);
  const length = described.readDoubleLE();
  if (length <= inlineLimit) return described.subarray(8, 8 + length);
  const bytes = data ? clone(data) : Buffer.allocUnsafeSlow(length);
  yield* treeBroadcast(place, branchOf(place, usesRing(place, algorithm, length) ? 1 : place.width, root), bytes);
  return bytes;
}

export function* allgather(place: Place, data: Uint8Array, algorithm: Algorithm): Program<Buffer[]> {
  const inlineLimit = algorithm === 'ring' ? 0 : Math.min(INLINE_BYTES, FENCE_BYTES / place.size);
  const described = yield* fence(place, describe(data, inlineLimit), concatenate);
  const parts: (Buffer | number)[] = [];
  const offsets = [0];
  for (let rank = 0, at = 0; rank < place.size; rank++) {
    const length = described.readDoubleLE(at);
    const inline = length <= inlineLimit;
    parts.push(inline ? described.subarray(at + 8, at + 8 + length) : length);
    offsets.push(offsets[rank] + (inline ? 0 : spaced(length)));
    at += 8 + (inline ? spaced(length) : 0);
  }
  const total = offsets[place.size];
  if (total === 0) return parts as Buffer[];

  const all = Buffer.allocUnsafeSlow(total);
  if (data.length > inlineLimit) {
    copy(all, offsets[place.rank], data);
    all.fill(0, offsets[place.rank] + data.length, offsets[place.rank + 1]);
  }
  yield* (usesRing(place, algorithm, total) ? ringAllgather : treeAllgather)(place, all, offsets);
  return parts.map((part, rank) =>
    typeof part === 'number' ? all.subarray(offsets[rank], offsets[rank] + part) : part,
  );
}

function* collect(place: Place, own: Uint8Array): Program<Buffer[]> {
  const parts: Buffer[] = [];
  for (let from = 0; from < place.size; from++) {
    parts.push(from === place.rank ? clone(own) : yield* receiveSized(place, from));
  }
  return parts;
}

/** Each rank starts with the next, so that they do not all crowd rank 0 first. */
function distribute(place: Place, parts: readonly Uint8Array[]): void {
  for (let step = 1; step < place.size; step++) {
    const to = (place.rank + step) % place.size;
    sendSized(place, to, parts[to]);
  }
}

// The rest have no fence of their own, and must follow a barrier.

export function* gather(place: Place, data: Uint8Array, root: number): Program<Buffer[] | undefined> {
  if (place.rank === root) return yield* collect(place, data);
  sendSized(place, root, data);
  return undefined;
}

/** `parts` is given at the root only. */
export function* scatter(place: Place, parts: readonly Uint8Array[], root: number): Program<Buffer> {
  if (place.rank !== root) return yield* receiveSized(place, root);
  distribute(place, parts);
  return clone(parts[root]);
}

export function* alltoall(place: Place, parts: readonly Uint8Array[]): Program<Buffer[]> {
  distribute(place, parts);
  return yield* collect(place, parts[place.rank]);
}
