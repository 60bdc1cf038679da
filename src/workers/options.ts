import { join } from 'node:path';
import type { ResourceLimits } from 'node:worker_threads';
import { checkChoice, checkInteger, checkOptions, checkStrings, LONGEST_TIMEOUT } from '../base/arguments.js';
import { usableCpus } from '../base/cpus.js';
import { invalidArgument, RinglaneError } from '../base/errors.js';
import { locateModule, type ModuleSource } from '../base/modules.js';
import { type PackedData, packData, type WorkerKind } from './data.js';

/**
 * Options of {@link Runtime.spawn}. `data`, `env` and `execArgv` are taken as they are at `spawn`, for replacements
 * too. No port, file or secret links a worker to its parent, so nobody else can connect to it.
 */
export interface SpawnOptions {
  /** Up to 1024. By default, the CPUs that this process may use, quota included. */
  count?: number;
  /**
   * `'threads'` by default. A native crash in a thread ends the whole process, and on Node 24 a thread that allocates
   * quickly at its heap's limit can cause one. A thread cannot be ended inside native code: it is replaced, but the
   * process cannot exit until that code returns.
   *
   * A worker process that gets SIGINT or SIGTERM finishes its calls and is replaced, so a signal for the whole process
   * group leaves the parent time to close.
   *
   * A `.py` module has only `'processes'`.
   */
  as?: 'threads' | 'processes';
  /** Each worker gets a copy. Threads share any SharedArrayBuffer in it, and processes refuse one. */
  data?: unknown;
  /**
   * How many calls a worker runs at once, of all methods. Default 1. A call keeps its place until its handler or its
   * generator has ended, even if it was cancelled.
   *
   * While calls are short, a few milliseconds' worth are sent ahead, so that no worker waits for the parent. If a
   * worker slows down or dies, those that it has not started are taken back, within about 6 ms while the parent's event
   * loop runs, and none runs twice. A worker that was stopped or busy gets calls again once it answers.
   */
  concurrency?: number;
  /**
   * Milliseconds for which a call that was given up may go on running. Default 1000. The worker is then replaced if its
   * thread is still blocked, or if such calls have all its places. A call that is given up before it starts never runs.
   */
  killAfter?: number;
  /** How many calls may wait for a worker. The next fails with `ERR_OVERLOADED`. Default 131 072. */
  maxQueue?: number;
  /** In place of this process's variables. */
  env?: Readonly<Record<string, string | undefined>>;
  /** Node's flags, in place of this process's. For a `.py` module, Python's. */
  execArgv?: readonly string[];
  /** As for a `Worker`. A process gets V8's flags for them, and there is none for `codeRangeSizeMb`. */
  resourceLimits?: ResourceLimits;
  /** The program that runs processes. By default this `node`, or for a `.py` module `VIRTUAL_ENV`'s Python or `python3`. */
  execPath?: string;
}

export interface SpawnSettings
  extends Required<Pick<SpawnOptions, 'count' | 'concurrency' | 'killAfter' | 'maxQueue'>> {
  readonly kind: WorkerKind;
  readonly source: ModuleSource;
  readonly data: PackedData;
  readonly env: NodeJS.ProcessEnv;
  readonly argv: string[];
  readonly execArgv: string[] | undefined;
  readonly resourceLimits: ResourceLimits;
  readonly execPath: string;
}

const KEYS = [
  ...(['count', 'as', 'data', 'concurrency', 'killAfter', 'maxQueue'] as const),
  ...(['env', 'execArgv', 'resourceLimits', 'execPath'] as const),
];
const LIMITS = ['maxOldGenerationSizeMb', 'maxYoungGenerationSizeMb', 'codeRangeSizeMb', 'stackSizeMb'] as const;

function checkBound(name: string, value: unknown): number {
  return value === Infinity ? value : checkInteger(name, value, 0, LONGEST_TIMEOUT);
}

function checkEnv(env: unknown): NodeJS.ProcessEnv {
  if (typeof env !== 'object' || env === null || Array.isArray(env))
    throw invalidArgument('env', env, 'an object of variables');
  // The worker must find the same addon.
  const entries = Object.entries({ RINGLANE_PREBUILD: process.env.RINGLANE_PREBUILD, ...env });
  return Object.fromEntries(entries.filter(([, value]) => value !== undefined));
}

function checkLimits(limits: ResourceLimits | undefined): ResourceLimits {
  const given = Object.entries(checkOptions(limits, LIMITS)).filter(([, size]) => size !== undefined);
  for (const [name, size] of given)
    if (!(Number.isFinite(size) && size > 0))
      throw invalidArgument(`resourceLimits.${name}`, size, 'megabytes, above 0');
  return Object.fromEntries(given);
}

function activePython(env: NodeJS.ProcessEnv): string {
  const venv = env.VIRTUAL_ENV ?? process.env.VIRTUAL_ENV;
  return venv ? join(venv, 'bin', 'python') : 'python3';
}

export function spawnSettingsOf(module: string | URL, options: SpawnOptions | undefined): SpawnSettings {
  const source = locateModule(module);
  const python = source.path.endsWith('.py');
  const {
    count = usableCpus(),
    as = python ? 'processes' : 'threads',
    concurrency = 1,
    killAfter = 1000,
    maxQueue = 1 << 17,
  } = checkOptions(options, KEYS);
  const { data, env, execArgv, resourceLimits, execPath } = options ?? {};
  checkChoice('as', as, ['threads', 'processes']);
  const lacked = as === 'threads' ? "as: 'threads'" : resourceLimits && 'resourceLimits';
  if (python && lacked)
    throw new RinglaneError('ERR_UNSUPPORTED', `Python's workers are processes, and have no ${lacked}`);
  if (execPath !== undefined && as === 'threads')
    throw invalidArgument('as', as, "'processes' if there is an execPath");
  if (execPath !== undefined && (typeof execPath !== 'string' || execPath === ''))
    throw invalidArgument('execPath', execPath, 'the path of a program');
  const kind = python ? 'python' : as;
  const variables = checkEnv(env === undefined ? process.env : env);
  return {
    source,
    kind,
    count: checkInteger('count', count, 1, 1024),
    concurrency: checkInteger('concurrency', concurrency, 1, 16_384),
    killAfter: checkBound('killAfter', killAfter),
    maxQueue: checkBound('maxQueue', maxQueue),
    data: packData(data, kind),
    env: variables,
    argv: process.argv.slice(2),
    execArgv: execArgv === undefined ? undefined : checkStrings('execArgv', execArgv),
    resourceLimits: checkLimits(resourceLimits),
    execPath: execPath ?? (python ? activePython(variables) : process.execPath),
  };
}
