// Starting and ending the thread or the process that a worker runs in.
import type * as Children from 'node:child_process';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { addon, type Descriptor } from '../addon/addon.js';
import { unlessItThrows } from '../base/errors.js';
import { entryPath, ownPackage, requireFromPackage } from '../base/package.js';
import { compileForWorker } from './bundle.js';
import type { PackedData } from './data.js';
import type { SpawnSettings } from './options.js';

/** A thread's `workerData`. */
export interface ThreadData {
  readonly parcel: number;
  readonly data: PackedData;
}

/** How a worker has ended, as Node tells it. */
export interface Exit {
  readonly error?: unknown;
  readonly signal?: string | null;
  readonly exitCode?: number | null;
}

/** Neither kind keeps the parent alive. */
export interface Launched {
  readonly pid: number | undefined;
  kill(): void;
}

/** These are about the parent's own script, or take a port. Each of the first kind has a value. */
const SCRIPT_FLAGS =
  /^(-e|-p|-pe|--eval|--print|--input-type|--inspect-port|--watch-path|--test-[a-z-]*(pattern|reporter|destination))$/;
const PARENT_FLAGS = /^(-i|--interactive|--inspect.*|--watch.*|--test.*|--(eval|print|input-type)=.*)$/s;

let codeCache: Uint8Array | undefined;

function inheritedFlags(): string[] {
  const flags = [...process.execArgv];
  const kept: string[] = [];
  for (let flag = flags.shift(); flag !== undefined; flag = flags.shift()) {
    if (!SCRIPT_FLAGS.test(flag) && !PARENT_FLAGS.test(flag)) kept.push(flag);
    // As in `-p -e code`.
    else if (SCRIPT_FLAGS.test(flag) && !SCRIPT_FLAGS.test(flags[0])) flags.shift();
  }
  return kept;
}

function limitFlags({ resourceLimits }: SpawnSettings): string[] {
  const { maxOldGenerationSizeMb: old, maxYoungGenerationSizeMb: young, stackSizeMb: stack } = resourceLimits;
  // V8's young generation is three semi-spaces, and its stack is in KiB.
  const sizes = {
    'max-old-space-size': old,
    'max-semi-space-size': young && young / 3,
    'stack-size': stack && stack * 1024,
  };
  return Object.entries(sizes).flatMap(([flag, size]) => (size ? `--${flag}=${Math.ceil(size)}` : []));
}

function launchThread(
  settings: SpawnSettings,
  name: string,
  parcel: Descriptor,
  onExit: (exit: Exit) => void,
): Launched {
  const { data, env, argv, resourceLimits } = settings;
  // A thread inherits flags that it could not be given, so they are only listed where one must be left out.
  const execArgv =
    settings.execArgv ??
    (process.execArgv.some((flag) => flag.startsWith('--input-type')) ? inheritedFlags() : undefined);
  const workerData: ThreadData = { parcel: parcel.fd, data };
  const thread = new Worker(entryPath('worker.cjs'), {
    name: `ringlane ${name}`,
    workerData,
    env,
    argv,
    execArgv,
    resourceLimits,
  });
  let error: unknown;
  thread.on('error', (thrown) => (error = thrown));
  thread.on('exit', (exitCode) => {
    // Not before, or the thread might take another file with the same number.
    addon().release(parcel.handle);
    onExit({ error, exitCode });
  });
  thread.unref();
  // The first is made while that thread boots. One that does not find it in time compiles for itself.
  codeCache ??= unlessItThrows(() => new Uint8Array(compileForWorker(entryPath('worker-core.cjs')).createCachedData()));
  thread.postMessage(codeCache);
  return {
    pid: process.pid,
    kill(): void {
      void thread.terminate();
      // `terminate` has made it keep the parent alive, which one that is stuck in native code would do for ever.
      thread.unref();
    },
  };
}

/** What comes between a process's program and its parent's arguments. Python's output is not buffered, so none is lost. */
function flagsAndScript(settings: SpawnSettings): string[] {
  const { kind, execArgv } = settings;
  return kind === 'python'
    ? ['-u', ...(execArgv ?? []), join(ownPackage().root, 'python', 'launch_worker.py')]
    : [...(execArgv ?? inheritedFlags()), ...limitFlags(settings), entryPath('worker.cjs')];
}

function launchProcess(settings: SpawnSettings, parcel: Descriptor, onExit: (exit: Exit) => void): Launched {
  const { spawn } = requireFromPackage('node:child_process') as typeof Children;
  const { socketPair, killOnHangup, reaperOf, release } = addon();
  const { execPath, env, argv } = settings;
  const [lifeline, theirs] = socketPair();
  try {
    // See Inherited.
    const stdio: Children.StdioOptions = ['ignore', 'inherit', 'inherit', parcel.fd, theirs.fd];
    const child = spawn(execPath, [...flagsAndScript(settings), ...argv], {
      env,
      stdio,
    });
    const reaper = child.pid === undefined ? undefined : reaperOf(child.pid);
    const end = (exit: Exit): void => {
      if (reaper) release(reaper);
      release(lifeline.handle);
      onExit(exit);
    };
    child.on('error', (error) => end({ error }));
    child.on('exit', (exitCode, signal) => end({ exitCode, signal }));
    child.unref();
    if (child.pid !== undefined) killOnHangup(theirs.fd, child.pid);
    return { pid: child.pid, kill: () => release(lifeline.handle) };
  } finally {
    for (const { handle } of [parcel, theirs]) release(handle);
  }
}

/** It takes over `parcel`, unless it throws. */
export function launch(
  settings: SpawnSettings,
  name: string,
  parcel: Descriptor,
  onExit: (exit: Exit) => void,
): Launched {
  return settings.kind === 'threads'
    ? launchThread(settings, name, parcel, onExit)
    : launchProcess(settings, parcel, onExit);
}
