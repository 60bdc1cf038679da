import { AsyncResource } from 'node:async_hooks';
import { resized } from '../base/bytes.js';
import { channels } from '../base/diagnostics.js';
import { callError, type RinglaneError } from '../base/errors.js';
import type { Connection, Observer } from '../channel/connection.js';
import type { Answer, Call, Carrier } from './call.js';
import type { Handlers } from './handlers.js';
import { ItemSource } from './item-source.js';
import { nesting } from './nesting.js';
import { type StartQueue, StreamingCall } from './streaming-call.js';
import { Stub } from './stub.js';

/** Past this many methods, new ones take the places of idle ones. */
const MOST_STUBS = 1024;

/** The calls that this end makes on one connection. */
export class OutgoingCalls implements Carrier, Observer {
  /** How many have not ended. */
  size = 0;
  /** Called each time that the last one has. It must not run user code. */
  onIdle: (() => void) | undefined = undefined;
  private readonly stubs = new Map<string, Stub>();
  /** Goes round the stubs, in search of idle ones. */
  private hand: Iterator<Stub, undefined> = this.stubs.values();
  /** For nested calls, while their method's channel is full of calls that may be waiting for them. */
  private readonly bypasses = new Map<string, Stub>();
  readonly startQueues = new Map<string, StartQueue>();

  constructor(
    readonly connection: Connection,
    readonly peer: object,
    private readonly handlers: Handlers,
  ) {
    connection.observers.push(this);
  }

  send(call: Call): Promise<Answer> {
    const { connection } = this;
    const { method, input } = call;
    const streams = input instanceof ItemSource || call.left !== undefined;
    const refusal = connection.workRefusal;
    if (refusal) throw callError(refusal, false);
    const nested = nesting.inHandler || this.handlers.running > 0;
    if (!(input instanceof ItemSource)) {
      if (input.length !== call.size) throw resized('data');
      connection.checkSize(call.size);
    }
    if (streams) return new StreamingCall(this, call, nested, this.announce(call)).answer;
    const answer = this.stubFor(method, nested).call(call, input, nested);
    const onEnd = this.announce(call);
    if (onEnd) answer.then(() => onEnd(undefined), onEnd);
    return answer;
  }

  /** Counts the calls that have not ended. */
  count(change: number): void {
    this.size += change;
    nesting.countOutgoing(change);
    this.connection.countRunning(change);
    if (this.size === 0) this.onIdle?.();
  }

  /** Calls that have not been sent need not wait for their turn to be refused. */
  onPeerClosing(): void {
    const error = callError(this.connection.workRefusal as RinglaneError, false);
    for (const { waiting } of [...this.startQueues.values()]) for (const call of [...waiting]) call.fail(error);
  }

  private stubFor(method: string, nested: boolean): Stub {
    const stub = this.stubs.get(method) ?? this.newStub(method);
    if (!nested) return stub;
    return this.bypasses.get(method) ?? (stub.jammed ? new Stub(this, method, this.bypasses, true) : stub);
  }

  private newStub(method: string): Stub {
    // Two at a time, so that their number falls again after a burst.
    for (let looks = 0; looks < 2 && this.stubs.size >= MOST_STUBS; looks++) {
      const { value: stub } = this.hand.next();
      if (stub) stub.retire();
      else this.hand = this.stubs.values();
    }
    return new Stub(this, method, this.stubs, false);
  }

  /** Returns the function that announces its end, if anyone listens. */
  private announce({ method, meta }: Call): ((error: unknown) => void) | undefined {
    if (!channels.callStart.hasSubscribers && !channels.callEnd.hasSubscribers) return undefined;
    const event = { peer: this.peer, method, meta: meta ?? {}, error: undefined as unknown };
    channels.callStart.publish(event);
    return AsyncResource.bind((error: unknown): void => channels.callEnd.publish(Object.assign(event, { error })));
  }
}
