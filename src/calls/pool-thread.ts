import { MessageChannel, type MessagePort } from 'node:worker_threads';
import type * as Library from 'piscina';
import type { HandlerOutcome, HandlerSource, HandlerTask, LoadTask } from '../../workers/handler.js';
import { entryPath, requireFromPackage } from '../base/package.js';
import { describeThrown, type Thrown } from '../base/thrown.js';

export interface ThreadSettings {
  readonly source: HandlerSource;
  readonly execArgv: string[] | undefined;
  readonly workerData: unknown;
}

/** Neither is called after `destroy`, nor from the constructor. */
export interface ThreadOwner {
  /** With `failure`, the module did not load, and the thread has ended. */
  onLoaded(thread: PoolThread, failure: Thrown | undefined): void;
  /** For a thread that had loaded. `crash` is undefined if it called `process.exit`. */
  onDied(thread: PoolThread, crash: unknown): void;
}

/** It keeps the code, the details and the causes of `cause`. */
function failureOf(problem: string, cause: unknown): Thrown {
  const thrown = describeThrown(cause);
  return { ...thrown, message: `${problem}: ${thrown.message}` };
}

/**
 * One thread of a pool, from its start to its end. It is piscina's, so that a module finds `Piscina.workerData` and the
 * like. It has a `Piscina` to itself, which with no minimum never replaces it.
 */
export class PoolThread {
  state: 'loading' | 'idle' | 'busy' | 'ended' = 'loading';
  /** Whether it has been given a call. */
  used = false;
  private readonly report: MessagePort;
  private piscina: Library.Piscina | undefined;

  constructor(
    { source, execArgv, workerData }: ThreadSettings,
    private readonly owner: ThreadOwner,
  ) {
    const { port1, port2 } = new MessageChannel();
    this.report = port1.once('message', (failure) => this.onLoaded(failure));
    this.start(source, { execArgv, workerData }, port2).catch((cause: unknown) =>
      this.onLoaded(failureOf(`cannot start threads for ${source.path}`, cause)),
    );
  }

  /** Whether its load keeps the process alive, which at first it does. */
  keepAlive(keeps: boolean): void {
    if (keeps) this.report.ref();
    else this.report.unref();
  }

  /** Rejects if the thread ends first. */
  call(task: HandlerTask): Promise<HandlerOutcome> {
    this.used = true;
    const transferList = [task.data.buffer] as never;
    return (this.piscina as Library.Piscina).run(task, { name: 'call', transferList });
  }

  destroy(): void {
    this.state = 'ended';
    this.report.close();
    void this.piscina?.destroy();
  }

  private async start(source: HandlerSource, options: object, report: MessagePort): Promise<void> {
    const { Piscina } = requireFromPackage('piscina') as typeof Library;
    const piscina = new Piscina({
      ...options,
      filename: entryPath('handler.cjs'),
      name: 'load',
      minThreads: 0,
      maxThreads: 1,
      idleTimeout: Infinity,
      // Otherwise a thread's event loop stops between calls, and the module's own timers and sockets with it.
      atomics: 'disabled',
      recordTiming: false,
    });
    this.piscina = piscina;
    // The thread's own events, below, tell of every failure, and piscina's only of some.
    piscina.on('error', () => {});
    piscina.run({ source, report } satisfies LoadTask, { transferList: [report] as never }).catch(() => {});
    const [worker] = piscina.threads;
    worker.on('error', (crash) => this.onEnd(source, crash));
    worker.on('exit', () => this.onEnd(source, undefined));
  }

  private onLoaded(failure: Thrown | undefined): void {
    if (this.state !== 'loading') return;
    if (failure) this.destroy();
    else this.state = 'idle';
    this.report.close();
    this.owner.onLoaded(this, failure);
  }

  private onEnd({ path }: HandlerSource, crash: unknown): void {
    if (this.state === 'loading') {
      this.onLoaded(failureOf(`cannot load ${path}: its thread ended`, crash ?? 'process.exit was called'));
    } else if (this.state !== 'ended') {
      this.owner.onDied(this, crash);
    }
  }
}
