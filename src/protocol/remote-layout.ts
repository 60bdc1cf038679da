// The numbers of remote memory, in commands, completions and packets. native/protocol/layout.h repeats them.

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
  /** This thread does, through a mapping: a page that starts with a RegionStatus, and then the region's pages. */
  Mapped = 1,
  /** An RDMA device does. */
  OneSided = 2,
}

export const enum RegionStatus {
  /** This process's engine has put zeros in place of the whole mapping. */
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

/** Added to an attachment's number, it gives the `segment` of its mapping. */
export const REGION_MAPPINGS = 2 ** 32;
