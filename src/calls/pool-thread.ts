import { MessageChannel, type MessagePort } from 'node:worker_threads';
import type * as Library from 'piscina';
import type { HandlerOutcome, HandlerSource, HandlerTask, LoadTask } from '../../workers/handler.js';
import { entryPath, requireFromPackage } from '../base/package.js';
import { describeFailure, type Thrown } from '../base/thrown.js';
import { MOST_COPIED_BYTES } from '../protocol/worker-layout.js';
import type { HandlerPool } from './handler-pool.js';
import type { PoolSettings } from './pool-settings.js';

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
    { source, execArgv, workerData }: PoolSettings,
    private readonly pool: HandlerPool,
  ) {
    const { port1, port2 } = new MessageChannel();
    this.report = port1.once('message', (failure) => this.onLoaded(failure));
    this.start(source, { execArgv, workerData }, port2).catch((cause: unknown) =>
      this.onLoaded(describeFailure(`cannot start threads for ${source.path}`, cause)),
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
    const bytes = 'bytes' in task ? task.bytes : task;
    const transferList = (bytes.byteLength > MOST_COPIED_BYTES ? [bytes] : undefined) as never;
    return (this.piscina as Library.Piscina).run(task, { name: 'call', transferList });
  }

  /** Its pool hears no more of it. */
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
    this.pool.onLoaded(this, failure);
  }

  private onEnd({ path }: HandlerSource, crash: unknown): void {
    if (this.state === 'loading') {
      this.onLoaded(describeFailure(`cannot load ${path}: its thread ended`, crash ?? 'process.exit was called'));
    } else if (this.state !== 'ended') {
      this.pool.onDied(this, crash);
    }
  }
}
