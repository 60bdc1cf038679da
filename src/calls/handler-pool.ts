import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import type { HandlerTask } from '../../workers/handler.js';
import { checkChoice, checkInteger, checkOptions } from '../base/arguments.js';
import { clone } from '../base/bytes.js';
import { invalidArgument, RinglaneError, unlessItThrows } from '../base/errors.js';
import { errorOf } from '../base/thrown.js';
import { INLINE_BYTES } from '../protocol/frames.js';
import type { Context } from './context.js';
import { type PoolSettings, Threads } from './threads.js';

/** A handler that runs in a pool of worker threads. Its export gets `(data, { meta, deadline })`. */
export interface ModuleHandler {
  /** A `file:` URL, or a path or a package's name, which are taken from the working directory. */
  module: string | URL;
  /** The export to call. The default export by default. */
  name?: string;
  /** Worker threads. One for each CPU by default. */
  threads?: number;
  /** What becomes of a running call that is aborted or expires. By default its thread is ended, and replaced. */
  onAbort?: 'finish' | 'terminate';
  /** Node's flags for the threads, in place of this process's. */
  execArgv?: readonly string[];
  /** Each thread gets a copy, as the `workerData` of `node:worker_threads` and of piscina. */
  workerData?: unknown;
}

/** One module handler's counters. */
export interface PoolStats {
  /** Threads now running. */
  threads: number;
  /** Calls that wait for a thread. */
  queued: number;
  completed: number;
}

/** A name that is no file's may be a package's. */
function urlOf(name: string): string {
  const found = unlessItThrows(() => !existsSync(name) && createRequire(resolve('package.json')).resolve(name));
  return pathToFileURL(found || name).href;
}

function settingsOf(handler: ModuleHandler): PoolSettings {
  const {
    module,
    name = 'default',
    threads = availableParallelism(),
    onAbort = 'terminate',
    execArgv,
    workerData,
  } = checkOptions(handler, ['module', 'name', 'threads', 'onAbort', 'execArgv', 'workerData']);
  // As in Node, a URL is whatever has its shape.
  const location: unknown = typeof module === 'string' ? module : module?.href;
  if (typeof location !== 'string' || location === '') throw invalidArgument('module', module, 'a path or a file: URL');
  if (typeof name !== 'string') throw invalidArgument('name', name, "the name of one of the module's exports");
  if (execArgv !== undefined && !(Array.isArray(execArgv) && execArgv.every((flag) => typeof flag === 'string'))) {
    throw invalidArgument('execArgv', execArgv, 'an array of strings');
  }
  const copied = unlessItThrows(() => structuredClone({ workerData }));
  if (!copied) throw invalidArgument('workerData', workerData, 'what structuredClone can copy');
  const url = location !== module || location.startsWith('file:') ? location : urlOf(location);
  return {
    source: { url, path: unlessItThrows(() => fileURLToPath(url)) ?? url, name },
    threads: checkInteger('threads', threads, 1, 1024),
    terminates: checkChoice('onAbort', onAbort, ['finish', 'terminate']) === 'terminate',
    execArgv: execArgv && [...execArgv],
    workerData: copied.workerData,
  };
}

/** A module handler. Its threads are started by its first call, or by `ready`. */
export class HandlerPool {
  private readonly settings: PoolSettings;
  private threads: Threads | undefined;
  private readonly calls = new Set<Promise<unknown>>();
  private ended = false;

  constructor(handler: ModuleHandler) {
    this.settings = settingsOf(handler);
  }

  stats(): PoolStats {
    return this.threads?.stats() ?? { threads: 0, queued: 0, completed: 0 };
  }

  async ready(signal: AbortSignal | undefined, timeout: number): Promise<void> {
    await this.start().ready(signal, timeout);
  }

  async run(received: Buffer, { meta, deadline, signal }: Context<object>, owned: boolean): Promise<unknown> {
    // A large message has a buffer to itself, which moves. A small one shares a slab, which must stay.
    const moves = owned && received.length > INLINE_BYTES && received.length === received.buffer.byteLength;
    const data = moves ? received : clone(received);
    const task: HandlerTask = { data, meta, deadline };
    const call = this.start().run(task, signal);
    this.calls.add(call);
    const outcome = await call.finally(() => this.calls.delete(call));
    if (outcome.error) throw errorOf(outcome.error);
    return outcome.data;
  }

  /** Takes no more calls, and resolves when those that it has are done. */
  async drain(): Promise<void> {
    this.ended = true;
    await Promise.allSettled(this.calls);
  }

  /** Threads that are loading get `patience` milliseconds to finish that. */
  async destroy(patience: number): Promise<void> {
    this.ended = true;
    await this.threads?.destroy(patience);
  }

  private start(): Threads {
    if (this.ended) throw new RinglaneError('ERR_CLOSED', `the pool of ${this.settings.source.path} has ended`);
    this.threads ??= new Threads(this.settings);
    return this.threads;
  }
}
