// What the two applications say to each other, inside the engines' byte stream.
// A frame is two words, `kind << 28 | channel << 24 | length` and a tag, and then its payload, padded to 8 bytes.

/** Each kind of traffic has its own order and its own window, so that none holds up another. */
export const enum Channel {
  Messages = 0,
  Requests = 1,
  Replies = 2,
  Streams = 3,
  Group = 4,
}
export const CHANNELS: readonly Channel[] = [
  Channel.Messages,
  Channel.Requests,
  Channel.Replies,
  Channel.Streams,
  Channel.Group,
];

export const enum Frame {
  Message = 0,
  /** Text that describes the channel's messages from here on. */
  Head = 1,
  /** The rest carry one double. Here it is the size of a large message, whose bytes follow outside the frames. */
  Begin = 2,
  /** Bytes of window given back. */
  Credit = 3,
  /** For the channel's consumer. It needs no credit, and overtakes messages that wait for some. */
  Signal = 4,
  /** Start nothing new: a goodbye will follow. */
  Closing = 5,
  /** How many messages have arrived in all. */
  Farewell = 6,
}

export const FRAME_HEADER_BYTES = 8;
/** The most that a frame holds. A larger message is announced with Begin. */
export const INLINE_BYTES = 64 * 1024;
/** What a message costs beyond its size and its head, so that a window bounds empty ones too. */
export const MESSAGE_OVERHEAD = 128;
/** Streams and groups cut their data into pieces of at most this size, whatever `maxMessageSize` is. */
export const PIECE_BYTES = 1024 * 1024;

export function frameType(kind: number, channel: number): number {
  return (kind << 4) | channel;
}

/** Thrown by whatever finds that the peer broke the protocol. The message completes "it ...". */
export class Violation extends Error {}

/** Parses a head. `isValid` checks its shape, because the peer is not trusted. */
export function parseHead<T>(head: string, isValid: (fields: unknown[]) => boolean): T {
  let fields: unknown;
  try {
    fields = JSON.parse(head);
  } catch {
    throw new Violation('sent a head that is not JSON');
  }
  if (!Array.isArray(fields) || !isValid(fields)) throw new Violation('sent a malformed head');
  return fields as T;
}
