import type { HandlerSource } from '../../workers/handler.js';
import { checkChoice, checkInteger, checkOptions, checkStrings } from '../base/arguments.js';
import { usableCpus } from '../base/cpus.js';
import { invalidArgument, unlessItThrows } from '../base/errors.js';
import { locateModule } from '../base/modules.js';

/**
 * A handler that runs in a pool of worker threads. Its export gets `(data, { meta, deadline })`, in an async context of
 * its own, and may keep, change or transfer `data`. The result is copied as it is returned, unless `Piscina.move` wraps
 * it, which transfers it.
 *
 * Calls go in order, and only to threads that have loaded the module, so no abort ends one in mid-load. A thread that
 * fails to load is ended, and the others take the calls. The pool tries again after 0.1 s, and then at doubling
 * intervals of up to 10 s. While no thread has loaded, calls then fail at once with the module's error.
 *
 * An idle pool does not keep the process alive. One that ends waits up to `closeTimeout` for a load.
 */
export interface ModuleHandler {
  /**
   * A `file:` URL, or a path or a package's name, which are taken from the working directory. Whatever piscina loads
   * will do: ESM, CommonJS, a compiled `exports.default`, or a promise of the function.
   */
  module: string | URL;
  /** The export to call. The default export by default. */
  name?: string;
  /** Worker threads. By default one for each CPU, quota included. */
  threads?: number;
  /**
   * What becomes of a running call that is aborted or expires. By default its thread is ended, and replaced. With
   * `'finish'` it runs on, and its result is dropped.
   */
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

export function settingsOf(handler: ModuleHandler): PoolSettings {
  const {
    module,
    name = 'default',
    threads = usableCpus(),
    onAbort = 'terminate',
    execArgv,
    workerData,
  } = checkOptions(handler, ['module', 'name', 'threads', 'onAbort', 'execArgv', 'workerData']);
  const source = locateModule(module);
  if (typeof name !== 'string') throw invalidArgument('name', name, "the name of one of the module's exports");
  const copied = unlessItThrows(() => structuredClone({ workerData }));
  if (!copied) throw invalidArgument('workerData', workerData, 'what structuredClone can copy');
  return {
    source: { ...source, name },
    threads: checkInteger('threads', threads, 1, 1024),
    terminates: checkChoice('onAbort', onAbort, ['finish', 'terminate']) === 'terminate',
    execArgv: execArgv === undefined ? undefined : checkStrings('execArgv', execArgv),
    workerData: copied.workerData,
  };
}
