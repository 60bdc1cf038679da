// A board is the memory in which a group's ranks on one host meet, and a schedule is what an engine does there for one
// collective.
//
//   sleepers | rank 0's even bank | its odd bank | rank 1's even bank | ...
//   bank:  round (u64) | hash of the signature (u64) | data | signature
//
// The ranks go through numbered rounds together. Each writes its own bank for the next round, stores that round's number
// in it, and waits for the others to do the same. It may then read all the banks of that round until it arrives at the
// next, because nobody can write them again before that one is over.
//
// A rank's place at the board is its seat, which has the two banks. The signature is the call in words. Its hash comes
// with the round, so checking that the ranks agree costs no extra round. All the ranks sleep on one socket, the board's
// bell, and the last to arrive writes to it.

export const enum BoardLayout {
  /** Holds the number of engines that have asked for the bell. */
  HeaderBytes = 4096,
  /** Not a power of two, so that the same place in each bank does not compete for one set of the cache. */
  BankBytes = 524_480,
  /** The first data shares a cache line with the round, and so costs a reader nothing more. */
  DataAt = 16,
  SignatureAt = 524_352,
  SignatureBytes = 128,
}

export const enum StepKind {
  /** Copies `length` bytes from `left` to `to`. */
  Copy = 0,
  /** Sets `to` to `left` combined with `right`. */
  Combine = 1,
  /** Sets `to` to itself combined with `right`. */
  Accumulate = 2,
  /** Divides the elements of `to` by `value`. */
  Divide = 3,
  /** Stores `value` at `to`, as a double. */
  Put = 4,
  /** Gives the schedule up unless the double at `left` is `value`. */
  Expect = 5,
  /** Arrives at the next round, waits for the others, and compares their signatures with this rank's. */
  Meet = 6,

  // The rest are for a leader that has joined the ring of its group's hosts.
  /** Tells the next leader the collective's number and signature, and waits for the same from the previous one. */
  Greet = 7,
  /** Sends a piece, from `left`, to the next leader. */
  Send = 8,
  /** Sets `to` to a piece from the previous leader. */
  Receive = 9,
  /** Sets `to` to `left` combined with such a piece. */
  ReceiveCombine = 10,
}

export const enum PieceLimit {
  Bytes = 65_536,
  /** How many more pieces than it has received a schedule may send. */
  Burst = 16,
  /** How many a leader holds for the previous one. */
  Window = 32,
}

/**
 * A step is this many doubles: kind, length, value, and then a space and an offset for each of `to`, `left` and `right`.
 * A space from 0 up is one of the schedule's buffers. Space `~r` is rank r's data: of the next round as `to`, which must
 * be this rank's own, and else of the latest.
 */
export const STEP_NUMBERS = 9;

export const enum ScheduleEnd {
  Done = 0,
  /** An Expect failed. The board waits for a schedule that resumes. */
  Unexpected = 1,
  /** Another rank's signature differs. The board runs nothing more. */
  Mismatch = 2,
}

/** What came of running a schedule outside a step of the engine. */
export const enum Attempt {
  /** It has ended well, and no completion will say so. */
  Done = 0,
  /** It waits for other ranks. */
  Waiting = 1,
  /** A completion will say how it has ended. */
  Left = 2,
  /** The board has not taken it. */
  Refused = 3,
  /** Like Done, and it is time for the event loop to turn. */
  Breathless = 4,
  /** The buffers are not what a plan was made for, and nothing was done. */
  Unfit = 5,
}

export const enum ElementType {
  Int8Array = 0,
  Uint8Array = 1,
  Uint8ClampedArray = 2,
  Int16Array = 3,
  Uint16Array = 4,
  Int32Array = 5,
  Uint32Array = 6,
  BigInt64Array = 7,
  BigUint64Array = 8,
  Float16Array = 9,
  Float32Array = 10,
  Float64Array = 11,
}

export const enum Operator {
  Sum = 0,
  Product = 1,
  Minimum = 2,
  Maximum = 3,
  And = 4,
  Or = 5,
  Xor = 6,
}
