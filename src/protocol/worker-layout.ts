// What a worker has from its parent. The dossier is memory that the two share beside their rings:
//
//   header | last words | tickets | briefing | data

/** The descriptors of a worker that is a process. */
export const enum Inherited {
  /** A socket on which one byte waits, with the link's socket and the dossier, and for Node the bell and the rings. */
  Parcel = 3,
  /** When its other end closes, the kernel kills the process. */
  Lifeline = 4,
}

/** Indexes of the header's words. */
export const enum DossierWord {
  Tickets = 0,
  BriefingBytes = 1,
  DataBytes = 2,
  /** 1 once the worker has its descriptors. */
  Arrived = 3,
  LastWordsBytes = 4,
  End = 16,
}

/** Offsets in bytes. */
export const enum DossierPart {
  LastWords = 64,
  /** It leaves room for the largest `Thrown`, and a stack. */
  Tickets = 131072,
}

/** Up to this size, a module handler's bytes are quicker to copy to or from its thread than to transfer. */
export const MOST_COPIED_BYTES = 4096;
