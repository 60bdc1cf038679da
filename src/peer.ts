import type { Duplex } from 'node:stream';
import {
  checkBoolean,
  checkFunction,
  checkInteger,
  checkNoOptions,
  checkOptions,
  checkSignal,
  checkTag,
  checkTimeout,
  limitsIn,
  signalIn,
  withoutOptions,
} from './base/arguments.js';
import { toBytes, viewBytes } from './base/bytes.js';
import { channels } from './base/diagnostics.js';
import { RinglaneError } from './base/errors.js';
import { gather, type Parts } from './base/gather.js';
import type { CallInput, CallOptions, SyncCallOptions } from './calls/call.js';
import { CallMaker } from './calls/call-maker.js';
import type { Handlers } from './calls/handlers.js';
import { IncomingCalls } from './calls/incoming-calls.js';
import { OutgoingCalls } from './calls/outgoing-calls.js';
import type { Items } from './channel/item-reader.js';
import { type DirectConnection, type LinkStats, linkStats } from './channel/stats.js';
import type { PeerInfo, TransportName } from './channel/terms.js';
import type { PeerParts } from './client/backends.js';
import type { Fill } from './link/transport.js';
import { done, doneWith } from './loop/pump.js';
import { type BorrowedMessage, type Borrowing, type Loan, loanIn, type MaybeBorrowing } from './memory/loan.js';
import { LoanSite } from './memory/origin.js';
import type { LoanOptions } from './memory/pool.js';
import type { MessageHandler } from './messages/handler.js';
import { Inbox } from './messages/inbox.js';
import { ANY, wantedKey } from './messages/keys.js';
import type {
  Blocking,
  HandlerOptions,
  MessageInfo,
  ProbeOptions,
  RecvOptions,
  SendOptions,
} from './messages/options.js';
import { Outbox, type Sendable } from './messages/outbox.js';
import { asInfo, asMessage, iterate, type Message, receiveSync } from './messages/reading.js';
import type { Shape } from './messages/receive.js';
import { type AccessOptions, Attacher } from './regions/attacher.js';
import { RemoteRegion } from './regions/remote-region.js';
import { proxyOf, type ServiceProxy } from './services/proxy.js';
import type { Service } from './services/service.js';
import { Streams } from './streams/streams.js';
import { IncomingSubscriptions } from './topics/incoming-subscriptions.js';
import {
  abandonable,
  type BorrowedItem,
  OutgoingSubscriptions,
  readingOf,
  type Subscription,
} from './topics/outgoing-subscriptions.js';
import { checkTerms, type SubscribeOptions } from './topics/terms.js';
import type { Topics } from './topics/topics.js';

/** One peer's counters. */
export interface PeerStats extends LinkStats {
  /** Calls made to the peer that have not ended, streaming ones included. */
  callsPending: number;
  /** Calls from the peer that are in a handler, and that wait for one. */
  callsRunning: number;
  callsWaiting: number;
  /** Streams that are running, or wait to be accepted. Idle ones do not count. */
  streams: number;
  /** This end's subscriptions at the peer, and the peer's here. */
  subscriptions: number;
  subscribers: number;
  /** How much of this peer's own pool counts against `maxLoanBytes` now. */
  loanedBytes: number;
  /** The loans, of any pool, that the peer has from this end and has not given back. */
  loansHeld: number;
  /** Messages that were sent as a reference to memory which both processes map. */
  messagesShared: number;
}

const SEND_KEYS = ['tag', 'signal'] as const;
const RECV_KEYS = ['tag', 'into', 'borrow', 'signal', 'timeout'] as const;
const SEND_SYNC_KEYS = ['tag', 'timeout'] as const;
const RECV_SYNC_KEYS = ['tag', 'into', 'borrow', 'timeout'] as const;

function outgoing(data: unknown): Sendable {
  return loanIn(data) ?? (Array.isArray(data) ? gather(data) : toBytes(data));
}

