import { slice } from '../base/bytes.js';
import { lend, revoke } from '../memory/lent.js';
import { Violation } from '../protocol/frames.js';
import { blockStart, LinkWord, PeerRing, PeerWord } from '../protocol/peer-layout.js';
import type { Source } from './parser.js';
import type { Rings } from './rings.js';

const EPOCH = -1 << PeerRing.EpochShift;

/**
 * The application's end of the inbound ring. It claims frames by moving the cursor past them. The engine may do the
 * same at any time, and then every claim fails until the application has read what the engine took.
 */
export class PeerReader implements Source {
  readonly bytes: Buffer;
  readonly view: DataView;
  /** What is unread of the latest claim, as offsets in `bytes`. */
  start = 0;
  end = 0;
  private readonly words: Int32Array;
  private readonly own: Int32Array;
  private cursor = 0;
  private moves = 0;
  private block = 0;
  /** Sets of blocks: those with messages on loan, and those of them that the cursor has left. */
  private lent = 0;
  private left = 0;
  private readonly views: (DataView<ArrayBuffer> | undefined)[] = Array(PeerRing.Blocks).fill(undefined);

  constructor(private readonly rings: Rings) {
    this.bytes = rings.inbound.bytes;
    this.view = new DataView(this.bytes.buffer);
    this.words = rings.inbound.words;
    this.own = rings.words;
  }

  get lending(): boolean {
    return this.lent !== 0;
  }

  get roused(): boolean {
    return Atomics.load(this.words, PeerWord.Tail) !== (this.position | PeerRing.Sleeping);
  }

  /** Claims what has been published in one block. Call `finish` once it has been read. */
  claim(): boolean {
    // Pairs with the writer's exchange: the bytes below the tail are whole.
    const tail = Atomics.load(this.words, PeerWord.Tail) & ~PeerRing.Sleeping;
    return tail !== this.position && this.claimUpTo(tail);
  }

  finish(): void {
    if (this.position >> PeerRing.BlockShift !== this.block) this.leave(this.block);
  }

  /** The engine has read up to `cursor`, and the application has had all of that. */
  onMoved(cursor: number): void {
    if (this.cursor & ~cursor & PeerRing.Held) this.leave(this.position >> PeerRing.BlockShift);
    this.cursor = cursor;
    this.moves = (this.moves + 1) | 0;
  }

  announceSleep(): boolean {
    const { position } = this;
    const tail = Atomics.compareExchange(this.words, PeerWord.Tail, position, position | PeerRing.Sleeping);
    return (tail & ~PeerRing.Sleeping) === position;
  }

  withdrawSleep(): void {
    Atomics.and(this.words, PeerWord.Tail, ~PeerRing.Sleeping);
  }

  /** The latest claim's block, for user code to read until `giveBack`. The writer always keeps most of the blocks. */
  lend(): DataView | undefined {
    const { block, left, views } = this;
    if ((left & (left - 1)) !== 0) return undefined;
    this.lent |= 1 << block;
    views[block] ??= new DataView(lend(slice(this.bytes, blockStart(block), blockStart(block + 1))));
    return views[block];
  }

  /** The offset in `bytes` at which the memory from `lend` starts. */
  get lentFrom(): number {
    return blockStart(this.block);
  }

  giveBack(): void {
    const { left } = this;
    this.lent = this.left = 0;
    for (let block = 0; left >> block !== 0; block++) if ((left >> block) & 1) this.leave(block);
  }

  /** Call when nothing is lent. */
  close(): void {
    for (const view of this.views) revoke(view?.buffer);
    this.rings.closeInbound();
  }

  private get position(): number {
    return this.cursor & PeerRing.PositionMask;
  }

  private claimUpTo(tail: number): boolean {
    const { cursor, words, own } = this;
    const block = this.position >> PeerRing.BlockShift;
    const from = this.position & PeerRing.OffsetMask;
    const last = tail >> PeerRing.BlockShift === block;
    const to = last ? tail & PeerRing.OffsetMask : words[PeerWord.End + block];
    const following = last ? block : words[PeerWord.Next + block];
    const claimed = (cursor & EPOCH) | (last ? tail : following << PeerRing.BlockShift) | PeerRing.Held;
    // The epoch wraps, and nothing else keeps the engine from coming back to a block that is not held.
    if ((cursor & PeerRing.Held) === 0 && Atomics.load(own, LinkWord.Moves) !== this.moves) return false;
    if (to < from || to > PeerRing.BlockBytes || (to & 7) !== 0 || following >>> 0 >= PeerRing.Blocks) {
      // Unless the engine has read on, and the writer has used the block again.
      if (Atomics.load(own, LinkWord.Cursor) === cursor) throw new Violation('corrupted its ring');
      return false;
    }
    if (Atomics.compareExchange(own, LinkWord.Cursor, cursor, claimed) !== cursor) return false;
    this.cursor = claimed;
    this.block = block;
    this.start = blockStart(block) + from;
    this.end = blockStart(block) + to;
    return true;
  }

  private leave(block: number): void {
    if (this.lent & (1 << block)) {
      this.left |= 1 << block;
      return;
    }
    // A view that was kept must not show the block's next use.
    revoke(this.views[block]?.buffer);
    this.views[block] = undefined;
    // Pairs with the writer's look for a free block.
    Atomics.store(this.words, PeerWord.Busy + block, 0);
  }
}
