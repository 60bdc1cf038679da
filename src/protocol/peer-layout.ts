// The ring that carries one link's frames in one direction, in memory that both processes map. It has one writer and one
// reader, which are the two application threads.
//
//   control words | block 0 | block 1 | ...
//
// The writer fills one block, and then goes on in the lowest that is free. So a reader that keeps a block for a while, as one
// that lends messages to a handler does, holds up nothing, and a quiet link touches few pages.
//
// A position is `block << BlockShift | offset`. The other process may write anything here at any time, so a reader
// loads each number once, and checks it. test/model/peer-ring.pml checks the protocol.
//
// A link's file holds the ring that the dialler reads, and then the one that the listener reads.
//
// Its size. A ring has as many blocks as hold twice its reader's connection window, and one more for each 128 KiB of
// the smaller `maxMessageSize`, up to 8191 in all. So whatever credit allows has room, and the file is sparse, so room
// that is not used costs nothing. The control words take 69 632 bytes, and each block 135 168.
//
//   Word (u32)
//   0          Tail     The position up to which the bytes are whole. The reader sets bit 0 before it sleeps, and the
//                       writer that clears it rings the bell.
//   32         Starved  The writer sets it when no block is free. The reader that then frees one clears it, and rings.
//   From 64    Busy     For each block: 1 from when the writer takes it until the reader has finished with it.
//   From 9216  Exit     For each block that the writer has left: `the block that follows << 18 | this one's length`.
//
// Writing starts in block 0, and a frame lies within one block. The frames are those of docs/wire-format.md, and two
// more that exist only in a ring:
//
//   64  Bulk  Takes the place of a Bulk packet. Its tag is `slot | end << 8`, and its payload is the bytes.
//   65  Skip  Is ignored, whatever its payload.
import { INLINE_BYTES } from './frames.js';

/** Indexes of the control words. */
export const enum PeerWord {
  /** The position up to which frames are whole, and the Sleeping bit. */
  Tail = 0,
  /** 1 while the writer wants its bell rung when a block comes free. */
  Starved = 32,
  /** For each block: 1 from when the writer takes it until the reader has finished with it. */
  Busy = 64,
  /** For each block that the writer has left: `the block that follows << BlockShift | the offset at which this one ends`. */
  Exit = 9216,
}

export const enum PeerRing {
  ControlBytes = 69632,
  /** Positions stay below 2^31. */
  MostBlocks = 8191,
  /** Holds two of the largest frames. */
  BlockBytes = 135168,
  BlockShift = 18,
  OffsetMask = 0x3ffff,
  /** In the tail: the reader wants its bell rung. Publishing clears it, and tells the writer, in one exchange. */
  Sleeping = 1,
}

/** For frames of any size, which may leave a block half empty, and beside them a large message, whose pieces fill one. */
export function blocksFor(frameBytes: number, messageBytes: number): number {
  const blocks = Math.ceil((2 * frameBytes) / PeerRing.BlockBytes) + Math.ceil(messageBytes / (2 * INLINE_BYTES));
  return Math.min(blocks, PeerRing.MostBlocks);
}

/** Of the block after the last, it is the ring's size. */
export function blockStart(block: number): number {
  return PeerRing.ControlBytes + block * PeerRing.BlockBytes;
}
