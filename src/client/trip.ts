import type { AsyncResource } from 'node:async_hooks';
import { callError, RinglaneError } from '../base/errors.js';
import type { Node } from '../base/list.js';
import { currentContext } from '../base/scope.js';
import { isAnnounced } from '../calls/announcer.js';
import { type Answer, type Call, type CallHandle, type CallSink, isStreaming } from '../calls/call.js';
import type { Cancel } from '../loop/timers.js';
import { discard, share } from '../memory/claim.js';
import type { Backend } from './backends.js';
import type { Failover } from './failover.js';

/** One of a client's calls, through all its waits and attempts. */
export class Trip implements CallSink, CallHandle {
  /** Set while it is with a server. */
  backend: Backend | undefined = undefined;
  /** Set while it is in the queue. */
  node: Node<Trip> | undefined = undefined;
  endWait: Cancel | undefined = undefined;
  queuedAt = 0;
  /** The servers at which it has failed, and how many of those may have run it. */
  tried: Set<Backend> | undefined = undefined;
  runs = 0;
  /** What its next attempt counts as. */
  retry: 'moved' | 'repeated' | undefined = undefined;
  settled = false;
  private handle: CallHandle | undefined = undefined;
  /** The caller's, if an attempt runs any code that should have it. */
  private readonly context: AsyncResource | undefined;

  constructor(
    private readonly failover: Failover,
    readonly call: Call,
    private readonly sink: CallSink,
    /** Calls leave the queue in the order in which they were made. */
    readonly serial: number,
  ) {
    this.context = isStreaming(call) || isAnnounced() ? currentContext() : undefined;
  }

  get aborted(): boolean {
    return this.call.signal?.aborted === true || this.call.left?.aborted === true;
  }

  get obstacle(): string | undefined {
    return this.backend ? this.handle?.obstacle : this.failover.backends.source.obstacle;
  }

  attempt(backend: Backend): void {
    if (this.context) this.context.runInAsyncScope(this.start, this, backend);
    else this.start(backend);
  }

  resolve(answer: Answer): void {
    this.settle();
    this.sink.resolve(answer);
  }

  /** The attempt has failed. */
  reject(error: unknown): void {
    const backend = this.backend as Backend;
    this.backend = undefined;
    this.failover.onFailed(this, backend, error);
  }

  /** The last error speaks for the earlier attempts too. */
  fail(error: unknown): void {
    const understated = this.runs > 0 && error instanceof RinglaneError && error.mayHaveRun === false && !this.aborted;
    this.settle();
    this.sink.reject(understated ? callError(error, true) : error);
  }

  giveUp(reason?: unknown): void {
    if (this.settled) return;
    if (this.backend) this.handle?.giveUp(reason);
    else this.failover.giveUp(this, reason);
  }

  block(isDone: () => boolean, milliseconds: number): void {
    this.failover.block(this, isDone, milliseconds);
  }

  private start(backend: Backend): void {
    const { call } = this;
    // The client keeps a claim of its own on a loan, for the next server.
    const own = call.given ? { ...call, input: share(call.input) } : call;
    this.backend = backend;
    try {
      this.handle = backend.calls.start(own, this);
    } catch (error) {
      discard(own.input);
      this.reject(error);
    }
  }

  private settle(): void {
    this.settled = true;
    if (this.call.given) discard(this.call.input);
    this.failover.onSettled();
  }
}
