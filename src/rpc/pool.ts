import { availableParallelism } from 'node:os';
import { pathToFileURL } from 'node:url';
import type { Piscina } from 'piscina';
import type { HandlerOutcome, HandlerSource, HandlerTask } from '../../workers/handler.js';
import { checkInteger, checkOptions } from '../base/arguments.js';
import { clone } from '../base/bytes.js';
import { trace, warn } from '../base/diagnostics.js';
import { invalidArgument, messageOf } from '../base/errors.js';
import { entryPath } from '../base/package.js';
import { INLINE_BYTES } from '../transport/frames.js';
import type { Context } from './context.js';

/** A handler that runs in a pool of worker threads. Its export gets `(data, { meta, deadline })`. */
export interface ModuleHandler {
  /** A path, which is taken from the working directory, or a `file:` URL. */
  module: string | URL;
  /** The export to call. The default export by default. */
  name?: string;
  /** Worker threads. One for each CPU by default. */
  threads?: number;
}

/** One module handler's counters. */
export interface PoolStats {
  /** Threads now running. */
  threads: number;
  /** Calls that wait for a thread. */
  queued: number;
  completed: number;
}

/** A piscina pool, started by its first call. */
export class Pool {
  private readonly source: HandlerSource;
  private readonly threads: number;
  private starting: Promise<Piscina> | undefined;
  private piscina: Piscina | undefined;

  constructor(handler: ModuleHandler) {
    const {
      module,
      name = 'default',
      threads = availableParallelism(),
    } = checkOptions(handler, ['module', 'name', 'threads']);
    if (!(module instanceof URL) && (typeof module !== 'string' || module === '')) {
      throw invalidArgument('module', module, 'a path or a file: URL');
    }
    if (typeof name !== 'string') throw invalidArgument('name', name, "the name of one of the module's exports");
    this.threads = checkInteger('threads', threads, 1, 1024);
    const isUrl = module instanceof URL || module.startsWith('file:');
    this.source = { url: isUrl ? String(module) : pathToFileURL(module).href, name };
  }

  stats(): PoolStats {
    const { piscina } = this;
    return {
      threads: piscina?.threads.length ?? 0,
      queued: piscina?.queueSize ?? 0,
      completed: piscina?.completed ?? 0,
    };
  }

  async run(received: Buffer, { meta, deadline, signal }: Context<object>): Promise<Uint8Array | undefined> {
    // A large message has a buffer to itself, which moves. A small one shares a slab, which must stay.
    const data = received.length > INLINE_BYTES ? received : clone(received);
    const task: HandlerTask = { data, meta, deadline };
    this.starting ??= this.start();
    const piscina = await this.starting;
    // On abort, piscina ends the thread. That is the only way to stop a handler that computes.
    const outcome: HandlerOutcome = await piscina.run(task, { signal, transferList: [data.buffer] as never });
    if (outcome.error) throw outcome.error;
    return outcome.data;
  }

  async destroy(): Promise<void> {
    await (await this.starting)?.destroy();
  }

  private async start(): Promise<Piscina> {
    const { Piscina } = await import('piscina');
    trace('starting %d threads for %s', this.threads, this.source.url);
    this.piscina = new Piscina({
      filename: entryPath('handler'),
      workerData: this.source,
      minThreads: this.threads,
      maxThreads: this.threads,
      // Otherwise a thread's event loop stops between calls, and the module's own timers and sockets with it.
      atomics: 'disabled',
      recordTiming: false,
    });
    this.piscina.on('error', (error) => {
      warn('RINGLANE_POOL_THREAD', `a thread of ${this.source.url} died between calls: ${messageOf(error)}`);
    });
    return this.piscina;
  }
}
