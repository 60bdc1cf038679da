import { compact, type Data, EMPTY, toBytes } from '../base/bytes.js';
import { channels } from '../base/diagnostics.js';
import type { RinglaneError } from '../base/errors.js';
import { List, type Node } from '../base/list.js';
import type { Channel } from '../connection/channel.js';
import type { Connection } from '../connection/connection.js';
import type { Consumer } from '../connection/receiver.js';
import { Memory } from '../connection/sender.js';
import { outOfBreath } from '../driver/pump.js';
import { pauseTasks, type Task } from '../driver/tasks.js';
import { Violation } from '../transport/frames.js';
import { expired, LazyContext } from './context.js';
import { errorHead, parseRequest, type Request } from './envelope.js';
import type { Handlers, Method } from './handlers.js';

/** What the dispatchers of one connection share. */
export interface Server {
  readonly connection: Connection;
  readonly peer: object;
  readonly handlers: Handlers;
  readonly dispatchers: Map<string, Dispatcher>;
  running: number;
  waiting: number;
}

interface Call {
  readonly id: number;
  readonly channel: Channel;
  readonly cost: number;
  readonly context: LazyContext;
  data: Buffer;
  /** Its place among the waiting, until it starts. */
  node: Node<Call> | undefined;
  /** Whether the caller still wants the answer. */
  wanted: boolean;
}

const CALLS_PER_CLOCK_CHECK = 16;

/** Runs one peer's calls of one method. Those that wait for their turn fill the window of its channel, and no other. */
export class Dispatcher implements Consumer, Task {
  private channel: Channel | undefined = undefined;
  private method: Method | undefined = undefined;
  private readonly calls = new Map<number, Call>();
  private readonly waiting = new List<Call>();
  private running = 0;
  private head = '';
  private request: Request = parseRequest('');
  private started = 0;
  private deferred = false;

  constructor(
    private readonly server: Server,
    private readonly name: string,
  ) {}

  attach(channel: Channel): void {
    if (this.channel) throw new Violation('opened a second channel for one method');
    this.channel = channel;
    channel.consumer = this;
  }

  onMessage(data: Buffer, id: number, head: string, cost: number): void {
    const { server, name } = this;
    const channel = this.channel as Channel;
    if (head !== this.head) this.request = parseRequest(head);
    this.head = head;
    if (this.calls.has(id)) throw new Violation('reused the id of a call');
    this.method ??= server.handlers.get(name);
    if (this.method && !channel.accepted) channel.accept();
    if (!this.method || server.connection.refusal) {
      const refusal = this.method
        ? errorHead('ERR_PEER_CLOSED', `the peer is closing, and did not run '${name}'`)
        : errorHead('ERR_NO_HANDLER', `the peer has no handler for '${name}'`);
      // The request's credit bounds these replies, which the peer may never read.
      channel.sender.send(EMPTY, id, refusal, Memory.Read, () => channel.receiver.window.free(cost));
      return;
    }
    const { timeout, meta } = this.request;
    const context = new LazyContext(server.peer, meta, timeout === null ? undefined : this.deadline(timeout));
    const waits = this.running + this.waiting.size >= this.method.concurrency;
    const call: Call = {
      id,
      channel,
      cost,
      context,
      data: waits ? compact(data) : data,
      node: undefined,
      wanted: true,
    };
    call.node = this.waiting.push(call);
    this.calls.set(id, call);
    server.waiting++;
    server.connection.countRunning(1);
    if (!waits) this.defer();
  }

  /** The caller has given up. */
  onSignal(id: number): void {
    const call = this.calls.get(id);
    if (!call) return;
    const late = call.context.deadline !== undefined && call.context.deadline <= Date.now() + 1;
    this.drop(call, late ? expired() : new DOMException('the caller aborted the call', 'AbortError'));
  }

  onCut(error: RinglaneError): void {
    for (const call of [...this.calls.values()]) this.drop(call, error);
    if (!this.channel?.accepted) this.channel?.accept();
    this.channel = undefined;
    // One that has a method stays, because its running calls still count against the method's concurrency.
    if (!this.method) this.server.dispatchers.delete(this.name);
  }

