import { channels } from '../base/diagnostics.js';
import { List, type Node } from '../base/list.js';
import type { Connection } from '../connection/connection.js';
import { outOfBreath } from '../driver/pump.js';
import { pauseTasks, type Task } from '../driver/tasks.js';
import { LazyContext } from './context.js';
import { errorHead, type Request } from './envelope.js';
import type { Handlers, Input, Method } from './handlers.js';
import { interceptHandler } from './interceptors.js';

/** What the dispatchers of one connection share. */
export interface Server {
  readonly connection: Connection;
  readonly peer: object;
  readonly handlers: Handlers;
  readonly dispatchers: Map<string, Dispatcher>;
  running: number;
  waiting: number;
}

/** A call as the answering end sees it. Once it has been answered, it calls the dispatcher's `release`. */
export interface Invocation {
  readonly context: LazyContext;
  readonly defaultConcurrency: number;
  /** Its place among the waiting, until its turn. */
  node: Node<Invocation> | undefined;
  /** Whether the caller still wants the answer. */
  wanted: boolean;
  onEnded: ((error: unknown) => void) | undefined;
  /** It no longer waits for its turn. */
  onDequeued(): void;
  /** Called just before the handler. Returns undefined if the method cannot take what the caller sends. */
  begin(method: Method): Input | undefined;
  /** It throws, having sent nothing, if `result` is no answer. */
  succeed(result: unknown): void;
  fail(head: string): void;
}

const CALLS_PER_CLOCK_CHECK = 16;
/** No timer is shorter, so a caller waits this long even with a timeout of 0. */
const LEEWAY_MS = 1;

/** Gives one peer's calls of one method their turns, and runs the handler. */
export class Dispatcher implements Task {
  /** Whether the peer has the channel for this method's unary calls open. */
  attached = false;
  private cached: Method | undefined = undefined;
  private readonly waiting = new List<Invocation>();
  private running = 0;
  private started = 0;
  private deferred = false;

  constructor(
    readonly server: Server,
    readonly name: string,
  ) {}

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

  /** Whether a unary call that arrives now would have to wait for others. */
  isBusy(defaultConcurrency: number): boolean {
    return this.running + this.waiting.size >= (this.cached?.concurrency ?? defaultConcurrency);
  }

  /** The time runs from when the engine took the request in, which may be long before this thread looked. */
  contextFor({ timeout, meta }: Request): LazyContext {
    const { peer, connection } = this.server;
    return new LazyContext(peer, meta, timeout === null ? Infinity : connection.transport.arrival + timeout);
  }

  admit(call: Invocation): void {
    call.node = this.waiting.push(call);
    this.server.waiting++;
    this.count(1);
    if (this.hasTurn()) this.defer();
  }

  /** The caller has given up, or is gone. */
  drop(call: Invocation, reason: unknown): void {
    if (call.node) {
      this.waiting.remove(call.node);
      call.node = undefined;
      this.server.waiting--;
      call.onDequeued();
    } else {
      this.server.connection.scheduler.defer({ run: () => call.context.abort(reason) });
    }
    this.forget(call);
  }

  /** The handler has finished, or its stream has. */
  onHandled({ context, onEnded }: Invocation, error: unknown): void {
    onEnded?.(context.reason ?? error);
    if (channels.handlerEnd.hasSubscribers) channels.handlerEnd.publish({ method: this.name, context, error });
  }

  release(call: Invocation): void {
    this.server.running--;
    this.running--;
    this.forget(call);
  }

  /** One that has running calls stays, because those still count against the method's concurrency. */
  review(): void {
    if (this.waiting.size > 0) this.defer();
    else if (!this.attached && this.running === 0) this.server.dispatchers.delete(this.name);
  }

  run(): void {
    this.deferred = false;
    while (this.hasTurn()) {
      if (++this.started % CALLS_PER_CLOCK_CHECK === 0 && outOfBreath()) {
        this.defer();
        return;
      }
      if (!this.start(this.waiting.shift() as Invocation)) return;
    }
  }

  private hasTurn(): boolean {
    const { first } = this.waiting;
    return first !== undefined && this.running < (this.method?.concurrency ?? first.defaultConcurrency);
  }

  /** Returns false if no other handler may run yet. */
  private start(call: Invocation): boolean {
    const { method } = this;
    call.node = undefined;
    this.server.waiting--;
    this.server.running++;
    this.running++;
    const late = call.context.timeLeft < -LEEWAY_MS;
    const input = method && !late ? call.begin(method) : undefined;
    const more = !input || this.invoke(call, method as Method, input);
    if (late) call.fail(errorHead('ERR_TIMEOUT', `the call of '${this.name}' expired before its turn`));
    else if (!input) call.fail(this.noHandler(method && " that has input: 'stream'"));
    call.onDequeued();
    return more;
  }

  private invoke(call: Invocation, { run }: Method, data: Input): boolean {
    const { context } = call;
    const steps = this.server.handlers.interceptors.handle;
    if (channels.handlerStart.hasSubscribers) channels.handlerStart.publish({ method: this.name, context });
    try {
      const result = steps.length === 0 ? run(data, context) : this.intercept(call, run, data);
      if (typeof (result as PromiseLike<unknown> | undefined)?.then === 'function') return this.await(call, result);
      call.succeed(result);
    } catch (error) {
      this.fail(call, error);
    }
    return true;
  }

  private intercept(call: Invocation, run: Method['run'], data: Input): Promise<unknown> {
    const ended = new Promise((resolve) => (call.onEnded = resolve));
    return interceptHandler(
      this.server.handlers.interceptors.handle,
      { method: this.name, data, ended },
      call.context,
      run,
    );
  }

  private await(call: Invocation, result: unknown): false {
    const onAnswer = (answer: unknown): void => {
      try {
        call.succeed(answer);
      } catch (error) {
        this.fail(call, error);
      }
    };
    Promise.resolve(result).then(onAnswer, (error: unknown) => this.fail(call, error));
    // An async handler may have its answer already, in memory that the next call would overwrite.
    this.deferred = true;
    pauseTasks(this);
    return false;
  }

  fail(call: Invocation, error: unknown): void {
    call.fail(errorHead('ERR_REMOTE', error));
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
