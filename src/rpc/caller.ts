import { performance } from 'node:perf_hooks';
import { watchAbort } from '../base/abort.js';
import { checkOptions, checkSignal, checkTimeout } from '../base/arguments.js';
import { EMPTY, toBytes } from '../base/bytes.js';
import { channels } from '../base/diagnostics.js';
import { RinglaneError } from '../base/errors.js';
import { Gather, gather, type Parts, type Payload } from '../base/gather.js';
import { Channel } from '../connection/channel.js';
import type { Connection } from '../connection/connection.js';
import { Kind } from '../connection/kinds.js';
import type { Consumer } from '../connection/receiver.js';
import type { Send } from '../connection/send-queue.js';
import { memoryFor } from '../connection/sender.js';
import { checkMeta, checkMethod, type Meta, methodLabel, parseError, requestHead } from './envelope.js';

/** Options of {@link Peer.call}. */
export interface CallOptions {
  /** Aborts the call, and the handler's `signal` with it. */
  signal?: AbortSignal;
  /** Milliseconds until the call fails with `ERR_TIMEOUT`. None by default. */
  timeout?: number;
  /** Strings for the handler, 8 KiB at most. */
  meta?: Meta;
}

interface Pending {
  readonly resolve: (answer: Buffer) => void;
  readonly reject: (error: unknown) => void;
  send: Send | undefined;
  cancelTimer: (() => void) | undefined;
  unwatch: (() => void) | undefined;
}

const CALL_KEYS = ['signal', 'timeout', 'meta'] as const;

/** The calls that this end makes on one connection. */
export class Caller {
  /** How many have no answer yet. */
  size = 0;
  readonly stubs = new Map<string, Stub>();

  constructor(
    readonly connection: Connection,
    private readonly peer: object,
  ) {}

  call(method: string, data: Parts | undefined, options: CallOptions | undefined): Promise<Buffer> {
    const given = checkOptions(options, CALL_KEYS);
    const timeout = checkTimeout(given.timeout);
    const meta = given.meta === undefined ? undefined : checkMeta(given.meta);
    const bytes = data === undefined ? EMPTY : Array.isArray(data) ? gather(data) : toBytes(data);
    const stub = this.stubs.get(method);
    if (!stub) checkMethod(method);
    checkSignal(given.signal);
    const refusal = this.connection.workRefusal;
    if (refusal) throw refusal;
    this.connection.checkSize(bytes.length);
    const promise = (stub ?? new Stub(this, method)).call(bytes, timeout, meta, given.signal);
    if (channels.callStart.hasSubscribers || channels.callEnd.hasSubscribers) this.publish(method, meta, promise);
    return promise;
  }

  count(change: number): void {
    this.size += change;
    this.connection.scheduler.hold(change);
    this.connection.countRunning(change);
  }

  private publish(method: string, meta: Meta | undefined, answer: Promise<Buffer>): void {
    const event = { peer: this.peer, method, meta: meta ?? {}, error: undefined as unknown };
    channels.callStart.publish(event);
    answer.then(
      () => channels.callEnd.publish(event),
      (error: unknown) => channels.callEnd.publish(Object.assign(event, { error })),
    );
  }
}

/** One method's calls, on a channel of their own. A request's tag is its id, and so is its reply's. */
class Stub implements Consumer {
  private readonly channel: Channel;
  private readonly pending = new Map<number, Pending>();
  private lastId = 0;
  // Calls in a row are mostly alike, and then they share a head, which is sent only once.
  private lastTimeout = Infinity;
  private lastHead = '';

  constructor(
    private readonly caller: Caller,
    private readonly method: string,
  ) {
    this.channel = new Channel(Kind.Calls, methodLabel(method));
    this.channel.consumer = this;
    caller.stubs.set(method, this);
    caller.connection.open(this.channel);
  }

  call(data: Payload, timeout: number, meta: Meta | undefined, signal: AbortSignal | undefined): Promise<Buffer> {
    const { sender } = this.channel;
    do this.lastId = (this.lastId + 1) & 0x3fffffff;
    while (this.pending.has(this.lastId));
    const id = this.lastId;
    const { transport } = this.caller.connection;
    if (timeout !== Infinity && sender.ready) transport.stampTime?.();
    // The request goes first, so that the bookkeeping overlaps its journey.
    const sent =
      !(data instanceof Gather) && sender.sendNow(data, id, meta ? requestHead(timeout, meta) : this.headFor(timeout));
    return new Promise<Buffer>((resolve, reject) => {
      const call: Pending = { resolve, reject, send: undefined, cancelTimer: undefined, unwatch: undefined };
      this.pending.set(id, call);
      this.caller.count(1);
      if (signal) call.unwatch = watchAbort(signal, (reason) => this.cancel(id, reason));
      if (timeout !== Infinity) {
        call.cancelTimer = this.caller.connection.scheduler.after(timeout, () => this.expire(id, timeout));
      }
      if (sent) return;
      const deadline = performance.now() + timeout;
      const head = (): string => {
        if (timeout !== Infinity) transport.stampTime?.();
        return requestHead(deadline - performance.now(), meta);
      };
      const memory = memoryFor(data, signal !== undefined || timeout !== Infinity);
      call.send = sender.send(data, id, head, memory, (error) => error && this.take(id)?.reject(error));
    });
  }

  onMessage(data: Buffer, id: number, head: string, cost: number): void {
    const error = head === '' ? undefined : parseError(head);
    this.channel.receiver.window.free(cost);
    if (error) this.take(id)?.reject(error);
    else this.take(id)?.resolve(data);
  }

  onCut(error: RinglaneError): void {
    this.caller.stubs.delete(this.method);
    for (const id of [...this.pending.keys()]) this.take(id)?.reject(error);
  }

  private headFor(timeout: number): string {
    if (timeout !== this.lastTimeout) this.lastHead = requestHead(timeout, undefined);
    this.lastTimeout = timeout;
    return this.lastHead;
  }

  private expire(id: number, timeout: number): void {
    // The answer may have come in time while this thread was busy.
    this.caller.connection.scheduler.catchUp();
    const problem = `the call of '${this.method}' got no answer within ${timeout} ms`;
    this.cancel(id, new RinglaneError('ERR_TIMEOUT', problem));
  }

  private cancel(id: number, reason: unknown): void {
    const call = this.pending.get(id);
    if (!call) return;
    if (!call.send || !this.channel.sender.withdraw(call.send)) this.channel.signal(id);
    this.take(id)?.reject(reason);
  }

  private take(id: number): Pending | undefined {
    const call = this.pending.get(id);
    if (!call) return undefined;
    this.pending.delete(id);
    call.cancelTimer?.();
    call.unwatch?.();
    if (this.pending.size === 0) this.onIdle();
    this.caller.count(-1);
    return call;
  }

  private onIdle(): void {
    const { channel } = this;
    // Each request has been answered or given up, so the peer is owed none of them.
    if (!this.caller.connection.ended) channel.sender.lastSerial = 0;
    // The peer accepts only the channels of methods that it has. Those of other names must not pile up.
    if (channel.accepted || channel.over) return;
    this.caller.stubs.delete(this.method);
    channel.reset();
  }
}
