import { EMPTY } from '../base/bytes.js';
import type { RinglaneError } from '../base/errors.js';
import { IdMap } from '../base/id-map.js';
import type { Node } from '../base/list.js';
import type { Channel } from '../channel/channel.js';
import type { Consumer } from '../channel/receiver.js';
import { Memory, type Sender } from '../channel/sender.js';
import { compact, discard } from '../memory/claim.js';
import { loanIn } from '../memory/loan.js';
import { Violation } from '../protocol/frames.js';
import { givenUp, type LazyContext } from './context.js';
import type { Dispatcher, Invocation } from './dispatcher.js';
import { NESTED, parseRequest, type RequestHead } from './envelope.js';
import { DEFAULT_CONCURRENCY, type HandlerInput, type Method } from './handlers.js';
import { takeWithin } from './item-source.js';
import { messageInput, resultBytes } from './results.js';

/** One for all calls, one for the nested calls that it would hold up, and one for a pool's. */
const MOST_CHANNELS = 3;

/** The other end of a Stub. The calls that wait for their turn fill the window of its channel, and no other. */
export class Skeleton implements Consumer {
  readonly calls = new IdMap<UnaryInvocation>();
  private head = '';
  private request: RequestHead = parseRequest('');

  constructor(
    readonly dispatcher: Dispatcher,
    readonly channel: Channel,
    /** Whether its ids are tickets. */
    readonly pooled: boolean,
  ) {
    if (dispatcher.attached === MOST_CHANNELS) throw new Violation('opened too many channels for one method');
    dispatcher.attached++;
  }

  onMessage(data: Buffer, tag: number, head: string, cost: number): void {
    const { dispatcher, channel } = this;
    const id = tag & (NESTED - 1);
    if (head !== this.head) this.request = parseRequest(head);
    this.head = head;
    if (this.calls.get(id)) throw new Violation('reused the id of a call');
    if (!channel.accepted && dispatcher.method) channel.accept();
    const { refusal } = dispatcher;
    if (refusal) {
      discard(data);
      // The request's credit bounds these replies, which the peer may never read.
      channel.sender.send(EMPTY, id, refusal, Memory.Read, () => channel.receiver.window.free(cost));
      return;
    }
    const kept = dispatcher.isBusy(DEFAULT_CONCURRENCY) ? compact(data) : data;
    const call = new UnaryInvocation(this, id, tag !== id, cost, dispatcher.contextFor(this.request), kept);
    this.calls.add(call);
    dispatcher.admit(call);
  }

  /** The caller has given up. */
  onSignal(id: number, late: number): void {
    const call = this.calls.get(id);
    if (call) this.drop(call, givenUp(call.context, late === 1));
  }

  onCut(error: RinglaneError): void {
    for (const call of this.calls.values()) this.drop(call, error);
    if (!this.channel.accepted) this.channel.accept();
    this.dispatcher.attached--;
    this.dispatcher.review();
  }

  private drop(call: UnaryInvocation, reason: unknown): void {
    this.calls.delete(call);
    this.dispatcher.drop(call, reason);
  }
}

class UnaryInvocation implements Invocation {
  atGate: Node<Invocation> | undefined = undefined;
  hasPlace = false;
  node: Node<Invocation> | undefined = undefined;
  order = 0;
  running = false;
  stream = false;
  wanted = true;
  abandoned = false;
  onEnded: Invocation['onEnded'] = undefined;
  loans: Invocation['loans'] = undefined;

  constructor(
    private readonly skeleton: Skeleton,
    readonly id: number,
    readonly nested: boolean,
    private readonly cost: number,
    readonly context: LazyContext,
    private data: Buffer,
  ) {}

  get dispatcher(): Dispatcher {
    return this.skeleton.dispatcher;
  }

  get sender(): Sender {
    return this.skeleton.channel.sender;
  }

  get ticket(): number {
    return this.skeleton.pooled ? this.id : 0;
  }

  get defaultConcurrency(): number {
    return this.skeleton.pooled ? Infinity : DEFAULT_CONCURRENCY;
  }

  onDequeued(): void {
    discard(this.data);
    this.skeleton.channel.receiver.window.free(this.cost);
  }

  begin(method: Method): HandlerInput {
    const { data } = this;
    this.data = EMPTY;
    if (method.borrow) this.skeleton.channel.receiver.announceBorrowing();
    return messageInput(data, method, this);
  }

  succeed(result: unknown): void {
    const { dispatcher } = this.skeleton;
    const { connection } = dispatcher.server;
    const loan = loanIn(result);
    if (loan) this.give(takeWithin(loan, connection));
    else this.reply(resultBytes(result, connection), '');
    dispatcher.onHandled(this, undefined);
  }

  fail(head: string): void {
    this.reply(EMPTY, head);
  }

  /** A call keeps its turn until its reply has left, which bounds the copies that wait for credit. */
  private reply(data: Uint8Array, head: string): void {
    const { sender } = this;
    this.dispatcher.results.note(data.length);
    if (!this.finish() || sender.sendNow(data, this.id, head)) this.release();
    else sender.send(data, this.id, head, Memory.Copy, () => this.release());
  }

  private give(data: Buffer): void {
    const { sender } = this;
    // Its pool bounds it.
    this.dispatcher.results.note(0);
    if (this.finish() && !sender.giveNow(data, this.id, '')) {
      sender.give(data, this.id, '', false, () => this.release());
    } else {
      discard(data);
      this.release();
    }
  }

  /** Returns whether to reply. What a handler returns after its signal is no answer: the caller's own timer reports a deadline. */
  private finish(): boolean {
    this.context.finish();
    return this.wanted && this.context.reason === undefined;
  }

  private release(): void {
    if (this.wanted) this.skeleton.calls.delete(this);
    this.skeleton.dispatcher.release(this);
  }
}
