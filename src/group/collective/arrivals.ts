import { Buffer } from 'node:buffer';
import { SEGMENT_BYTES } from './program.js';

export interface Signed {
  readonly signature: string;
  readonly data: Buffer;
  /** Called when it is held no more. */
  readonly onTaken: () => void;
}

// A tag is a collective's number and the message's place among those from its sender to its receiver.
// Numbers may wrap, because a fence, or else the sequencer's limit on schedules, keeps a sender within half their range.
const NUMBERS = 1 << 10;
const STEPS = 1 << 20;
const SPARE_SEGMENTS = 8;

/** Holds the messages of collectives, in whatever order they come, until their program asks for them. */
export class Arrivals {
  /** That of the running collective. */
  private number = 0;
  private readonly held = new Map<number, Signed>();
  /** For each rank, how many messages the running collective has taken from it. */
  private readonly taken = new Map<number, number>();
  private readonly spare: Buffer[] = [];

  constructor(private readonly size: number) {}

  goTo(number: number): void {
    this.number = number % NUMBERS;
  }

  tagOf(step: number): number {
    return this.number * STEPS + step;
  }

  /** A later collective's message is kept, and a duplicate is dropped. */
  add(from: number, tag: number, message: Signed): void {
    const ahead = (Math.floor(tag / STEPS) - this.number + NUMBERS) % NUMBERS;
    if (ahead >= NUMBERS / 2 || (ahead === 0 && tag % STEPS < (this.taken.get(from) ?? 0))) message.onTaken();
    else this.held.set(tag * this.size + from, message);
  }

  heardFrom(rank: number): boolean {
    return this.taken.has(rank) || this.held.has(this.tagOf(0) * this.size + rank);
  }

  /** The running collective's next message from a rank, if it has come. */
  take(from: number): Signed | undefined {
    const step = this.taken.get(from) ?? 0;
    const key = this.tagOf(step) * this.size + from;
    const message = this.held.get(key);
    if (!message) return undefined;
    this.held.delete(key);
    this.taken.set(from, step + 1);
    message.onTaken();
    return message;
  }

  /** Goes on to the next collective. If the last has left a message untaken, it returns that one's sender instead. */
  next(): number | undefined {
    if (this.held.size > 0) {
      for (const key of this.held.keys())
        if (Math.floor(key / this.size / STEPS) === this.number) return key % this.size;
    }
    this.number = (this.number + 1) % NUMBERS;
    if (this.taken.size > 0) this.taken.clear();
    return undefined;
  }

  clear(): void {
    this.held.clear();
    this.spare.length = 0;
  }

  /** Memory for a segment that is about to arrive. Fresh memory would cost a page fault for each 4 KiB. */
  buffer(size: number): Buffer | undefined {
    return size <= SEGMENT_BYTES ? (this.spare.pop() ?? Buffer.allocUnsafeSlow(SEGMENT_BYTES)) : undefined;
  }

  recycle({ buffer }: Buffer): void {
    // A slab, which other messages share, is never this large.
    if (buffer.byteLength === SEGMENT_BYTES && this.spare.length < SPARE_SEGMENTS) this.spare.push(Buffer.from(buffer));
  }
}
