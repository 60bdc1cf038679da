// Payloads, signals and options that are legal, but seldom seen.
import { EventEmitter, getEventListeners } from 'node:events';
import { Readable } from 'node:stream';
import { runInNewContext } from 'node:vm';
import { assert, collect, createRuntime, defineService, KiB, pattern, range, rejects } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test, testEachTransport } from '../support/suite.js';

class Sly extends Uint8Array {
  get length() {
    return 1e6;
  }
  subarray() {
    throw new Error('subarray');
  }
  slice() {
    throw new Error('slice');
  }
}

/** Each makes its own kind of memory with these bytes. */
const KINDS = {
  'another realm': (bytes) => runInNewContext('Uint8Array.from(bytes)', { bytes }),
  'its ArrayBuffer': (bytes) => runInNewContext('Uint8Array.from(bytes).buffer', { bytes }),
  'its DataView': (bytes) => runInNewContext('new DataView(Uint8Array.from([0, ...bytes]).buffer, 1)', { bytes }),
  'its shared memory': (bytes) =>
    runInNewContext('a = new Uint8Array(new SharedArrayBuffer(bytes.length)); a.set(bytes); a', { bytes }),
  'a subclass': (bytes) => new Sly(bytes),
};

const viewOf = (memory) => (memory.buffer ? memory : new DataView(memory));
const bytesOf = (view) => Buffer.from(view.buffer, view.byteOffset, view.byteLength);

testEachTransport('memory from another realm or a subclass is sent, answered, published and filled', async (t) => {
  const { runtime, peer, far } = await t.local();
  const topic = runtime.topic('news');
  const subscription = peer.subscribe('news');
  await subscription.ready;
  for (const [kind, make] of Object.entries(KINDS)) {
    const remove = runtime.handle('echo', make);
    for (const size of [8, 100 * KiB]) {
      const bytes = pattern(size, 3);
      const same = (data) => assert.ok(bytes.equals(data), `${kind}, ${size}`);
      await peer.send(make(bytes));
      same((await far.recv()).data);
      await peer.send([make(bytes.subarray(0, 4)), make(bytes.subarray(4))]);
      const into = viewOf(make(Buffer.alloc(size)));
      await far.recv({ into });
      same(bytesOf(into));
      same(await peer.call('echo', make(bytes)));
      await topic.publish(make(bytes));
      same((await subscription.next()).value.data);
    }
    remove();
  }
});

test('so it is in a group, and in remote memory', async (t) => {
  const { runtime, near, peer } = await t.local();
  const join = { size: 2, host: '127.0.0.1', rendezvousDir: t.directory() };
  const groups = await Promise.all([runtime, near].map((each, rank) => each.join({ ...join, rank })));
  const everywhere = (action) => Promise.all(groups.map(action));
  class Vector extends Float64Array {}
  for (const make of [() => runInNewContext('Float64Array.of(1, 2)'), () => Vector.of(1, 2)]) {
    for (const sum of await everywhere((group) => group.allreduce(make(), 'sum'))) assert.deepEqual([...sum], [2, 4]);
  }
  const region = runtime.expose(runtime.alloc(8), { writable: true });
  const remote = await peer.attach(region.key);
  for (const [seed, make] of Object.values(KINDS).entries()) {
    const bytes = pattern(8, seed);
    for (const parts of await everywhere((group) => group.alltoall([make(bytes), make(bytes)])))
      assert.deepEqual(parts, [bytes, bytes]);
    await remote.put(0, make(bytes));
    const into = viewOf(make(Buffer.alloc(8)));
    await remote.get(0, into);
    assert.deepEqual(bytesOf(into), bytes);
  }
});

test('what only looks like a view is refused', async (t) => {
  const { peer } = await t.local();
  for (const fake of [new Proxy(Buffer.alloc(8), {}), Object.create(Buffer.prototype), { length: 1, 0: 1 }])
    await rejects(peer.send(fake), 'ERR_INVALID_ARGUMENT');
});

/** As the abort-controller package has it, with no reason and no throwIfAborted. */
class Polyfill {
  signal = Object.assign(new EventTarget(), { aborted: false });
  abort() {
    this.signal.aborted = true;
    this.signal.dispatchEvent(new Event('abort'));
  }
}

function withJealousListener() {
  const controller = new AbortController();
  controller.signal.addEventListener('abort', (event) => event.stopImmediatePropagation());
  return controller;
}

