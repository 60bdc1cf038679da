// Node calls, and Python answers.
import { Readable } from 'node:stream';
import {
  assert,
  assertPattern,
  collect,
  defineService,
  KiB,
  MiB,
  pattern,
  plateau,
  range,
  rejects,
  sleep,
  until,
} from '../support/kit.js';
import { connected, pythonServer, testEachWay } from '../support/python.js';
import { run, test } from '../support/suite.js';

const events = async (target) => JSON.parse(await target.call('events'));
const counted = (length) => range(length).map((number) => String(number).padStart(8));

testEachWay(
  'functions and coroutines answer calls of every size, on the main thread and each in its own context',
  async (_t, { target }) => {
    for (const method of ['echo', 'async echo'])
      for (const size of [0, 1, 7, 64 * KiB, 64 * KiB + 1, 256 * KiB, 9 * MiB + 3])
        assertPattern(await target.call(method, pattern(size, size)), size, size);
    assert.equal((await target.call('nothing')).length, 0);
    assert.equal(String(target.callSync('thread')), 'MainThread');
    for (const value of ['a', 'b']) assert.equal(String(await target.call('variable', value)), 'unset');
  },
  ['worker', 'path', 'loopback', 'tcp'],
);

testEachWay('a handler has its meta, its deadline and its peer', async (_t, { target }) => {
  const plain = JSON.parse(await target.call('context'));
  assert.deepEqual([plain.meta, plain.left, plain.peer[1]], [{}, null, process.geteuid()]);
  // More than a window of heads, whose cost both ends must count alike.
  for (const index of range(1200)) {
    const meta = { trace: `${'é😀'.repeat(1300)}${index}` };
    const { meta: seen, left } = JSON.parse(await target.call('context', '', { meta, timeout: 50_000 }));
    assert.deepEqual(seen, meta);
    assert.ok(left > 20 && left < 51, `${left}`);
  }
});

