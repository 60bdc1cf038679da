import { callError, RinglaneError } from '../base/errors.js';
import { List, type Node } from '../base/list.js';
import { type Call, type CallHandle, type CallSink, type Carrier, timedOut, timeLeft } from '../calls/call.js';
import { ItemSource } from '../calls/item-source.js';
import { deadline, RUNNING_TIME } from '../loop/deadline.js';
import type { Task } from '../loop/tasks.js';
import { now } from '../loop/timers.js';
import { Waiters } from '../loop/waiters.js';
import type { Backend, Backends } from './backends.js';
import { Trip } from './trip.js';

/** A call that kills whoever runs it must not go on to kill every server. */
const MOST_RUNS = 5;
/** A thread that is blocked in a call stands in for the timers of the client's source this often. */
const TEND_MS = 2;

/** Ends an attempt that has not started, and is better off in the queue. Only diagnostics see it. */
export const TAKEN_BACK = new RinglaneError('ERR_OVERLOADED', 'the call was taken back from a busy worker', {
  mayHaveRun: false,
});

/** Gives each call to a server, and to another if that is safe. Until one takes it, it waits in the client's one queue. */
export class Failover implements Carrier, Task {
  readonly readsLate: boolean;
  /** How often a call went on after an attempt that never ran, and after one that may have. */
  moved = 0;
  repeated = 0;
  /** How many calls have had to wait, and for how long in all. -0 makes that a double from the start. */
  queued = 0;
  waitedMs = -0;
  /** Why new calls are refused, while the others finish. */
  refusal: RinglaneError | undefined = undefined;
  private readonly capacity: number;
  private readonly queue = new List<Trip>();
  /** Those that go back to the head of the queue when it next advances. */
  private readonly returned: Trip[] = [];
  private unsettled = 0;
  private lastSerial = 0;
  private due = false;
  private readonly draining = new Waiters<void>();

  constructor(readonly backends: Backends) {
    this.capacity = backends.settings.pool?.capacity ?? Infinity;
    this.readsLate = backends.settings.pool !== undefined;
    backends.onRoom = (): void => {
      if (this.waiting > 0) this.advanceSoon();
    };
  }

  get waiting(): number {
    return this.queue.size + this.returned.length;
  }

  get oldestWaitMs(): number {
    const { first } = this.queue;
    return first ? now() - first.queuedAt : 0;
  }

  start(call: Call, sink: CallSink): CallHandle {
    const refusal = this.refusal ?? (this.unsettled < this.capacity ? undefined : this.overload());
    if (refusal) throw callError(refusal, false);
    const trip = new Trip(this, call, sink, ++this.lastSerial);
    const backend = this.waiting === 0 ? this.backends.pick(call) : undefined;
    this.unsettled++;
    if (backend) trip.attempt(backend);
    if (call.since === 0 && call.timeout !== Infinity) call.since = now();
    if (backend) return trip;
    this.queued++;
    this.wait(trip, this.queue.push(trip));
    if (this.backends.starved) this.advanceSoon();
    return trip;
  }

  /** Advances the queue. */
  run(): void {
    const { backends, queue, returned } = this;
    this.due = false;
    if (returned.length > 0) {
      const newestFirst = returned.splice(0).sort((a, b) => b.serial - a.serial);
      for (const trip of newestFirst) if (!trip.settled) this.wait(trip, queue.unshift(trip));
    }
    const time = queue.size > 0 ? now() : 0;
    for (let trip = queue.first; trip; trip = queue.first) {
      const backend = (trip.tried && backends.pick(trip.call, trip.tried)) ?? backends.pick(trip.call);
      const verdict = backend ? undefined : backends.verdict();
      if (!backend && !verdict) return;
      this.leaveQueue(trip, time);
      if (backend) this.dispatch(trip, backend);
      else trip.fail(callError(verdict as RinglaneError, false));
    }
  }

  onFailed(trip: Trip, backend: Backend, error: unknown): void {
    if (error !== TAKEN_BACK) {
      trip.tried = (trip.tried ?? new Set()).add(backend);
      if (error instanceof RinglaneError && error.code === 'ERR_REMOTE') this.backends.shuffleTurns();
      if (!this.mayGoOn(trip, backend, error)) {
        trip.fail(error);
        return;
      }
      const ran = (error as RinglaneError).mayHaveRun;
      trip.retry = ran ? 'repeated' : 'moved';
      if (ran) trip.runs++;
    }
    if (trip.queuedAt === 0) this.queued++;
    this.returned.push(trip);
    this.advanceSoon();
  }

