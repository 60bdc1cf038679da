import { callError, type RinglaneError } from '../base/errors.js';
import { Gather, type Payload } from '../base/gather.js';
import { IdTable } from '../base/id-table.js';
import { Channel } from '../channel/channel.js';
import { Kind } from '../channel/kinds.js';
import type { Consumer } from '../channel/receiver.js';
import type { Send } from '../channel/send-queue.js';
import { memoryFor } from '../channel/sender.js';
import { deadline } from '../loop/deadline.js';
import { after, type Cancel, now } from '../loop/timers.js';
import { discard, excuse } from '../memory/claim.js';
import { type Call, type CallHandle, type CallSink, headWhenSent, replyOf, timedOut, timeLeft } from './call.js';
import { methodLabel, NESTED, parseError, requestHead } from './envelope.js';
import type { OutgoingCalls } from './outgoing-calls.js';

/** Past this many methods, new ones take the places of idle ones. */
const MOST_STUBS = 1024;
/** A review looks at every pending call, so a timeout must have a millisecond for so many of them to be worth one. */
const CALLS_PER_MS = 64;
const LEAST_REVIEWED_MS = 8;

/** A unary call that has not ended. */
class Pending implements CallHandle {
  send: Send | undefined = undefined;
  endDeadline: Cancel | undefined = undefined;

  constructor(
    private readonly stub: Stub,
    readonly id: number,
    readonly call: Call,
    readonly sink: CallSink,
    readonly nested: boolean,
  ) {}

  get obstacle(): string | undefined {
    return this.stub.owner.obstacle;
  }

  giveUp(reason?: unknown): void {
    this.stub.giveUp(this, reason);
  }

  block(isDone: () => boolean, milliseconds: number): void {
    this.stub.owner.connection.scheduler.block(isDone, milliseconds);
  }
}

/** One connection's stubs, by method: for ordinary calls, for those that bypass a full channel, or for a pool's. */
export class Stubs extends Map<string, Stub> {
  latest: Stub | undefined = undefined;
  /** Goes round them, in search of idle ones. */
  private hand: Iterator<Stub, undefined> = this.values();

  constructor(
    readonly owner: OutgoingCalls,
    readonly use: 'ordinary' | 'bypass' | 'pool',
  ) {
    super();
  }

  of(method: string): Stub {
    if (this.latest?.method !== method) this.latest = this.get(method) ?? this.open(method);
    return this.latest;
  }

  private open(method: string): Stub {
    // Two at a time, so that their number falls again after a burst.
    for (let looks = 0; looks < 2 && this.size >= MOST_STUBS; looks++) {
      const { value: stub } = this.hand.next();
      if (stub) stub.retire();
      else this.hand = this.values();
    }
    return new Stub(this, method);
  }
}

/** One method's unary calls, on a channel of their own. A request's tag is its id, and so is its reply's. */
export class Stub implements Consumer {
  readonly owner: OutgoingCalls;
  private readonly channel: Channel;
  private readonly pending = new IdTable<Pending>();
  // Calls in a row are mostly alike, and then they share a head, which is sent only once.
  private lastTimeout = Infinity;
  private lastHead = '';
  /** How many of the pending calls are not nested. */
  private plain = 0;
  /**
   * Most calls end long before their time. So a stub has one timer, for half of the shortest timeout, and only the calls
   * that this review still finds get their own.
   */
  private reviewAt = Infinity;
  private cancelReview: Cancel | undefined = undefined;

  constructor(
    private readonly stubs: Stubs,
    readonly method: string,
  ) {
    this.owner = stubs.owner;
    this.channel = new Channel(Kind.Calls, methodLabel(method, stubs.use === 'pool' ? 0 : undefined));
    this.channel.consumer = this;
    stubs.set(method, this);
    this.owner.connection.open(this.channel);
  }

  /** Whether a new call would wait behind some that the peer keeps waiting. */
  get jammed(): boolean {
    const { sender } = this.channel;
    return this.plain > 0 && (sender.credit <= 0 || sender.queued > 0);
  }

  start(call: Call, sink: CallSink, nested: boolean, ticket: number | undefined): CallHandle {
    const { signal, borrow, blocking } = call;
    const data = call.input as Payload;
    const timeout = timeLeft(call);
    const id = ticket === undefined ? this.pending.nextId() : this.pending.makeRoomFor(ticket);
    const tag = nested ? id + NESTED : id;
    const { transport, scheduler } = this.owner.connection;
    const time = timeout === Infinity ? 0 : now();
    if (timeout !== Infinity && this.channel.sender.ready) transport.stampTime?.(time);
    if (borrow) this.channel.receiver.announceBorrowing();
    // The request goes first, so that the bookkeeping overlaps its journey.
    const sent = !(data instanceof Gather) && this.sendNow(call, data, tag, timeout);
    const pending = new Pending(this, id, call, sink, nested);
    this.pending.set(id, pending);
    if (!nested) this.plain++;
    if (this.pending.size === 1) scheduler.hold(1);
    this.owner.count(1);
    if (signal) pending.endDeadline = this.watch(pending, timeout);
    else if (timeout !== Infinity && !blocking) this.watchLater(pending, time, timeout);
    if (!sent)
      this.sendLater(
        pending,
        tag,
        timeout,
        ticket !== undefined || signal !== undefined || timeout !== Infinity || blocking,
      );
    return pending;
  }

