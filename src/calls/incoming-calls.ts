import { framesOf } from '../base/errors.js';
import type { Connection } from '../channel/connection.js';
import { Kind } from '../channel/kinds.js';
import { CONNECTION } from '../channel/output.js';
import { Gauge } from '../protocol/counter-layout.js';
import { Frame, Violation } from '../protocol/frames.js';
import { Dispatcher } from './dispatcher.js';
import { errorHead, parseMethod } from './envelope.js';
import type { Gate } from './gate.js';
import type { Handlers } from './handlers.js';
import { Skeleton } from './skeleton.js';
import { awaitRequest } from './streaming-invocation.js';

/** What a call takes on the heap while it waits, beside its data. The budget hears of them in steps of so many. */
const WAITING_BYTES = 1024;
const WAITING_STEP = 16;

/** The calls that the other end makes on one connection. */
export class IncomingCalls {
  readonly dispatchers = new Map<string, Dispatcher>();
  /** Set in a worker, for its parent. */
  gate: Gate | undefined = undefined;
  private abandoned = 0;
  private counted = 0;

  constructor(
    readonly connection: Connection,
    readonly peer: object,
    readonly handlers: Handlers,
  ) {
    connection.serve(Kind.Calls, (channel) => {
      const [name, ticket] = this.parse(channel.label);
      channel.consumer = new Skeleton(this.dispatcherOf(name), channel, ticket !== undefined);
    });
    connection.serve(Kind.StreamingCall, (channel) => {
      const [name, ticket = 0] = this.parse(channel.label);
      awaitRequest(channel, ticket, () => this.dispatcherOf(name));
    });
  }

  get running(): number {
    return this.connection.gauges[Gauge.CallsRunning];
  }

  get waiting(): number {
    return this.connection.gauges[Gauge.CallsWaiting];
  }

  /** The method of a call that has not started, and for which one of the peer's handlers may be waiting. */
  get nestedWaiting(): string | undefined {
    for (const dispatcher of this.dispatchers.values()) if (dispatcher.nestedWaiting) return dispatcher.name;
    for (const { nested, dispatcher } of this.gate?.waiting ?? []) if (nested) return dispatcher.name;
    return undefined;
  }

  countWaiting(change: number): void {
    const { gauges, multiplexer } = this.connection;
    gauges[Gauge.CallsWaiting] += change;
    const counted = gauges[Gauge.CallsWaiting] & -WAITING_STEP;
    if (counted !== this.counted) multiplexer.output.account.addInbound((counted - this.counted) * WAITING_BYTES);
    this.counted = counted;
  }

  /** Tells the caller how many of the calls that it has given up still run. A pool sees that in its tickets. */
  countAbandoned(change: number): void {
    this.abandoned += change;
    if (!this.gate) this.connection.multiplexer.output.note(CONNECTION, Frame.Abandoned, 0, this.abandoned);
  }

  /** The head of the reply for what a handler threw. */
  thrownHead(thrown: unknown): string {
    return errorHead(
      'ERR_REMOTE',
      thrown,
      this.gate && framesOf(thrown),
      this.connection.terms.lacks?.includes('clones'),
    );
  }

  private parse(label: string): ReturnType<typeof parseMethod> {
    const fields = parseMethod(label);
    if (fields[1] !== undefined && !this.gate) throw new Violation('gave a call a ticket, and is no parent');
    return fields;
  }

  private dispatcherOf(name: string): Dispatcher {
    const dispatcher = this.dispatchers.get(name) ?? new Dispatcher(this, name);
    this.dispatchers.set(name, dispatcher);
    return dispatcher;
  }
}
