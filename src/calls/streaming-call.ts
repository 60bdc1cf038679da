import { EMPTY, resized } from '../base/bytes.js';
import { callError, type RinglaneError } from '../base/errors.js';
import { List, type Node } from '../base/list.js';
import { Channel } from '../channel/channel.js';
import { asBytes, ItemReader } from '../channel/item-reader.js';
import { Kind } from '../channel/kinds.js';
import type { Consumer } from '../channel/receiver.js';
import { ignore, Memory } from '../channel/sender.js';
import type { Run } from '../link/run.js';
import { deadline } from '../loop/deadline.js';
import { type Cancel, defer } from '../loop/timers.js';
import { discard, excuse } from '../memory/claim.js';
import { Violation } from '../protocol/frames.js';
import {
  type Answer,
  type Call,
  type CallHandle,
  type CallSink,
  headWhenSent,
  type Reply,
  replyOf,
  sizeOf,
  timedOut,
  timeLeft,
} from './call.js';
import { CallSignal, LATE, methodLabel, Part, parseError, RequestFlag, SUCCEEDED } from './envelope.js';
import { ItemSource } from './item-source.js';
import type { OutgoingCalls } from './outgoing-calls.js';

/** One method's streaming calls that have not started: how many the peer has, and those that wait to be sent. */
export interface StartQueue {
  sent: number;
  readonly waiting: List<StreamingCall>;
  advancing: boolean;
}

/** Such calls stay unaccepted at the peer. One method's must leave room for the others'. */
const MOST_UNSTARTED = 32;

const enum CallState {
  Waiting = 0,
  /** Its channel is open, or about to be. */
  Opened = 1,
  /** The whole request has left. */
  Sent = 2,
  /** The handler has begun. Only now is a streamed input read, so until now the call can move to another server. */
  Started = 3,
  Ended = 4,
}

/** The calling end of a call with a stream in either direction. It has a channel to itself. */
export class StreamingCall implements Consumer, CallHandle {
  readonly obstacle = undefined;
  private state = CallState.Waiting;
  private readonly channel: Channel;
  private readonly reader: ItemReader<Reply>;
  private readonly queue: StartQueue;
  private readonly queueKey: string;
  private readonly node: Node<StreamingCall>;
  private readonly head: () => string;
  private readonly endDeadline: Cancel = ignore;
  private onStarted: (() => void) | undefined = undefined;
  private holding = false;
  private streams = false;
  private settled = false;
  /** Whether the callee, or the connection, has ended it. */
  private cut = false;
  private whole: Buffer | undefined = undefined;

  constructor(
    private readonly owner: OutgoingCalls,
    private readonly call: Call,
    private readonly sink: CallSink,
    private readonly nested: boolean,
    ticket: number | undefined,
  ) {
    const { connection, startQueues } = owner;
    const { method, input, signal, left } = call;
    const timeout = timeLeft(call);
    this.channel = new Channel(Kind.StreamingCall, methodLabel(method, ticket));
    this.channel.consumer = this;
    const shape = call.borrow ? (data: Buffer): Reply => replyOf(call, data) : asBytes;
    this.reader = new ItemReader(connection, this.channel, shape, () => this.end(undefined), connection.terms.window);
    this.head = headWhenSent(connection.transport, timeout, call.meta);
    // By way of a promise, so that the input is read in the caller's async context, and not while frames are.
    if (input instanceof ItemSource)
      void new Promise<void>((start) => (this.onStarted = start)).then(() => this.pipe(input));
    owner.count(1);
    owner.streams++;
    this.setHolding(true);
    // Those that are not nested may be waiting for those that are.
    this.queueKey = `${Number(nested)}${method}`;
    this.queue = startQueues.get(this.queueKey) ?? { sent: 0, waiting: new List(), advancing: false };
    startQueues.set(this.queueKey, this.queue);
    this.node = this.queue.waiting.push(this);
    const limits = { signals: [signal, left], timeout, clock: connection.scheduler };
    this.endDeadline = deadline(limits, (reason) => this.giveUp(reason));
    if (this.state === CallState.Ended) this.endDeadline();
    this.advanceQueue();
  }

  onSignal(notice: CallSignal): void {
    if (notice === CallSignal.Enough) this.closeInput();
    if (notice !== CallSignal.Started || this.state !== CallState.Sent) return;
    this.leaveQueue(CallState.Started);
    this.onStarted?.();
  }

  onMessage(data: Buffer, part: Part, _head: string, cost: number): void {
    if (part === Part.Whole) {
      this.keepWhole(data);
    } else {
      this.beginItems();
      this.reader.add(data, part, cost);
    }
  }

  onMessages(run: Run): void {
    if (run.tag === Part.Whole) {
      this.keepWhole(run.take());
    } else {
      this.beginItems();
      this.reader.addRun(run);
    }
  }

