// One rank of a job: how much of a large allreduce is still to do after JavaScript has been blocked.
import { performance } from 'node:perf_hooks';
import { createRuntime } from 'ringlane';
import { parameters } from './trial.js';

const BYTES = 24 << 20;
const BLOCKED_MS = 2000;

const runtime = await createRuntime();
const group = await runtime.join();
const { shared } = parameters<{ shared: boolean }>();
const [array, into] = [0, 1].map(() => new Float64Array(shared ? runtime.alloc(BYTES).buffer : new ArrayBuffer(BYTES)));

/** The slowest rank's time in the call itself, and in awaiting it after the computation. */
async function millisecondsLeft(blockedMs: number): Promise<number> {
  array.fill(group.rank + 1);
  into.fill(0);
  await group.barrier();
  const start = performance.now();
  const summing = group.allreduce(array, 'sum', { into });
  const called = performance.now();
  let resumed = called;
  while (resumed - called < blockedMs) resumed = performance.now();
  await summing;
  const left = performance.now() - resumed + (called - start);
  if (into.some((sum) => sum !== (group.size * (group.size + 1)) / 2)) throw new Error('allreduce gave a wrong sum');
  return group.allreduce(left, 'max');
}

const alone: number[] = [];
while (alone.length < 21) alone.push(await millisecondsLeft(0));
const whole = alone.sort((a, b) => a - b)[10];
const left = await millisecondsLeft(BLOCKED_MS);
if (group.rank === 0) console.log(JSON.stringify({ whole, left, percent: (100 * left) / whole }));
