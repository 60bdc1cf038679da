import { addon } from '../addon/addon.js';
import { slice } from '../base/bytes.js';
import { now } from '../loop/timers.js';
import { lend, revoke } from '../memory/lent.js';
import { blockStart, LinkWord, PeerRing, PeerWord } from '../protocol/peer-layout.js';
import type { Rings } from './rings.js';

/** How far ahead of small frames the writer takes the cache lines, and the largest frame that counts as small. */
const AHEAD_BYTES = 4096;
const SMALL_BYTES = 512;
const LINE_BYTES = 64;

/** The application's end of the outbound ring. The engine takes its place from `handOver` to `takeBack`. */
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

  constructor(private readonly rings: Rings) {
    this.words = rings.outbound.words;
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

  /** Like `claim`, for a writer that is not locked. Returns -1 if the current block is full. */
  extend(bytes: number): number {
    const { at, words } = this;
    const end = blockStart(this.block + 1);
    if (at + bytes > end) return -1;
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
    if (before & PeerRing.Sleeping) addon().ringPeer(this.rings.peerBell);
  }

  /** Goes on in a free block. Returns false if the reader has freed none within `patienceMs`. */
  nextBlock(patienceMs: number): boolean {
    if (this.enterFreeBlock()) return true;
    this.publish();
    for (const end = now() + patienceMs; now() < end; addon().yieldCpu()) {
      if (this.enterFreeBlock()) return true;
    }
    return false;
  }

  /** Makes every claim fail until `unlock`. */
  lock(): void {
    this.limit = 0;
  }

  unlock(): void {
    this.limit = this.prepared;
  }

  handOver(): void {
    this.publish();
    this.lock();
    this.revokeView();
    // The publishing of the engine's next command orders this before the engine's look at it.
    this.rings.words[LinkWord.Position] = this.at + this.toPosition;
  }

  /** Returns false unless the engine has written all of the `commands` that it was given. */
  takeBack(commands: number): boolean {
    const { words } = this.rings;
    // Pairs with the engine's store, which follows its last write and its position.
    if (Atomics.load(words, LinkWord.Written) !== commands) return false;
    this.enter(words[LinkWord.Position]);
    this.published = this.at;
    return true;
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

  /** Keeps the current block from being used again, and its view whole, until the function returned is called. */
  reserveBlock(): () => void {
    const { view, rings } = this;
    this.view = undefined;
    Atomics.store(rings.words, LinkWord.Reserved, this.block + 1);
    return (): void => {
      revoke(view);
      Atomics.store(rings.words, LinkWord.Reserved, 0);
    };
  }

  private enterFreeBlock(): boolean {
    const { words } = this;
    const reserved = this.rings.words[LinkWord.Reserved] - 1;
    // The lowest, because the fewer blocks are in use, the more of them stay in the caches.
    for (let block = 0; block < PeerRing.Blocks; block++) {
      // Pairs with the reader's store: it has finished with the block's bytes.
      if (block === this.block || block === reserved || Atomics.load(words, PeerWord.Busy + block) !== 0) continue;
      words[PeerWord.Busy + block] = 1;
      words[PeerWord.End + this.block] = this.at - blockStart(this.block);
      words[PeerWord.Next + this.block] = block;
      this.enter(block << PeerRing.BlockShift);
      return true;
    }
    return false;
  }

  private enter(position: number): void {
    this.revokeView();
    this.block = position >> PeerRing.BlockShift;
    this.at = blockStart(this.block) + (position & PeerRing.OffsetMask);
    this.toPosition = position - this.at;
    this.published = -1;
    this.limit = this.prepared = this.at;
  }

  revokeView(): void {
    revoke(this.view);
    this.view = undefined;
  }
}
