// The types of what an application writes to answer calls, to intercept them, and to set up a worker.

import type { Context } from './calls/context.js';
import type { IncomingRequest, Intercepting, OutgoingRequest, Result } from './calls/interceptors.js';
import type { Loan } from './memory/loan.js';
import type { Peer } from './peer.js';
import type { Runtime } from './runtime.js';
import type { Implementing } from './services/serve.js';

/** What a handler knows about its call. */
export type CallContext = Context<Peer>;

/**
 * Answers a call, with data or with a stream of it. It starts in the async context in which it was registered. Its
 * generator and its `signal`'s listeners run in the context in which it started.
 *
 * What it throws reaches the caller as `ERR_REMOTE`:
 * - The message of an AggregateError names its errors too.
 * - `details` are cloned. If they cannot be, they go as JSON sees them, or else as a short text.
 * - A `cause`, or one of `errors`, that is an error keeps its `name`, `message`, `code`, `details` and causes. Any
 *   other is carried as `details` are.
 * - Except from a worker to its parent, no stack is sent, not even of an error inside a cause or `details`.
 */
export type CallHandler = (data: Buffer, context: CallContext) => Result | Promise<Result>;

/**
 * The same, for `input: 'stream'`. If the call is given up, the loop over `items` throws after those that have arrived.
 */
export type StreamHandler = (items: AsyncIterable<Buffer>, context: CallContext) => Result | Promise<Result>;

/** The same with `borrow`. Each item must be released or passed on. */
export type BorrowingStreamHandler = (items: AsyncIterable<Loan>, context: CallContext) => Result | Promise<Result>;

/** The methods of the service `S`, as {@link Runtime.serve} takes them. */
export type Implementation<S> = Implementing<S, CallContext>;

/** What a worker's function gets beside its runtime. */
export interface WorkerContext<Data = unknown> {
  parent: Peer;
  /** A copy of the `data` option. */
  data: Data;
  /** From 0. A replacement has that of the worker which it replaces. */
  index: number;
}

/**
 * The default export of a module for {@link Runtime.spawn}. The worker takes calls once it has resolved. Until then,
 * however long that is, calls go to other workers or wait within their `timeout`.
 *
 * If the module fails to load, it is tried again after 0.1 s, and then at doubling intervals of up to 10 s. While no
 * worker can load, `ready()` and calls reject with `ERR_NO_HANDLER`, which has the module's message and stack. A worker
 * that dies twice in a row, within 10 s and without a call, is treated alike, with `ERR_PEER_LOST`.
 *
 * A worker has its parent's arguments, and `runtime` has the parent's options, with `threads: 1` and a `name` of its
 * own. It has no progress thread until it listens, connects, joins or exposes memory. Until then, the parent's
 * `flush()` and `close()` of its peer wait for its JavaScript.
 *
 * What a worker writes to `stdout` or `stderr` has reached the parent's own descriptors when `write` returns. It ends
 * by closing `runtime` and calling `process.exit()`.
 */
export type WorkerSetup<Data = unknown> = (runtime: Runtime, context: WorkerContext<Data>) => unknown;

/**
 * What {@link Runtime.intercept} takes. `call` runs once for each call, however often a client moves it, and in the
 * caller's async context. `next()` carries the interceptor's context inward.
 *
 * With `callSync`, each `call` must return the very promise that `next()` gave, and can learn the outcome from
 * `request.ended`. One that is `async` or returns another promise makes it throw `ERR_DEADLOCK`.
 *
 * Interceptors see loans as Buffers, which are valid until they are passed on or the call ends. Passing them through
 * costs no copy, and `next()` may be called again after an error whose `mayHaveRun` is false. A stream's item that is
 * not passed on before the next is asked for stays the interceptor's own. Only the items of an outgoing call's input
 * are as the caller gave them.
 */
export type Interceptor = Intercepting<Peer>;

/** The request that an interceptor's `call` gets. */
export type OutgoingCall = OutgoingRequest<Peer>;

/** The request that an interceptor's `handle` gets. */
export type IncomingCall = IncomingRequest<Peer>;
