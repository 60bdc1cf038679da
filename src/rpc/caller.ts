import { performance } from 'node:perf_hooks';
import { watchAbort } from '../base/abort.js';
import { checkOptions, checkSignal, checkTimeout } from '../base/arguments.js';
import { type Data, EMPTY, toBytes } from '../base/bytes.js';
import { channels } from '../base/diagnostics.js';
import { RinglaneError } from '../base/errors.js';
import type { Link, Service } from '../connection/connection.js';
import type { Consumer } from '../connection/receiver.js';
import { canLend, type Sender, type Ticket } from '../connection/sender.js';
import { Channel } from '../transport/frames.js';
import { checkMeta, checkMethod, type Meta, parseError, requestHead } from './envelope.js';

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
  ticket: Ticket | undefined;
  timer: NodeJS.Timeout | undefined;
  unwatch: (() => void) | undefined;
}

const CALL_KEYS = ['signal', 'timeout', 'meta'] as const;

/** The calls that this end makes on one link. A request's tag is its id, and so is its reply's. */
export class Caller implements Consumer, Service {
  private readonly pending = new Map<number, Pending>();
  private readonly sender: Sender;
  private lastId = 0;
  // Calls in a row are mostly alike, and then they share a head, which is sent only once.
  private lastMethod: string | undefined;
  private lastTimeout = Infinity;
  private lastHead = '';

  constructor(
    private readonly link: Link,
    private readonly peer: object,
  ) {
    this.sender = link.senders[Channel.Requests];
    link.receivers[Channel.Replies].consumer = this;
    link.services.push(this);
  }

  get size(): number {
    return this.pending.size;
  }

  call(method: string, data: Data | undefined, options: CallOptions | undefined): Promise<Buffer> {
    const given = checkOptions(options, CALL_KEYS);
    const { signal } = given;
    const timeout = checkTimeout(given.timeout);
    const meta = given.meta === undefined ? undefined : checkMeta(given.meta);
    const head = this.headFor(method, timeout, meta);
    const bytes = data === undefined ? EMPTY : toBytes(data);
    checkSignal(signal);
    const refusal = this.link.workRefusal;
    if (refusal) throw refusal;
    this.link.checkSize(bytes.length);

    do this.lastId = (this.lastId + 1) & 0x3fffffff;
    while (this.pending.has(this.lastId));
    const id = this.lastId;
    // The request goes first, so that the bookkeeping overlaps its journey.
    const sent = this.sender.sendNow(bytes, id, head);
    const promise = new Promise<Buffer>((resolve, reject) => {
      const call: Pending = { resolve, reject, ticket: undefined, timer: undefined, unwatch: undefined };
      this.pending.set(id, call);
      this.link.engine.hold(1);
      this.link.countRunning(1);
      if (signal) call.unwatch = watchAbort(signal, (reason) => this.cancel(id, reason));
      if (timeout !== Infinity) call.timer = setTimeout(() => this.expire(id, method, timeout), timeout);
      if (sent) return;
      const deadline = performance.now() + timeout;
      call.ticket = this.sender.send({
        data: bytes,
        tag: id,
        head: () => requestHead(method, deadline - performance.now(), meta),
        lend: !signal && timeout === Infinity && canLend(bytes),
        done: (error) => error && this.take(id)?.reject(error),
      });
    });
    if (channels.callStart.hasSubscribers || channels.callEnd.hasSubscribers) this.publish(method, meta, promise);
    return promise;
  }

  receive(data: Buffer, id: number, head: string, cost: number): void {
    const error = head === '' ? undefined : parseError(head);
    this.link.receivers[Channel.Replies].window.free(cost);
    if (error) this.take(id)?.reject(error);
    else this.take(id)?.resolve(data);
  }

  onEnded(error: RinglaneError): void {
    for (const id of [...this.pending.keys()]) this.take(id)?.reject(error);
  }

  private headFor(method: string, timeout: number, meta: Meta | undefined): string {
    if (method === this.lastMethod && this.lastHead && timeout === this.lastTimeout && !meta) return this.lastHead;
    checkMethod(method);
    const head = requestHead(method, timeout, meta);
    this.lastMethod = meta ? undefined : method;
    this.lastTimeout = timeout;
    this.lastHead = meta ? '' : head;
    return head;
  }

  private expire(id: number, method: string, timeout: number): void {
    // The answer may have come in time while this thread was busy.
    this.link.engine.catchUp();
    this.cancel(id, new RinglaneError('ERR_TIMEOUT', `the call of '${method}' got no answer within ${timeout} ms`));
  }

  private cancel(id: number, reason: unknown): void {
    const call = this.pending.get(id);
    if (!call) return;
    if (!call.ticket || !this.sender.withdraw(call.ticket)) this.sender.signal(id, 0);
    this.take(id)?.reject(reason);
  }

  private take(id: number): Pending | undefined {
    const call = this.pending.get(id);
    if (!call) return undefined;
    this.pending.delete(id);
    if (call.timer) clearTimeout(call.timer);
    call.unwatch?.();
    this.link.engine.hold(-1);
    this.link.countRunning(-1);
    return call;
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
