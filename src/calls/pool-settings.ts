import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { availableParallelism } from 'node:os';
import { resolve } from 'node:path';
import { fileURLToPath, pathToFileURL } from 'node:url';
import type { HandlerSource } from '../../workers/handler.js';
import { checkChoice, checkInteger, checkOptions } from '../base/arguments.js';
import { invalidArgument, unlessItThrows } from '../base/errors.js';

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

export interface PoolSettings {
  readonly source: HandlerSource;
  readonly threads: number;
  /** Whether an abort ends the thread of a running call. That is the only way to stop a handler that computes. */
  readonly terminates: boolean;
  readonly execArgv: string[] | undefined;
  readonly workerData: unknown;
}

/** A name that is no file's may be a package's. */
function urlOf(name: string): string {
  const found = unlessItThrows(() => !existsSync(name) && createRequire(resolve('package.json')).resolve(name));
  return pathToFileURL(found || name).href;
}

export function settingsOf(handler: ModuleHandler): PoolSettings {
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
