import { channels } from '../base/diagnostics.js';
import type { Node } from '../base/list.js';
import type { Sender } from '../channel/sender.js';
import { CALLS_PER_CLOCK_CHECK, outOfBreath } from '../loop/pump.js';
import { now } from '../loop/timers.js';
import { hold, isHeld, isThenable, letGo, type Task, whenFree } from '../loop/turnstile.js';
import { Gauge } from '../protocol/counter-layout.js';
import type { CallLoans } from './call-loans.js';
import { CallQueue, MOST_RUNNING } from './call-queue.js';
import { LazyContext } from './context.js';
import { errorHead, type RequestHead } from './envelope.js';
import { Foresight } from './foresight.js';
import type { Gate } from './gate.js';
import type { HandlerInput, Method } from './handlers.js';
import type { IncomingCalls } from './incoming-calls.js';
import { interceptHandler } from './interceptors.js';
import { nesting } from './nesting.js';
import { SizeEstimate } from './size-estimate.js';

/** A call as the answering end sees it. Once it has been answered, it calls the dispatcher's `release`. */
export interface Invocation {
  readonly dispatcher: Dispatcher;
  readonly context: LazyContext;
  /** Where its answer goes. */
  readonly sender: Sender;
  /** Above 0 for a call from a worker's pool, which must pass the `Gate`. */
  readonly ticket: number;
  /** The `Gate` keeps these two. */
  atGate: Node<Invocation> | undefined;
  hasPlace: boolean;
  /** How many calls may run when it starts, if its method has no `concurrency`. */
  readonly defaultConcurrency: number;
  /** Whether a handler may be waiting for it. */
  readonly nested: boolean;
  /** Whether it is known to take or give a stream, and so may last for ever. */
  stream: boolean;
  /** These three are kept by the `CallQueue`. */
  node: Node<Invocation> | undefined;
  order: number;
  running: boolean;
  /** Whether the caller still wants the answer. */
  wanted: boolean;
  /** Whether it is counted among those that run on, unwanted. */
  abandoned: boolean;
  onEnded: ((error: unknown) => void) | undefined;
  /** What its handler and interceptors have borrowed. */
  loans: CallLoans | undefined;
  /** It no longer waits for its turn. */
  onDequeued(): void;
  /** Called just before the handler. Returns undefined if the method cannot take what the caller sends. */
  begin(method: Method): HandlerInput | undefined;
  /** It throws, having sent nothing, if `result` is no answer. */
  succeed(result: unknown): void;
  fail(head: string): void;
}

/** No timer is shorter, so a caller waits this long even with a timeout of 0. */
const LEEWAY_MS = 1;

/** Gives one peer's calls of one method their turns, and runs the handler. */
export class Dispatcher implements Task {
  /** How many channels the peer has open for this method's unary calls. */
  attached = 0;
  /** That of the method which ran last. */
  results = new SizeEstimate();
  private cached: Method | undefined = undefined;
  private readonly queue = new CallQueue();
  private readonly foresight: Foresight;
  /** That of the latest call with a deadline, by `now()` and by the date. */
  private arrival = Number.NaN;
  private arrivalDate = Number.NaN;
  private started = 0;
  private deferred = false;

  constructor(
    readonly server: IncomingCalls,
    readonly name: string,
  ) {
    this.foresight = new Foresight(server.connection, () => {
      this.review();
      return this.queue.waiting;
    });
  }

  get method(): Method | undefined {
    if (!this.cached || this.cached.removed) this.cached = this.server.handlers.get(this.name);
    return this.cached;
  }

  /** The head of the error for a call that arrives now, if it is not to run. */
  get refusal(): string | undefined {
    if (!this.method) return this.noHandler();
    if (!this.server.connection.refusal) return undefined;
    return errorHead('ERR_PEER_CLOSED', `the peer is closing, and did not run '${this.name}'`);
  }

  get nestedWaiting(): boolean {
    return this.queue.nestedWaiting;
  }

