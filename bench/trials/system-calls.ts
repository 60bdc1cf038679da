import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';

/**
 * System calls for each of the things that `work` counts, over all this process's threads. A tracepoint counts them,
 * since strace would slow each one enough to change how they batch. NaN where perf may not use tracepoints.
 */
export async function countSystemCalls(work: () => Promise<number>): Promise<number> {
  const perf = spawn('perf', ['stat', '-x,', '-e', 'raw_syscalls:sys_enter', '-p', String(process.pid)]);
  await once(perf, 'spawn');
  const output = text(perf.stderr);
  await sleep(300);
  const count = await work();
  perf.kill('SIGINT');
  return Number(/^(\d+),/m.exec(await output)?.[1]) / count;
}
