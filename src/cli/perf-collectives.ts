import { performance } from 'node:perf_hooks';
import type { Algorithm, Group } from '../index.js';

export interface CollectiveRow {
  collective: string;
  /** What each rank contributes. */
  bytes: number;
  /** Mean microseconds for one, at rank 0. A barrier has no choice of algorithm, and gives `tree` the same. */
  auto: number;
  tree: number;
  ring: number | null;
}

/** Ranks must agree on how many to run, so they run batches that double, and rank 0 says when to stop. */
async function meanMicros(group: Group, operation: () => Promise<unknown>, milliseconds: number): Promise<number> {
  for (let count = 1; ; count *= 2) {
    const start = performance.now();
    for (let i = 0; i < count; i++) await operation();
    const elapsed = performance.now() - start;
    const [enough] = await group.broadcast(Uint8Array.of(Number(count > 2 && elapsed > milliseconds / 2)));
    if (enough) return (elapsed * 1000) / count;
  }
}

export async function* measureCollectives(group: Group, milliseconds: number): AsyncGenerator<CollectiveRow> {
  const row = async (
    collective: string,
    bytes: number,
    operation: (algorithm: Algorithm) => Promise<unknown>,
  ): Promise<CollectiveRow> => {
    const time = (algorithm: Algorithm): Promise<number> => meanMicros(group, () => operation(algorithm), milliseconds);
    const auto = await time('auto');
    if (bytes === 0) return { collective, bytes, auto, tree: auto, ring: null };
    return { collective, bytes, auto, tree: await time('tree'), ring: await time('ring') };
  };
  // Not reported: V8 is still compiling.
  await meanMicros(group, () => group.barrier(), 5 * milliseconds);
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