  /** Whether a unary call that arrives now would have to wait for others. */
  isBusy(defaultConcurrency: number): boolean {
    return this.queue.running + this.queue.waiting >= (this.cached?.concurrency ?? defaultConcurrency);
  }

  /** The time runs from when the caller sent the request, which may be long before this thread looked. */
  contextFor({ timeout, meta }: RequestHead): LazyContext {
    const { peer, connection } = this.server;
    if (timeout === null) return new LazyContext(peer, meta, Infinity, undefined);
    const { arrival } = connection.transport;
    // Calls in a row mostly share their arrival, and so one look at the two clocks.
    if (arrival !== this.arrival) this.arrivalDate = Date.now() + arrival - now();
    this.arrival = arrival;
    return new LazyContext(peer, meta, arrival + timeout, Math.round(this.arrivalDate + timeout));
  }

  admit(call: Invocation): void {
    this.server.countWaiting(1);
    this.count(1);
    if (call.ticket > 0) {
      this.gate.add(call);
    } else {
      this.queue.enqueue(call);
      if (this.next()) this.defer();
    }
  }

  /** For a call that has passed the gate. It runs user code. */
  pass(call: Invocation): void {
    this.queue.enqueue(call);
    if (this.next() === call && this.findRoom(call)) this.start(call);
    else this.review();
  }

  /**
   * The caller has given up, or is gone. A stream frees its place now, since its source may never notice. In a worker it
   * keeps its place at the gate, so that `killAfter` covers it.
   */
  drop(call: Invocation, reason: unknown): void {
    if (call.node || call.atGate) {
      if (call.atGate) this.gate.remove(call);
      else this.dequeue(call);
      this.server.countWaiting(-1);
      call.onDequeued();
    } else {
      this.server.connection.scheduler.defer({ run: () => call.context.abort(reason) });
      if (call.stream) this.leave(call);
      else if (call.running && !call.abandoned) this.setAbandoned(call, true);
    }
    this.forget(call);
  }

  /** The handler has given a stream. */
  onStream(call: Invocation): void {
    this.queue.onStream(call);
    if (call.wanted) this.review();
    else this.release(call);
  }

  /** The handler has finished, or its stream has. */
  onHandled({ context, onEnded, loans }: Invocation, error: unknown): void {
    loans?.end();
    onEnded?.(context.reason ?? error);
    if (channels.handlerEnd.hasSubscribers) channels.handlerEnd.publish({ method: this.name, context, error });
  }

  /** Doing so again is harmless. */
  release(call: Invocation): void {
    if (call.hasPlace) this.gate.leave(call);
    if (!call.running) return;
    this.leave(call);
    this.forget(call);
  }

  /** One that has running calls stays, because those still count against the method's concurrency. */
  review(): void {
    if (this.queue.waiting > 0) {
      this.defer();
    } else if (this.attached === 0 && this.queue.running === 0) {
      const { dispatchers } = this.server;
      if (dispatchers.get(this.name) === this) dispatchers.delete(this.name);
      nesting.sleepers.delete(this);
    }
  }

  run(): void {
    this.deferred = false;
    for (let call = this.next(); call; call = this.next()) {
      if (++this.started % CALLS_PER_CLOCK_CHECK === 0 && outOfBreath()) {
        this.defer();
        return;
      }
      if (isHeld()) {
        this.deferred = true;
        whenFree(this);
        return;
      }
      if (!this.findRoom(call)) return;
      this.start(call);
    }
  }

  /** A handler waits while its result would have to: for the caller's window, or for the runtime's memory. */
  private findRoom({ sender }: Invocation): boolean {
    this.results = this.method?.results ?? this.results;
    if (!this.foresight.allows()) return false;
    if (sender.reserve(this.results.bytes)) return true;
    sender.onReady = this.onRoom;
    return false;
  }

  private readonly onRoom = (): void => this.review();

