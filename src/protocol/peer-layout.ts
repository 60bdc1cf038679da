// The ring that carries one link's frames in one direction, in memory that both processes map. The reader's process
// allocates it. This file owns its layout; native/protocol/layout.h repeats the numbers, and a test compares the two.
//
//   control words | block 0 | ... | block 7
//
// The writer fills one block, and then goes on in any that is free. So a reader that keeps a block for a while, as one
// that lends messages to a handler does, holds up nothing. The stream of frames may be cut at any multiple of 8 bytes.
//
// A position is `block << BlockShift | offset`. The other process may write anything here at any time, so a reader
// loads each number once, and checks it. test/model/peer-ring.pml checks the protocol.

/** Indexes of the control words. */
export const enum PeerWord {
  /** The position up to which frames are whole, and the Sleeping bit. */
  Tail = 0,
  /** For each block: 1 from when the writer takes it until the reader has finished with it. */
  Busy = 32,
  /** For each block that the writer has left: the offset at which it ends, and the block that follows. */
  End = 64,
  Next = 72,
}

/** Words that a link's application thread and engine share, and the peer cannot reach. */
export const enum LinkWord {
  /** The inbound position up to which one of the two has claimed the frames, with Held, Taking and an epoch. */
  Cursor = 0,
  /** The outbound position, while the engine is the writer. */
  Position = 1,
  /** How many Data and Bulk commands the engine had been given when it last had none left to write. */
  Written = 2,
  /** One more than the outbound block that user code is still filling, or 0. */
  Reserved = 3,
  /** How many Moved completions the engine has posted. */
  Moves = 4,
  End = 5,
}

export const enum PeerRing {
  ControlBytes = 4096,
  Blocks = 8,
  /** Holds two of the largest frames. */
  BlockBytes = 135168,
  BlockShift = 18,
  OffsetMask = 0x3ffff,
  PositionMask = 0x1ffff8,
  /** The engine counts its turns at reading in the cursor's top bits, so that a claim from before one fails. */
  EpochShift = 21,
  /** In the tail: the reader wants its bell rung. Publishing clears it, and tells the writer, in one exchange. */
  Sleeping = 1,
  /** In the cursor: the application may be using this block, and is the one to free it. */
  Held = 4,
  /** In the cursor: the engine is reading. */
  Taking = 2,
  /** The kind of frame that carries part of a large message, and the most that one holds. */
  BulkFrame = 64,
  BulkBytes = 65536,
}

export const PEER_RING_BYTES: number = PeerRing.ControlBytes + PeerRing.Blocks * PeerRing.BlockBytes;

export function blockStart(block: number): number {
  return PeerRing.ControlBytes + block * PeerRing.BlockBytes;
}
