// A module handler in another process. Under the variant 'function' it is an ordinary handler.
import { createRuntime, type WorkerSetup } from 'ringlane';
import { type PoolContender, TASK } from './pool.js';
import echo from './tasks.js';

const serve: WorkerSetup = (runtime, { data }) =>
  runtime.handle('echo', data === 'function' ? echo : { module: new URL('tasks.js', import.meta.url), threads: 1 });
export default serve;

export const contender: PoolContender = async ({ variant }) => {
  const runtime = await createRuntime();
  return () => {
    const server = runtime.spawn(import.meta.url, { as: 'processes', count: 1, data: variant });
    return { echo: () => server.call('echo', TASK) };
  };
};