/**
 * A connection to another runtime. Messages arrive whole, once, and in the order of the send calls.
 *
 * A peer that shares memory may be another user, and need not be running ringlane. docs/security.md has the main rules.
 * In more detail, such a peer can:
 *
 * - Read and change an in-place message that was made for it, but not see a loan that was taken after it had left.
 *   Loans of a pool that it does not read reach it as copies.
 * - Map a region that is a whole allocation, if it has the key. It cannot write to one that is read-only, reach beyond
 *   a part that was exposed, or see or make any change after the region's `close()` has resolved.
 * - Scribble on its rings, punch holes in them, or never read, which harms only its own connection. It cannot make
 *   ringlane read or write outside them, or shrink anything that is mapped here.
 * - Send any descriptors. Only sealed memory is mapped, at most four are kept open, and nothing waits while one closes.
 * - Wake this thread for nothing, but not swallow another peer's wake-ups.
 */
export class Peer implements AsyncIterable<Message>, AsyncDisposable {
  /** Resolves, never rejects: to `undefined` after a clean close, or else to the error. */
  readonly closed: Promise<RinglaneError | undefined>;
  readonly #connection: DirectConnection;
  readonly #inbox: Inbox;
  readonly #outbox: Outbox;
  readonly #outgoingCalls: OutgoingCalls;
  readonly #callMaker: CallMaker;
  readonly #incomingCalls: IncomingCalls;
  readonly #outgoingSubscriptions: OutgoingSubscriptions;
  readonly #incomingSubscriptions: IncomingSubscriptions;
  readonly #streams: Streams;
  readonly #site = new LoanSite();
  #attacher: Attacher | undefined = undefined;

  /** @internal */
  constructor(connection: DirectConnection, handlers: Handlers, topics: Topics) {
    this.#connection = connection;
    this.#inbox = new Inbox(connection);
    this.#outbox = new Outbox(connection);
    this.#incomingCalls = new IncomingCalls(connection, this, handlers);
    this.#outgoingCalls = new OutgoingCalls(this.#incomingCalls);
    this.#callMaker = new CallMaker(this.#outgoingCalls, handlers.interceptors, this);
    this.#outgoingSubscriptions = new OutgoingSubscriptions(connection);
    this.#incomingSubscriptions = new IncomingSubscriptions(connection, topics);
    this.#streams = new Streams(connection);
    this.closed = new Promise((resolve) => {
      // As a task, so that handlers get their last messages first.
      const run = (): void => {
        resolve(connection.failure);
        if (channels.peerClose.hasSubscribers) channels.peerClose.publish({ peer: this, error: connection.failure });
      };
      connection.observers.push({ onEnded: () => connection.scheduler.defer({ run }) });
    });
  }

  /**
   * How data travels to this peer.
   *
   * - `shm` needs only that the ends reach each other by loopback, one of the host's addresses or a path, with no
   *   forward or proxy in between, and that both have `assist`. It needs no UCX, `/dev/shm` or `/proc`.
   * - `ucx-shm` needs the same host, user and `/dev/shm`, the same IPC, PID, network and user namespaces, `/proc`, and
   *   no call of `setuid`. Each end must have 24 MiB of `/dev/shm`, and a quarter of its descriptors (at least 64), to
   *   spare. Its messages bypass any forward.
   * - `ucx-net` needs an RDMA device and room under `ulimit -l` at both ends, or `transport: 'ucx'` at both.
   * - `unix` is used otherwise if the address is a path, or if the ends could share memory but not use `shm`.
   * - `tcp` is used otherwise.
   *
   * UCX also needs the same version at both ends, and either a `secret` or the same user on the same host. It is used
   * only after a probe has crossed it both ways, and the socket stays open beside it, for heartbeats.
   *
   * Whatever carries the messages, two ends that could have had `shm` share the memory of loans and regions, unless
   * `transport: 'tcp'` keeps them on a TCP socket.
   */
  get transport(): TransportName {
    return this.#connection.terms.info.transport;
  }

