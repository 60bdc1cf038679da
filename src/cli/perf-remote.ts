import { randomFillSync } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import type { Peer, Runtime } from '../index.js';

export interface RemoteRow {
  bytes: number;
  /** Mean microseconds for each, awaited one at a time. Only a word has an atomic. */
  get: number;
  put: number;
  fetchAdd: number | null;
}

const WORD_BYTES = 8;

/** After a warm-up of a third as long. */
async function meanMicros(access: () => Promise<unknown>, milliseconds: number): Promise<number> {
  let mean = 0;
  for (const spell of [milliseconds / 3, milliseconds]) {
    const start = performance.now();
    let count = 0;
    // The batches grow, so that reading the clock costs next to nothing.
    for (let batch = 1; count === 0 || performance.now() - start < spell; batch = Math.ceil(count / 8)) {
      for (let i = 0; i < batch; i++) await access();
      count += batch;
    }
    mean = ((performance.now() - start) * 1000) / count;
  }
  return mean;
}

/** Yields a row for a word, and one for each larger size. */
export async function* measureRemote(
  runtime: Runtime,
  peer: Peer,
  sizes: number[],
  milliseconds: number,
): AsyncGenerator<RemoteRow> {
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