  onCut(error: RinglaneError, reason: string | undefined): void {
    const started = this.state === CallState.Started;
    this.cut = true;
    if (reason === SUCCEEDED) {
      if (this.whole) this.resolve(replyOf(this.call, this.whole));
      else this.beginItems();
      this.whole = undefined;
      this.reader.end();
      this.end(undefined);
    } else if (reason) {
      this.fail(parseError(reason, started));
    } else {
      this.fail(
        callError(error, started || (this.state === CallState.Sent && this.owner.connection.failure !== undefined)),
      );
    }
  }

  block(isDone: () => boolean, milliseconds: number): void {
    this.owner.connection.scheduler.block(isDone, milliseconds);
  }

  private resolve(answer: Answer): void {
    if (!this.settled) this.sink.resolve(answer);
    this.settled = true;
  }

  private reject(error: unknown): void {
    if (!this.settled) this.sink.reject(error);
    this.settled = true;
  }

  private keepWhole(data: Buffer): void {
    if (this.whole || this.streams) throw new Violation('answered a call twice');
    this.whole = data;
  }

  private beginItems(): void {
    if (!this.call.left || this.state !== CallState.Started)
      throw new Violation('sent a stream that no call was waiting for');
    this.streams = true;
    this.resolve(this.reader);
    // From here on only a loop that waits keeps the process alive, so that an iterator which is dropped does not.
    if (this.holding && !(this.call.input instanceof ItemSource)) this.setHolding(false);
  }

  private setHolding(holding: boolean): void {
    this.owner.connection.scheduler.hold(Number(holding) - Number(this.holding));
    this.holding = holding;
  }

  private open(): void {
    const { connection } = this.owner;
    const { input, left, given, borrow } = this.call;
    const shape =
      (input instanceof ItemSource ? RequestFlag.StreamedInput : 0) +
      (left ? RequestFlag.TakesStream : 0) +
      (this.nested ? RequestFlag.Nested : 0);
    this.state = CallState.Opened;
    this.queue.sent++;
    if (sizeOf(input) !== this.call.size) {
      this.fail(resized('data'));
      return;
    }
    const onSent = (error: unknown): void => {
      if (error) this.fail(callError(error as RinglaneError, false));
      else if (this.state === CallState.Opened) this.state = CallState.Sent;
    };
    const { sender } = connection.open(this.channel);
    if (borrow) this.channel.whenOpen(() => this.reader.borrow());
    if (given) sender.give(input as Buffer, shape, this.head, true, onSent);
    else sender.send(input instanceof ItemSource ? EMPTY : input, shape, this.head, Memory.Read, onSent);
  }

  private async pipe(input: ItemSource): Promise<void> {
    try {
      await input.pipe(this.owner.connection, this.channel);
      this.channel.end();
    } catch (error) {
      this.fail(error);
    }
  }

  private closeInput(): void {
    const { input } = this.call;
    if (input instanceof ItemSource) defer(() => input.close().catch(ignore));
  }

  giveUp(reason?: unknown): void {
    // The peer may be stopped, or its handler may never end.
    if (this.state >= CallState.Sent) excuse(this.call.input);
    if (reason === undefined) {
      this.channel.reset(LATE);
      this.fail(timedOut(this.call, this.state >= CallState.Sent, 'did not end'));
    } else if (this.call.left?.aborted) {
      this.reject(reason);
      void this.reader.return();
    } else {
      this.reader.abort(reason);
      this.fail(reason);
    }
  }

  fail(error: unknown): void {
    if (this.state === CallState.Ended) return;
    this.reject(error);
    this.reader.fail(error);
    this.end(error);
  }

  private end(error: unknown): void {
    const { state } = this;
    if (state === CallState.Ended) return;
    if (state === CallState.Started) this.closeInput();
    this.leaveQueue(CallState.Ended);
    this.endDeadline();
    discard(this.whole);
    if (state === CallState.Waiting) discard(this.call.input);
    this.setHolding(false);
    this.owner.streams--;
    this.owner.count(-1);
    this.sink.onEnded?.(!this.cut, error);
  }

  private leaveQueue(next: CallState): void {
    const { state, queue } = this;
    this.state = next;
    if (next === CallState.Ended) this.channel.reset();
    if (state === CallState.Started) return;
    if (state === CallState.Waiting) queue.waiting.remove(this.node);
    else queue.sent--;
    this.advanceQueue();
  }

  private advanceQueue(): void {
    const { queue } = this;
    // On a connection that has ended, each call fails as it opens, and comes here again.
    if (queue.advancing) return;
    queue.advancing = true;
    while (queue.sent < MOST_UNSTARTED && queue.waiting.size > 0) queue.waiting.shift()?.open();
    queue.advancing = false;
    if (queue.sent === 0) this.owner.startQueues.delete(this.queueKey);
  }
}
