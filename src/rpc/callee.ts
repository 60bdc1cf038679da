import { compact, type Data, EMPTY, toBytes } from '../base/bytes.js';
import { channels } from '../base/diagnostics.js';
import type { RinglaneError } from '../base/errors.js';
import { List, type Node } from '../base/list.js';
import type { Link, Service } from '../connection/connection.js';
import type { Consumer, Receiver } from '../connection/receiver.js';
import { canLend } from '../connection/sender.js';
import { outOfBreath } from '../driver/pump.js';
import type { Task } from '../driver/tasks.js';
import { Channel, Violation } from '../transport/frames.js';
import { expired, LazyContext } from './context.js';
import { errorHead, parseRequest, type Request } from './envelope.js';
import type { Handlers, Method } from './handlers.js';

/** One method's calls from one peer. */
interface Lane {
  readonly method: Method;
  running: number;
  readonly waiting: List<Call>;
}

interface Call {
  readonly id: number;
  readonly lane: Lane;
  readonly cost: number;
  readonly context: LazyContext;
  data: Buffer;
  /** Its place among the waiting, until it starts. */
  node: Node<Call> | undefined;
  /** Whether the caller still wants the answer. */
  wanted: boolean;
}

const CALLS_PER_CLOCK_CHECK = 16;

/** The calls that the other end makes on one link. */
export class Callee implements Consumer, Service, Task {
  running = 0;
  waiting = 0;
  private readonly receiver: Receiver;
  private readonly calls = new Map<number, Call>();
  private readonly lanes = new Map<string, Lane>();
  private head = '';
  private request: Request | undefined;
  private deferred = false;

  constructor(
    private readonly link: Link,
    private readonly peer: object,
    private readonly handlers: Handlers,
  ) {
    this.receiver = link.receivers[Channel.Requests];
    this.receiver.consumer = this;
    link.services.push(this);
  }

  receive(data: Buffer, id: number, head: string, cost: number): void {
    if (head !== this.head || !this.request) this.request = parseRequest(head);
    this.head = head;
    const { method: name, timeout, meta } = this.request;
    if (this.calls.has(id)) throw new Violation('reused the id of a call');
    const lane = this.laneFor(name);
    if (!lane || this.link.refusal) {
      const refusal = lane
        ? errorHead('ERR_PEER_CLOSED', `the peer is closing, and did not run '${name}'`)
        : errorHead('ERR_NO_HANDLER', `the peer has no handler for '${name}'`);
      // The request's credit bounds these replies, which the peer may never read.
      this.reply(id, EMPTY, refusal, () => this.receiver.window.free(cost));
      return;
    }
    const context = new LazyContext(this.peer, meta, timeout === null ? undefined : this.deadline(timeout));
    const waits = lane.running + lane.waiting.size >= lane.method.concurrency;
    const call: Call = { id, lane, cost, context, data: waits ? compact(data) : data, node: undefined, wanted: true };
    call.node = lane.waiting.push(call);
    this.calls.set(id, call);
    this.waiting++;
    this.link.countRunning(1);
    if (!waits) this.defer();
  }

  /** The caller has given up. */
  signal(id: number): void {
    const call = this.calls.get(id);
    if (!call) return;
    const late = call.context.deadline !== undefined && call.context.deadline <= Date.now() + 1;
    this.drop(call, late ? expired() : new DOMException('the caller aborted the call', 'AbortError'));
  }

  onEnded(error: RinglaneError): void {
    for (const call of [...this.calls.values()]) this.drop(call, error);
  }

  run(): void {
    this.deferred = false;
    let started = 0;
    for (const lane of this.lanes.values()) {
      while (lane.waiting.size > 0 && lane.running < lane.method.concurrency) {
        if (++started % CALLS_PER_CLOCK_CHECK === 0 && outOfBreath()) {
          this.defer();
          return;
        }
        this.start(lane.waiting.shift() as Call);
      }
    }
  }

  private laneFor(name: string): Lane | undefined {
    const method = this.lanes.has(name) ? undefined : this.handlers.get(name);
    if (method) this.lanes.set(name, { method, running: 0, waiting: new List() });
    return this.lanes.get(name);
  }

  /** The time runs from when the engine took the request in, which may be long before this thread looked. */
  private deadline(timeout: number): number {
    const [seconds, nanoseconds] = process.hrtime();
    const age = seconds * 1e3 + nanoseconds / 1e6 - this.link.arrival;
    return Date.now() + Math.round(timeout - age);
  }

  private start(call: Call): void {
    const { context, lane } = call;
    call.node = undefined;
    this.waiting--;
    this.running++;
    lane.running++;
    if (context.deadline !== undefined && context.deadline < Date.now()) {
      this.finish(call, EMPTY, errorHead('ERR_TIMEOUT', `the call of '${lane.method.name}' expired before its turn`));
    } else {
      this.invoke(call);
    }
    this.receiver.window.free(call.cost);
  }

  private invoke(call: Call): void {
    const { context, data, lane } = call;
    call.data = EMPTY;
    if (channels.handlerStart.hasSubscribers) channels.handlerStart.publish({ method: lane.method.name, context });
    let result: unknown;
    try {
      result = lane.method.run(data, context);
    } catch (error) {
      this.fail(call, error);
      return;
    }
    if (typeof (result as PromiseLike<unknown> | undefined)?.then === 'function') {
      Promise.resolve(result).then(
        (answer) => this.succeed(call, answer),
        (error: unknown) => this.fail(call, error),
      );
    } else {
      this.succeed(call, result);
    }
  }

  private succeed(call: Call, answer: unknown): void {
    let bytes: Uint8Array;
    try {
      bytes = answer === undefined ? EMPTY : toBytes(answer as Data, "the handler's result");
      this.link.checkSize(bytes.length);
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

  private publishEnd({ lane, context }: Call, error: unknown): void {
    if (channels.handlerEnd.hasSubscribers) channels.handlerEnd.publish({ method: lane.method.name, context, error });
  }

  /** A call keeps its turn until its reply has left, which bounds the replies that wait for credit. */
  private finish(call: Call, data: Uint8Array, head: string): void {
    call.context.finish();
    // What a handler returns after its signal is no answer. The caller's own timer reports a deadline.
    const unwanted = !call.wanted || call.context.aborted;
    if (unwanted || this.link.senders[Channel.Replies].sendNow(data, call.id, head)) this.release(call);
    else this.reply(call.id, data, head, () => this.release(call));
  }

  private reply(id: number, data: Uint8Array, head: string, then: () => void): void {
    const done = (error?: unknown): void => {
      const resized = (error as RinglaneError | undefined)?.code === 'ERR_INVALID_ARGUMENT';
      if (resized) this.reply(id, EMPTY, errorHead('ERR_REMOTE', error), then);
      else then();
    };
    this.link.senders[Channel.Replies].send({ data, tag: id, head, lend: canLend(data), done });
  }

  private release(call: Call): void {
    this.running--;
    this.forget(call);
    call.lane.running--;
    if (call.lane.waiting.size > 0) this.defer();
  }

  private drop(call: Call, reason: unknown): void {
    if (call.node) {
      call.lane.waiting.remove(call.node);
      this.waiting--;
      this.receiver.window.free(call.cost);
    } else {
      this.link.engine.defer({ run: () => call.context.abort(reason) });
    }
    this.forget(call);
  }

  private forget(call: Call): void {
    if (!call.wanted) return;
    call.wanted = false;
    this.calls.delete(call.id);
    this.link.countRunning(-1);
  }

  private defer(): void {
    if (this.deferred) return;
    this.deferred = true;
    this.link.engine.defer(this);
  }
}
