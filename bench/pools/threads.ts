// Bare Workers, each with its MessagePort.
import { isMainThread, parentPort, Worker } from 'node:worker_threads';
import { BATCH, type PoolContender } from './pool.js';
import { compute } from './tasks.js';

const TEXT = 'Z'.repeat(64);

function computeBatch(steps: number): number {
  let sum = 0;
  for (let left = BATCH; left > 0; left--) sum ^= compute(steps);
  return sum;
}

function start(): (message: unknown) => Promise<string> {
  const waiting: ((answer: string) => void)[] = [];
  const worker = new Worker(new URL(import.meta.url)).on('message', (answer) => waiting.shift()?.(answer));
  return (message) => new Promise((resolve) => waiting.push(resolve) && worker.postMessage(message));
}

export const contender: PoolContender =
  async ({ count }) =>
  () => {
    const workers = Array.from({ length: count }, start);
    let turn = 0;
    return { echo: () => workers[turn++ % count](TEXT), compute: (steps) => workers[turn++ % count](steps) };
  };

if (!isMainThread)
  parentPort?.on('message', (task) => parentPort?.postMessage(task === TEXT ? task : computeBatch(task)));
