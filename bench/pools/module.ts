// A module handler, which another runtime of the same thread calls. Under the variant 'function' it is an ordinary handler.
import { createRuntime } from 'ringlane';
import { type PoolContender, TASK } from './pool.js';
import echo from './tasks.js';

export const contender: PoolContender = async ({ variant, count }) => {
  const [server, caller] = [await createRuntime(), await createRuntime()];
  const peer = await caller.connect((await server.listen()).address);
  return () => {
    server.handle(
      'echo',
      variant === 'function' ? echo : { module: new URL('tasks.js', import.meta.url), threads: count },
    );
    return { echo: () => peer.call('echo', TASK) };
  };
};
