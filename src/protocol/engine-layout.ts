// The memory that an application thread shares with one engine. scripts/layout.ts makes the engine's copy of these numbers.
//
//   control words | submission ring | completion ring
//
// A record is two words, `kind << 24 | payload length` and a link id, and then its payload, padded to 8
// bytes. It never wraps: kind 0 means that the rest of the ring is unused. Numbers in a payload are doubles.
//
// The enums are const because V8 does not fold a value that comes from another module, and these are on every hot path.
//
// The control words take 1280 bytes, and each ring takes `ringSize`. A ring has one producer, one consumer and no lock,
// and each side caches the other's head or tail.
import { Buffer } from 'node:buffer';

/** Indexes of the control words. Words that different threads write lie two cache lines apart. */
export const enum Word {
  /** Heads and tails count bytes, and wrap at 2^32. */
  SubmissionTail = 0,
  SubmissionHead = 32,
  CompletionTail = 64,
  CompletionHead = 96,
  /** 1 while a thread is stepping the engine. */
  Owner = 128,
  /** The Polling, Output and Room bits of the latest step's result. */
  Needs = 160,
  ProgressState = 192,
  /** How often the progress thread has slept until there was work. */
  ProgressWakeups = 193,
  ApplicationState = 224,
  Life = 256,
  /** Two doubles, by `now()`, or 0: when the engine's next tick will be late, and when one last was. */
  OverdueAt = 258,
  ThawedAt = 260,
  Lease = 288,
  End = 320,
}

export const enum Command {
  /** Frames for the peer. */
  Data = 1,
  /** Part of a large message, whose memory the engine borrows until Sent. */
  Bulk = 2,
  /** Where a slot's `sequence`th large message goes. Address 0 takes the memory back, over RDMA by Withdrawn. */
  Target = 3,
  /** The peer's engine acknowledges it. */
  Flush = 4,
  /** Makes a link with a UCX worker. The memory holds its settings, and then the Reply: the worker's address. */
  OpenUcx = 5,
  /** The memory holds the other worker's address, and then the Reply: a description of the endpoint. */
  ConnectUcx = 6,
  /** Gives a link the socket and any TLS session in its parcels. The memory holds what was read beyond the handshake, and is free after the Reply. */
  Attach = 7,
  Close = 8,
  /** Comes straight back, which measures and tests the handoff by itself. */
  Echo = 9,
  /** Passes the file in a parcel to the peer's engine, which maps it and says so with Mapped. */
  Offer = 10,
  /** Before Attach: the link's device can reach the peer's memory. It gets a Reply. */
  UseRma = 11,
  /** Opens a region, whose token the command names. In place of a link's id it has one of its own, for Revoked. */
  Expose = 12,
  /** Closes the region whose token the command names. */
  Revoke = 13,
  /** Something for one of the peer's regions: see remote-layout.ts. The memory is borrowed until Accessed. */
  Access = 14,
  /** Takes a place at a board, whose bell is in a parcel: see board-layout.ts. In place of a link's id it has one of its own. It may get Ended. */
  OpenBoard = 15,
  /** Gives a board a schedule from `makeSchedule`, to run after its others, or in place of one that was given up. */
  Run = 16,
  /** Drops the board's schedules. Their memory and the board's are free once this has been read. */
  CloseBoard = 17,
  /** Gives a leader's board its links to the leaders before and after it. `key` is the same on them all. */
  JoinRing = 18,
}

/** What the application hands to an engine, by a link's id and one of these. Whichever thread ends, it is freed. */
export const enum Parcel {
  Socket = 0,
  TlsSession = 1,
  /** Plus the id of the segment that is offered. */
  File = 2,
}

/** With whom a link's socket lets it share memory. */
export const enum Sharing {
  Nobody = 0,
  OtherUser = 1,
  /** It could trace or kill this process, so its word is taken. */
  OwnUser = 2,
}

/** The bit of an offered segment's id which says that it is to be mapped privately. */
export const PRIVATE_SEGMENT = 1;

/**
 * The numbers in each command's payload, in order. `address` and `length` name memory. `clock` is the address of a double
 * that the engine keeps at no less than this process's clock less the peer's. With a `beatMs` of 0 there are no heartbeats.
 * A link that `serves` tells its peer when the application is blocked.
 */
export const COMMAND_FIELDS = {
  [Command.Bulk]: ['address', 'length', 'slot', 'end'],
  [Command.Target]: ['address', 'length', 'slot', 'sequence'],
  [Command.Flush]: ['goodbye'],
  [Command.OpenUcx]: ['address', 'length', 'capacity', 'pieceBytes', 'inboundLimit', 'features', 'worker'],
  [Command.ConnectUcx]: ['address', 'length', 'capacity', 'remoteLink'],
  [Command.Attach]: [
    'address',
    'length',
    'sharing',
    'clock',
    'overUcx',
    'beatMs',
    'timeoutMs',
    'inboundLimit',
    'outboundLimit',
    'peerTimeoutMs',
    'offeredAt',
    'clockOffset',
    'serves',
  ],
  [Command.Close]: [],
  [Command.Offer]: ['segment'],
  [Command.UseRma]: ['holdMs', 'atomics'],
  [Command.Expose]: ['address', 'length', 'start', 'size', 'writable'],
  [Command.Revoke]: ['address', 'length'],
  [Command.Access]: ['address', 'length', 'verb', 'request', 'attachment', 'offset'],
  [Command.OpenBoard]: ['address', 'rank', 'size'],
  [Command.Run]: ['schedule', 'resumes', 'number'],
  [Command.JoinRing]: ['key', 'previous', 'next'],
  [Command.CloseBoard]: [],
} as const;

