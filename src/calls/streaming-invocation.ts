import { EMPTY } from '../base/bytes.js';
import type { RinglaneError } from '../base/errors.js';
import type { Node } from '../base/list.js';
import type { Channel } from '../channel/channel.js';
import { asBytes, ItemReader } from '../channel/item-reader.js';
import type { Consumer } from '../channel/receiver.js';
import { ignore, Memory, type Sender } from '../channel/sender.js';
import type { Run } from '../link/run.js';
import { compact, discard } from '../memory/claim.js';
import { Loan, loanIn } from '../memory/loan.js';
import { Violation } from '../protocol/frames.js';
import { expired, givenUp, type LazyContext } from './context.js';
import type { Dispatcher, Invocation } from './dispatcher.js';
import { CallSignal, errorHead, LATE, Part, parseRequest, RequestFlag, SUCCEEDED } from './envelope.js';
import type { HandlerInput, Method } from './handlers.js';
import { ItemSource, isStreamed, takeWithin } from './item-source.js';
import { messageInput, resultBytes } from './results.js';

/** For a typed service's calls, while it is not known whether they give streams. */
const CONCURRENCY = 1024;

/** Waits on a new channel for its first message, which is the request. */
export function awaitRequest(channel: Channel, ticket: number, dispatcherOf: () => Dispatcher): void {
  channel.consumer = {
    onMessage(data: Buffer, shape: number, head: string, cost: number): void {
      const request = parseRequest(head);
      const dispatcher = dispatcherOf();
      const { refusal } = dispatcher;
      if (refusal) {
        discard(data);
        channel.accept();
        channel.reset(refusal);
        dispatcher.review();
      } else {
        const call = new StreamingInvocation(
          dispatcher,
          channel,
          ticket,
          dispatcher.contextFor(request),
          shape,
          compact(data),
          cost,
        );
        channel.consumer = call;
        dispatcher.admit(call);
      }
    },
    onCut: () => channel.accept(),
  };
}

/** The answering end of a call with a stream in either direction. It ends the channel, with the call's outcome. */
class StreamingInvocation implements Invocation, Consumer {
  readonly defaultConcurrency = CONCURRENCY;
  readonly nested: boolean;
  stream: boolean;
  node: Node<Invocation> | undefined = undefined;
  atGate: Node<Invocation> | undefined = undefined;
  hasPlace = false;
  order = 0;
  running = false;
  wanted = true;
  abandoned = false;
  onEnded: Invocation['onEnded'] = undefined;
  loans: Invocation['loans'] = undefined;
  private input: ItemReader<Buffer | Loan> | undefined = undefined;
  private output: ItemSource | undefined = undefined;
  private cancelTimer: (() => void) | undefined = undefined;
  private handled = false;
  private takesLoans = false;

  constructor(
    readonly dispatcher: Dispatcher,
    private readonly channel: Channel,
    readonly ticket: number,
    readonly context: LazyContext,
    private readonly shapes: number,
    private data: Buffer,
    private readonly cost: number,
  ) {
    this.nested = (shapes & RequestFlag.Nested) !== 0;
    this.stream = (shapes & RequestFlag.StreamedInput) !== 0 || dispatcher.method?.input !== 'either';
  }

  get sender(): Sender {
    return this.channel.sender;
  }

  onDequeued(): void {
    discard(this.data);
    this.channel.accept();
    this.channel.receiver.window.free(this.cost);
  }

  begin(method: Method): HandlerInput | undefined {
    const { connection } = this.dispatcher.server;
    const { data, channel, context } = this;
    const streamed = (this.shapes & RequestFlag.StreamedInput) !== 0;
    if (streamed && method.input === 'message') return undefined;
    if (!streamed) this.data = EMPTY;
    // The caller's thread may be too busy to say that the time is up.
    if (context.deadline !== undefined)
      this.cancelTimer = connection.scheduler.after(context.timeLeft + 1, () => this.expire());
    const onLeft = (): void => channel.signal(CallSignal.Enough);
    const { borrow } = method;
    const shape = borrow ? (item: Buffer): Loan => new Loan(item, borrow) : asBytes;
    if (streamed)
      this.input = new ItemReader<Buffer | Loan>(connection, channel, shape, onLeft, connection.terms.window);
    this.takesLoans = borrow !== undefined;
    if (borrow) this.input?.borrow();
    channel.signal(CallSignal.Started);
    return this.input ?? messageInput(data, method, this);
  }

