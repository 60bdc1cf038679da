// Tasks for a pool of workers, or what it costs to start one.
import { createHistogram, performance } from 'node:perf_hooks';
import { setTimeout } from 'node:timers/promises';
import type { Pool, PoolContender, PoolSpec } from '../pools/pool.js';
import { parameters, percentiles, report, type Sample, WARM_UP_MS } from './trial.js';

export interface PoolTrial extends PoolSpec {
  readonly contender: string;
  readonly task: keyof Pool | 'start' | 'memory';
  readonly milliseconds: number;
  readonly warmUp?: number;
  /** Of one `compute`, and how many tasks that stands for. */
  readonly steps?: number;
  readonly batch?: number;
}

const spec = parameters<PoolTrial>();
const { contender }: { contender: PoolContender } = await import(`../pools/${spec.contender}.js`);
const start = await contender(spec);
const THREADS_WEIGHED = 8;

function taskOf(pool: Required<Pool>): [run: (id: number) => unknown, isRight: (answer: never, id: number) => boolean] {
  const { task, steps = 0 } = spec;
  if (task === 'user') return [(id) => pool.user({ id }), (user: { id: number }, id) => user.id === id];
  if (task === 'frame') return [(id) => pool.frame(id & 127), (first: number, id) => first === (id & 127) + 1];
  if (task === 'compute') return [() => pool.compute(steps), (answer: unknown) => answer !== undefined];
  return [pool.echo, (data: { length: number }) => data.length === 64];
}

async function load(pool: Required<Pool>, milliseconds: number): Promise<Sample> {
  const [run, isRight] = taskOf(pool);
  const histogram = createHistogram();
  const begin = performance.now();
  let [count, over] = [0, false];
  const lane = async (): Promise<void> => {
    while (!over) {
      const id = count++;
      const timed = spec.inFlight === 1 || id % 64 === 0;
      const sent = timed ? performance.now() : 0;
      const given = run(id);
      const answer = given instanceof Promise ? await given : given;
      if (timed) {
        const time = performance.now();
        histogram.record(Math.ceil((time - sent) * 1e6));
        over ||= time > begin + milliseconds;
      }
      if (!isRight(answer as never, id)) throw new Error('an answer is wrong');
      over ||= spec.batch !== undefined && performance.now() > begin + milliseconds;
    }
  };
  await Promise.all(Array.from({ length: spec.inFlight }, lane));
  return { perSecond: (count * (spec.batch ?? 1) * 1000) / (performance.now() - begin), ...percentiles(histogram) };
}

async function measure(): Promise<Sample> {
  const begin = performance.now();
  const pool = start() as Required<Pool>;
  await pool.echo();
  if (spec.task === 'start') return { milliseconds: performance.now() - begin };
  if (spec.task === 'memory') {
    await setTimeout(500);
    const before = process.memoryUsage.rss();
    for (let left = THREADS_WEIGHED; left > 0; left--) await start().echo();
    await setTimeout(500);
    return { megabytes: (process.memoryUsage.rss() - before) / THREADS_WEIGHED / 1e6 };
  }
  for (let i = 0; i < 4; i++) await load(pool, (spec.warmUp ?? WARM_UP_MS) / 4);
  return load(pool, spec.milliseconds);
}

report(await measure());
