// One process reaches into the memory of another, whose JavaScript is blocked.
import { randomFillSync } from 'node:crypto';
import { performance } from 'node:perf_hooks';
import { createRuntime, type RuntimeOptions } from 'ringlane';
import { announce, checkTransport, isServer, parameters, report, startServer, WARM_UP_MS } from './trial.js';

const { verb, bytes, milliseconds, options } = parameters<{
  verb: 'get' | 'put' | 'fetchAdd';
  bytes: number;
  milliseconds: number;
  options?: RuntimeOptions;
}>();
/** Reading the clock would cost as much as a small access, so that is done once for each batch. */
const BATCH = bytes > 4096 ? 10 : 100;
const runtime = await createRuntime(options);

if (isServer) {
  const listener = await runtime.listen();
  announce(listener.address);
  const peer = await listener.accept();
  peer.sendSync(runtime.expose(runtime.alloc(bytes), { writable: true }).key);
  try {
    peer.recvSync();
  } finally {
    process.exit();
  }
}

const peer = checkTransport(await runtime.connect((await startServer()).address), options);
const remote = await peer.attach((await peer.recv()).data);
const [data, into] = [randomFillSync(Buffer.alloc(bytes)), Buffer.alloc(bytes)];
const access = {
  get: (): Promise<unknown> => remote.get(0, into),
  put: (): Promise<unknown> => remote.put(0, data),
  fetchAdd: (): Promise<unknown> => remote.fetchAdd(0, 1n),
}[verb];
if (verb === 'get') await remote.put(0, data);
let total = 0;

/** Returns the microseconds for each access, batch by batch. */
async function measure(spell: number): Promise<number[]> {
  const means: number[] = [];
  for (let now = performance.now(), end = now + spell; now < end; total += BATCH) {
    const start = now;
    for (let i = 0; i < BATCH; i++) await access();
    now = performance.now();
    means.push(((now - start) * 1000) / BATCH);
  }
  return means;
}

for (let i = 0; i < 4; i++) await measure(WARM_UP_MS / 4);
const means = (await measure(milliseconds)).sort((a, b) => a - b);
if (verb !== 'get') await remote.get(0, into);
if (verb === 'fetchAdd' ? into.readBigUInt64LE() !== BigInt(total) : !into.equals(data))
  throw new Error('the region holds the wrong bytes');
const mean = means.reduce((sum, each) => sum + each) / means.length;
report({ p50: means[means.length >> 1], gigabytes: bytes / mean / 1000 });
