// What tests use. A function that runs in a child process finds all of these as globals, under the same names.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readdirSync, readFileSync, readSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { runInNewContext } from 'node:vm';
import * as bundle from 'ringlane';
import { addon } from '../../dist/src/addon/addon.js';

export { assert, once, sleep };

let ringlane = bundle;

export function createRuntime(...args) {
  return ringlane.createRuntime(...args);
}

export const { defineService } = bundle;

/** A module for a test to patch. From now on this process makes its runtimes of those modules, and not of the bundle. */
export async function internal(path) {
  ringlane = await import('../../dist/src/index.js');
  return import(`../../dist/src/${path}.js`);
}

export const KiB = 1024;
export const MiB = 1024 * KiB;

/** Bytes that differ for each seed, and whose period is prime, so that a misplaced piece shows. */
export function pattern(length, seed = 0) {
  const period = Buffer.from(Array.from({ length: 251 }, (_, i) => (i * 7 + seed * 13 + (seed >> 8)) & 255));
  return length === 0 ? Buffer.alloc(0) : Buffer.allocUnsafeSlow(length).fill(period);
}

export function assertPattern(data, length, seed = 0) {
  assert.equal(data.length, length);
  assert.ok(pattern(length, seed).equals(data), `the ${length} bytes with seed ${seed} are wrong`);
}

/** Gives a function that writes the pattern over all of a Buffer. */
export function fillWith(seed) {
  return (data) => void pattern(data.length, seed).copy(data);
}

export async function loanOf(peer, length, seed) {
  const loan = await peer.loan(length);
  pattern(length, seed).copy(loan.data);
  return loan;
}

/** The inode of the file that holds these bytes, which is the same in every process, or ''. `only` may be 'shared'. */
export function fileBehind(data, only) {
  const address = addon().addressOf(data);
  const maps = readFileSync('/proc/self/maps', 'utf8').matchAll(
    RegExp(`^(\\w+)-(\\w+) \\S+${only === 'shared' ? 's' : ''} \\S+ \\S+ (\\d+) +/memfd`, 'gm'),
  );
  return [...maps].find(([, from, to]) => Number(`0x${from}`) <= address && address < Number(`0x${to}`))?.[3] ?? '';
}

/** Resolves to the error. */
export async function rejects(promise, code, message = /./) {
  const error = await promise.then(
    () => assert.fail(`it resolved, and should have rejected with ${code}`),
    (reason) => reason,
  );
  assert.equal(error.code, code, error.stack);
  assert.match(error.message, message);
  return error;
}

/** Resolves to the items as text, followed by the code of the error if the loop threw. */
export async function collect(items) {
  const seen = [];
  try {
    for await (const item of items) seen.push(String(item.data ?? item));
  } catch (error) {
    seen.push(typeof error.code === 'string' ? error.code : (error.name ?? error));
  }
  return seen;
}

/** Resolves once the number has stopped changing. */
export async function plateau(read) {
  for (let last; ; await sleep(100)) {
    const now = await read();
    if (now === last) return now;
    last = now;
  }
}

export async function isPending(promise, milliseconds = 50) {
  const settled = () => false;
  return Promise.race([promise.then(settled, settled), sleep(milliseconds, true)]);
}

/** The conditions that `until` is waiting for. */
export const awaited = new Set();

/** The test's deadline bounds it, and names the condition. */
export async function until(condition) {
  awaited.add(condition);
  while (!(await condition())) await sleep(5);
  awaited.delete(condition);
}

export function busy(milliseconds) {
  for (const end = performance.now() + milliseconds; performance.now() < end; );
}

/** Blocks a child's JavaScript, as `busy` does, but until the test calls its `release`. */
export function holdUntilInput() {
  readSync(0, Buffer.alloc(1));
}

export function range(length) {
  return Array.from({ length }, (_, index) => index);
}

/** Uniform in [0, 1), and the same for the same seed. */
export function seeded(seed) {
  let state = (seed % 2147483646) + 1;
  const next = () => {
    state = (state * 48271) % 2147483647;
    return (state - 1) / 2147483646;
  };
  next();
  return next;
}

/** An echo server's loop, which keeps tags. */
export async function echo({ peer }) {
  for await (const { data, tag } of peer) await peer.send(data, { tag });
}

/** Like `echo`, but it borrows each message and sends that same loan back. It rejects when the peer ends. */
export async function sendBack({ peer }) {
  for (;;) {
    const message = await peer.recv({ borrow: true });
    await peer.send(message, { tag: message.tag }).finally(message.release);
  }
}

/** The share of a core that this process uses: the median of five spells, so that one garbage collection is not seen. */
export async function cpuShare(milliseconds = 500) {
  const shares = [];
  for (const _ of range(5)) {
    const [before, start] = [process.cpuUsage(), performance.now()];
    await sleep(milliseconds / 5);
    const { user, system } = process.cpuUsage(before);
    shares.push((user + system) / 1000 / (performance.now() - start));
  }
  return shares.sort((a, b) => a - b)[2];
}

/** Not by a flag at the start, which makes Node compile its own modules again in each of the many processes. */
export function collectGarbage() {
  setFlagsFromString('--expose-gc');
  runInNewContext('gc')();
}

/** What this process holds, after collecting garbage. */
export async function footprint() {
  for (let i = 0; i < 3; i++) {
    collectGarbage();
    await sleep(20);
  }
  const { heapUsed, arrayBuffers, rss } = process.memoryUsage();
  return {
    live: heapUsed + arrayBuffers,
    rss,
    descriptors: readdirSync('/proc/self/fd').length,
    shmMappings: readFileSync('/proc/self/maps', 'utf8').split(/\/dev\/shm\/|memfd:ringlane/).length - 1,
  };
}