export type FieldsOf<C extends keyof typeof COMMAND_FIELDS> = Record<(typeof COMMAND_FIELDS)[C][number], number>;

export const enum Completion {
  /** Frames, cut anywhere. */
  Data = 1,
  /** slot, offset, and then bytes of a large message that had no target yet. */
  Chunk = 2,
  /** slot, total, BulkEnd. */
  Arrived = 3,
  /** How many more Bulk commands are done with their memory. */
  Sent = 4,
  /** How many Flush commands have been acknowledged in all. */
  Acked = 5,
  Goodbye = 6,
  /** The length of the answer in a command's buffer. */
  Reply = 7,
  Probed = 8,
  /** Ending, and then text. Nothing follows for this link. */
  Ended = 9,
  Echo = 10,
  /** segment, and whether the peer could map it. */
  Mapped = 11,
  /** request, Outcome. After an Attach that is done: size, writable and Path. */
  Accessed = 12,
  /** A region is closed, and no peer of this engine has it. */
  Revoked = 13,
  /** slot, sequence. The device has finished with the memory that a Target took back. */
  Withdrawn = 14,
  /** What to add to the link's PathCounts: eager, rendezvous, copied, registrations. */
  Counted = 15,
  /** Text: why some memory could not be registered. */
  Unregistered = 16,
  /** ScheduleEnd, the latest round, and after a mismatch the rank that differs. */
  Ran = 17,
  /** The previous leader's next collective: its number in digits, a space, and its signature. */
  Greeted = 18,
  /** 1 once the peer's JavaScript has been blocked for BLOCKED_MS, and 0 when it runs again. */
  Blocked = 19,
}

/** What a UCX context is made for, beyond active messages. */
export const enum UcxFeature {
  /** Gets, puts and atomics. */
  Rma = 1,
  /** The device has no wake-up events, so an idle worker is looked at on a timer. */
  Polled = 2,
}

/** Which descriptor woke a thread's event loop. */
export const enum Wake {
  /** The other thread rang. */
  Bell = 0,
  /** The engine has something to do. */
  Events = 1,
  /** A socket that the application watches is ready. */
  Sockets = 2,
}

export const enum Ending {
  Closed = 0,
  /** The socket closed when the peer had no cause to give this end up, so the peer has died or destroyed it. */
  Disconnected = 1,
  Silent = 2,
  Protocol = 3,
  Failed = 4,
  /** The peer gave this end up, or may have. */
  Dropped = 5,
}
export const enum BulkEnd {
  More = 0,
  Last = 1,
  Abandoned = 2,
}
export const enum Life {
  Running = 0,
  Ended = 1,
}

export const enum StepFlag {
  /** A descriptor is known to be ready. */
  Events = 1,
  /** If there is nothing to do, arrange for the engine's descriptor to report what comes next. */
  Arm = 2,
  SendOnly = 4,
  /** The application awaits a collective, so it steps on for a moment, until there is a completion. */
  Attend = 8,
}

export const enum StepResult {
  /** Something could happen that the engine's descriptor would not report. */
  Polling = 1,
  /** There is more to send. */
  Output = 2,
  /** Completions are waiting for room in their ring. */
  Room = 4,
  Worked = 8,
  Published = 16,
  /** Another thread has the engine, and nothing was done. */
  Taken = 32,
}

/** The first doubles of a runtime's counters, which its watchdog writes. They are times, by `now()`. */
export const enum Vital {
  LookedAt = 0,
  /** When the application left its event loop, or 0 if it was there at the latest look, or has been since. */
  BlockedSince = 1,
}

/** How long the application must be away from its event loop for its peers to hear of that. The watchdog looks as often. */
export const BLOCKED_MS = 250;
/** After this long, a polling thread lets others run between looks, in case it is waiting for one of them. */
export const YIELD_AFTER_NANOS = 3000;
/** What a yield to another thread costs this one. The rest of the time away was not spent polling. */
export const YIELD_COST_NANOS = 5000;

export const RECORD_HEADER_BYTES = 8;
export const MAX_RECORD_BYTES = 128 * 1024;
/** The largest body of a packet. It bounds how long an acknowledgement or a heartbeat waits behind data on a socket. */
export const PACKET_BYTES = 256 * 1024;
/** How many large messages can be under way on one link in one direction. */
export const SLOTS = 8;

export function padded(length: number): number {
  return (length + 7) & ~7;
}

/** One ring's bytes, and the control words that hold its counters. */
export interface Ring {
  readonly control: Int32Array;
  readonly tail: number;
  readonly head: number;
  readonly bytes: Buffer;
}

const CONTROL_BYTES = Word.End * Int32Array.BYTES_PER_ELEMENT;

/** Counters start just short of wrapping, so that every process that does real work exercises the wrap. */
export function allocateMemory(ringSize: number, firstCount: number = -65536): SharedArrayBuffer {
  const memory = new SharedArrayBuffer(CONTROL_BYTES + 2 * ringSize);
  const control = new Int32Array(memory);
  for (const word of [Word.SubmissionTail, Word.SubmissionHead, Word.CompletionTail, Word.CompletionHead]) {
    control[word] = firstCount;
  }
  return memory;
}

export function mapMemory(memory: SharedArrayBuffer): { control: Int32Array; submission: Ring; completion: Ring } {
  const control = new Int32Array(memory, 0, Word.End);
  const size = (memory.byteLength - CONTROL_BYTES) / 2;
  const ring = (index: number, tail: number, head: number): Ring => ({
    control,
    tail,
    head,
    bytes: Buffer.from(memory, CONTROL_BYTES + index * size, size),
  });
  return {
    control,
    submission: ring(0, Word.SubmissionTail, Word.SubmissionHead),
    completion: ring(1, Word.CompletionTail, Word.CompletionHead),
  };
}
