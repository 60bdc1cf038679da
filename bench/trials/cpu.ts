import { readdirSync, readFileSync } from 'node:fs';

/** Microseconds that these processes' threads have run, from the scheduler's own count. */
export function cpuMicros(...pids: (number | undefined)[]): number {
  let nanoseconds = 0;
  for (const pid of pids) {
    for (const thread of readdirSync(`/proc/${pid}/task`)) {
      nanoseconds += Number.parseInt(readFileSync(`/proc/${pid}/task/${thread}/schedstat`, 'utf8'), 10);
    }
  }
  return nanoseconds / 1000;
}