  run(): void {
    const method = this.method as Method;
    this.deferred = false;
    while (this.waiting.size > 0 && this.running < method.concurrency) {
      if (++this.started % CALLS_PER_CLOCK_CHECK === 0 && outOfBreath()) {
        this.defer();
        return;
      }
      if (!this.start(this.waiting.shift() as Call, method)) return;
    }
  }

  /** The time runs from when the engine took the request in, which may be long before this thread looked. */
  private deadline(timeout: number): number {
    const [seconds, nanoseconds] = process.hrtime();
    const age = seconds * 1e3 + nanoseconds / 1e6 - this.server.connection.transport.arrival;
    return Date.now() + Math.round(timeout - age);
  }

  /** Returns false if no other handler may run yet. */
  private start(call: Call, method: Method): boolean {
    const { context } = call;
    call.node = undefined;
    this.server.waiting--;
    this.server.running++;
    this.running++;
    const late = context.deadline !== undefined && context.deadline < Date.now();
    if (late) this.finish(call, EMPTY, errorHead('ERR_TIMEOUT', `the call of '${this.name}' expired before its turn`));
    const more = late || this.invoke(call, method);
    call.channel.receiver.window.free(call.cost);
    return more;
  }

  private invoke(call: Call, method: Method): boolean {
    const { context, data } = call;
    call.data = EMPTY;
    if (channels.handlerStart.hasSubscribers) channels.handlerStart.publish({ method: this.name, context });
    let result: unknown;
    try {
      result = method.run(data, context);
      if (typeof (result as PromiseLike<unknown> | undefined)?.then === 'function') return this.await(call, result);
    } catch (error) {
      this.fail(call, error);
      return true;
    }
    this.succeed(call, result);
    return true;
  }

  private await(call: Call, result: unknown): false {
    Promise.resolve(result).then(
      (answer) => this.succeed(call, answer),
      (error: unknown) => this.fail(call, error),
    );
    // An async handler may have its answer already, in memory that the next call would overwrite.
    this.deferred = true;
    pauseTasks(this);
    return false;
  }

  private succeed(call: Call, answer: unknown): void {
    let bytes: Uint8Array;
    try {
      bytes = answer === undefined ? EMPTY : toBytes(answer as Data, "the handler's result");
      this.server.connection.checkSize(bytes.length);
    } catch (error) {
      this.fail(call, error);
      return;
    }
    this.finish(call, bytes, '');
    this.publishEnd(call, undefined);
  }

  private fail(call: Call, error: unknown): void {
    this.finish(call, EMPTY, errorHead('ERR_REMOTE', error));
    this.publishEnd(call, error);
  }

  private publishEnd({ context }: Call, error: unknown): void {
    if (channels.handlerEnd.hasSubscribers) channels.handlerEnd.publish({ method: this.name, context, error });
  }

  /** A call keeps its turn until its reply has left, which bounds the copies that wait for credit. */
  private finish(call: Call, data: Uint8Array, head: string): void {
    const { sender } = call.channel;
    call.context.finish();
    // What a handler returns after its signal is no answer. The caller's own timer reports a deadline.
    if (!call.wanted || call.context.aborted || sender.sendNow(data, call.id, head)) this.release(call);
    else sender.send(data, call.id, head, Memory.Copy, () => this.release(call));
  }

  private release(call: Call): void {
    this.server.running--;
    this.running--;
    this.forget(call);
    if (this.waiting.size > 0) this.defer();
  }

  private drop(call: Call, reason: unknown): void {
    if (call.node) {
      this.waiting.remove(call.node);
      this.server.waiting--;
      call.channel.receiver.window.free(call.cost);
    } else {
      this.server.connection.scheduler.defer({ run: () => call.context.abort(reason) });
    }
    this.forget(call);
  }

  private forget(call: Call): void {
    if (!call.wanted) return;
    call.wanted = false;
    this.calls.delete(call.id);
    this.server.connection.countRunning(-1);
  }

  private defer(): void {
    if (this.deferred) return;
    this.deferred = true;
    this.server.connection.scheduler.defer(this);
  }
}