  succeed(result: unknown): void {
    const { dispatcher, channel } = this;
    const { connection } = dispatcher.server;
    if (this.shapes & RequestFlag.TakesStream && isStreamed(result)) {
      this.output = new ItemSource(result);
      dispatcher.onStream(this);
      if (channel.over) this.closeOutput();
      else void this.pipe(this.output);
    } else {
      const loan = loanIn(result);
      const bytes = loan ? takeWithin(loan, connection) : resultBytes(result, connection);
      dispatcher.results.note(loan ? 0 : bytes.length);
      if (this.context.reason) discard(bytes);
      else if (loan) channel.sender.give(bytes as Buffer, Part.Whole, '', false, ignore);
      else channel.sender.send(bytes, Part.Whole, '', Memory.Copy, ignore);
      this.finish(SUCCEEDED);
      dispatcher.onHandled(this, undefined);
    }
  }

  fail(head: string): void {
    this.finish(head);
  }

  onMessage(data: Buffer, tag: number, _head: string, cost: number): void {
    this.reader.add(data, tag, cost);
  }

  onMessages(run: Run): void {
    this.reader.addRun(run);
  }

  onEnd(): void {
    this.reader.end();
  }

  onCut(error: RinglaneError, reason: string | undefined): void {
    this.abort(reason === undefined ? error : givenUp(this.context, reason === LATE));
  }

  private get reader(): ItemReader<Buffer | Loan> {
    if (!this.input) throw new Violation('sent items to a call that takes none');
    return this.input;
  }

  private async pipe(output: ItemSource): Promise<void> {
    try {
      await output.pipe(this.dispatcher.server.connection, this.channel, this.dispatcher.results);
      await output.close();
      this.onOutputEnded(SUCCEEDED, undefined);
    } catch (error) {
      // The generator may be at a `yield` of something that cannot be sent.
      await output.close().catch(ignore);
      this.onOutputEnded(this.dispatcher.server.thrownHead(error), error);
    }
  }

  private closeOutput(): void {
    const { output } = this;
    const onEnded = (error?: unknown): void => this.onOutputEnded(SUCCEEDED, error);
    output?.context.runInAsyncScope(() => output.close().then(() => onEnded(), onEnded));
  }

  private onOutputEnded(outcome: string, error: unknown): void {
    if (this.handled) return;
    this.finish(outcome);
    this.dispatcher.onHandled(this, error);
  }

  private expire(): void {
    this.channel.reset(errorHead('ERR_TIMEOUT', `the call of '${this.dispatcher.name}' ran past its deadline`));
    this.abort(expired());
  }

  private abort(reason: unknown): void {
    if (!this.wanted) return;
    this.cancelTimer?.();
    this.input?.fail(reason);
    this.dispatcher.drop(this, reason);
    // Behind the task that fires the signal, so that a generator's `finally` sees it.
    this.dispatcher.server.connection.scheduler.defer({ run: () => this.closeOutput() });
  }

  /** The call keeps its turn until all that it gave has left. */
  private finish(outcome: string): void {
    const { channel, context } = this;
    this.handled = true;
    // A stream that stopped because its signal fired must not pass for whole.
    if (context.reason !== undefined && !channel.over) this.expire();
    if (this.wanted) context.finish();
    // Loans that were never read go back now.
    this.input?.[this.takesLoans ? 'abort' : 'fail'](new DOMException('the call has ended', 'AbortError'));
    channel.sender.afterQueued(() => {
      this.cancelTimer?.();
      channel.reset(outcome);
      this.dispatcher.release(this);
    });
  }
}
