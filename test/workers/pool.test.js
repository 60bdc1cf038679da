import { AsyncLocalStorage } from 'node:async_hooks';
import { mkdirSync, writeFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { dirname, join } from 'node:path';
import { usableCpus } from '../../dist/src/base/cpus.js';
import {
  assert,
  assertPattern,
  collect,
  fileBehind,
  footprint,
  MiB,
  pattern,
  range,
  rejects,
  until,
} from '../support/kit.js';
import { run, test } from '../support/suite.js';
import { Maths } from '../support/worker.js';
import { project, spawn, testEachKind, WORKER, who } from '../support/workers.js';

testEachKind('calls, streams, services, loans and interceptors work as through any client', async (t, as) => {
  const { runtime, workers } = await spawn(t, { as, count: 2 });
  const seen = await Promise.all(range(2).map(() => who(workers, 'busy', '50')));
  assert.deepEqual(seen.map(({ index }) => index).sort(), [0, 1]);
  for (const { pid, threadId } of seen)
    assert.deepEqual([pid === process.pid, threadId > 0], Array(2).fill(as === 'threads'));
  assert.deepEqual(
    workers.peers.map((peer) => peer.info().name),
    ['worker 0', 'worker 1'],
  );
  for (const size of [0, 64, 65_537, 9 * MiB]) assertPattern(await workers.call('echo', pattern(size)), size);
  assert.deepEqual(await collect(workers.callStream('count', '3')), ['0', '1', '2']);
  const items = new AsyncLocalStorage();
  const input = async function* () {
    for (const _ of range(items.getStore())) yield 'item';
  };
  const lengths = await Promise.all(range(6).map((length) => items.run(length, () => workers.call('length', input()))));
  assert.deepEqual(lengths.map(Number), range(6));
  const doubled = await Promise.all(range(100).map((n) => workers.use(Maths).double({ n })));
  assert.deepEqual(doubled[99], { n: 198, at: new Date(0) });

  const frame = await runtime.loan(4 * MiB);
  const file = fileBehind(frame.data.fill(5));
  const reply = await workers.call('invert', frame, { borrow: true });
  assert.deepEqual([fileBehind(reply.data), reply.data.at(-1)], [file, 250]);
  reply.release();

  runtime.intercept({ call: (request, next) => next({ ...request, data: 'changed' }) });
  assert.equal(String(await workers.call('echo', 'given')), 'changed');
});

testEachKind("a handler's error has the worker's stack, which goes no further", async (t, as) => {
  const { runtime, workers } = await spawn(t, { as });
  const error = await rejects(workers.call('throw'), 'ERR_REMOTE', /bad input/);
  assert.deepEqual([error.remoteCode, error.remoteName], ['E_INPUT', 'TypeError']);
  assert.match(error.stack, /bad input\n +at .*support\/worker\.js/);
  runtime.handle('front', () => workers.call('throw'));
  const caller = await (await t.runtime()).connect((await runtime.listen()).address);
  assert.doesNotMatch((await rejects(caller.call('front'), 'ERR_REMOTE')).stack, /worker\.js/);
  assert.equal(String(await workers.call('own error')), 'true');
});

testEachKind("a worker is a whole runtime, with its parent's options", async (t, as) => {
  const source = `export default async function (runtime, { parent, data }) {
    const topic = runtime.topic('news');
    const other = await runtime.connect(data.address);
    const region = runtime.expose(runtime.alloc(8).fill(7));
    await parent.send(region.key);
    runtime.handle('publish', (text) => void topic.publish(text));
    runtime.handle('relay', () => other.call('name'));
    runtime.handle('data', () => JSON.stringify([data.key instanceof Buffer, data.key[0], data.map.get(1), data.n]));
    runtime.handle('busy', () => { for (const end = Date.now() + 1000; Date.now() < end; ); });
    const inner = runtime.spawn(${JSON.stringify(WORKER)}, { count: 1 });
    runtime.handle('inner', (text) => inner.call('echo', text));
  }`;
  const options = { secret: 'open sesame', name: 'app', peerTimeout: 400 };
  const server = await t.runtime(options);
  server.handle('name', (_, { peer }) => peer.info().name);
  const data = { address: (await server.listen()).address, key: Buffer.of(9), map: new Map([[1, 'one']]), n: 1 };
  const { workers } = await spawn(t, {
    as,
    data,
    runtime: options,
    module: join(project(t, { 'w.mjs': source }), 'w.mjs'),
  });
  assert.deepEqual(JSON.parse(await workers.call('data')), [true, 9, 'one', 1]);
  const news = workers.subscribe('news');
  await news.ready;
  await workers.call('publish', 'extra');
  assert.equal(String((await news.next()).value.data), 'extra');
  const [peer] = workers.peers;
  assert.equal((await peer.attach((await peer.recv()).data)).view[7], 7);
  // It has a progress thread for its other peers, so they outlast a long call.
  await workers.call('busy');
  assert.equal(String(await workers.call('relay')), 'app worker 0');
  assert.equal(String(await workers.call('inner', 'deep')), 'deep');
});

test('threads share the shared memory in their data, and processes refuse it', async (t) => {
  const source = 'export default (_, { data }) => Atomics.add(data.count, 0, 1)';
  const module = join(project(t, { 'w.mjs': source }), 'w.mjs');
  const data = { count: new Int32Array(new SharedArrayBuffer(4)) };
  const { runtime } = await spawn(t, { module, data, count: 3 });
  assert.equal(data.count[0], 3);
  assert.throws(() => runtime.spawn(module, { data, as: 'processes' }), /only threads can share/);
});

test("the parent's transport, assist and limits on peers do not bind its workers", async (t) => {
  for (const runtime of [
    { transport: 'tcp', maxShmPeers: 0, maxPeers: 1 },
    { assist: false, threads: 2 },
  ]) {
    const { workers } = await spawn(t, { runtime, count: 2 });
    const answers = await Promise.all(range(500).map((n) => workers.call('echo', `${n}`)));
    assert.deepEqual(answers.map(Number), range(500));
    const frame = workers.callSync('invert', await workers.loan(MiB), { borrow: true });
    assert.equal(frame.data[0], 255);
    frame.release();
    await workers.close();
  }
});

test('bad options are refused by name, and start nothing', async (t) => {
  const runtime = await t.runtime();
  for (const [options, message] of [
    [{ threads: 2 }, /unknown option 'threads'; the options are count/],
    [{ count: 0 }, /count must be/],
    [{ as: 'thread' }, /'threads', 'processes'/],
    [{ concurrency: 1.5 }, /concurrency must be/],
    [{ killAfter: -1 }, /killAfter must be/],
    [{ maxQueue: '1' }, /maxQueue must be/],
    [{ data: () => {} }, /data cannot be given/],
    [{ data: () => {}, as: 'processes' }, /data cannot be given/],
    [{ env: 'A=1' }, /env must be/],
    [{ execArgv: '--inspect' }, /execArgv must be/],
    [{ resourceLimits: { heap: 1 } }, /unknown option 'heap'/],
    [{ resourceLimits: { stackSizeMb: 0 } }, /resourceLimits.stackSizeMb must be/],
    [{ execPath: 'node' }, /'processes' if there is an execPath/],
  ])
    assert.throws(() => runtime.spawn(WORKER, options), { code: 'ERR_INVALID_ARGUMENT', message });
  assert.throws(() => runtime.spawn(), /module must be/);
  assert.deepEqual([runtime.stats().peers, runtime.stats().clients], [[], []]);
  assert.equal(runtime.spawn(WORKER).stats().servers.length, usableCpus());
});

test('the default count follows a quota in either kind of control group, or in a group above', (t) => {
  const cpusWith = (files) => {
    const root = t.directory();
    for (const [name, text] of Object.entries(files)) {
      mkdirSync(dirname(join(root, name)), { recursive: true });
      writeFileSync(join(root, name), `${text}\n`);
    }
    return usableCpus(root);
  };
  const second = { 'proc/self/cgroup': '0::/a/b', 'sys/fs/cgroup/a/b/cpu.max': 'max 100000' };
  const first = {
    'proc/self/cgroup': '5:cpuset:/\n4:cpu,cpuacct:/docker/1',
    'sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us': 100000,
  };
  const quota = 'sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us';
  const all = availableParallelism();
  assert.deepEqual(
    [
      {},
      second,
      { ...second, 'sys/fs/cgroup/a/cpu.max': '50000 100000' },
      { ...first, [quota]: -1 },
      { ...first, [quota]: 100000 },
    ].map(cpusWith),
    [all, all, 1, all, 1],
  );
});

testEachKind('pools that come and go, and workers that die, leave nothing behind', async (t, as) => {
  const runtime = await t.runtime();
  const cycle = async () => {
    const workers = runtime.spawn(WORKER, { as, count: 1 });
    await rejects(workers.call('exit'), 'ERR_PEER_LOST');
    await workers.call('echo');
    await workers.close();
    runtime.spawn(WORKER, { as, count: 1 }).destroy();
    await runtime.spawn(WORKER, { as, count: 1 }).close();
  };
  await cycle();
  const before = await footprint();
  for (const _ of range(3)) await cycle();
  await until(async () => {
    const { descriptors, shmMappings } = await footprint();
    return descriptors <= before.descriptors && shmMappings <= before.shmMappings;
  });
  assert.deepEqual([runtime.stats().peers, runtime.stats().clients], [[], []]);
});

run();
