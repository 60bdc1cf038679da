import { randomFillSync } from 'node:crypto';
import { createHistogram, performance } from 'node:perf_hooks';
import type { Peer, Runtime } from '../index.js';
import { Tag } from './echo.js';

export interface MessageRow {
  bytes: number;
  /** Round-trip percentiles, in microseconds. */
  p50: number;
  p99: number;
  p999: number;
  messagesPerSecond: number;
  bytesPerSecond: number;
}

/** Above this, both ends use `alloc()` memory and posted receives. */
const LARGE_BYTES = 64 * 1024;

async function roundTrips(peer: Peer, data: Buffer, into: Buffer | undefined, milliseconds: number): Promise<number[]> {
  const histogram = createHistogram();
  const sending = { tag: into ? Tag.LargeEcho : Tag.Echo };
  const receiving = into && { into };
  const end = performance.now() + milliseconds;
  let answer: Buffer;
  let now = performance.now();
  do {
    const start = now;
    await peer.send(data, sending);
    answer = (await peer.recv(receiving)).data;
    now = performance.now();
    histogram.record(Math.ceil((now - start) * 1e6));
  } while (now < end);
  if (!answer.equals(data)) throw new Error(`a message of ${data.length} bytes came back changed`);
  return [50, 99, 99.9].map((percentile) => histogram.percentile(percentile) / 1000);
}

async function rate(peer: Peer, data: Buffer, milliseconds: number): Promise<number> {
  const burst = Math.ceil(LARGE_BYTES / (data.length + 64));
  const start = performance.now();
  let count = 0;
  do {
    if (data.length > LARGE_BYTES) await peer.send(data, { tag: Tag.LargeDiscard });
    else for (let i = 0; i < burst; i++) while (!peer.trySend(data, Tag.Discard)) await peer.drain();
    count += burst;
  } while (performance.now() - start < milliseconds);
  await peer.send('', { tag: Tag.Mark });
  await peer.recv();
  return (count * 1000) / (performance.now() - start);
}

/** Each figure is measured for `milliseconds`, after a warm-up of a third of that. */
export async function measureMessages(
  runtime: Runtime,
  peer: Peer,
  bytes: number,
  milliseconds: number,
): Promise<MessageRow> {
  const large = bytes > LARGE_BYTES;
  const data = large ? runtime.alloc(bytes) : Buffer.alloc(bytes);
  const into = large ? runtime.alloc(bytes) : undefined;
  randomFillSync(data.subarray(0, 1 << 26));
  if (large) await peer.call('expect', String(bytes));
  await roundTrips(peer, data, into, milliseconds / 3);
  const [p50, p99, p999] = await roundTrips(peer, data, into, milliseconds);
  await rate(peer, data, milliseconds / 3);
  const messagesPerSecond = await rate(peer, data, milliseconds);
  return { bytes, p50, p99, p999, messagesPerSecond, bytesPerSecond: messagesPerSecond * bytes };
}
