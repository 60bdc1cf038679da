import type { HandlerOutcome, HandlerTask } from '../../workers/handler.js';
import { clone } from '../base/bytes.js';
import { trace, warn } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { errorOf, type Thrown } from '../base/thrown.js';
import { countDueByLoop } from '../loop/pump.js';
import { restartPause } from '../loop/retry.js';
import { after, type Cancel } from '../loop/timers.js';
import { Waiters } from '../loop/waiters.js';
import { INLINE_BYTES } from '../protocol/frames.js';
import type { LazyContext } from './context.js';
import type { PoolSettings } from './pool-settings.js';
import { PoolThread } from './pool-thread.js';

/** One module handler's counters. */
export interface PoolStats {
  /** Threads now running. */
  threads: number;
  /** Calls that wait for a thread. */
  queued: number;
  completed: number;
}

/** Each object that passes between threads costs about a microsecond, so a call that is only bytes goes as those. */
function taskOf(data: Buffer, { meta, deadline }: LazyContext): HandlerTask {
  const bytes = data.buffer as ArrayBuffer;
  return deadline === undefined && Object.keys(meta).length === 0 ? bytes : { bytes, meta, deadline };
}

/**
 * A module handler's threads, which its first call starts, or `ready`.
 *
 * Loading the module is no part of any call: a call goes only to a thread that has loaded it, so no abort ends a thread
 * in mid-load. That would never let a slow module finish, and can abort the process.
 *
 * A thread that fails to load is ended. After a pause one new thread, the probe, tries for all that are missing.
 */
export class HandlerPool {
  private readonly threads = new Set<PoolThread>();
  private readonly loading = new Set<PoolThread>();
  private readonly idle = new Set<PoolThread>();
  /** The calls that wait for a thread. They get undefined if there will be none. */
  private readonly calls = new Waiters<PoolThread | undefined>();
  /** Those who wait until no thread is loading. */
  private readonly waiters = new Waiters<void>();
  /** Why the latest load that failed did, until the pool is whole again. */
  private failure: Thrown | undefined;
  private probe: PoolThread | undefined;
  /** How many probes it has planned since a thread of a whole pool last finished a call. */
  private probes = 0;
  private cancelPause: Cancel | undefined;
  private completed = 0;
  private unfinished = 0;
  private readonly drained = new Waiters<void>();
  private takesCalls = true;
  private ended = false;

  constructor(private readonly settings: PoolSettings) {}

  stats(): PoolStats {
    return { threads: this.threads.size, queued: this.calls.size, completed: this.completed };
  }

  /** It cuts a pause short, so that it tells how things are now. */
  async ready(signal: AbortSignal | undefined, timeout: number): Promise<void> {
    if (!this.takesCalls) throw this.closed();
    this.probe?.keepAlive(true);
    this.fill();
    await this.settled(signal, timeout);
    if (this.failure) throw new RinglaneError('ERR_NO_HANDLER', this.failure.message, { cause: errorOf(this.failure) });
  }

  async run(received: Buffer, context: LazyContext, owned: boolean): Promise<unknown> {
    if (!this.takesCalls) throw this.closed();
    // A large message has a buffer to itself, which moves. A small one shares a slab, which must stay.
    const moves = owned && received.length > INLINE_BYTES && received.length === received.buffer.byteLength;
    const task = taskOf(moves ? received : clone(received), context);
    this.unfinished++;
    try {
      const thread = this.takeIdle() ?? (await this.awaitThread(context.signal));
      const outcome = await this.runIn(thread, task, context);
      if (outcome && 'message' in outcome) throw errorOf(outcome);
      return outcome;
    } finally {
      if (--this.unfinished === 0) this.drained.resolveAll();
    }
  }

  /** Takes no more calls, and resolves when those that it has are done. */
  async drain(): Promise<void> {
    this.takesCalls = false;
    if (this.unfinished > 0) await this.drained.wait({});
  }

  /** Threads that are loading get `patience` milliseconds to finish that. */
  async destroy(patience: number): Promise<void> {
    this.takesCalls = false;
    this.ended = true;
    this.cancelPause?.();
    this.calls.rejectAll(this.closed());
    await this.settled(undefined, patience).catch(() => {});
    for (const thread of this.threads) this.remove(thread);
    this.waiters.resolveAll();
  }