testEachWay(
  'an error has its code, details and cause, and only a parent gets the traceback',
  async (_t, { target, way }) => {
    const error = await rejects(target.call('fail'), 'ERR_REMOTE', /^no room$/);
    assert.deepEqual(
      [error.remoteName, error.remoteCode, error.details, error.mayHaveRun],
      ['RefusedError', 'NO_ROOM', { rooms: [1, 2], é: null }, true],
    );
    assert.deepEqual([error.cause.name, error.cause.code], ['FileNotFoundError', 'ENOENT']);
    assert.equal(/Traceback[\s\S]*handlers\.py", line \d+, in fail/.test(error.stack), way === 'worker', error.stack);
    assert.doesNotMatch(error.stack, /_invocation\.py/);
    assert.equal((await rejects(target.call('async fail'), 'ERR_REMOTE')).remoteCode, 'NO_ROOM');
    await rejects(target.call('fail deeply'), 'ERR_REMOTE', /😀/);
    assert.equal((await rejects(target.call('cancelled'), 'ERR_REMOTE')).remoteName, 'CancelledError');
    await rejects(target.call('list'), 'ERR_REMOTE', /the result must be bytes, a str/);
    await rejects(target.call('count', '1'), 'ERR_REMOTE', /only callStream or/);
    await rejects(target.call('zeros', String(257 * MiB)), 'ERR_REMOTE', /max_message_size/);
    for (const index of range(1100))
      assert.equal((await rejects(target.call(`unknown ${index}`), 'ERR_NO_HANDLER')).mayHaveRun, false);
  },
);

testEachWay("Node's error passes through Python unchanged", async (_t, { runtime, target }) => {
  runtime.handle('throw', () => {
    throw Object.assign(new RangeError('far', { cause: new TypeError('root') }), { code: 7, details: { at: [1] } });
  });
  const error = await rejects(target.call('relay', 'throw'), 'ERR_REMOTE', /^far$/);
  assert.deepEqual(
    [error.remoteName, error.remoteCode, error.details, error.cause.name, error.cause.message],
    ['RangeError', 7, { at: [1] }, 'TypeError', 'root'],
  );
});

testEachWay(
  'an abort and a deadline reach each kind of handler, and an expired call never runs',
  async (_t, { target }) => {
    const expected = [];
    for (const [method, ...seen] of [
      ['watch', 'watching', 'cancelled'],
      ['wait', 'waiting', 'woken True'],
      ['async wait', 'waiting', 'woken True'],
    ]) {
      await rejects(target.call(method, '', { timeout: 400 }), 'ERR_TIMEOUT');
      expected.push(...seen);
      await until(async () => (await events(target)).length === expected.length);
      await assert.rejects(target.call(method, '', { signal: AbortSignal.timeout(400) }), { name: 'TimeoutError' });
      expected.push(...seen);
      await until(async () => (await events(target)).length === expected.length);
    }
    const slow = target.call('sleep', '0.4');
    await rejects(target.call('sleep', '0', { timeout: 50 }), 'ERR_TIMEOUT');
    await slow;
    assert.deepEqual(await events(target), [...expected, 'slept']);
  },
  ['worker', 'path'],
);

testEachWay('generators stream their results, up to an error or until the caller leaves', async (_t, { target }) => {
  for (const method of ['count', 'async count']) {
    assert.deepEqual(await collect(target.callStream(method, '3000')), counted(3000));
    assert.deepEqual(await collect(target.callStream(method, '0')), []);
    const before = (await events(target)).length;
    for await (const _ of target.callStream(method, '1000000000')) break;
    await until(async () => (await events(target)).length > before);
    assert.equal((await collect(target.callStream(method, '1000000000', { timeout: 100 }))).at(-1), 'ERR_TIMEOUT');
  }
  assert.deepEqual(await collect(target.callStream('break off')), ['first', 'ERR_REMOTE']);
  assert.deepEqual(await collect(target.callStream('echo', 'whole')), ['whole']);
  assert.deepEqual(await collect(target.callStream('unknown')), ['ERR_NO_HANDLER']);
});

test('a stream that nobody reads stops its generator, and holds up no other call', async (t) => {
  const { peer } = await connected(t);
  const items = peer.callStream('chunks', '1000');
  await until(async () => (await events(peer)).length > 0);
  assert.ok((await plateau(async () => (await events(peer))[0])) < 60);
  assert.equal((await collect(items)).length, 1000);
  const many = await Promise.all(range(1500).map(() => collect(peer.callStream('count', '3'))));
  assert.deepEqual(new Set(many.map(String)), new Set([String(counted(3))]));
});

test('coroutines run at once, and beside a function, as far as their concurrency lets them', async (t) => {
  const { peer } = await connected(t);
  assert.deepEqual((await Promise.all(range(20).map(() => peer.call('alone')))).map(String), Array(20).fill('1'));
  const leaving = new AbortController();
  const computing = peer.call('wait', '', { signal: leaving.signal }).catch(() => {});
  await Promise.all(range(64).map(() => peer.call('meet', '64')));
  leaving.abort();
  await computing;
});

test('handlers that call each other finish, or are told that they never could', async (t) => {
  const { runtime, peer } = await connected(t);
  let method = 'down';
  runtime.handle('down', async (depth) => `${await peer.call(method, depth)}n`);
  for (method of ['down', 'async down']) {
    const answers = await Promise.all(range(300).map(() => peer.call(method, '3')));
    assert.deepEqual(new Set(answers.map(String)), new Set(['npnpnp']));
  }
  const streams = await Promise.all(range(60).map(() => collect(peer.callStream('ask and yield'))));
  assert.deepEqual(new Set(streams.map(String)), new Set(['n\0']));
  await rejects(peer.call('async block'), 'ERR_REMOTE', /use call_async/);
  method = 'down';
  assert.equal((await rejects(peer.call('down', '100'), 'ERR_REMOTE')).remoteCode, 'ERR_OVERLOADED');
});

test('a handler that waits for a stream of its own runtime gets it, beside an older one', async (t) => {
  const { runtime, peer } = await connected(t);
  const older = peer.callStream('chunks', '100');
  await older.next();
  await plateau(async () => (await events(peer))[0]);
  runtime.handle('inner', async () => {
    const items = peer.callStream('chunks', '100');
    for (const _ of range(20)) await Promise.all([items.next(), older.next()]).then(() => sleep(1));
    return String((await collect(items)).length);
  });
  assert.equal(String(await peer.call('relay', 'inner')), '80');
});

testEachWay("typed services work with codec: 'json'", async (_t, { target }) => {
  const users = target.use(defineService('users', { codec: 'json' }));
  for (const id of [7, 'é😀', null]) assert.deepEqual(await users.get(id, { meta: { name: 'a' } }), { id, name: 'a' });
  const listed = [];
  for await (const user of users.list({ count: 2 })) listed.push(user);
  assert.deepEqual(listed, [{ id: 0 }, { id: 1 }]);
  assert.equal((await rejects(users.bad(), 'ERR_REMOTE', /JSON has no set/)).remoteCode, 'ERR_CODEC');
});

testEachWay(
  'what Python lacks is refused by name',
  async (_t, { runtime, target, peer }) => {
    await rejects(target.use(defineService('users')).get(1), 'ERR_UNSUPPORTED', /default codec.*'json'/);
    await rejects(target.call('echo', Readable.from(['a'])), 'ERR_UNSUPPORTED', /streamed input/);
    await rejects(target.subscribe('news').next(), 'ERR_UNSUPPORTED', /topics/);
    await rejects(peer.openStream().toArray(), 'ERR_UNSUPPORTED', /byte streams/);
    await rejects(peer.acceptStream(), 'ERR_UNSUPPORTED', /byte streams/);
    await rejects(peer.attach(runtime.expose(runtime.alloc(8)).key), 'ERR_UNSUPPORTED', /remote memory/);
    assert.equal(String(await target.call('echo', 'still')), 'still');
  },
  ['worker', 'path'],
);

testEachWay('a flood of calls and messages arrives whole, and in order', async (_t, { target, peer }) => {
  const sizeOf = (index) => (index % 500 === 0 ? 700 * KiB : index % 300);
  await peer.call('mirror');
  const sending = (async () => {
    for (const index of range(10_000)) await peer.send(pattern(sizeOf(index), index), { tag: index });
  })();
  const calls = range(10_000).map(async (index) =>
    assertPattern(await target.call('echo', pattern(sizeOf(index), index)), sizeOf(index), index),
  );
  for (const index of range(10_000)) {
    const { data, tag } = await peer.recv();
    assert.equal(tag, index);
    assertPattern(data, sizeOf(index), index);
  }
  await Promise.all([sending, ...calls, peer.flush()]);
});

test('a receive by tag passes a window that is full of other tags', async (t) => {
  const { peer } = await connected(t, undefined, { window: '64KiB' });
  await peer.call('send tags', String(100 * KiB));
  assert.equal((await peer.recv({ tag: 2 })).data.length, 100 * KiB);
  assert.equal((await peer.recv()).tag, 1);
});

test('a handler that holds the GIL for many times peerTimeout is not taken for dead', async (t) => {
  for (const [address, transport] of [
    [undefined, 'auto'],
    ['127.0.0.1:0', 'tcp'],
  ]) {
    const { peer } = await connected(t, address, { peerTimeout: 50, transport }, address ? 'tcp' : 'unix');
    await peer.call('hold the GIL', '700');
    await sleep(200);
    await peer.close();
  }
});

test('a client loses no call while its Python servers close, by a signal or in a handler', async (t) => {
  const servers = await Promise.all(range(3).map(() => pythonServer(t)));
  const runtime = await t.runtime();
  const client = runtime.client(servers.map(({ address }) => address));
  await until(() => client.peers.length === 3);
  const calls = Promise.all(range(300).map(() => client.call('sleep', '0.002')));
  servers[0].kill('SIGTERM');
  await client.peers[1].call('close');
  await calls;
  for (const server of servers.slice(0, 2)) assert.deepEqual([await server.exited, server.stderr], [0, '']);
});

run();
