// The wire format of remote memory, and its numbers in commands, completions and packets. All are little-endian.
//
// A region's key is 32 bytes: the 12 with which its runtime's `engine` starts in hex, a random token of 16, and the
// first 4 of the SHA-256 of both.
//
// An Access packet goes to the owner. It has four u32 (verb, request, attachment, length), a u64 offset, and then data.
// The attacher chooses the numbers of requests and attachments. An Answer packet has two u32 (outcome, request), and
// then data.
//
//   Verb                       Its data                          The answer's data
//   0 Attach                   The token                         The size (u64), whether it is writable (u32), a path
//                                                                (u32), and what that path needs
//   1 Detach                                                     There is no answer
//   2 Get                                                        1 byte to 64 KiB
//   3 Put                      1 byte to 64 KiB
//   4 FetchAdd, 5 CompareSwap  Two u64: the new value, and       The old value
//                              what is added or expected
//
// The outcomes are 0 done, 1 closed, 2 out of bounds or misaligned, 3 read-only, and 4 too many attachments. Outcome 5
// comes unasked, with an attachment in place of a request: the region has closed, and the owner waits for Detach.
//
//   Path        What it needs
//   0 Served    Nothing. An attacher may always use it.
//   1 Mapped    Two descriptors: the region's file, and one whose first u32 is 1 while the region is open, 2 once it is
//               closed, and 0 when the file no longer shows it. An attacher that will keep a mapping after Detach first
//               sets the offset of the region's file to 1.
//   2 OneSided  An RDMA key, as native/ucx/rendezvous.h describes it.

export const enum Verb {
  /** The command's memory holds the secret part of the region's key. */
  Attach = 0,
  /** It has no completion. */
  Detach = 1,
  Get = 2,
  Put = 3,
  /** The command's memory holds two words: the replacement, which becomes the old value, and the operand. */
  FetchAdd = 4,
  CompareSwap = 5,
}

export const enum Outcome {
  Done = 0,
  Closed = 1,
  OutOfBounds = 2,
  ReadOnly = 3,
  TooMany = 4,
  /** Only between engines: the owner has closed the region, and waits for Detach. */
  Revoked = 5,
  /** Only in the application: the link ended first. */
  Lost = 6,
}

/** How an attached region is reached. */
export const enum Path {
  /** The owner's engine reads and writes it. */
  Served = 0,
  /** This thread does, through two segments: the region's, and one that starts with a RegionStatus. */
  Mapped = 1,
  /** An RDMA device does. */
  OneSided = 2,
}

export const enum RegionStatus {
  /** The mapping no longer shows the region: this process's engine has put zeros there, or the owner has moved on. */
  Unmapped = 0,
  Open = 1,
  Closed = 2,
}

export const enum RemoteLimit {
  /** The most that one served get or put moves. */
  ServedBytes = 65536,
  /** How many regions one peer may have attached. */
  Attachments = 4096,
}

/** Added to an attachment's number, these give the ids of its two segments. */
export const REGION_SEGMENTS = 2 ** 32;
export const STATUS_SEGMENTS = 2 ** 33;
