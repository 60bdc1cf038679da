import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync } from 'node:fs';
import { constants, tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import { signalGroup } from './signal.js';

/** `line` holds the bytes as Latin-1, so that whatever a rank wrote passes through unchanged. */
export type Output = (rank: number, line: string, stream: 'stdout' | 'stderr') => void;

const FORWARDED = ['SIGINT', 'SIGTERM', 'SIGHUP', 'SIGQUIT', 'SIGUSR2'] as const;
/** How long the others have to say why they fail, and then to stop. */
const REPORT_MS = 200;
const STOP_MS = 3000;

/** Runs `node ...args` as each rank of a job. Resolves to the exit code of the first that fails, or 0. */
export async function launch(size: number, args: string[], output: Output): Promise<number> {
  const directory = mkdtempSync(join(tmpdir(), 'ringlane-'));
  const janitor = spawn(process.execPath, [fileURLToPath(new URL('janitor.js', import.meta.url)), directory], {
    detached: true,
    stdio: ['pipe', 'ignore', 'ignore'],
    env: {},
  });
  const running = new Set<number>();
  const signalAll = (signal: NodeJS.Signals): void => {
    for (const pid of running) signalGroup(pid, signal);
  };
  let exitCode = 0;
  const fail = (rank: number, how: string, code: number): void => {
    if (exitCode !== 0) return;
    exitCode = code;
    console.error(`ringlane: rank ${rank} ${how}${running.size > 0 ? '; stopping the others' : ''}`);
    setTimeout(signalAll, REPORT_MS, 'SIGTERM').unref();
    setTimeout(signalAll, STOP_MS, 'SIGKILL').unref();
  };

  const watch = (child: ChildProcess, rank: number): Promise<unknown> => {
    const { pid } = child;
    if (pid === undefined)
      return once(child, 'error').then(([error]) => fail(rank, `did not start: ${error.message}`, 1));
    running.add(pid);
    janitor.stdin.write(`${pid}\n`);
    for (const stream of ['stdout', 'stderr'] as const) {
      const input = child[stream]?.setEncoding('latin1') as NodeJS.ReadableStream;
      createInterface({ input, crlfDelay: Infinity }).on('line', (line) => output(rank, line, stream));
    }
    child.on('exit', (code, signal) => {
      running.delete(pid);
      signalGroup(pid, 'SIGKILL');
      janitor.stdin.write(`${-pid}\n`);
      // A daemon that the rank started in a session of its own may hold these open for ever.
      setTimeout(() => [child.stdout, child.stderr].map((stream) => stream?.destroy()), STOP_MS).unref();
      if (signal) fail(rank, `was killed by ${signal}`, 128 + constants.signals[signal]);
      else if (code) fail(rank, `exited with code ${code}`, code);
    });
    return once(child, 'close');
  };

  for (const signal of FORWARDED) process.on(signal, signalAll);
  const job = {
    RINGLANE_SIZE: String(size),
    RINGLANE_RENDEZVOUS_DIR: directory,
    RINGLANE_HOST: '127.0.0.1',
    RINGLANE_ROOT: '',
  };
  const ranks = Array.from({ length: size }, (_, rank) => {
    // Each rank leads a process group, so that what it starts ends with it.
    const child = spawn(process.execPath, args, {
      detached: true,
      stdio: [rank === 0 ? 'inherit' : 'ignore', 'pipe', 'pipe'],
      env: { ...process.env, ...job, RINGLANE_RANK: String(rank) },
    });
    return watch(child, rank);
  });
  await Promise.all(ranks);
  for (const signal of FORWARDED) process.off(signal, signalAll);
  janitor.stdin.end();
  await once(janitor, 'exit');
  return exitCode;
}
