import { fork } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { messageOf } from '../base/errors.js';
import { entryPath } from '../base/package.js';

export const FORWARDED = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT', 'SIGUSR2'] as const;

/** Signals a process group, if any of it is left. */
export function signalGroup(leader: number, signal: NodeJS.Signals): void {
  try {
    process.kill(-leader, signal);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ESRCH') throw error;
  }
}

/** As a shell gives it. */
export function exitCodeOf(code: number | null, signal: NodeJS.Signals | null): number {
  return signal ? 128 + constants.signals[signal] : (code as number);
}

export interface LaunchOptions {
  /** Whether the other ranks go on when one fails. */
  readonly keepGoing?: boolean;
  /** Takes the standard output, whose lines start with their rank. */
  readonly onLine?: (line: string) => void;
}

function makeDirectory(): string {
  try {
    return mkdtempSync(join(tmpdir(), 'ringlane-'));
  } catch (cause) {
    throw new Error(`the ranks need a directory to meet in; set TMPDIR to a writable one (${messageOf(cause)})`);
  }
}

/** Runs `node ...args` as each rank of a job. Resolves to the exit code of the first that fails, or 0. */
export async function launch(
  size: number,
  args: string[],
  { keepGoing = false, onLine }: LaunchOptions,
): Promise<number> {
  const directory = makeDirectory();
  const leader = fork(entryPath('leader.js'), [directory, String(size), String(keepGoing), ...args], {
    detached: true,
    execArgv: [],
    stdio: ['inherit', onLine ? 'pipe' : 'inherit', 'inherit', 'ipc'],
  });
  if (onLine && leader.stdout) createInterface({ input: leader.stdout }).on('line', onLine);
  // With a callback, a signal that comes too late for the leader is no error.
  const forward = (signal: NodeJS.Signals): boolean => leader.send(signal, () => {});
  for (const signal of FORWARDED) process.on(signal, forward);
  try {
    const [code, signal] = await once(leader, 'close');
    signalGroup(leader.pid as number, 'SIGKILL');
    return exitCodeOf(code, signal);
  } finally {
    for (const signal of FORWARDED) process.off(signal, forward);
    rmSync(directory, { recursive: true, force: true });
  }
}
