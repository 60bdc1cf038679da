// One rank of a job: how much of a large allreduce is still to do after JavaScript has been blocked.
import { performance } from 'node:perf_hooks';
import { createRuntime } from 'ringlane';
import { checkTransport, parameters } from './trial.js';

const BYTES = 24 << 20;
const BLOCKED_MS = 2000;

const { shared, transport } = parameters<{ shared: boolean; transport: 'auto' | 'tcp' }>();
const runtime = await createRuntime({ transport });
const group = await runtime.join();
const [array, into] = [0, 1].map(() => new Float64Array(shared ? runtime.alloc(BYTES).buffer : new ArrayBuffer(BYTES)));

/** Returns when it ended. It stands apart, because V8 takes milliseconds to leave a loop that it has compiled in place. */
function computeUntil(end: number): number {
  for (let now = 0; ; now = performance.now()) if (now >= end) return performance.now();
}

/** The slowest rank's milliseconds in the call itself, and in awaiting it after the computation. */
async function measure(blockedMs: number): Promise<Float64Array> {
  array.fill(group.rank + 1);
  into.fill(0);
  await group.barrier();
  const start = performance.now();
  const summing = group.allreduce(array, 'sum', { into });
  const called = performance.now();
  const resumed = computeUntil(called + blockedMs);
  await summing;
  const times = Float64Array.of(called - start, performance.now() - resumed);
  if (into.some((sum) => sum !== (group.size * (group.size + 1)) / 2)) throw new Error('allreduce gave a wrong sum');
  return group.allreduce(times, 'max');
}

async function medians(count: number, blockedMs: number): Promise<number[]> {
  const rounds: Float64Array[] = [];
  while (rounds.length < count) rounds.push(await measure(blockedMs));
  return [0, 1].map((part) => rounds.map((times) => times[part]).sort((a, b) => a - b)[count >> 1]);
}

const whole = (await medians(21, 0)).reduce((call, rest) => call + rest);
const [call, left] = await medians(3, BLOCKED_MS);
for (const link of group.stats().links) checkTransport(link, { transport });
if (group.rank === 0) console.log(JSON.stringify({ whole, call, left, percent: (100 * left) / whole }));
