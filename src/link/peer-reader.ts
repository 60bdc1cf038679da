import { slice } from '../base/bytes.js';
import { lend, revoke } from '../memory/lent.js';
import { Violation } from '../protocol/frames.js';
import { blockStart, PeerRing, PeerWord } from '../protocol/peer-layout.js';
import type { FrameBytes } from './parser.js';
import { LINE_BYTES } from './peer-writer.js';
import type { RingPair } from './ring-pair.js';

/** How many blocks that have been read may still be on loan. The writer keeps the rest. */
const MOST_LEFT = 2;

/** The reader of the inbound ring. */
export class PeerReader implements FrameBytes {
  readonly bytes: Buffer;
  readonly view: DataView;
  /** What is unread of the latest claim, as offsets in `bytes`, and its block. */
  start = 0;
  end = 0;
  block = 0;
  /** Whether user code may be reading any block. */
  lending = false;
  /** Kept only so that V8 keeps the loads: see `claim`. */
  glimpsed = 0;
  private nextWord = 0;
  private readonly words: Int32Array;
  /** Where the next claim starts. */
  private position = 0;
  /** What user code sees of the present block, and whether it may be reading that now. */
  private blockView: DataView<ArrayBuffer> | undefined = undefined;
  private blockLent = false;
  /** The blocks that have been left while they were on loan. */
  private readonly left: { readonly block: number; readonly view: DataView | undefined }[] = [];

  constructor(private readonly rings: RingPair) {
    this.bytes = rings.inbound.bytes;
    this.view = new DataView(this.bytes.buffer);
    this.words = rings.inbound.words;
  }

  get roused(): boolean {
    return Atomics.load(this.words, PeerWord.Tail) !== (this.position | PeerRing.Sleeping);
  }

  /** The block in which the published frames end. */
  get lastBlock(): number {
    return Atomics.load(this.words, PeerWord.Tail) >>> PeerRing.BlockShift;
  }

  /** Claims what has been published in one block. Call `finish` once it has been read. */
  claim(): boolean {
    // These loads fetch the next frame's cache lines beside the tail's, and not after it. Their values mean nothing.
    this.glimpsed = this.words[this.nextWord] | this.words[this.nextWord + LINE_BYTES / 4];
    // Pairs with the writer's exchange: the bytes below the tail are whole.
    const tail = Atomics.load(this.words, PeerWord.Tail) & ~PeerRing.Sleeping;
    return tail !== this.position && this.claimUpTo(tail);
  }

  finish(): void {
    if (this.position >> PeerRing.BlockShift !== this.block) this.leave();
  }

  announceSleep(): boolean {
    const { position } = this;
    const tail = Atomics.compareExchange(this.words, PeerWord.Tail, position, position | PeerRing.Sleeping);
    return (tail & ~PeerRing.Sleeping) === position;
  }

  withdrawSleep(): void {
    Atomics.and(this.words, PeerWord.Tail, ~PeerRing.Sleeping);
  }

  /** The latest claim's block, for user code to read until `giveBack`. */
  lend(): DataView | undefined {
    if (this.left.length >= MOST_LEFT) return undefined;
    this.lending = this.blockLent = true;
    this.blockView ??= new DataView(lend(slice(this.bytes, this.lentFrom, blockStart(this.block + 1))));
    return this.blockView;
  }

  /** The offset in `bytes` at which the memory from `lend` starts. */
  get lentFrom(): number {
    return blockStart(this.block);
  }

  giveBack(): void {
    this.lending = this.blockLent = false;
    for (let next = this.left.pop(); next; next = this.left.pop()) this.free(next.block, next.view);
  }

  /** Call when nothing is lent. */
  close(): void {
    revoke(this.blockView?.buffer);
  }

  private claimUpTo(tail: number): true {
    const block = this.position >> PeerRing.BlockShift;
    const from = this.position & PeerRing.OffsetMask;
    const last = tail >> PeerRing.BlockShift === block;
    const exit = last ? tail : this.words[PeerWord.Exit + block];
    const to = exit & PeerRing.OffsetMask;
    const following = exit >>> PeerRing.BlockShift;
    const strays = following >= this.rings.inbound.blocks || (following === block) !== last;
    if (strays || to < from || to > PeerRing.BlockBytes || (to & 7) !== 0) throw new Violation('corrupted its ring');
    this.position = last ? tail : following << PeerRing.BlockShift;
    this.block = block;
    this.start = blockStart(block) + from;
    this.end = blockStart(block) + to;
    // A writer that is streaming would only have to take its lines back.
    const small = to - from <= 4 * LINE_BYTES && to <= PeerRing.BlockBytes - 2 * LINE_BYTES;
    this.nextWord = small ? this.end >> 2 : PeerWord.Tail;
    return true;
  }

  private leave(): void {
    if (this.blockLent) this.left.push({ block: this.block, view: this.blockView });
    else this.free(this.block, this.blockView);
    this.blockView = undefined;
    this.blockLent = false;
  }

  private free(block: number, view: DataView | undefined): void {
    const { words } = this;
    // A view that was kept must not show the block's next use.
    revoke(view?.buffer);
    // Pairs with the writer's store of Starved, after which it looks for a free block.
    Atomics.store(words, PeerWord.Busy + block, 0);
    if (Atomics.load(words, PeerWord.Starved) === 0) return;
    Atomics.store(words, PeerWord.Starved, 0);
    this.rings.ringPeer();
  }
}
