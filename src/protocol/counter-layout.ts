// A runtime's counters: a memfd that `ringlane top` finds through /proc, and only reads. Times are by `now()`.
//
//   header | a slot for each peer
//
// Each part starts with doubles, and has text from TEXT_OFFSET to its first zero byte: fields with a line each.

/** It changes with the layout. */
export const COUNTERS_FILE = 'counters-1-ringlane';
export const HEADER_BYTES = 4096;
export const SLOT_BYTES = 1024;
export const MOST_SLOTS = 65_536;
export const GAUGES_OFFSET = 96;
export const TEXT_OFFSET = 128;

/** The header's doubles, after the two of `Vital`. Its text is the runtime's id, its thread's id, its name and its script. */
export const enum Header {
  CreatedAt = 2,
  PublishedAt = 3,
  /** How far the figures may be behind, unless the thread is blocked. */
  IntervalMs = 4,
  /** How many slots have ever been used. */
  Slots = 5,
  HeldBytes = 6,
  MaxMemory = 7,
  /** 1 while the thread sleeps in one of ringlane's blocking calls. */
  InBlockingCall = 8,
}

/** A slot's doubles. Its text is the peer's runtime id, pid, transport, address and name. */
export const enum Slot {
  /** 0 while it is free, and different for each peer. */
  Serial = 0,
  MessagesSent = 1,
  MessagesReceived = 2,
  BytesSent = 3,
  BytesReceived = 4,
  QueuedBytes = 5,
  UnreadBytes = 6,
  HeldBytes = 7,
  LoansHeld = 8,
  /** Wait bits, and since when nothing has come of them, or 0. */
  Waits = 9,
  WaitingSince = 10,
}

/** A slot's 32-bit words. They are never behind, so they show the call in which a thread has got stuck. */
export const enum Gauge {
  CallsPending = 0,
  CallsRunning = 1,
  CallsWaiting = 2,
  /** Of this end's calls. It wraps. */
  CallsEnded = 3,
  End = 4,
}

/** What a runtime may be waiting for from a peer. */
export const enum Wait {
  Calls = 1,
  Room = 2,
  Loans = 4,
  Message = 8,
}