  giveUp(pending: Pending, reason: unknown): void {
    const { id, call, send } = pending;
    if (this.pending.get(id) !== pending) return;
    const late = reason === undefined;
    const sent = !send || !this.channel.sender.withdraw(send);
    if (sent) this.channel.signal(id, Number(late));
    // The peer may be stopped, or its handler may never end.
    (sent ? excuse : discard)(call.input);
    this.fail(id, late ? timedOut(call, sent) : reason, sent);
  }

  onMessage(data: Buffer, id: number, head: string, cost: number): void {
    const error = head === '' ? undefined : parseError(head);
    this.channel.receiver.window.free(cost);
    const pending = error ? undefined : this.take(id);
    if (pending) {
      pending.sink.resolve(replyOf(pending.call, data));
      pending.sink.onEnded?.(false);
    } else {
      discard(data);
      this.fail(id, error, false);
    }
  }

  onCut(cut: RinglaneError): void {
    this.forget();
    const error = callError(cut, this.failed);
    for (const id of this.pending.keys()) this.fail(id, error, false);
  }

  /** Gives up the channel, unless a call is using it. */
  retire(): void {
    if (this.pending.size > 0) return;
    this.forget();
    this.channel.reset();
  }

  /** A peer that closes cleanly has answered each call that it ran. */
  private get failed(): boolean {
    return this.owner.connection.failure !== undefined;
  }

  private forget(): void {
    this.stubs.delete(this.method);
    this.stubs.latest = undefined;
    this.cancelReview?.();
  }

  private sendNow({ meta, given }: Call, data: Uint8Array, tag: number, timeout: number): boolean {
    const { sender } = this.channel;
    const head = meta ? requestHead(timeout, meta) : this.headFor(timeout);
    return given ? sender.giveNow(data as Buffer, tag, head) : sender.sendNow(data, tag, head);
  }

  private headFor(timeout: number): string {
    if (timeout !== this.lastTimeout) this.lastHead = requestHead(timeout, undefined);
    this.lastTimeout = timeout;
    return this.lastHead;
  }

  private sendLater(pending: Pending, tag: number, timeout: number, abortable: boolean): void {
    const { sender } = this.channel;
    const { given, meta } = pending.call;
    const data = pending.call.input as Payload;
    const onSent = (error: unknown): void => {
      if (!error) return;
      // Of the requests that fail to leave, only one whose memory the engine was given may be whole at the peer.
      const lent = pending.send?.lend === true && pending.send.slot >= 0;
      this.fail(pending.id, callError(error as RinglaneError, lent && this.failed), false);
    };
    const lateHead = headWhenSent(this.owner.connection.transport, timeout, meta);
    pending.send = given
      ? sender.give(data as Buffer, tag, lateHead, abortable, onSent)
      : sender.send(data, tag, lateHead, memoryFor(data, abortable), onSent);
  }

  private watch(pending: Pending, timeout: number): Cancel {
    const { signal } = pending.call;
    const limits = { signals: signal && [signal], timeout, clock: this.owner.connection.scheduler };
    return deadline(limits, (reason) => this.giveUp(pending, reason));
  }

  private watchLater(pending: Pending, time: number, timeout: number): void {
    const { call } = pending;
    if (call.since === 0) call.since = time;
    if (timeout < LEAST_REVIEWED_MS || timeout * CALLS_PER_MS < this.pending.size)
      pending.endDeadline = this.watch(pending, timeout);
    else if (time + timeout < this.reviewAt) this.scheduleReview(time, timeout);
  }

  private scheduleReview(time: number, timeout: number): void {
    this.cancelReview?.();
    this.reviewAt = time + timeout / 2;
    this.cancelReview = after(timeout / 2, () => this.review(), false);
  }

  private review(): void {
    this.reviewAt = Infinity;
    for (const id of this.pending.keys()) {
      const pending = this.pending.get(id) as Pending;
      const { timeout, since, blocking } = pending.call;
      if (timeout !== Infinity && !blocking) pending.endDeadline ??= this.watch(pending, since + timeout - now());
    }
  }

  private fail(id: number, error: unknown, abandoned: boolean): void {
    const sink = this.take(id)?.sink;
    sink?.reject(error);
    sink?.onEnded?.(abandoned);
  }

  private take(id: number): Pending | undefined {
    const pending = this.pending.take(id);
    if (!pending) return undefined;
    pending.endDeadline?.();
    if (!pending.nested) this.plain--;
    if (this.pending.size === 0) this.onIdle();
    this.owner.count(-1);
    return pending;
  }

  private onIdle(): void {
    const { channel } = this;
    this.owner.connection.scheduler.hold(-1);
    // Each request has been answered or given up, so the peer is owed none of them.
    if (!this.owner.connection.ended) channel.sender.lastSerial = 0;
    // The peer accepts only the channels of methods that it has. Those of other names must not pile up.
    if ((this.stubs.use === 'bypass' || !channel.accepted) && !channel.over) this.retire();
  }
}
