import type { Algorithm, Group } from '../index.js';
import { meanMicros } from './perf-remote.js';

export interface CollectiveRow {
  collective: string;
  /** What each rank contributes. */
  bytes: number;
  /** Mean microseconds for one, at rank 0. A barrier has no choice of algorithm, and gives `tree` the same. */
  auto: number;
  tree: number;
  ring: number | null;
}

type Operation = (algorithm: Algorithm) => Promise<unknown>;

export async function* measureCollectives(group: Group, milliseconds: number): AsyncGenerator<CollectiveRow> {
  // Ranks must agree on how many to run, so rank 0 says when to stop.
  const agree = async (enough: boolean): Promise<boolean> => (await group.broadcast(Uint8Array.of(+enough)))[0] === 1;
  const row = async (collective: string, bytes: number, run: Operation): Promise<CollectiveRow> => {
    const time = (algorithm: Algorithm): Promise<number> => meanMicros(() => run(algorithm), milliseconds, agree);
    const auto = await time('auto');
    if (bytes === 0) return { collective, bytes, auto, tree: auto, ring: null };
    return { collective, bytes, auto, tree: await time('tree'), ring: await time('ring') };
  };
  // Not reported: V8 is still compiling.
  await meanMicros(() => group.barrier(), 5 * milliseconds, agree);
  yield await row('barrier', 0, () => group.barrier());
  for (const bytes of [1 << 10, 1 << 20]) {
    const data = Buffer.alloc(bytes, group.rank);
    const array = new Float64Array(bytes / 8).fill(1);
    const into = new Float64Array(bytes / 8);
    yield await row('allgather', bytes, (algorithm) => group.allgather(data, { algorithm }));
    yield await row('broadcast', bytes, (algorithm) => group.broadcast(data, { algorithm }));
    yield await row('allreduce', bytes, (algorithm) => group.allreduce(array, 'sum', { into, algorithm }));
    if (into.some((sum) => sum !== group.size)) throw new Error('allreduce gave a wrong sum');
  }
}
