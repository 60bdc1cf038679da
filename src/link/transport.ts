// What a connection needs from whatever carries it. The two kinds of link implement this, a group's Tunnel over
// other channels, and the tests in memory.
//
// A message of up to 64 KiB is one frame. A larger one is announced, and takes one of 8 slots while it is under way.
// The receiver names a buffer, its target, and the bytes go straight there from the socket, UCX or the peer ring. If
// the receiver's JavaScript is busy, they wait in the peer ring. On an engine link they wait for 2 ms, and then come
// through the completion ring.
//
// A link keeps pointers only to SharedArrayBuffers, and to buffers that the user has not seen. Any other memory can be
// transferred or shrunk under it, so the application thread must have done with it before it returns: it copies it into
// the peer ring, or writes it to the socket itself. What a socket has no room for, and all that UCX carries, is copied
// through blocks of 128 KiB. For the same reason, an ordinary `into` is only a brief target, which a ring link writes
// to until user code may next run. If the message is not whole by then, it moves to memory of its own.

import type { Stops } from '../engine/stops.js';
import type { Task } from '../loop/tasks.js';
import type { PathCounts } from '../memory/paths.js';
import type { BulkEnd } from '../protocol/engine-layout.js';
import type { Accessor } from './accessor.js';
import type { Run } from './run.js';
import type { SegmentExchange } from './segment-exchange.js';

/** The largest message that is worth a brief target: the event loop waits while it comes. */
export const BRIEF_BYTES = 4 << 20;

/** Writes a message. `data` is valid only during the call. */
export type Fill = (data: Buffer) => void;

/** The thread that a connection lives on. */
export interface Scheduler {
  /** Which of the runtime's progress threads serves it. */
  readonly index: number;
  /** Counts the reasons to keep the process alive. */
  readonly hold: (change: number) => void;
  /** Runs a task that may call user code, once no transport is delivering. */
  defer(task: Task): void;
  /** Calls `action` after a delay. Returns the function that cancels it. */
  after(milliseconds: number, action: () => void): () => void;
  /** Takes in what has arrived, now. No user code runs. */
  catchUp(): void;
  /** Blocks until `isDone`, or returns false after `timeoutMs`. No user code runs. */
  block(isDone: () => boolean, timeoutMs: number): boolean;
}

/** What the end of a transport says of the other process. */
export const enum Evidence {
  /** Nothing: it may live on beyond a cut in the network. */
  None = 0,
  /** It has died, or has destroyed the connection. */
  Death = 1,
  /** It has given this process up, or may have. */
  Dropped = 2,
}

/** Gets what the other end wrote, in the same order. None of these runs user code. */
export interface TransportSink {
  /** The sink may keep a Message's `payload`. Any other is valid only until the next frame. */
  onFrame(kind: number, tag: number, payload: Buffer): void;
  /** The same for several Message frames. `largest` and `last` are sizes among them. */
  onMessages(run: Run, largest: number, last: number): void;
  /** Whether the next run may be lent: the transport's own memory, which is valid until `giveBack`. */
  readonly borrows: boolean;
  /** Bytes of a large message that did not go straight to their target. They are valid only during the call. */
  onChunk(slot: number, offset: number, bytes: Uint8Array): void;
  /** A large message has ended, after `total` bytes. */
  onArrived(slot: number, total: number, whole: boolean): void;
  /** How many of this end's marks have reached the other process in all, modulo 2^32. */
  onAcknowledged(count: number): void;
  /** A brief target has not been filled, and user code may run next. */
  onBriefTargetsEnded(): void;
  onGoodbye(): void;
  onMapped(segment: number, mapped: boolean): void;
  /** The transport has ended. The arguments matter only if no goodbye came first. */
  onDisconnected(why: string, evidence?: Evidence): void;
  /** The transport has failed, or one of the calls above threw. */
  onError(cause: unknown): void;
}

/** An ordered, reliable path to one other process. It never calls its sink or a `done` from inside these methods. */
export interface Transport {
  readonly scheduler: Scheduler;
  /** When the frames now being delivered were sent, by this process's `now()`, if the other end called `stampTime`. */
  arrival: number;
  start(sink: TransportSink): void;
  /** Copies a frame. */
  frame(kind: number, tag: number, payload: Uint8Array): void;
  /** Copies a Message frame of `size` bytes, and commits it. */
  message(tag: number, data: Uint8Array, size: number): void;
  /** Sends part of a large message, and borrows `bytes` until it calls `done`. They must not move or shrink. */
  bulk(slot: number, bytes: Uint8Array, end: BulkEnd, done: (sent: boolean) => void): void;
  /** Lets go of what has been written, which is about `bytes` long. 0 says that it can wait. */
  commit(bytes: number): void;
  /** Makes the next commit leave at once, and not with a batch. */
  hurry(): void;
  /** Returns once all that is committed has been acted on, and needs nothing more from this thread. */
  settle(): void;
  /** Offers memory for the large message that is arriving in a slot. */
  target(slot: number, memory: Uint8Array): void;
  /**
   * Takes that memory back, and returns true. If a device may still be writing to it, it returns false, and calls `done`
   * when that is over: before the message arrives, and at the latest when the transport has ended.
   */
  withdraw(slot: number, done: () => void): boolean;
  /** Asks the other process to acknowledge all that came before, whether or not its JavaScript is running. */
  mark(goodbye: boolean): void;
  /** Ends soon, and then calls `onDisconnected`. */
  disconnect(): void;
  /** Ends before it returns, with all borrowed memory given back. What had arrived may still be delivered meanwhile. */
  abort(): void;

  // Only a link has these.
  readonly paths?: PathCounts;
  readonly accessor?: Accessor;
  readonly stops?: Stops;
  /** At the end that dialled: since when the peer's JavaScript has been blocked, by `now()`, or 0. */
  readonly blockedSince?: number;
  /** Set if its socket passes descriptors. */
  readonly exchange?: SegmentExchange;
  /** Makes the other end's `arrival` right for the frames that follow. `time` is `now()`. */
  stampTime?(time: number): void;
  /** Like `bulk`, for up to `pieceBytes` that it has done with when it returns. Returns false if it cannot. */
  bulkNow?(slot: number, bytes: Uint8Array, end: BulkEnd, done: () => void): boolean;
  /** 0 if it has no use for `bulkNow`. */
  readonly pieceBytes?: number;

  // Only a ring link has these.
  /** It has room for all of any message that the windows allow, so none need wait for a block. */
  readonly takesWhole?: true;
  /** Like `target`, for memory that user code could take away. It is written to only until user code may next run. */
  briefTarget?(slot: number): void;
  /**
   * Writes a Message frame in place, and returns true. It returns false if it cannot, without calling `fill`, and the
   * bytes if `fill` wrote other frames, which must come first.
   */
  fillMessage?(size: number, tag: number, fill: Fill): boolean | Uint8Array;
  /** The peer has read what was written. Its pages go now, and not in a second, if all rings have more than `allowed` bytes. */
  shed?(allowed: number): void;
  /** The sink has finished with all the messages that it has borrowed. */
  giveBack?(): void;
}