  /** With `failure`, the module did not load, and the thread has ended. */
  onLoaded(thread: PoolThread, failure: Thrown | undefined): void {
    const probed = thread === this.probe;
    if (probed) this.probe = undefined;
    this.loading.delete(thread);
    if (failure) {
      if (!this.failure) warn('RINGLANE_POOL_THREAD', `${failure.message}; the pool will try again`);
      this.failure = failure;
      this.remove(thread);
      this.probeLater();
      this.dispatch();
    } else {
      if (probed) this.fill();
      if (this.threads.size === this.settings.threads && this.loading.size === 0) this.failure = undefined;
      this.release(thread);
    }
    if (this.loading.size === 0) this.waiters.resolveAll();
  }

  /** For a thread that had loaded. `crash` is undefined if it called `process.exit`. */
  onDied(thread: PoolThread, crash: unknown): void {
    if (thread.state === 'idle' && crash !== undefined)
      warn('RINGLANE_POOL_THREAD', `a thread of ${this.settings.source.url} died between calls: ${messageOf(crash)}`);
    if (thread.used || thread.state === 'busy') {
      this.replace(thread);
    } else {
      // A module that always dies soon after it has loaded would otherwise be loaded without rest.
      this.remove(thread);
      this.probeLater();
    }
  }

  /** While any is idle, no call waits. */
  private takeIdle(): PoolThread | undefined {
    const [thread] = this.idle;
    if (thread) this.occupy(thread);
    return thread;
  }

  private occupy(thread: PoolThread): void {
    this.idle.delete(thread);
    thread.state = 'busy';
  }

  private async awaitThread(signal: AbortSignal): Promise<PoolThread> {
    const turn = this.calls.wait({ signals: [signal] });
    this.dispatch();
    const thread = await turn;
    if (!thread) throw errorOf(this.failure as Thrown);
    return thread;
  }

  private async runIn(thread: PoolThread, task: HandlerTask, context: LazyContext): Promise<HandlerOutcome> {
    const wanted = context.reason === undefined;
    if (wanted && this.settings.terminates) context.onAbort(() => this.replace(thread));
    countDueByLoop(1);
    try {
      if (!wanted) throw context.reason;
      return await thread.call(task);
    } catch (error) {
      throw context.reason ?? error;
    } finally {
      countDueByLoop(-1);
      context.onAbort(undefined);
      if (wanted) this.completed++;
      if (thread.state === 'busy') this.release(thread);
    }
  }

  private closed(): RinglaneError {
    return new RinglaneError('ERR_CLOSED', `the pool of ${this.settings.source.path} has ended`);
  }

  private async settled(signal: AbortSignal | undefined, timeout: number): Promise<void> {
    const late = (): RinglaneError =>
      new RinglaneError('ERR_TIMEOUT', `${this.settings.source.path} did not load within ${timeout} ms`);
    if (this.loading.size > 0) await this.waiters.wait({ signals: [signal], timeout, late });
  }

  private dispatch(): void {
    for (const thread of this.idle) {
      if (!this.calls.resolveOne(thread)) return;
      this.occupy(thread);
    }
    if (this.calls.size === 0) return;
    if (!this.failure) this.fill();
    // No call waits for a probe, which may take as long to fail as the last one did.
    else if (this.threads.size === (this.probe ? 1 : 0)) this.calls.resolveAll(undefined);
  }

  private release(thread: PoolThread): void {
    if (thread.used && !this.failure) this.probes = 0;
    thread.state = 'idle';
    this.idle.add(thread);
    this.dispatch();
  }

  private get short(): boolean {
    return !this.ended && this.threads.size < this.settings.threads;
  }

  private add(): PoolThread {
    const thread = new PoolThread(this.settings, this);
    this.threads.add(thread);
    this.loading.add(thread);
    return thread;
  }

  private remove(thread: PoolThread): void {
    for (const set of [this.threads, this.loading, this.idle]) set.delete(thread);
    thread.destroy();
  }

  private replace(thread: PoolThread): void {
    this.remove(thread);
    if (this.short) this.add();
  }

  private fill(): void {
    if (this.threads.size === 0) trace('starting %d threads for %s', this.settings.threads, this.settings.source.url);
    while (this.short) this.add();
  }

  private probeLater(): void {
    if (this.ended || this.cancelPause) return;
    const tryAgain = (): void => {
      this.cancelPause = undefined;
      if (!this.short || this.probe) return;
      this.probe = this.add();
      this.probe.keepAlive(false);
    };
    this.cancelPause = after(restartPause(++this.probes), tryAgain, false);
  }
}
