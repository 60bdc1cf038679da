import { Buffer } from 'node:buffer';
import { BufferView, copy, slice } from '../base/bytes.js';
import { soon } from '../loop/timers.js';
import type { Segment } from '../memory/segment.js';
import { RegionStatus, Verb } from '../protocol/remote-layout.js';

/** The most that this thread copies before the event loop may turn. */
export const SLICE_BYTES = 8 << 20;

const word = new BigUint64Array(1);
const wordBytes = new Uint8Array(word.buffer);
/** A store to it keeps plain loads and stores before it ahead of the Atomics after it. */
const fence = new Int32Array(1);

/**
 * A region of a process on this host, reached by loads and stores. Each method fails if the region is closed. It also
 * fails if the mapping has ceased to show the region meanwhile, because it may then have touched only zeros.
 */
export class MappedRegion {
  private readonly memory: ArrayBuffer;
  private readonly status: Int32Array;
  private readonly bytes: Buffer;
  private readonly words: BigUint64Array;

  constructor(
    private readonly region: Segment,
    status: Segment,
  ) {
    this.memory = region.view(0, region.size);
    this.status = new Int32Array(status.view(0, 4));
    this.bytes = Buffer.from(this.memory);
    this.words = new BigUint64Array(this.memory, 0, Math.floor(region.size / 8));
  }

  /** Call once. Making it leaves the owner a mark, which the owner looks for after it has stored Closed. */
  view(): Buffer | undefined {
    const memory = this.open ? this.region.viewRegion() : undefined;
    return memory && this.open ? Buffer.from(memory) : undefined;
  }

  /** Gets into `local`, or puts it. An aligned word goes whole. */
  move(verb: Verb, offset: number, local: Buffer): boolean {
    if (!this.open) return false;
    const { length } = local;
    if (length === 8 && offset % 8 === 0) {
      if (verb === Verb.Get) this.loadWord(offset / 8, local);
      else this.storeWord(offset / 8, local);
    } else if (length > 0) {
      if (verb === Verb.Get) copy(local, 0, new BufferView(this.memory, offset, length));
      else copy(this.bytes, offset, local);
      Atomics.store(fence, 0, 0);
    }
    return this.intact;
  }

  /** The same, a slice for each turn of the event loop. Returns the function that cancels it. */
  moveInSlices(verb: Verb, offset: number, local: Buffer, done: (moved: boolean) => void): () => void {
    const { length } = local;
    let cancelled = false;
    const moveFrom = (at: number): void => {
      if (cancelled) return;
      const end = Math.min(at + SLICE_BYTES, length);
      if (local.length !== length || !this.move(verb, offset + at, slice(local, at, end))) done(false);
      else if (end === length) done(true);
      else soon(() => moveFrom(end));
    };
    soon(() => moveFrom(0));
    return (): void => {
      cancelled = true;
    };
  }

  /** Returns the old value, or undefined if it fails. */
  atomic(verb: Verb, offset: number, operand: bigint, replacement: bigint): bigint | undefined {
    if (!this.open) return undefined;
    const old =
      verb === Verb.FetchAdd
        ? Atomics.add(this.words, offset / 8, operand)
        : Atomics.compareExchange(this.words, offset / 8, operand, replacement);
    return this.intact ? old : undefined;
  }

  /** Pairs with the owner's store in native/link/region.h. */
  private get open(): boolean {
    return Atomics.load(this.status, 0) === RegionStatus.Open;
  }

  private get intact(): boolean {
    return Atomics.load(this.status, 0) !== RegionStatus.Unmapped;
  }

  private loadWord(index: number, into: Buffer): void {
    word[0] = Atomics.load(this.words, index);
    for (let i = 0; i < 8; i++) into[i] = wordBytes[i];
  }

  private storeWord(index: number, data: Buffer): void {
    for (let i = 0; i < 8; i++) wordBytes[i] = data[i];
    Atomics.store(this.words, index, word[0]);
  }
}
