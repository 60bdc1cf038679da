// Moving bytes among the ranks of one board. Broadcast, gather, scatter, allgather and alltoall are all this exchange.
//
// A sender's first bank starts with the number of rounds that it needs and the length of each part, and each bank has a slot
// for the next piece of each part. A receiver cannot know those lengths when it makes its schedule, so it guesses, and the
// schedule checks the guess. If that was wrong, JavaScript reads them and makes a schedule for the rest.
import { Buffer } from 'node:buffer';
import { slice } from '../../base/bytes.js';
import { RinglaneError } from '../../base/errors.js';
import { slab } from '../../memory/slab.js';
import { distance, overlap } from './overlap.js';
import { type Program, type Site, SLAB_PART_BYTES, spaced, UNEXPECTED } from './program.js';
import { ALIGNED, BANK_BYTES, Schedule } from './schedule.js';

export interface Exchange {
  /** The seats that send. */
  readonly senders: readonly number[];
  /** Whether each of them has a part for each seat, rather than one for all. */
  readonly dealt: boolean;
  /** This rank's, if it is one of them. */
  readonly parts: readonly Uint8Array[];
  readonly receives: boolean;
  /** The likely length of what each sender has for this rank, if it has no parts of its own to judge by. */
  readonly guess?: number | undefined;
  /** Where the parts that this rank receives go, end to end, if they fit. */
  readonly into?: Buffer | undefined;
}

/** A guess costs memory, which is not worth risking past this much. */
const LARGEST_GUESS = 256 << 20;
const LARGEST_PART = 2 ** 32;
/** One part's piece in a round. A larger one leaves the cache before it is read. */
const LARGEST_SLOT = 256 * 1024;

function total(lengths: readonly number[]): number {
  let sum = 0;
  for (const length of lengths) sum += length;
  return sum;
}

/** Where a received part goes. */
export interface Destination {
  readonly memory: Buffer;
  readonly space: number;
  readonly at: number;
}

function inSlab(length: number): Buffer {
  const at = slab.reserve(length);
  return slice(slab.bytes, at, at + length);
}

/** End to end in `into`, if that is given. Otherwise each large part gets memory of its own, which the user then has. */
export function layOut(buffers: Uint8Array[], lengths: readonly number[], into: Buffer | undefined): Destination[] {
  const roomFor = (length: number): number => (into ? length : length > SLAB_PART_BYTES ? 0 : spaced(length));
  const common = into ?? inSlab(total(lengths.map(roomFor)));
  const space = buffers.push(common) - 1;
  let end = 0;
  return lengths.map((length) => {
    const at = end;
    end += roomFor(length);
    if (into || length <= SLAB_PART_BYTES) return { memory: common, space, at };
    const memory = Buffer.allocUnsafeSlow(length);
    return { memory, space: buffers.push(memory) - 1, at: 0 };
  });
}

class ExchangeRounds {
  /** Where the received parts go. */
  destinations: Destination[] = [];
  private readonly start: number;
  private readonly slot: number;

  constructor(
    private readonly seat: number,
    private readonly exchange: Exchange,
    count: number,
  ) {
    const lines = 64 * Math.floor((count + 2) / 8);
    this.start = ALIGNED + lines;
    this.slot = Math.max(8, Math.min(LARGEST_SLOT, (BANK_BYTES - lines) / count) & ~63);
  }

  roundsFor(length: number): number {
    return Math.max(1, Math.ceil(length / this.slot));
  }

  /** The index of a sender's part for this rank. */
  get column(): number {
    return this.exchange.dealt ? this.seat : 0;
  }

  offer(schedule: Schedule, spaces: readonly number[], round: number): void {
    const { parts, dealt } = this.exchange;
    const at = round * this.slot;
    for (let index = 0; index < parts.length; index++) {
      const length = Math.min(this.slot, parts[index].length - at);
      if (length > 0 && !(dealt && index === this.seat))
        schedule.copy(~this.seat, this.start + index * this.slot, spaces[index], at, length);
    }
  }

