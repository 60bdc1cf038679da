import { Piscina } from 'piscina';
import { FRAME_BYTES, type PoolContender, TASK } from './pool.js';

const TASKS = new URL('tasks.js', import.meta.url).href;
/** A string is cloned faster than a Buffer. */
const TEXT = TASK.toString();

/** Under the variant 'bytes' its task is a Buffer of its own, as a module handler's is. */
export const contender: PoolContender =
  async ({ variant, count, inFlight }) =>
  () => {
    const threads = { minThreads: count, maxThreads: count };
    const concurrentTasksPerWorker = Math.ceil(inFlight / count);
    const pool = new Piscina({ filename: TASKS, ...threads, concurrentTasksPerWorker, recordTiming: false });
    let frame = new ArrayBuffer(FRAME_BYTES);
    return {
      echo: () => pool.run(variant === 'bytes' ? TASK : TEXT),
      user: (query) => pool.run(query, { name: 'user' }),
      compute: (steps) => pool.run(steps, { name: 'compute' }),
      async frame(first: number): Promise<number> {
        new Uint8Array(frame)[0] = first;
        frame = await pool.run(frame, { filename: import.meta.url, name: 'bump', transferList: [frame] as never });
        return new Uint8Array(frame)[0];
      },
    };
  };

export function bump(frame: ArrayBuffer): unknown {
  new Uint8Array(frame)[0]++;
  return Piscina.move(frame as never);
}