test('a polyfill aborts every kind of wait, and so does a signal whose event is stopped', async (t) => {
  const { runtime, near, peer, listener } = await t.local();
  runtime.handle('never', () => new Promise(() => {}));
  runtime.topic('news');
  const client = near.client(() => [], { waitForReady: true });
  const waits = (signal) => [
    peer.recv({ signal }),
    peer.probe({ signal }),
    peer.call('never', '', { signal }),
    peer.callStream('never', '', { signal }).next(),
    peer.subscribe('news', { signal }).next(),
    client.call('never', '', { signal }),
    listener.accept({ signal }),
    near.connect('127.0.15.2:7015', { signal, retry: true }),
  ];
  for (const controller of [new Polyfill(), withJealousListener()]) {
    const outcomes = Promise.allSettled(waits(controller.signal));
    await peer.flush();
    controller.abort();
    for (const pending of [outcomes, Promise.allSettled(waits(controller.signal))])
      assert.deepEqual(new Set((await pending).map(({ reason }) => reason.name)), new Set(['AbortError']));
  }
});

test('a signal that thousands share gets no warning, and keeps no listener', async (t) => {
  const { runtime, peer } = await t.local();
  runtime.handle('echo', (data) => data);
  const warnings = [];
  process.on('warning', (warning) => warnings.push(warning));
  const { signal } = new AbortController();
  const options = Object.freeze({ signal });
  const calls = range(2000).map((index) => peer.call('echo', String(index), options));
  assert.equal(getEventListeners(signal, 'abort').length, 1);
  await Promise.all(calls);
  assert.deepEqual([getEventListeners(signal, 'abort'), warnings], [[], []]);
});

test('options may be inherited, bare or from another realm, whatever Object.prototype has been given', async (t) => {
  const odd = async ({ peer }) => {
    const { runInNewContext } = await import('node:vm');
    Object.prototype.added = () => {};
    class Options {
      get tag() {
        return 7;
      }
    }
    const bare = Object.assign(Object.create(null), { tag: 7 });
    for (const options of [new Options(), Object.create({ tag: 7 }), bare, runInNewContext('({ tag: 7 })')])
      await peer.send('x', options);
    await peer.call('meta', '', { meta: runInNewContext("({ user: 'a' })") });
    const runtime = await createRuntime(Object.create({ transport: 'tcp' }));
    return (await runtime.connect((await runtime.listen()).address)).transport;
  };
  const runtime = await t.runtime();
  const metas = [];
  runtime.handle('meta', (_, { meta }) => void metas.push({ ...meta }));
  const { peer, child } = await t.visitor(await runtime.listen(), odd);
  for (const _ of range(4)) assert.equal((await peer.recv()).tag, 7);
  assert.deepEqual([await child.result, metas], ['tcp', [{ user: 'a' }]]);
  await rejects(createRuntime(runInNewContext('({ ringsize: 1 })')), 'ERR_INVALID_OPTION', /ringsize/);
});

test('handlers may use the promises, errors, generators, streams and URLs of other realms and packages', async (t) => {
  const { runtime, peer } = await t.local();
  runtime.handle('promise', runInNewContext("async () => 'kept'"));
  runtime.handle('error', runInNewContext("async () => { throw Object.assign(new TypeError('no'), { code: 'E' }) }"));
  runtime.handle('items', runInNewContext("(async function* () { yield 'a'; yield 'b' })"));
  runtime.handle('url', { module: { href: `file://${ROOT}test/support/handlers.js` }, threads: 1 });
  const service = defineService('realm', { methods: { twice: true } });
  runtime.serve(service, runInNewContext('new (class { async twice({ n }) { return [n, n] } })()'));
  assert.deepEqual([await peer.call('promise'), await peer.call('url', 'ko')].map(String), ['kept', 'ok']);
  const { remoteName, remoteCode } = await rejects(peer.call('error'), 'ERR_REMOTE', /^no$/);
  assert.deepEqual([remoteName, remoteCode], ['TypeError', 'E']);
  assert.deepEqual(await collect(peer.callStream('items')), ['a', 'b']);
  assert.deepEqual(await peer.use(service).twice({ n: 1 }), [1, 1]);

  const inner = new Readable({ read() {} });
  const foreign = Object.assign(new EventEmitter(), {
    pipe() {},
    destroy: () => inner.destroy(),
    [Symbol.asyncIterator]: () => inner[Symbol.asyncIterator](),
  });
  runtime.handle('foreign', () => foreign);
  inner.push('first');
  for await (const _ of peer.callStream('foreign')) break;
  await new Promise((resolve) => inner.on('close', resolve));
});

run();
