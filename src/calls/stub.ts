import { callError, type RinglaneError } from '../base/errors.js';
import { Gather, type Payload } from '../base/gather.js';
import { IdTable } from '../base/id-table.js';
import { Channel } from '../channel/channel.js';
import { Kind } from '../channel/kinds.js';
import type { Consumer } from '../channel/receiver.js';
import type { Send } from '../channel/send-queue.js';
import { memoryFor } from '../channel/sender.js';
import { deadline } from '../loop/deadline.js';
import type { Cancel } from '../loop/timers.js';
import { discard, excuse } from '../memory/claim.js';
import { type Call, headWhenSent, type Reply, replyOf, timedOut, timeLeft } from './call.js';
import { methodLabel, NESTED, parseError, requestHead } from './envelope.js';
import type { OutgoingCalls } from './outgoing-calls.js';

interface Pending {
  readonly resolve: (answer: Reply) => void;
  readonly reject: (error: unknown) => void;
  readonly nested: boolean;
  readonly borrow: Call['borrow'];
  send: Send | undefined;
  endDeadline: Cancel | undefined;
}

/** One method's unary calls, on a channel of their own. A request's tag is its id, and so is its reply's. */
export class Stub implements Consumer {
  private readonly channel: Channel;
  private readonly pending = new IdTable<Pending>();
  // Calls in a row are mostly alike, and then they share a head, which is sent only once.
  private lastTimeout = Infinity;
  private lastHead = '';
  /** How many of the pending calls are not nested. */
  private plain = 0;

  constructor(
    private readonly owner: OutgoingCalls,
    private readonly method: string,
    private readonly stubs: Map<string, Stub>,
    /** Whether it ends with its last call. */
    private readonly temporary: boolean,
  ) {
    this.channel = new Channel(Kind.Calls, methodLabel(method));
    this.channel.consumer = this;
    stubs.set(method, this);
    owner.connection.open(this.channel);
  }

  /** Whether a new call would wait behind some that the peer keeps waiting. */
  get jammed(): boolean {
    const { sender } = this.channel;
    return this.plain > 0 && (sender.credit <= 0 || sender.queued > 0);
  }

  call(call: Call, data: Payload, nested: boolean): Promise<Reply> {
    const { sender } = this.channel;
    const { meta, signal, given, borrow } = call;
    const timeout = timeLeft(call);
    const id = this.pending.nextId();
    const tag = nested ? id + NESTED : id;
    const { transport, scheduler } = this.owner.connection;
    if (timeout !== Infinity && sender.ready) transport.stampTime?.();
    if (borrow) this.channel.receiver.announceBorrowing();
    // The request goes first, so that the bookkeeping overlaps its journey.
    const sent = !(data instanceof Gather) && this.sendNow(call, data, tag, timeout);
    return new Promise<Reply>((resolve, reject) => {
      const pending: Pending = { resolve, reject, nested, borrow, send: undefined, endDeadline: undefined };
      this.pending.set(id, pending);
      if (!nested) this.plain++;
      scheduler.hold(1);
      this.owner.count(1);
      if (signal || timeout !== Infinity) pending.endDeadline = this.watch(id, call, timeout);
      if (sent) return;
      const onSent = (error: unknown): void => {
        if (!error) return;
        // Of the requests that fail to leave, only one whose memory the engine was given may be whole at the peer.
        const lent = pending.send?.lend === true && pending.send.slot >= 0;
        this.take(id)?.reject(callError(error as RinglaneError, lent && this.failed));
      };
      const abortable = signal !== undefined || timeout !== Infinity;
      const lateHead = headWhenSent(transport, timeout, meta);
      pending.send = given
        ? sender.give(data as Buffer, tag, lateHead, abortable, onSent)
        : sender.send(data, tag, lateHead, memoryFor(data, abortable), onSent);
    });
  }

  onMessage(data: Buffer, id: number, head: string, cost: number): void {
    const error = head === '' ? undefined : parseError(head);
    this.channel.receiver.window.free(cost);
    const pending = this.take(id);
    if (pending && !error) pending.resolve(replyOf(pending, data));
    else discard(data);
    if (error) pending?.reject(error);
  }

  onCut(cut: RinglaneError): void {
    this.stubs.delete(this.method);
    const error = callError(cut, this.failed);
    for (const id of this.pending.keys()) this.take(id)?.reject(error);
  }

  /** Gives up the channel, unless a call is using it. */
  retire(): void {
    if (this.pending.size > 0) return;
    this.stubs.delete(this.method);
    this.channel.reset();
  }

  /** A peer that closes cleanly has answered each call that it ran. */
  private get failed(): boolean {
    return this.owner.connection.failure !== undefined;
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

  private watch(id: number, call: Call, timeout: number): Cancel {
    const limits = { signals: call.signal && [call.signal], timeout, clock: this.owner.connection.scheduler };
    return deadline(limits, (reason) => {
      const pending = this.pending.get(id);
      if (!pending) return;
      const late = reason === undefined;
      const sent = !pending.send || !this.channel.sender.withdraw(pending.send);
      if (sent) this.channel.signal(id, Number(late));
      // The peer may be stopped, or its handler may never end.
      (sent ? excuse : discard)(call.input);
      this.take(id)?.reject(late ? timedOut(call, sent) : reason);
    });
  }

  private take(id: number): Pending | undefined {
    const pending = this.pending.take(id);
    if (!pending) return undefined;
    pending.endDeadline?.();
    if (!pending.nested) this.plain--;
    if (this.pending.size === 0) this.onIdle();
    this.owner.connection.scheduler.hold(-1);
    this.owner.count(-1);
    return pending;
  }

  private onIdle(): void {
    const { channel } = this;
    // Each request has been answered or given up, so the peer is owed none of them.
    if (!this.owner.connection.ended) channel.sender.lastSerial = 0;
    // The peer accepts only the channels of methods that it has. Those of other names must not pile up.
    if ((this.temporary || !channel.accepted) && !channel.over) this.retire();
  }
}
