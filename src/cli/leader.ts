// Starts the ranks of a job, and exits with the code of the first that fails. Arguments: directory, size, whether to
// keep going, and Node's own.
//
// It leads the session and the process group that they and their children are in, and it outlives a launcher that gets
// SIGKILL, to end them. A session for each rank would halve the speed of a job with more ranks than cores, because
// Linux may schedule each session by itself, and a yield then passes to no other rank.
import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { exitCodeOf, FORWARDED, signalGroup } from './launch.js';

/** How long the others have to say why they fail, and then to stop. */
const REPORT_MS = 200;
const STOP_MS = 3000;

const [directory, size, keepGoing, ...args] = process.argv.slice(2);
const running = new Set<ChildProcess>();

function signalAll(signal: NodeJS.Signals): void {
  signalGroup(process.pid, signal);
}

function endAll(): void {
  rmSync(directory, { recursive: true, force: true });
  signalAll('SIGKILL');
}

function fail(rank: number, how: string, code: number, started: boolean = true): void {
  const goesOn = keepGoing === 'true' && started;
  if (process.exitCode && !goesOn) return;
  process.exitCode ||= code;
  const sequel = goesOn ? '; the others go on' : '; stopping the others';
  console.error(`ringlane: rank ${rank} ${how}${running.size > 0 ? sequel : ''}`);
  if (goesOn) return;
  setTimeout(signalAll, REPORT_MS, 'SIGTERM').unref();
  setTimeout(() => [...running].map((child) => child.kill('SIGKILL')), STOP_MS).unref();
}

function start(rank: number): Promise<unknown> {
  const job = {
    RINGLANE_SIZE: size,
    RINGLANE_RENDEZVOUS_DIR: directory,
    RINGLANE_HOST: '127.0.0.1',
    RINGLANE_ROOT: '',
  };
  const child = spawn(process.execPath, args, {
    stdio: [rank === 0 ? 'inherit' : 'ignore', 'pipe', 'pipe'],
    env: { ...process.env, ...job, RINGLANE_RANK: String(rank) },
  });
  if (child.pid === undefined) {
    return once(child, 'error').then(([error]) => fail(rank, `did not start: ${error.message}`, 1, false));
  }
  running.add(child);
  for (const stream of ['stdout', 'stderr'] as const) {
    // As Latin-1, whatever bytes a rank wrote pass through unchanged.
    const input = child[stream]?.setEncoding('latin1') as NodeJS.ReadableStream;
    const label = (line: string): boolean => process[stream].write(`[${rank}] ${line}\n`, 'latin1');
    createInterface({ input, crlfDelay: Infinity }).on('line', label);
  }
  child.on('exit', (code, signal) => {
    running.delete(child);
    // What a rank has started holds its output open, and a daemon may do so for ever.
    if (running.size === 0) signalAll('SIGTERM');
    setTimeout(() => [child.stdout, child.stderr].map((stream) => stream?.destroy()), STOP_MS).unref();
    if (code !== 0)
      fail(rank, signal ? `was killed by ${signal}` : `exited with code ${code}`, exitCodeOf(code, signal));
  });
  return once(child, 'close');
}

for (const signal of FORWARDED) process.on(signal, () => {});
process.on('message', signalAll).on('disconnect', endAll).channel?.unref();
// As in `ringlane run ... | head`.
process.stdout.on('error', () => process.exit(141));
if (!process.connected) endAll();
await Promise.all(Array.from({ length: Number(size) }, (_, rank) => start(rank)));
