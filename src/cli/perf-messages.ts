import { randomFillSync } from 'node:crypto';
import { createHistogram, performance } from 'node:perf_hooks';
import type { Peer } from '../index.js';
import { type Pair, Tag } from './echo.js';

/** Whether the receiver owns its messages or borrows them, by the name of their rows in `--json`. */
export type Mode = 'messages' | 'borrowed';

export interface MessageRow {
  bytes: number;
  /** Round-trip percentiles, in microseconds. */
  p50: number;
  p99: number;
  p999: number;
  messagesPerSecond: number;
  bytesPerSecond: number;
}

/** Above this, sends are awaited, and ends that own their messages use `alloc()` memory and posted receives. */
const LARGE_BYTES = 64 * 1024;

interface Way {
  readonly data: Buffer;
  /** Resolves to whether the answer was right, which it looks at only if asked to `check`. */
  roundTrip(check: boolean): Promise<boolean>;
  readonly discardTag: number;
  stop?(): void;
}

async function owning({ runtime, peer }: Pair, bytes: number): Promise<Way> {
  const large = bytes > LARGE_BYTES;
  const data = large ? runtime.alloc(bytes) : Buffer.alloc(bytes);
  const sending = { tag: large ? Tag.LargeEcho : Tag.Echo };
  const receiving = large ? { into: runtime.alloc(bytes) } : undefined;
  if (large) await peer.call('expect', String(bytes));
  const roundTrip = async (check: boolean): Promise<boolean> => {
    await peer.send(data, sending);
    const answer = await peer.recv(receiving);
    return !check || answer.data.equals(data);
  };
  return { data, roundTrip, discardTag: large ? Tag.LargeDiscard : Tag.Discard };
}

/** Handlers that borrow take the messages at both ends. The far end does not go back to owning them. */
async function borrowing({ peer }: Pair, bytes: number): Promise<Way> {
  const data = Buffer.alloc(bytes);
  let onAnswer: (answer: Buffer) => void;
  let onFailure: (error: unknown) => void;
  await peer.call('borrow');
  void peer.closed.then((error) => onFailure?.(error ?? new Error('the far end closed the connection')));
  const roundTrip = (check: boolean): Promise<boolean> =>
    new Promise((resolve, reject) => {
      onAnswer = (answer): void => resolve(!check || answer.equals(data));
      onFailure = reject;
      if (!peer.trySend(data, Tag.Echo)) peer.send(data, { tag: Tag.Echo }).catch(reject);
    });
  const stop = peer.onMessage((answer) => onAnswer(answer), { tag: Tag.Echo, borrow: true });
  return { data, roundTrip, discardTag: Tag.Discard, stop };
}

async function roundTrips({ data, roundTrip }: Way, milliseconds: number): Promise<number[]> {
  const histogram = createHistogram();
  const end = performance.now() + milliseconds;
  let now = performance.now();
  do {
    const start = now;
    await roundTrip(false);
    now = performance.now();
    histogram.record(Math.ceil((now - start) * 1e6));
  } while (now < end);
  if (!(await roundTrip(true))) throw new Error(`a message of ${data.length} bytes came back changed`);
  return [50, 99, 99.9].map((percentile) => histogram.percentile(percentile) / 1000);
}

async function rate(peer: Peer, { data, discardTag: tag }: Way, milliseconds: number): Promise<number> {
  const burst = Math.ceil(LARGE_BYTES / (data.length + 64));
  const start = performance.now();
  let count = 0;
  do {
    if (data.length > LARGE_BYTES) await peer.send(data, { tag });
    else for (let i = 0; i < burst; i++) while (!peer.trySend(data, tag)) await peer.drain();
    count += burst;
  } while (performance.now() - start < milliseconds);
  await Promise.all([peer.recv(), peer.send('', { tag: Tag.Mark })]);
  return (count * 1000) / (performance.now() - start);
}

/** Each figure is measured for `spellMs`, after a warm-up of a third of that. */
export async function measureMessages(pair: Pair, mode: Mode, bytes: number, spellMs: number): Promise<MessageRow> {
  const way = await (mode === 'borrowed' ? borrowing : owning)(pair, bytes);
  randomFillSync(way.data.subarray(0, 1 << 26));
  await roundTrips(way, spellMs / 3);
  const [p50, p99, p999] = await roundTrips(way, spellMs);
  await rate(pair.peer, way, spellMs / 3);
  const messagesPerSecond = await rate(pair.peer, way, spellMs);
  way.stop?.();
  return { bytes, p50, p99, p999, messagesPerSecond, bytesPerSecond: messagesPerSecond * bytes };
}
