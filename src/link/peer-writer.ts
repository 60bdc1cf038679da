import { addon } from '../addon/addon.js';
import { slice } from '../base/bytes.js';
import { after, type Cancel, now } from '../loop/timers.js';
import { lend, revoke } from '../memory/lent.js';
import { blockStart, PeerRing, PeerWord } from '../protocol/peer-layout.js';
import type { RingPair } from './ring-pair.js';

/** How far ahead of small frames the writer takes the cache lines, and the largest frame that counts as small. */
const AHEAD_BYTES = 4096;
const SMALL_BYTES = 512;
export const LINE_BYTES = 64;
/** So many blocks stay in the caches. Any other costs page faults, so a reader that is keeping up is worth a short wait. */
const WARM_BLOCKS = 8;
/** A block that has not been used for between one and two of these gives its pages back. */
const SPARE_MS = 1000;
/** An idle ring keeps no more than this of its present block. */
const IDLE_BYTES = 16 * 1024;

/** How many blocks of this thread's rings may have pages, beyond one for each. */
let furtherBlocks = 0;

/** The writer of the outbound ring. */
export class PeerWriter {
  readonly words: Int32Array;
  /** Offsets in the ring's bytes: of the next frame, and of the point past which `claim` fails. */
  at = 0;
  private limit = 0;
  /** What `limit` is while the writer is not locked. */
  private prepared = 0;
  private block = 0;
  /** What turns an offset in this block into a position. */
  private toPosition = 0;
  private published = 0;
  private view: ArrayBuffer | undefined = undefined;
  private readonly busy: Int32Array;
  /** The block that user code is still filling, though other frames have followed. */
  private reserved = -1;
  /** Cleared once a wait for a warm block has been in vain. The writer does not wait again until one has come free. */
  private patient = true;
  /** The blocks that may have pages, and those of them that have been entered since the latest trim. */
  private readonly touched = new Set<number>();
  private readonly recent = new Set<number>();
  private cancelTrim: Cancel | undefined = undefined;
  private trimmedAt = 0;
  private closed = false;

  constructor(
    private readonly rings: RingPair,
    private readonly patienceMs: number,
  ) {
    const { words, blocks } = rings.outbound;
    this.words = words;
    this.busy = words.subarray(PeerWord.Busy, PeerWord.Busy + blocks);
    this.enter(0);
    this.published = this.at;
  }

  /** Returns the offset of that many bytes, or -1 if that needs `extend`. */
  claim(bytes: number): number {
    const { at } = this;
    if (at + bytes > this.limit) return -1;
    this.at = at + bytes;
    return at;
  }

  /** Like `claim`, but it unlocks the writer, and goes on in another block if it must. Returns -1 if the ring is full. */
  extend(bytes: number): number {
    if (this.at + bytes > blockStart(this.block + 1) && !this.moveOn()) return -1;
    const { at, words } = this;
    const end = blockStart(this.block + 1);
    if (!this.closed) this.cancelTrim ??= after(SPARE_MS, () => this.trim(), false);
    this.limit = this.prepared = bytes > SMALL_BYTES ? end : Math.min(end, at + AHEAD_BYTES);
    // Each publishing waits for its frame's lines to leave the reader's cache. These stores make one wait do for many.
    if (bytes <= SMALL_BYTES) for (let line = at; line < this.limit; line += LINE_BYTES) words[line >> 2] = 0;
    return this.claim(bytes);
  }

  publish(): void {
    if (this.published === this.at) return;
    this.published = this.at;
    // Pairs with the reader's load of the tail: it sees whole frames. Its announcement is in the same word, so either
    // this finds it, or the announcement fails.
    const before = Atomics.exchange(this.words, PeerWord.Tail, this.at + this.toPosition);
    if (before & PeerRing.Sleeping) this.rings.ringPeer();
  }

  get hasFreeBlock(): boolean {
    return this.freeBlock() >= 0;
  }

