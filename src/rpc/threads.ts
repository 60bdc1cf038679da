import type * as Library from 'piscina';
import type { HandlerOutcome, HandlerSource, HandlerTask, LoadReport } from '../../workers/handler.js';
import { throwIfAborted, watchAbort } from '../base/abort.js';
import { trace, warn } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { entryPath, requireFromPackage } from '../base/package.js';
import { defer } from '../time/timers.js';
import { Waiters } from '../time/waiters.js';

export interface PoolSettings {
  readonly source: HandlerSource;
  readonly threads: number;
  /** Whether an abort ends the thread of a running call. That is the only way to stop a handler that computes. */
  readonly terminates: boolean;
  readonly execArgv: string[] | undefined;
}

/**
 * A pool's threads. Loading the module is no part of any call: a call goes only to a thread that has loaded it, so no
 * abort ends a thread in mid-load. That would never let a slow module finish, and can abort the process.
 */
export class Threads {
  private readonly library = requireFromPackage('piscina') as typeof Library;
  private readonly piscina: Library.Piscina;
  private readonly loaded = new Set<number>();
  /** The calls in piscina's queue. Aborting one's controller takes it out. */
  private readonly queued = new Set<AbortController>();
  /** Those who wait until no thread is loading. */
  private readonly waiters = new Waiters<void>();
  /** piscina takes its first threads for ready at once, and would not notice when they are, so calls wait here. */
  private firstLoaded = false;
  private waitingCalls = 0;
  /** Why the latest load failed. */
  private problem: string | undefined;
  private crash: unknown;

  constructor(private readonly settings: PoolSettings) {
    const { source, threads, execArgv } = settings;
    const { library } = this;
    trace('starting %d threads for %s', threads, source.url);
    try {
      this.piscina = new library.Piscina({
        filename: entryPath('handler.cjs'),
        workerData: source,
        minThreads: threads,
        maxThreads: threads,
        execArgv,
        // Otherwise a thread's event loop stops between calls, and the module's own timers and sockets with it.
        atomics: 'disabled',
        recordTiming: false,
        stricterFIFO: true,
        loadBalancer: (task, workers) => {
          const worker = workers.find(({ id, currentUsage }) => currentUsage === 0 && this.loaded.has(id));
          if (worker) this.queued.delete(task[library.queueOptionsSymbol] as AbortController);
          return worker ?? null;
        },
      });
    } catch (cause) {
      throw new RinglaneError('ERR_NO_HANDLER', `cannot start threads for ${source.path}: ${messageOf(cause)}`, {
        cause,
      });
    }
    this.piscina.on('message', (message) => message?.ringlaneThread !== undefined && this.onLoaded(message));
    this.piscina.on('workerDestroy', () => defer(() => this.review()));
    this.piscina.on('error', (error) => {
      this.crash = error;
      warn('RINGLANE_POOL_THREAD', `a thread of ${source.url} died between calls: ${messageOf(error)}`);
    });
  }

  stats(): { threads: number; queued: number; completed: number } {
    const { threads, completed } = this.piscina;
    return { threads: threads.length, queued: this.waitingCalls + this.queued.size, completed };
  }

  async ready(signal: AbortSignal | undefined, timeout: number): Promise<void> {
    await this.settled(signal, timeout);
    if (this.problem) throw new RinglaneError('ERR_NO_HANDLER', this.problem);
  }

  async run(task: HandlerTask, signal: AbortSignal): Promise<HandlerOutcome> {
    signal.throwIfAborted();
    if (!this.firstLoaded) {
      this.waitingCalls++;
      await this.waiters.wait(signal).finally(() => this.waitingCalls--);
      signal.throwIfAborted();
    }
    const call = new AbortController();
    const unwatch = watchAbort(
      signal,
      (reason) => (this.settings.terminates || this.queued.has(call)) && call.abort(reason),
    );
    this.queued.add(call);
    try {
      const options = { signal: call.signal, transferList: [task.data.buffer] as never };
      return await this.piscina.run({ ...task, [this.library.queueOptionsSymbol]: call }, options);
    } catch (error) {
      throw call.signal.aborted ? call.signal.reason : error;
    } finally {
      this.queued.delete(call);
      unwatch();
    }
  }

  async destroy(patience: number): Promise<void> {
    await this.settled(undefined, patience).catch(() => {});
    await this.piscina.destroy();
  }

  private get loading(): boolean {
    return this.piscina.threads.some(({ threadId }) => !this.loaded.has(threadId));
  }

  private async settled(signal: AbortSignal | undefined, timeout: number): Promise<void> {
    throwIfAborted(signal);
    const late = (): RinglaneError =>
      new RinglaneError('ERR_TIMEOUT', `${this.settings.source.path} did not load within ${timeout} ms`);
    if (this.loading) await this.waiters.waitAtMost(timeout, late, signal);
  }

  private onLoaded({ ringlaneThread, error }: LoadReport): void {
    this.loaded.add(ringlaneThread);
    this.problem = error?.message;
    this.review();
  }

  private review(): void {
    const living = new Set(this.piscina.threads.map(({ threadId }) => threadId));
    for (const id of this.loaded) if (!living.has(id)) this.loaded.delete(id);
    if (this.loading) return;
    this.firstLoaded = true;
    this.waiters.resolveAll();
    if (living.size > 0) return;
    // piscina starts no more threads by itself once one has died in loading, so nothing would take these calls.
    const why = this.crash === undefined ? '' : `: ${messageOf(this.crash)}`;
    this.problem = `cannot load ${this.settings.source.path}: its thread ended${why}`;
    for (const call of this.queued) call.abort(new Error(this.problem));
  }
}
