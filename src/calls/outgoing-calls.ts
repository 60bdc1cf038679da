import { resized } from '../base/bytes.js';
import { callError, type RinglaneError } from '../base/errors.js';
import type { Connection, Observer } from '../channel/connection.js';
import { Gauge } from '../protocol/counter-layout.js';
import { lackOf } from '../protocol/lacks.js';
import { Announcer, isAnnounced } from './announcer.js';
import { type Call, type CallHandle, type CallSink, type Carrier, deadlock, isStreaming } from './call.js';
import type { IncomingCalls } from './incoming-calls.js';
import { ItemSource } from './item-source.js';
import { nesting } from './nesting.js';
import { type StartQueue, StreamingCall } from './streaming-call.js';
import { type Stub, Stubs } from './stub.js';

/** The calls that this end makes on one connection. */
export class OutgoingCalls implements Carrier, Observer {
  /** How many have not ended. */
  size = 0;
  /** How many of those are streaming calls. */
  streams = 0;
  /** Called each time that the last one has. It must not run user code. */
  onIdle: (() => void) | undefined = undefined;
  readonly connection: Connection;
  private readonly stubs = new Stubs(this, 'ordinary');
  /** For nested calls, while their method's channel is full of calls that may be waiting for them. */
  private readonly bypasses = new Stubs(this, 'bypass');
  private readonly pooled = new Stubs(this, 'pool');
  readonly startQueues = new Map<string, StartQueue>();

  /** `incoming` are the peer's calls on the same connection. */
  constructor(readonly incoming: IncomingCalls) {
    this.connection = incoming.connection;
    this.connection.observers.push(this);
  }

  /** See CallHandle. */
  get obstacle(): string | undefined {
    const method = this.incoming.nestedWaiting;
    const { terms, multiplexer } = this.connection;
    if (method) return `${terms.remoteAddress} is calling '${method}' here`;
    // Any other peer may well be sending for reasons of its own.
    const flooded = terms.toWorker && multiplexer.unreadBytes >= terms.window;
    return flooded ? `${terms.remoteAddress} has filled its window with messages` : undefined;
  }

  /** A pool gives each of its calls a `ticket`. */
  start(call: Call, sink: CallSink, ticket?: number): CallHandle {
    const { connection } = this;
    const { method, input, blocking } = call;
    const refusal = connection.workRefusal ?? (blocking ? this.selfCall(method) : undefined);
    if (refusal) throw callError(refusal, false);
    if (connection.terms.lacks) this.checkLacks(call);
    const nested = blocking || nesting.inHandler || this.incoming.handlers.running > 0;
    if (!(input instanceof ItemSource)) {
      if (input.length !== call.size) throw resized('data');
      connection.checkSize(call.size);
    }
    const announcer = isAnnounced() ? new Announcer(sink, this.incoming.peer, call) : undefined;
    const handle = isStreaming(call)
      ? new StreamingCall(this, call, announcer ?? sink, nested, ticket)
      : this.stubFor(method, nested, ticket).start(call, announcer ?? sink, nested, ticket);
    announcer?.announce();
    return handle;
  }

  /** Counts the calls that have not ended. */
  count(change: number): void {
    const { gauges } = this.connection;
    gauges[Gauge.CallsPending] = this.size += change;
    if (change < 0) gauges[Gauge.CallsEnded]++;
    nesting.countOutgoing(change);
    this.connection.countRunning(change);
    if (this.size === 0) this.onIdle?.();
  }

  /** Calls that have not been sent need not wait for their turn to be refused. */
  onPeerClosing(): void {
    const error = callError(this.connection.workRefusal as RinglaneError, false);
    for (const { waiting } of [...this.startQueues.values()]) for (const call of [...waiting]) call.fail(error);
  }

  private stubFor(method: string, nested: boolean, ticket: number | undefined): Stub {
    if (ticket !== undefined) return this.pooled.of(method);
    const stub = this.stubs.of(method);
    return nested && (stub.jammed || this.bypasses.has(method)) ? this.bypasses.of(method) : stub;
  }

  private checkLacks({ input, cloned }: Call): void {
    const { terms } = this.connection;
    const lack =
      (input instanceof ItemSource && lackOf('streamed input', terms)) || (cloned && lackOf('clones', terms));
    if (lack) throw callError(lack, false);
  }

  private selfCall(method: string): RinglaneError | undefined {
    if (!this.connection.terms.sameThread) return undefined;
    return deadlock(method, 'the peer is a runtime of this same thread');
  }
}
