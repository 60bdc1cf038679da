// An algorithm is a generator: it sends through its Place, and yields whenever it needs the next message from a rank, or
// has a schedule for its host's board. It knows nothing of sockets, so the simulation runs the same code as a real group.
//
// The engine runs schedules, so nothing between their steps needs JavaScript. Messages go through channels, which do.
import { Buffer } from 'node:buffer';
import { copy, slice } from '../../base/bytes.js';
import type { Hosts } from './hosts.js';
import type { Schedule } from './schedule.js';

/** Large data moves in segments, so that one hop can forward the first while the last is still arriving. */
export const SEGMENT_BYTES = 256 * 1024;

/** A result up to this size lies in a slab, which is quicker than making an ArrayBuffer for it. */
export const SLAB_PART_BYTES = 4096;

export interface Want {
  readonly from: number;
  /** The length that the message must have, if that is known. */
  readonly length?: number;
  /** The algorithm is done with the message by its next `yield`. */
  readonly transient?: boolean;
  /** Ranks whose first message it needs too, which a timeout should name as well. */
  readonly among?: readonly number[];
}

/** A program yields this before it runs user code. */
export const TURN: unique symbol = Symbol('turn');
/** And this before it changes memory from which it has sent. */
export const SENT: unique symbol = Symbol('sent');
/** What a program gets for a schedule that was given up at an Expect. */
export const UNEXPECTED: Buffer = Buffer.alloc(0);

export type Program<T> = Generator<Want | Schedule | typeof TURN | typeof SENT, T, Buffer>;

/** One rank's place in a group. */
export interface Place {
  readonly rank: number;
  readonly size: number;
  /** The most children that a rank has in a tree. */
  readonly width: number;
  /** Whether ranks have links of their own to each other, rather than only to rank 0. */
  readonly direct: boolean;
  /** `data` must not change until its receiver has it, or the collective settles. */
  send(to: number, data: Uint8Array): void;
}

/** A place in the whole group, which knows who shares its board. */
export interface Site extends Place {
  readonly hosts: Hosts;
  /** At a leader, whether schedules may use the ring of the hosts. It is undefined until the leaders have agreed on that. */
  ringJoined: boolean | undefined;
  /** Gives the engine this leader's links to its neighbours in that ring. Returns false if it cannot have them. */
  offerRing(): boolean;
  /** A double in the data of one of this board's ranks, after a schedule was given up. */
  peek(seat: number, offset: number): number;
}

/** Parts start at multiples of 8, so that any typed array can view them. */
export function spaced(length: number): number {
  return 8 * Math.ceil(length / 8);
}

/** The segments of `bytes`, as views. An empty one has none. */
export function segments(bytes: Uint8Array): Buffer[] {
  const views: Buffer[] = [];
  for (let at = 0; at < bytes.length; at += SEGMENT_BYTES) {
    views.push(slice(bytes, at, Math.min(at + SEGMENT_BYTES, bytes.length)));
  }
  return views;
}

export function sendAll(place: Place, to: number, bytes: Uint8Array): void {
  for (const segment of segments(bytes)) place.send(to, segment);
}

/** Fills `into` from a rank, and passes each segment on as it comes. */
export function* receiveAll(
  place: Place,
  from: number,
  into: Uint8Array,
  onward: readonly number[] = [],
): Program<void> {
  for (const segment of segments(into)) {
    copy(segment, 0, yield { from, length: segment.length, transient: true });
    for (const to of onward) place.send(to, segment);
  }
}

export function encodeLength(length: number): Buffer {
  const bytes = Buffer.allocUnsafe(8);
  bytes.writeDoubleLE(length);
  return bytes;
}

/** For data whose length the receiver does not know. */
export function sendSized(place: Place, to: number, bytes: Uint8Array): void {
  place.send(to, encodeLength(bytes.length));
  sendAll(place, to, bytes);
}

export function* receiveSized(place: Place, from: number): Program<Buffer> {
  const length = (yield { from, length: 8 }).readDoubleLE();
  if (length > 0 && length <= SEGMENT_BYTES) return yield { from, length };
  const bytes = Buffer.allocUnsafeSlow(length);
  yield* receiveAll(place, from, bytes);
  return bytes;
}
