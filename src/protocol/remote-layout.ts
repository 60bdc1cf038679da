// The numbers of remote memory, in commands, completions and packets.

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