  /** For numbers from the board, where any rank can write. The engine would follow them out of an array. */
  check(lengths: readonly number[], rounds: number): void {
    const { senders, parts, receives } = this.exchange;
    const isSound = (length: number, index: number): boolean =>
      Number.isInteger(length) &&
      length >= 0 &&
      this.roundsFor(length) <= rounds &&
      (senders[index] !== this.seat || length === parts[this.column].length);
    if (rounds <= this.roundsFor(LARGEST_PART) && (!receives || lengths.every(isSound))) return;
    throw new RinglaneError('ERR_PROTOCOL', "a rank has corrupted this host's board", { ranks: [] });
  }

  /** Adds all that follows the first meeting. */
  complete(schedule: Schedule, spaces: number[], lengths: readonly number[], rounds: number): void {
    const { senders, receives, into } = this.exchange;
    const packed = into !== undefined && total(lengths) <= into.length;
    if (receives) schedule.expected = lengths;
    if (receives) this.destinations = layOut(schedule.buffers, lengths, packed ? into : undefined);
    if (receives && packed) this.protect(schedule, spaces, lengths);
    for (let round = 0; round < rounds; round++) {
      if (round > 0) {
        this.offer(schedule, spaces, round);
        schedule.meet();
      }
      const at = round * this.slot;
      for (let index = 0; receives && index < senders.length; index++) {
        const length = Math.min(this.slot, lengths[index] - at);
        const { space: out, at: offset } = this.destinations[index];
        const own = senders[index] === this.seat;
        if (length > 0 && own) schedule.copy(out, offset + at, spaces[this.column], at, length);
        else if (length > 0)
          schedule.copy(out, offset + at, ~senders[index], this.start + this.column * this.slot, length);
      }
    }
  }

  /** Sets aside each part that the result would overwrite. One that is already where it belongs is safe. */
  private protect(schedule: Schedule, spaces: number[], lengths: readonly number[]): void {
    const { senders, parts } = this.exchange;
    const into = this.exchange.into as Buffer;
    for (let index = 0; index < parts.length; index++) {
      const part = parts[index];
      if (!overlap(part, into)) continue;
      const place = total(lengths.slice(0, senders.indexOf(this.seat)));
      if (index === this.column && distance(part, into) === place) continue;
      const aside = schedule.use(Buffer.allocUnsafe(part.length));
      schedule.copy(aside, 0, spaces[index], 0, part.length);
      spaces[index] = aside;
    }
  }
}

/** Returns the parts that this rank has received, unless they are in `into` or it receives none. */
export function* exchange(site: Site, terms: Exchange): Program<Buffer[] | undefined> {
  const { seat, seats } = site.hosts;
  const { senders, dealt, parts, receives, guess, into } = terms;
  const transfer = new ExchangeRounds(seat, terms, dealt ? seats : 1);
  const lengthAt = 8 + 8 * transfer.column;

  let schedule = new Schedule();
  const use = (part: Uint8Array): number => schedule.use(part);
  const spaces = parts.map(use);
  let rounds = 1;
  for (let index = 0; index < parts.length; index++) {
    schedule.put(seat, 8 + 8 * index, parts[index].length);
    rounds = Math.max(rounds, transfer.roundsFor(parts[index].length));
  }
  if (parts.length > 0) schedule.put(seat, 0, rounds);
  else rounds = transfer.roundsFor(guess ?? 0);
  transfer.offer(schedule, spaces, 0);
  schedule.meet();

  let lengths = senders.map((sender) => (parts.length > 0 ? parts[dealt ? sender : 0].length : (guess ?? 0)));
  if (receives && total(lengths) > (into?.length ?? LARGEST_GUESS)) {
    // No sender needs 0 rounds, so this always gives up.
    schedule.expect(senders[0], 0, 0);
  } else {
    for (let index = 0; index < senders.length; index++) {
      schedule.expect(senders[index], 0, rounds);
      if (receives) schedule.expect(senders[index], lengthAt, lengths[index]);
    }
    transfer.complete(schedule, spaces, lengths, rounds);
  }

  if ((yield schedule) === UNEXPECTED) {
    lengths = senders.map((sender) => site.peek(sender, lengthAt));
    rounds = Math.max(...senders.map((sender) => site.peek(sender, 0)));
    transfer.check(lengths, rounds);
    schedule = new Schedule();
    transfer.complete(schedule, parts.map(use), lengths, rounds);
    yield schedule;
  }

  const { destinations } = transfer;
  if (!receives || destinations[0].memory === into) return undefined;
  return destinations.map(({ memory, at }, index) => slice(memory, at, at + lengths[index]));
}
