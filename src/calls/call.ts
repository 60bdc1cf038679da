// A call as the calling end sees it: its options, what it is once they are checked, and what can carry it.
import { type Data, EMPTY, isPlainBytes, toBytes } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import { gather, type Parts, type Payload } from '../base/gather.js';
import type { Items } from '../channel/item-reader.js';
import type { Transport } from '../link/transport.js';
import { now } from '../loop/timers.js';
import { owned } from '../memory/claim.js';
import { Loan } from '../memory/loan.js';
import type { Origin } from '../memory/origin.js';
import { type Meta, requestHead } from './envelope.js';
import { ItemSource, isStreamed, type Streamed } from './item-source.js';

/**
 * Options of {@link Peer.call} and {@link Peer.callStream}. `callStream` throws only for a bad argument, and its loop
 * throws all else. If the handler gives no stream, it yields the result, unless that is empty. The call is cancelled if
 * the garbage collector takes what `callStream` returned.
 */
export interface CallOptions {
  /** Aborts the call, which rejects with the signal's reason at once, and the handler's `signal` with it. */
  signal?: AbortSignal;
  /** Milliseconds until the call fails with `ERR_TIMEOUT`. By default its client's `timeout`, or none. */
  timeout?: number;
  /** Strings for the handler, 8 KiB at most. */
  meta?: Meta;
  /** The literal `true` gives the result, or each item, as a `Loan`, which must be released. A loan then comes without a copy. */
  borrow?: false;
}

/**
 * Options of {@link Peer.callSync}. Heartbeats go on while it blocks. It throws `ERR_DEADLOCK`:
 * - At once, if the peer is a runtime of this thread, or an interceptor does not return what `next()` gave it.
 * - After 1 s, if a handler of the peer is calling this thread, or a worker has filled its `window` with messages.
 * - After 1 s, if every worker is waiting for this thread or is in one of its streaming calls, or if a client has no
 *   server, since it cannot connect while it blocks.
 */
export type SyncCallOptions = Omit<CallOptions, 'signal'>;

/**
 * What a call sends: one message, or items for a handler with `input: 'stream'`. If those items throw, the call fails
 * with that error and its handler is cancelled. However the call ends, they are closed.
 */
export type CallInput = Parts | Loan | Streamed<Data | Loan>;

export interface Call {
  readonly method: string;
  input: Payload | ItemSource;
  /** Whether `input` was taken from a loan. A carrier's `start` then takes it over, unless that throws. */
  readonly given: boolean;
  /** Set if the caller borrows the answer: where it asked for that. */
  readonly borrow: Origin | undefined;
  /** That of `input` when the call was made, or 0 for a stream. */
  readonly size: number;
  readonly timeout: number;
  /** When its timeout began, by `now()`. It is 0 until anything has had to know. */
  since: number;
  readonly meta: Meta | undefined;
  readonly signal: AbortSignal | undefined;
  readonly idempotent: boolean;
  /** Set if the caller takes a stream for an answer. It aborts when the caller leaves its loop. */
  readonly left: AbortSignal | undefined;
  /** Whether its thread waits for it, and so runs no timer. That thread gives it up in time. */
  readonly blocking: boolean;
  /** Whether it is a typed service's, with the default codec. */
  cloned: boolean;
}

/** A Loan if the caller borrows. */
export type Reply = Buffer | Loan;

/** A handler's result, or its items. Those are given once the first has come, or their end. */
export type Answer = Reply | Items<Reply>;

/** Hears how a call goes: one of the first two, once. None of these may run user code. */
export interface CallSink {
  resolve(answer: Answer): void;
  reject(error: unknown): void;
  /** Comes last, once any stream is over too. An `abandoned` call's handler may still be running. `error` is a stream's. */
  onEnded?(abandoned: boolean, error?: unknown): void;
}

/** A call that is under way. */
export interface CallHandle {
  /** Fails it with `reason`, or without one, as late. */
  giveUp(reason?: unknown): void;
  /** Blocks until `isDone`, or for at most so long. */
  block(isDone: () => boolean, milliseconds: number): void;
  /** Why its answer seems to be waiting for this thread's event loop, if it does. */
  readonly obstacle: string | undefined;
}

/** Carries calls: to one peer, or to whichever server a client picks. */
export interface Carrier {
  /** Set if it may read a small input long after it has taken the call. */
  readonly readsLate?: boolean;
  /** It may throw, and may tell `sink` before it returns. */
  start(call: Call, sink: CallSink): CallHandle;
}

/** Turns a reply into what its call resolves to. It may throw, and must not run user code. */
export type Decode<T> = (reply: Buffer) => T;

export class PromisedAnswer<T = Answer> implements CallSink {
  private settle!: (value: T) => void;
  reject!: (error: unknown) => void;
  readonly promise = new Promise<T>((resolve, reject) => {
    this.settle = resolve;
    this.reject = reject;
  });

  /** To decode here spares a promise, and a turn of the microtasks. */
  constructor(private readonly decode?: Decode<T>) {}

  resolve(answer: Answer): void {
    try {
      this.settle(this.decode ? this.decode(answer as Buffer) : (answer as T));
    } catch (error) {
      this.reject(error);
    }
  }
}

/** It throws if `start` does. */
export function carry<T = Answer>(carrier: Carrier, call: Call, decode?: Decode<T>): Promise<T> {
  const answer = new PromisedAnswer(decode);
  carrier.start(call, answer);
  return answer.promise;
}

export function inputOf(data: unknown): Payload | ItemSource {
  if (isPlainBytes(data)) return data;
  if (data === undefined) return EMPTY;
  if (Array.isArray(data)) return gather(data);
  return isStreamed(data) ? new ItemSource(data) : toBytes(data);
}

export function replyOf({ borrow }: Pick<Call, 'borrow'>, data: Buffer): Reply {
  return borrow ? new Loan(data, borrow) : owned(data);
}

export function sizeOf(input: Call['input']): number {
  return input instanceof ItemSource ? 0 : input.length;
}

export function isStreaming({ input, left }: Call): boolean {
  return left !== undefined || input instanceof ItemSource;
}

export function deadlock(method: string, obstacle: string): RinglaneError {
  const problem = `callSync of '${method}' cannot be answered while it blocks this thread: ${obstacle}`;
  return new RinglaneError('ERR_DEADLOCK', `${problem}; use call`);
}

export function timeLeft({ timeout, since }: Call): number {
  return since === 0 ? timeout : Math.ceil(timeout + since - now());
}

/** For a request that may wait to leave. Its head has the time that is left by then. */
export function headWhenSent(transport: Transport, timeout: number, meta: Meta | undefined): () => string {
  const expiry = now() + timeout;
  return (): string => {
    const time = now();
    if (timeout !== Infinity) transport.stampTime?.(time);
    return requestHead(expiry - time, meta);
  };
}

export function timedOut(
  { method, timeout }: Call,
  mayHaveRun: boolean,
  what: string = 'got no answer',
): RinglaneError {
  return new RinglaneError('ERR_TIMEOUT', `the call of '${method}' ${what} within ${timeout} ms`, { mayHaveRun });
}