  onSettled(): void {
    this.unsettled--;
    if (this.refusal) this.draining.resolveAll();
  }

  /** For a call that is with no server. */
  giveUp(trip: Trip, reason: unknown): void {
    const { method, timeout } = trip.call;
    const error = reason ?? this.backends.timedOut(`the call of '${method}'`, timeout);
    this.leaveQueue(trip, now());
    trip.fail(error instanceof RinglaneError && !trip.aborted ? callError(error, false) : error);
    // It may have kept back calls that can be sent ahead.
    this.backends.onRoom();
  }

  /** Does for a blocked thread what its event loop would. */
  block({ backend }: Trip, isDone: () => boolean, milliseconds: number): void {
    const { source, settings } = this.backends;
    const { scheduler } = backend?.connection ?? settings;
    scheduler.block(() => this.due || isDone(), source.tend ? Math.min(milliseconds, TEND_MS) : milliseconds);
    if (isDone()) return;
    source.tend?.();
    if (this.due) this.run();
  }

  /** Resolves once every call has settled. It rejects if none does for `patience` milliseconds. */
  async drain(patience: number): Promise<void> {
    const late = (): RinglaneError => {
      const problem = `no call ended within ${patience} ms (closeTimeout), and ${this.unsettled} were running or waiting`;
      return new RinglaneError('ERR_TIMEOUT', `the workers were ended: ${problem}`);
    };
    while (this.unsettled > 0) await this.draining.wait({ timeout: patience, late, clock: RUNNING_TIME });
  }

  private overload(): RinglaneError {
    const problem = `${this.unsettled} calls are running or waiting for a worker; make fewer at once, or raise maxQueue`;
    return new RinglaneError('ERR_OVERLOADED', problem);
  }

  private advanceSoon(): void {
    if (!this.due) this.backends.settings.scheduler.defer(this);
    this.due = true;
  }

  private wait(trip: Trip, node: Node<Trip>): void {
    const { signal, left, blocking } = trip.call;
    const timeout = blocking ? Infinity : timeLeft(trip.call);
    trip.node = node;
    trip.queuedAt = now();
    if (this.queue.size === 1) this.backends.settings.scheduler.hold(1);
    if (!signal && !left && timeout === Infinity) return;
    trip.endWait = deadline({ signals: [signal, left], timeout }, (reason) => trip.giveUp(reason));
    if (trip.settled) trip.endWait();
  }

  private leaveQueue(trip: Trip, time: number): void {
    if (!trip.node) return;
    this.queue.remove(trip.node);
    if (this.queue.size === 0) this.backends.settings.scheduler.hold(-1);
    this.waitedMs += time - trip.queuedAt;
    trip.endWait?.();
    trip.node = trip.endWait = undefined;
  }

  private dispatch(trip: Trip, backend: Backend): void {
    if (timeLeft(trip.call) <= 0) {
      trip.fail(timedOut(trip.call, false));
      return;
    }
    if (trip.retry) this[trip.retry]++;
    trip.retry = undefined;
    trip.attempt(backend);
  }

  private mayGoOn(trip: Trip, backend: Backend, error: unknown): boolean {
    const { input, idempotent, given, blocking } = trip.call;
    if (!(error instanceof RinglaneError) || error.mayHaveRun === undefined || error.code === 'ERR_TIMEOUT')
      return false;
    if (trip.aborted || (input instanceof ItemSource && input.touched) || this.backends.closed) return false;
    if (blocking && error.code === 'ERR_DEADLOCK' && !backend.connection.terms.sameThread) return false;
    // A handler may have changed a loan where it lay.
    if (error.mayHaveRun) return idempotent && !given && error.code !== 'ERR_REMOTE' && trip.runs + 1 < MOST_RUNS;
    if (backend.connection.ended || backend.connection.workRefusal) return true;
    // A server that is still there lacks the handler. Others may have it, but none is waited for, and workers are all alike.
    return !this.backends.settings.pool && this.backends.ready.some((other) => !trip.tried?.has(other));
  }
}