  /** Asks for the bell when a block comes free. Returns false if one is. */
  announceStarving(): boolean {
    // Pairs with the reader's store of Busy, after which it looks at this word.
    Atomics.store(this.words, PeerWord.Starved, 1);
    return !this.hasFreeBlock;
  }

  /** Makes every claim fail until `unlock`. */
  lock(): void {
    this.limit = 0;
  }

  unlock(): void {
    this.limit = this.prepared;
  }

  /** Where `at` lies in `blockView`. */
  offsetOf(at: number): number {
    return at - blockStart(this.block);
  }

  /** The current block, for user code to write to. It is revoked when the writer leaves the block. */
  blockView(): ArrayBuffer {
    this.view ??= lend(slice(this.rings.outbound.bytes, blockStart(this.block), blockStart(this.block + 1)));
    return this.view;
  }

  revokeView(): void {
    revoke(this.view);
    this.view = undefined;
  }

  /** Keeps the current block from being used again, and its view whole, until the function returned is called. */
  reserveBlock(): () => void {
    const { view } = this;
    this.view = undefined;
    this.reserved = this.block;
    return (): void => {
      revoke(view);
      this.reserved = -1;
    };
  }

  /** Gives back the pages of its free blocks now, if this thread's rings have more than so many bytes of them. */
  shed(allowed: number): void {
    if (furtherBlocks * PeerRing.BlockBytes <= allowed) return;
    this.recent.clear();
    this.discardSpare();
  }

  close(): void {
    furtherBlocks -= Math.max(0, this.touched.size - 1);
    this.touched.clear();
    this.closed = true;
    this.revokeView();
    this.cancelTrim?.();
  }

  /** The lowest, or -1. */
  private freeBlock(): number {
    const { busy } = this;
    for (let block = 0; block < busy.length; block++) {
      // Pairs with the reader's store: it has finished with the block's bytes.
      if (block !== this.block && block !== this.reserved && Atomics.load(busy, block) === 0) return block;
    }
    return -1;
  }

  private moveOn(): boolean {
    const isWarm = (block: number): boolean => block >= 0 && block < WARM_BLOCKS;
    let block = this.freeBlock();
    if (!isWarm(block)) this.publish();
    if (!isWarm(block) && this.patient) {
      for (const end = now() + this.patienceMs; !isWarm(block) && now() < end; block = this.freeBlock())
        addon().yieldCpu();
    }
    this.patient = isWarm(block);
    if (block < 0) return false;
    this.words[PeerWord.Exit + this.block] = (block << PeerRing.BlockShift) | this.offsetOf(this.at);
    this.enter(block);
    return true;
  }

  private enter(block: number): void {
    this.revokeView();
    this.busy[block] = 1;
    this.block = block;
    this.at = blockStart(block);
    this.toPosition = (block << PeerRing.BlockShift) - this.at;
    this.published = -1;
    this.limit = this.prepared = this.at;
    if (this.closed) return;
    if (this.touched.size > 0 && !this.touched.has(block)) furtherBlocks++;
    this.touched.add(block);
    this.recent.add(block);
  }

  private discardSpare(): void {
    const { touched, recent } = this;
    for (const block of touched) {
      if (recent.has(block) || block === this.block || block === this.reserved || Atomics.load(this.busy, block) !== 0)
        continue;
      this.rings.outbound.discard(block);
      touched.delete(block);
      furtherBlocks--;
    }
  }

  /** It runs until the ring has given back all that it can. */
  private trim(): void {
    const { touched, recent } = this;
    this.discardSpare();
    const idle = recent.size === 0 && this.at === this.trimmedAt;
    recent.clear();
    if (idle && this.offsetOf(this.at) > IDLE_BYTES && touched.size === 1 && this.moveOn()) this.publish();
    // So that the next frame starts the timer, if this does not.
    this.limit = this.prepared = this.trimmedAt = this.at;
    const more = touched.size > 1 || this.offsetOf(this.at) > IDLE_BYTES;
    this.cancelTrim = more ? after(SPARE_MS, () => this.trim(), false) : undefined;
  }
}
