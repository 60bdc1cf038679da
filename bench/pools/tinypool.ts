import { Tinypool } from 'tinypool';
import { type PoolContender, TASK } from './pool.js';

const TEXT = TASK.toString();

export const contender: PoolContender =
  async ({ count, inFlight }) =>
  () => {
    const pool = new Tinypool({
      filename: new URL('tasks.js', import.meta.url).href,
      ...{ minThreads: count, maxThreads: count, concurrentTasksPerWorker: Math.ceil(inFlight / count) },
    });
    return {
      echo: () => pool.run(TEXT),
      user: (query) => pool.run(query, { name: 'user' }),
      compute: (steps) => pool.run(steps, { name: 'compute' }),
    };
  };
