// The module of most tests' workers.
import { appendFileSync } from 'node:fs';
import { threadId } from 'node:worker_threads';
import { defineService, RinglaneError } from 'ringlane';
import { busy, sleep } from './kit.js';

export const Maths = defineService('maths');

export default function (runtime, { parent, data, index }) {
  const who = () => JSON.stringify({ pid: process.pid, threadId, index });
  let [running, most] = [0, 0];
  const overlap = async (milliseconds) => {
    most = Math.max(most, ++running);
    await sleep(Number(milliseconds));
    running--;
    return String(most);
  };
  const handlers = {
    who,
    overlap,
    overlap2: overlap,
    running: () => String(runtime.stats().peers[0].callsRunning - 1),
    echo: (bytes) => bytes,
    busy: (milliseconds) => busy(Number(milliseconds)) ?? who(),
    sleep: (milliseconds) => sleep(Number(milliseconds)).then(who),
    /** Notes in the file `data` that it has run, and then does as it is told. */
    note(text) {
      appendFileSync(data, `${text}\n`);
      if (String(text) === 'exit') process.exit(1);
      if (String(text) === 'spin') busy(Infinity);
    },
    obey: (_, { signal }) => sleep(60_000, undefined, { signal }),
    'busy later': (milliseconds) => void setImmediate(() => busy(Number(milliseconds))) ?? who(),
    throw() {
      throw Object.assign(new TypeError('bad input'), { code: 'E_INPUT' });
    },
    crash: () => new Promise(() => setTimeout(() => throwLater(), 1)),
    reject: () => new Promise(() => Promise.reject(new Error('nobody caught it'))),
    exit: () => process.exit(3),
    hoard() {
      for (const kept = []; ; ) kept.push(Array(10_000).fill(kept.length));
    },
    'call back': (method) => parent.call(String(method)),
    'call back blocking': (method) => parent.callSync(String(method)),
    'own error': () => parent.call('none').catch((error) => String(error instanceof RinglaneError)),
    async *count(length) {
      for (let item = 0; item < Number(length); item++) yield String(item);
    },
    async *'spin in a stream'(milliseconds) {
      yield 'first';
      if (milliseconds.length > 0) await sleep(Number(milliseconds));
      busy(Infinity);
    },
    async flood() {
      for (;;) await parent.send(Buffer.alloc(60_000));
    },
  };
  for (const [name, handler] of Object.entries(handlers)) runtime.handle(name, handler);
  runtime.handle('invert', (frame) => frame.fill(255 - frame[0]), { borrow: true });
  runtime.handle('length', async (items) => String(await lengthOf(items)), { input: 'stream' });
  runtime.serve(Maths, { double: ({ n }) => ({ n: 2 * n, at: new Date(0) }) });
}

function throwLater() {
  throw new RangeError('out of range');
}

async function lengthOf(items) {
  let length = 0;
  for await (const _ of items) length++;
  return length;
}