  private next(): Invocation | undefined {
    const { queue } = this;
    if (queue.waiting === 0) return undefined;
    const call = queue.next(this.method?.concurrency);
    if (!call && queue.nestedWaiting && !nesting.calling) nesting.sleepers.add(this);
    return call;
  }

  private start(call: Invocation): void {
    const { method, server } = this;
    this.queue.enter(call);
    server.countWaiting(-1);
    server.connection.gauges[Gauge.CallsRunning]++;
    server.handlers.running++;
    const refusal = method ? this.refusalOf(call, method) : this.noHandler();
    const input = refusal ? undefined : call.begin(method as Method);
    if (input) method?.scope.run(this.invoke, call, input);
    else call.fail(refusal ?? this.noHandler(" that has input: 'stream'"));
    call.onDequeued();
  }

  private refusalOf({ context }: Invocation, { concurrency }: Method): string | undefined {
    if (context.timeLeft < -LEEWAY_MS)
      return errorHead('ERR_TIMEOUT', `the call of '${this.name}' expired before its turn`);
    if (concurrency !== undefined || this.queue.running <= MOST_RUNNING) return undefined;
    return errorHead(
      'ERR_OVERLOADED',
      `${MOST_RUNNING} calls of '${this.name}' are running for this caller; give the handler a concurrency, to have more run or wait`,
    );
  }

  private readonly invoke = (call: Invocation, data: HandlerInput): void => {
    const { context } = call;
    const method = this.cached as Method;
    const { run } = method;
    const steps = this.server.handlers.interceptors.handle;
    if (channels.handlerStart.hasSubscribers) channels.handlerStart.publish({ method: this.name, context });
    nesting.inHandler = true;
    try {
      const result = steps.length === 0 ? run(data, context) : interceptHandler(steps, this.name, call, data, method);
      if (isThenable(result)) this.await(call, result);
      else call.succeed(result);
    } catch (error) {
      this.fail(call, error);
    }
    nesting.inHandler = false;
  };

  private await(call: Invocation, result: PromiseLike<unknown>): void {
    const ticket = hold();
    // A worker's pool has its own bound on what runs.
    const settled = call.ticket > 0 ? undefined : this.foresight.expect(this.results);
    const onFailure = (error: unknown): void => {
      this.fail(call, error);
      settled?.();
      letGo(ticket);
    };
    const onAnswer = (answer: unknown): void => {
      try {
        call.succeed(answer);
      } catch (error) {
        this.fail(call, error);
      }
      settled?.();
      letGo(ticket);
    };
    Promise.resolve(result).then(onAnswer, onFailure);
  }

  private get gate(): Gate {
    return this.server.gate as Gate;
  }

  private dequeue(call: Invocation): void {
    this.queue.dequeue(call);
    if (call.hasPlace) this.gate.leave(call);
  }

  private leave(call: Invocation): void {
    this.queue.leave(call);
    this.server.connection.gauges[Gauge.CallsRunning]--;
    this.server.handlers.running--;
    if (call.abandoned) this.setAbandoned(call, false);
  }

  private setAbandoned(call: Invocation, abandoned: boolean): void {
    call.abandoned = abandoned;
    this.server.countAbandoned(abandoned ? 1 : -1);
  }

  fail(call: Invocation, error: unknown): void {
    call.fail(this.server.thrownHead(error));
    this.onHandled(call, error);
  }

  private noHandler(which: string = ''): string {
    return errorHead('ERR_NO_HANDLER', `the peer has no handler for '${this.name}'${which}`);
  }

  private forget(call: Invocation): void {
    const { wanted } = call;
    call.wanted = false;
    this.review();
    if (wanted) this.count(-1);
  }

  /** A call keeps the process alive even if its handler has been removed. */
  private count(change: number): void {
    this.server.connection.scheduler.hold(change);
    this.server.connection.countRunning(change);
  }

  private defer(): void {
    if (this.deferred) return;
    this.deferred = true;
    this.server.connection.scheduler.defer(this);
  }
}
