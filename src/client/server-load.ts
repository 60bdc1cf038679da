import { RinglaneError } from '../base/errors.js';
import type { Answer, Call, CallHandle, CallSink } from '../calls/call.js';
import { ItemSource } from '../calls/item-source.js';
import type { OutgoingCalls } from '../calls/outgoing-calls.js';
import { BaseItems } from '../channel/item-reader.js';
import { now } from '../loop/timers.js';
import type { BackendCalls, Balance } from './backends.js';
import { type Attempted, type CallOutcome, Health, type Outliers } from './outliers.js';

/** The load of an ejected server: it gets only the calls that no other can have. */
const EJECTED = 2 ** 29;
/** A handler that ignores its signal may never end. For ever is too long for it to keep calls from its server. */
const ABANDONED_MS = 8000;
/** What a call is taken to last until one has been answered. */
const UNKNOWN_MS = 1;
/** The caller's own fault. */
const REFUSALS: readonly unknown[] = ['ERR_INVALID_ARGUMENT', 'ERR_CODEC', 'ERR_MESSAGE_TOO_LARGE'];

function outcomeOf(error: unknown, { signal }: Call): CallOutcome {
  if (signal?.aborted) return signal.reason?.name === 'TimeoutError' ? 'failed' : 'aborted';
  if (!(error instanceof RinglaneError)) return 'no evidence';
  const { code, remoteCode } = error;
  const failed =
    code === 'ERR_REMOTE' ? !REFUSALS.includes(remoteCode) : code === 'ERR_TIMEOUT' || code === 'ERR_OVERLOADED';
  return failed ? 'failed' : 'no evidence';
}

class WatchedCall implements CallSink, Attempted {
  readonly startedAt = now();
  probe: boolean;
  timed: boolean;
  /** Set from a stream's first item to its end. */
  private streaming = false;

  constructor(
    private readonly server: ServerLoad,
    private readonly call: Call,
    private readonly sink: CallSink,
  ) {
    this.timed = !(call.input instanceof ItemSource);
    this.probe = server.outliers.onStart(server.health, this);
  }

  get method(): string {
    return this.call.method;
  }

  resolve(answer: Answer): void {
    this.streaming = answer instanceof BaseItems;
    this.report(this.streaming ? 'begun' : 'answered');
    this.sink.resolve(answer);
  }

  reject(error: unknown): void {
    this.report(outcomeOf(error, this.call));
    this.sink.reject(error);
  }

  onEnded(abandoned: boolean, error?: unknown): void {
    this.probe = this.timed = false;
    if (this.streaming) this.report(error === undefined ? 'answered' : outcomeOf(error, this.call));
    if (abandoned) this.server.onAbandoned();
  }

  report(outcome: CallOutcome): void {
    this.server.outliers.report(this.server.health, this, outcome, now());
  }
}

/** The calls that a client has at one address, and how fit that server is for another. */
export class ServerLoad implements BackendCalls {
  readonly health: Health;
  /** Calls that were given up: those that the server may not have heard of yet, and when the latest was. */
  private unheard = 0;
  private abandonedAt = 0;
  /** How many of those that it says are still running no longer count. */
  private forgiven = 0;

  constructor(
    private readonly outgoing: OutgoingCalls,
    readonly outliers: Outliers,
    private readonly balance: Balance,
  ) {
    const { terms, transport } = outgoing.connection;
    this.health = new Health(
      terms.remoteAddress,
      () => !transport.blockedSince,
      () => (this.abandonedAt = 0),
    );
  }

  /** Why the client avoids it, if it does. */
  get problem(): string | undefined {
    const { blockedSince } = this.outgoing.connection.transport;
    if (blockedSince) return `its JavaScript has been blocked for ${Math.round(now() - blockedSince)} ms`;
    return this.health.ailment?.problem;
  }

  loadFor(call: Call | undefined): number {
    const { health, outgoing } = this;
    const { transport, abandonedCalls } = outgoing.connection;
    let load = this.balance === 'round-robin' ? 0 : outgoing.size + this.unheard + (abandonedCalls && this.runningOn());
    if (transport.blockedSince) load += this.callsMissed(call, now() - transport.blockedSince);
    else if (health.ailment && call && now() >= health.dueAt) return 0;
    return health.ailment && this.outliers.hasAwake ? EJECTED + load : load;
  }

  start(call: Call, sink: CallSink): CallHandle {
    // With nobody to compare it with, nothing would come of watching it.
    if (this.outliers.size < 2) return this.outgoing.start(call, sink);
    const watched = new WatchedCall(this, call, sink);
    try {
      return this.outgoing.start(call, watched);
    } catch (error) {
      watched.report('no evidence');
      throw error;
    }
  }

  onAbandoned(): void {
    this.runningOn();
    this.abandonedAt = now();
    if (++this.unheard === 1) this.awaitHearing();
  }

  /** Where handlers compute for long, every busy server is blocked. So the time counts as the calls that would fit in it. */
  private callsMissed(call: Call | undefined, blockedMs: number): number {
    const calls = blockedMs / ((call && this.outliers.usualMsOf(call.method)) || UNKNOWN_MS);
    return Math.min(this.balance === 'round-robin' ? Math.floor(calls) : Math.ceil(calls), EJECTED / 2);
  }

  private runningOn(): number {
    const { abandonedCalls } = this.outgoing.connection;
    const old = this.unheard === 0 && now() - this.abandonedAt > ABANDONED_MS;
    this.forgiven = old ? abandonedCalls : Math.min(this.forgiven, abandonedCalls);
    return abandonedCalls - this.forgiven;
  }

  /** By its pong, the server has ended each, or counts it among those that run on. */
  private awaitHearing(): void {
    const { unheard } = this;
    this.outgoing.connection.multiplexer.output.ping(() => {
      this.unheard -= unheard;
      if (this.unheard > 0) this.awaitHearing();
    });
  }
}