  /**
   * The transport, UCX's lanes, why a faster transport was passed over, and the agreed limits. Behind a forward, `uid`
   * is that of whoever runs it. `tls` is also set by a secret's TLS.
   */
  info(): PeerInfo {
    return structuredClone(this.#connection.terms.info);
  }

  /** This peer's entry in {@link Runtime.stats}. */
  stats(): PeerStats {
    const { loans } = this.#connection.multiplexer;
    return {
      ...linkStats(this.#connection),
      callsPending: this.#outgoingCalls.size,
      callsRunning: this.#incomingCalls.running,
      callsWaiting: this.#incomingCalls.waiting,
      streams: this.#streams.size,
      subscriptions: this.#outgoingSubscriptions.all.size,
      subscribers: this.#incomingSubscriptions.size,
      loanedBytes: loans.pool.lentBytes,
      loansHeld: loans.exports.leases.length,
      messagesShared: loans.shared,
    };
  }

  /**
   * Resolves when `data` may be reused, which is not yet delivery. Waits while the peer's window is full. A loan is the
   * receiver's from then on, and stays the caller's if this rejects.
   *
   * Over `shm`, ordinary data is copied twice if the receiver owns it. Up to 16 MiB, it is copied once for a receiver
   * that borrows, except that a `recv` still takes a second copy of up to 64 KiB. The first large messages take more
   * copies. Other transports that share memory pass loans alike, and copy ordinary data more often. Over a socket, with
   * `assist`, a message above 64 KiB goes straight to the kernel while the socket has room, and from the kernel to the
   * receiver's Buffer.
   */
  send(data: Parts | Loan, options?: SendOptions): Promise<void> {
    try {
      if (options === undefined && this.#outbox.sendSmall(data, 0)) return done();
      const { tag = 0, signal } = checkOptions(options, SEND_KEYS);
      checkSignal(signal);
      return this.#outbox.send(outgoing(data), checkTag(tag), signal);
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Returns true if `data` was copied and queued, and false if this peer is backed up or closed. */
  trySend(data: Parts | Loan, tag: number = 0): boolean {
    return this.#outbox.sendSmall(data, tag) || this.#outbox.trySend(outgoing(data), checkTag(tag));
  }

  /**
   * Like {@link trySend}, for a message that `fill` writes into the transport's own memory. It must write all `size`
   * bytes before it returns. It is not called if the peer is backed up or closed. If it throws or returns a promise,
   * nothing is sent.
   */
  trySendInPlace(size: number, fill: Fill, tag: number = 0): boolean {
    checkFunction('fill', fill);
    return this.#outbox.trySendInPlace(checkInteger('size', size, 0, 2 ** 32), fill, checkTag(tag));
  }

  /** Memory to fill and then pass to this peer, whatever its user. Waits while `maxLoanBytes` of it are on loan. */
  loan(size: number, options?: LoanOptions): Promise<Loan> {
    return this.#connection.multiplexer.loans.pool.loan(size, options);
  }

  /** Like {@link send}, but blocks the thread. `ERR_TIMEOUT` means that nothing was sent. */
  sendSync(data: Parts | Loan, options?: Blocking<SendOptions>): void {
    const { tag = 0, timeout } = checkOptions(options, SEND_SYNC_KEYS);
    this.#outbox.sendSync(outgoing(data), checkTag(tag), checkTimeout(timeout));
  }

  /** Resolves when one more message would be accepted. Rejects once the peer is closed. */
  async drain(options?: { signal?: AbortSignal }): Promise<void> {
    return this.#outbox.drain(signalIn(options));
  }

  /** Resolves to the oldest message that matches. */
  recv(options: Borrowing<RecvOptions>): Promise<BorrowedMessage>;
  recv(options?: RecvOptions): Promise<Message>;
  recv(options?: RecvOptions): Promise<Message> {
    try {
      const { tag, into, borrow, signal, timeout } = checkOptions(options, RECV_KEYS);
      const limit = checkTimeout(timeout);
      checkSignal(signal);
      const shape = borrow === undefined ? asMessage : this.#shapeFor(borrow, into);
      const unrouted = tag === undefined && into === undefined && this.#inbox.takeUnrouted(shape);
      if (unrouted) return doneWith(unrouted);
      this.#inbox.beforeReceive();
      const target = into === undefined ? undefined : viewBytes('into', into);
      const promise = this.#inbox.mailbox.receive(wantedKey(ANY, tag), target, signal, limit, shape);
      if (tag !== undefined) this.#inbox.checkBlockage();
      return promise;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  /** Waits as {@link recv} does, and tells of the message, which stays for whoever would have got it. */
  async probe(options?: ProbeOptions): Promise<MessageInfo> {
    const { tag, signal, timeout } = checkOptions(options, ['tag', 'signal', 'timeout']);
    checkSignal(signal);
    const key = wantedKey(ANY, tag);
    this.#inbox.beforeReceive();
    const promise = this.#inbox.mailbox.probe(key, signal, checkTimeout(timeout), asInfo);
    if (tag !== undefined) this.#inbox.checkBlockage();
    return promise;
  }

  /**
   * Like {@link recv}, but blocks the thread. No handler on it runs meanwhile, and only those collectives advance that
   * need no JavaScript. `ERR_TIMEOUT` means that nothing was received.
   */
  recvSync(options: Borrowing<Blocking<RecvOptions>>): BorrowedMessage;
  recvSync(options?: Blocking<RecvOptions>): Message;
  recvSync(options?: Blocking<RecvOptions>): Message {
    const { tag, into, borrow, timeout } = checkOptions(options, RECV_SYNC_KEYS);
    const key = wantedKey(ANY, tag);
    const target = into === undefined ? undefined : viewBytes('into', into);
    const shape = borrow === undefined ? asMessage : this.#shapeFor(borrow, into);
    return receiveSync(this.#inbox, key, target, checkTimeout(timeout), shape);
  }

  /**
   * Calls `handler` for each message with this tag, or without `tag` for all that nothing else takes. Each tag has one
   * handler, and a throw from it is an uncaught exception. It gets the backlog too, after this returns. There is no
   * backpressure. Returns the function that removes it.
   */
  onMessage(handler: MessageHandler, options?: HandlerOptions): () => void {
    const { tag, borrow = false } = checkOptions(options, ['tag', 'borrow']);
    checkFunction('handler', handler);
    return this.#inbox.subscribe(tag === undefined ? ANY : checkTag(tag), handler, checkBoolean('borrow', borrow));
  }

  /**
   * Yields messages until a clean close, and throws if the peer is lost. Leaving the loop closes nothing. An iterator
   * that no loop is waiting on does not keep the process alive.
   */
  [Symbol.asyncIterator](): AsyncIterableIterator<Message> {
    return iterate(this.#inbox);
  }

  /** Runs the peer's handler for `method`, and resolves to its answer. A throw there is `ERR_REMOTE` here. */
  call(method: string, data: CallInput | undefined, options: Borrowing<CallOptions>): Promise<Loan>;
  call(method: string, data?: CallInput, options?: CallOptions): Promise<Buffer>;
  call(method: string, data?: CallInput, options?: MaybeBorrowing<CallOptions>): Promise<Buffer | Loan> {
    return this.#callMaker.call(method, data, options);
  }

  /** Like {@link call}, but blocks the thread. No handler on it runs meanwhile, and a call that needs one is `ERR_DEADLOCK`. */
  callSync(method: string, data: Parts | Loan | undefined, options: Borrowing<SyncCallOptions>): Loan;
  callSync(method: string, data?: Parts | Loan, options?: SyncCallOptions): Buffer;
  callSync(method: string, data?: Parts | Loan, options?: MaybeBorrowing<SyncCallOptions>): Buffer | Loan {
    return this.#callMaker.callSync(method, data, options);
  }

  /** Like {@link call}, for a handler that yields its answer item by item. Leaving the loop cancels the call. */
  callStream(method: string, data: CallInput | undefined, options: Borrowing<CallOptions>): Items<Loan>;
  callStream(method: string, data?: CallInput, options?: CallOptions): Items<Buffer>;
  callStream(method: string, data?: CallInput, options?: MaybeBorrowing<CallOptions>): Items<Buffer | Loan> {
    return this.#callMaker.open(method, data, options).items;
  }

  /** The methods of a service that the peer serves. */
  use<S, C = S>(service: Service<S, C>, ...none: []): ServiceProxy<C, CallOptions> {
    checkNoOptions('use', none);
    return proxyOf(this.#callMaker, service);
  }

  /** Yields what the peer publishes on `topic` from now on, until either closes. It throws if the peer is lost. */
  subscribe(topic: string, options: Borrowing<SubscribeOptions>): Subscription<BorrowedItem>;
  subscribe(topic: string, options?: SubscribeOptions): Subscription;
  subscribe(topic: string, options?: MaybeBorrowing<SubscribeOptions>): Subscription {
    return abandonable(this.#outgoingSubscriptions.open(checkTerms(topic, options), readingOf(options)).items);
  }

  /**
   * Opens a stream, which the peer gets from {@link acceptStream}. It has a window of its own: 64 KiB until its first
   * read, and the runtime's `window` after that. Its events run in the async context of this call.
   *
   * One that is cut short emits `'error'`, never `'end'`. The error waits until the stream is first read, written or
   * given an error listener. One that has only written, has finished, and has no error listener reports a later cut
   * only if it is read.
   *
   * A stream that is piped one way needs nothing more. Once that direction is done and neither end has touched the
   * other, it is idle: it counts against no limit, and {@link close} does not wait for it. Using the other direction
   * wakes it. Beyond a peer's latest 1024 idle streams, one that nothing refers to is collected without emitting
   * `'close'`.
   */
  openStream(...none: []): Duplex {
    checkNoOptions('openStream', none);
    return this.#streams.open();
  }

  /** Resolves to the oldest stream that the peer has opened and this end has not accepted. */
  async acceptStream(options?: { signal?: AbortSignal }): Promise<Duplex> {
    return this.#streams.accept(signalIn(options));
  }

  /** Gives access to the memory that the peer has exposed under this key. */
  async attach(key: ArrayBufferView | ArrayBufferLike, options?: AccessOptions): Promise<RemoteRegion> {
    this.#attacher ??= new Attacher(this.#connection);
    return new RemoteRegion(this.#attacher, await this.#attacher.attach(key, limitsIn(options)));
  }

  /**
   * Resolves once every message, request, reply, published item and stream's byte written so far has reached the other
   * process, and otherwise rejects. A stream whose reader has stopped holds it up, so pass a `signal`.
   */
  async flush(options?: { signal?: AbortSignal }): Promise<void> {
    await this.#connection.flush(signalIn(options));
  }

  /**
   * Refuses new work, lets running calls, streams and accesses to remote memory finish, flushes, and says goodbye. It
   * does not wait for the peer to read. It rejects if anything may not have arrived. After `closeTimeout`, it destroys
   * the connection and rejects with `ERR_TIMEOUT`.
   *
   * A call or a stream that the peer has cut short says so itself, and does not fail a close that begins later.
   */
  close(...none: []): Promise<void> {
    return withoutOptions('close', none, () => this.#connection.close());
  }

  /** Drops the connection now. What is pending rejects with `ERR_CLOSED`. */
  destroy(...none: []): void {
    checkNoOptions('destroy', none);
    this.#connection.destroy();
  }

  /** The same as {@link close}. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal Roughly the bytes of the messages and streams that wait to be read. It is 0 only if there are none. */
  get unreadCost(): number {
    return this.#inbox.unreadCost + this.#streams.unacceptedCost;
  }

  /** @internal */
  get backend(): PeerParts {
    return {
      peer: this,
      connection: this.#connection,
      calls: this.#outgoingCalls,
      subscriptions: this.#outgoingSubscriptions,
    };
  }

  #shapeFor(borrow: unknown, into: unknown): Shape<Message> {
    if (!checkBoolean('borrow', borrow)) return asMessage;
    if (into !== undefined) throw new RinglaneError('ERR_INVALID_ARGUMENT', 'give either borrow or into, not both');
    return this.#inbox.borrowing(this.#site.origin(this.#shapeFor));
  }
}
