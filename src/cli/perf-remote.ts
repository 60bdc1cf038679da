import { randomFillSync } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import type { Pair } from './echo.js';

export interface RemoteRow {
  bytes: number;
  /** Mean microseconds for each, awaited one at a time. Only a word has an atomic. */
  get: number;
  put: number;
  fetchAdd: number | null;
}

const WORD_BYTES = 8;

/** Batches double until one takes half of the time, so the earlier ones are the warm-up. */
export async function meanMicros(
  operation: () => Promise<unknown>,
  milliseconds: number,
  agree = async (enough: boolean): Promise<boolean> => enough,
): Promise<number> {
  for (let count = 1; ; count *= 2) {
    const start = performance.now();
    for (let i = 0; i < count; i++) await operation();
    const elapsed = performance.now() - start;
    if (await agree(count > 2 && elapsed > milliseconds / 2)) return (elapsed * 1000) / count;
  }
}

/** Yields a row for a word, and one for each larger size. */
export async function* measureRemote(pair: Pair, sizes: number[], milliseconds: number): AsyncGenerator<RemoteRow> {
  const { runtime, peer } = pair;
  for (const bytes of [WORD_BYTES, ...sizes.filter((size) => size > WORD_BYTES)]) {
    const remote = await peer.attach(await peer.call('expose', String(bytes)));
    const [data, into] = [runtime.alloc(bytes), runtime.alloc(bytes)];
    randomFillSync(data.subarray(0, 1 << 26));
    const put = await meanMicros(() => remote.put(0, data), milliseconds);
    const get = await meanMicros(() => remote.get(0, into), milliseconds);
    if (!into.equals(data)) throw new Error(`${bytes} bytes of remote memory came back changed`);
    const fetchAdd = bytes === WORD_BYTES ? await meanMicros(() => remote.fetchAdd(0, 1n), milliseconds) : null;
    await remote.close();
    yield { bytes, get, put, fetchAdd };
  }
}
