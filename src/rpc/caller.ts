import { channels } from '../base/diagnostics.js';
import { callError, type RinglaneError } from '../base/errors.js';
import type { Connection, Observer } from '../connection/connection.js';
import type { Answer, Call, Carrier } from './call.js';
import { Source } from './source.js';
import { type StartQueue, StreamingCall, type StreamingOwner } from './streaming-call.js';
import { Stub, type StubOwner } from './stub.js';

/** Past this many methods, each new one takes the place of an idle one. */
const MOST_STUBS = 1024;

/** The calls that this end makes on one connection. */
export class Caller implements Carrier, StubOwner, StreamingOwner, Observer {
  /** How many have not ended. */
  size = 0;
  /** Called each time that the last one has. It must not run user code. */
  onIdle: (() => void) | undefined = undefined;
  readonly stubs = new Map<string, Stub>();
  readonly startQueues = new Map<string, StartQueue>();

  constructor(
    readonly connection: Connection,
    readonly peer: object,
  ) {
    connection.observers.push(this);
  }

  send(call: Call): Promise<Answer> {
    const { connection } = this;
    const { method, input } = call;
    const streams = input instanceof Source || call.left !== undefined;
    const refusal = connection.workRefusal ?? (streams ? connection.lackOf('streaming', 'streaming calls') : undefined);
    if (refusal) throw callError(refusal, false);
    if (!(input instanceof Source)) connection.checkSize(input.length);
    if (streams) return new StreamingCall(this, call, this.announce(call)).answer;
    const answer = (this.stubs.get(method) ?? this.newStub(method)).call(call, input);
    const onEnd = this.announce(call);
    if (onEnd) answer.then(() => onEnd(undefined), onEnd);
    return answer;
  }

  count(change: number): void {
    this.size += change;
    this.connection.countRunning(change);
    if (this.size === 0) this.onIdle?.();
  }

  /** Calls that have not been sent need not wait for their turn to be refused. */
  onPeerClosing(): void {
    const error = callError(this.connection.workRefusal as RinglaneError, false);
    for (const { waiting } of [...this.startQueues.values()]) for (const call of [...waiting]) call.fail(error);
  }

  private newStub(method: string): Stub {
    for (const stub of this.stubs.values()) if (this.stubs.size < MOST_STUBS || stub.retire()) break;
    return new Stub(this, method);
  }

  /** Returns the function that announces its end, if anyone listens. */
  private announce({ method, meta }: Call): ((error: unknown) => void) | undefined {
    if (!channels.callStart.hasSubscribers && !channels.callEnd.hasSubscribers) return undefined;
    const event = { peer: this.peer, method, meta: meta ?? {}, error: undefined as unknown };
    channels.callStart.publish(event);
    return (error): void => channels.callEnd.publish(Object.assign(event, { error }));
  }
}
