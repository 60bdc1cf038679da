import { createRuntime } from 'ringlane';
import { FRAME_BYTES, type PoolContender, TASK } from './pool.js';
import { Users } from './ringlane-worker.js';

/** Its variants are 'processes' and 'blocking'. All else is as by default. */
export const contender: PoolContender = async ({ variant, count }) => {
  const runtime = await createRuntime();
  return () => {
    const as = variant === 'processes' ? variant : 'threads';
    const workers = runtime.spawn(new URL('ringlane-worker.js', import.meta.url), { count, as });
    const number = Buffer.alloc(4);
    const users = workers.use(Users);
    return {
      echo: variant === 'blocking' ? () => workers.callSync('echo', TASK) : () => workers.call('echo', TASK),
      user: (query) => users.get(query),
      compute(steps: number): Promise<unknown> {
        number.writeInt32LE(steps);
        return workers.call('compute', number);
      },
      async frame(first: number): Promise<number> {
        const frame = await runtime.loan(FRAME_BYTES);
        frame.data[0] = first;
        const { data, release } = await workers.call('bump', frame, { borrow: true });
        const [bumped] = data;
        release();
        return bumped;
      },
    };
  };
};
