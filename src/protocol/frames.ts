// What the two ends of a connection say to each other. docs/wire-format.md says what each frame carries, except for
// Bulk and Skip, which are in peer-layout.ts. A frame is two words, `kind << 24 | length` and a tag, and then its
// payload, padded to 8 bytes.
import { RinglaneError } from '../base/errors.js';

export const enum Frame {
  // About the selected channel, with bytes or text.
  Message = 0,
  Head = 1,
  Open = 2,
  Reset = 3,
  /** Two doubles: a large message's size and slot. Its bytes follow outside the frames. */
  Begin = 4,
  // About the selected channel, with one double.
  Accept = 5,
  Credit = 6,
  Signal = 7,
  End = 8,
  Pull = 9,
  Pulled = 10,
  Due = 11,
  // About the connection.
  Select = 12,
  Taken = 13,
  Closing = 14,
  Farewell = 15,
  // Only where the socket passes descriptors.
  /** About the selected channel. Three doubles: a message's size, its segment, and whether that is the receiver's. */
  Loan = 16,
  Return = 17,
  Forget = 18,
  /** About the selected channel. */
  Borrow = 19,
  // About the connection.
  /** The peer's JavaScript answers with a Pong, once it has taken in all that came before. */
  Ping = 20,
  Pong = 21,
  Abandoned = 22,
  // From here on they are the link's own, and never reach a connection.
  Bulk = 64,
  Skip = 65,
  Time = 66,
}

/** What a Return frame says of a loan. */
export const enum Returned {
  /** It has ended, but its memory must never be written again. */
  Spent = 0,
  Reusable = 1,
  /** It is still out, and its pool should not wait for it. */
  Excused = 2,
}

export const FRAME_HEADER_BYTES = 8;
/** The most that a frame holds. A larger message is announced with Begin. */
export const INLINE_BYTES = 64 * 1024;

/** Thrown by whatever finds that the peer broke the protocol. The message completes "it ...". */
export class Violation extends Error {}

/** The same during the handshake. */
export function protocolError(problem: string): RinglaneError {
  return new RinglaneError('ERR_PROTOCOL', problem);
}

/** Parses a JSON array from the peer. `isValid` checks its shape, because the peer is not trusted. */
export function parseFields<T>(text: string, isValid: (fields: unknown[]) => boolean): T {
  let fields: unknown;
  try {
    fields = JSON.parse(text);
  } catch {
    throw new Violation('sent fields that are not JSON');
  }
  if (!Array.isArray(fields) || !isValid(fields)) throw new Violation('sent malformed fields');
  return fields as T;
}

/** Reads a double from a frame. All of them are counts. */
export function numberIn(payload: Buffer, at: number = 0): number {
  const value = payload.length >= at + 8 ? payload.readDoubleLE(at) : -1;
  if (!Number.isSafeInteger(value) || value < 0) throw new Violation('sent a malformed frame');
  return value;
}
