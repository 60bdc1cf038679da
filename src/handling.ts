// The types of what an application writes to answer calls, to intercept them, and to set up a worker.

import type { Context } from './calls/context.js';
import type { IncomingRequest, Intercepting, OutgoingRequest, Result } from './calls/interceptors.js';
import type { Loan } from './memory/loan.js';
import type { Peer } from './peer.js';
import type { Runtime } from './runtime.js';
import type { Implementing } from './services/serve.js';

/** What a handler knows about its call. */
export type CallContext = Context<Peer>;

/** Answers a call, with data or with a stream of it. What it throws reaches the caller as `ERR_REMOTE`. */
export type CallHandler = (data: Buffer, context: CallContext) => Result | Promise<Result>;

/** The same, for `input: 'stream'`. The loop over `items` throws if the call is given up. */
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

/** The default export of a module for {@link Runtime.spawn}. The worker takes calls once it has resolved. */
export type WorkerSetup<Data = unknown> = (runtime: Runtime, context: WorkerContext<Data>) => unknown;

/** What {@link Runtime.intercept} takes. */
export type Interceptor = Intercepting<Peer>;

/** The request that an interceptor's `call` gets. */
export type OutgoingCall = OutgoingRequest<Peer>;

/** The request that an interceptor's `handle` gets. */
export type IncomingCall = IncomingRequest<Peer>;
