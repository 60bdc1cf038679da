// The older design: a queue under a mutex, and a pipe to wake its consumer. A consumer takes all that is queued under
// one lock. By default a producer writes to the pipe only when the queue was empty; as 'every', it always does.
import { execFileSync } from 'node:child_process';
import { once } from 'node:events';
import { mkdtempSync, openSync, readSync, rmSync, writeSync } from 'node:fs';
import { Socket } from 'node:net';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { isMainThread, Worker, workerData } from 'node:worker_threads';
import { DESCRIPTOR_WORDS, type Start } from './queue.js';

const CAPACITY = 1 << 15;
const [LOCK, LENGTH, FIRST] = [0, 1, 32];
const [FREE, HELD, CONTENDED] = [0, 1, 2];
const BYTE = Buffer.alloc(1);

interface Shared {
  words: Int32Array;
  pipe: number;
}

/** The futex mutex that pthreads has: no system call unless there is contention. */
function lock(words: Int32Array): void {
  if (Atomics.compareExchange(words, LOCK, FREE, HELD) === FREE) return;
  while (Atomics.exchange(words, LOCK, CONTENDED) !== FREE) Atomics.wait(words, LOCK, CONTENDED);
}

function unlock(words: Int32Array): void {
  if (Atomics.exchange(words, LOCK, FREE) === CONTENDED) Atomics.notify(words, LOCK, 1);
}

function push({ words, pipe }: Shared, number: number, always: boolean): void {
  lock(words);
  const length = words[LENGTH]++;
  words[FIRST + length * DESCRIPTOR_WORDS] = number;
  unlock(words);
  if (always || length === 0) writeSync(pipe, BYTE);
}

function takeAll({ words }: Shared, own: Int32Array, visit: (number: number) => void): void {
  lock(words);
  const length = words[LENGTH];
  own.set(words.subarray(FIRST, FIRST + length * DESCRIPTOR_WORDS));
  words[LENGTH] = 0;
  unlock(words);
  for (let i = 0; i < length; i++) visit(own[i * DESCRIPTOR_WORDS]);
}

function makeShared(): Shared {
  const directory = mkdtempSync(join(tmpdir(), 'ringlane-bench-'));
  execFileSync('mkfifo', [join(directory, 'pipe')]);
  const pipe = openSync(join(directory, 'pipe'), 'r+');
  rmSync(directory, { recursive: true });
  return { words: new Int32Array(new SharedArrayBuffer(4 * (FIRST + CAPACITY * DESCRIPTOR_WORDS))), pipe };
}

const own = new Int32Array(CAPACITY * DESCRIPTOR_WORDS);

export const start: Start = async (onEcho, variant) => {
  const [there, back, always] = [makeShared(), makeShared(), variant === 'every'];
  await once(new Worker(new URL(import.meta.url), { workerData: { there, back, always } }), 'online');
  new Socket({ fd: back.pipe, writable: false }).on('data', () => takeAll(back, own, onEcho));
  // The thread is in a blocking read, which exit would wait for.
  process.on('exit', () => push(there, -1, true));
  return { submit: (number: number) => push(there, number, always) };
};

if (!isMainThread) {
  const { there, back, always } = workerData as { there: Shared; back: Shared; always: boolean };
  const echo = (number: number): void => (number < 0 ? process.exit() : push(back, number, always));
  for (const bytes = Buffer.alloc(CAPACITY); readSync(there.pipe, bytes) > 0; ) takeAll(there, own, echo);
}
