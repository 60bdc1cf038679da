import { inspect } from 'node:util';
import { ODDITIES, odd } from '../support/handlers.js';
import { assert, defineService, KiB, pattern, range, rejects, until } from '../support/kit.js';
import { run, test } from '../support/suite.js';

test('whatever a handler throws, and wherever, the caller gets a useful ERR_REMOTE and the server goes on', async (t) => {
  const { runtime, peer } = await t.local();
  runtime.handle('sync', odd);
  runtime.handle('async', async (which) => odd(which));
  runtime.handle('pool', { module: new URL('../support/handlers.js', import.meta.url), name: 'odd', threads: 1 });
  runtime.handle('stream', async function* (which) {
    yield odd(which);
  });
  for (const method of ['sync', 'async', 'pool', 'stream']) {
    const errors = {};
    for (const [which, [, message]] of Object.entries(ODDITIES)) {
      const call = method === 'stream' ? peer.callStream(method, which).next() : peer.call(method, which);
      errors[which] = await rejects(call, 'ERR_REMOTE', message);
    }
    const fields = { remoteCode: 3, remoteName: 'TypeError', details: { field: 'age', allowed: [0, 150] } };
    assert.deepEqual({ ...errors.detailed }, { code: 'ERR_REMOTE', mayHaveRun: true, ...fields });
    assert.deepEqual([errors.bigint.details, errors.many.remoteName], [{ most: 1n }, 'AggregateError']);
  }
  runtime.handle('result', (which) => ODDITIES[which][0]());
  for (const which of ['proxy', 'revoked', 'symbol']) await rejects(peer.call('result', which), 'ERR_REMOTE');
});

/** A server whose methods throw `ODDITIES`, and `count` more in front of it, each of which only calls the one behind. */
async function relays(t, count) {
  let [runtime, ends] = [await t.runtime(), []];
  const service = defineService('typed');
  runtime.handle('unary', odd);
  runtime.handle('pool', { module: new URL('../support/handlers.js', import.meta.url), name: 'odd', threads: 1 });
  runtime.handle('stream', async function* (which) {
    yield odd(which);
  });
  runtime.serve(service, { unary: odd });
  for (const hop of range(count + 1)) {
    const { address } = await runtime.listen();
    runtime = await t.runtime();
    const end = hop % 2 ? runtime.client(address) : await runtime.connect(address);
    for (const method of ['unary', 'pool']) runtime.handle(method, (which) => end.call(method, which));
    runtime.handle('stream', (which) => end.callStream('stream', which));
    runtime.serve(service, { unary: (which) => end.use(service).unary(which) });
    ends = [...ends, end];
  }
  /** Resolves to the errors of every way of calling, after every number of hops. */
  return (which) => {
    const calls = ends.flatMap((end) => [
      end.call('unary', which),
      end.call('pool', which),
      end.callStream('stream', which).next(),
      end.use(service).unary(which),
    ]);
    return Promise.all(calls.map((call) => rejects(call, 'ERR_REMOTE', ODDITIES[which][1])));
  };
}

function causesOf(error) {
  return error.cause === undefined ? [] : [error.cause, ...causesOf(error.cause)];
}

test("an error's causes, code and details survive each hop, within their size, and its stacks stay behind", async (t) => {
  const errorsOf = await relays(t, 2);
  for (const which of Object.keys(ODDITIES)) {
    const seen = (await errorsOf(which)).map((error) =>
      inspect({ ...error, message: error.message, cause: error.cause }, { depth: Infinity }),
    );
    for (const each of seen) assert.equal(each, seen[0], which);
    assert.doesNotMatch(seen[0], /handlers\.js/, which);
  }
  const [caused] = await errorsOf('caused');
  const details = { tried: new Set(['a']), at: new Date(5), bytes: Buffer.from('b'), last: new RangeError('late') };
  assert.deepEqual([caused.remoteCode, caused.details], ['NOT_FOUND', details]);
  const { errors, message, code } = caused.cause;
  assert.deepEqual([caused.cause.constructor, message, code], [AggregateError, 'no replica', 7]);
  assert.deepEqual([errors[0].constructor, errors[0].details, errors[0].cause], [TypeError, [1n], { status: 503 }]);
  assert.deepEqual([errors[1].name, errors[1].message, errors[2]], ['TimeoutError', 'too slow', null]);

  const [[many], [cyclic], [deep], [heavy], [uncloneable]] = await Promise.all(
    ['many', 'cyclic', 'deep', 'heavy', 'uncloneable'].map(errorsOf),
  );
  const LEFT_OUT = 'further causes were left out';
  const messages = (error) => causesOf(error).map((cause) => cause.message);
  assert.deepEqual([many.errors[0].message, many.errors[1]], ['db1 refused', 'db2 too']);
  assert.deepEqual(messages(cyclic), ['inner', LEFT_OUT]);
  assert.deepEqual(messages(deep), [...range(64).map((level) => `level ${level + 1}`), LEFT_OUT]);
  assert.deepEqual(messages(heavy), ['level 1', 'level 2', 'level 3', LEFT_OUT]);
  assert.deepEqual(uncloneable.details, { url: 'file:///a', error: { name: 'Error', message: 'inner' }, http: {} });
});

test('a stack leaves when an interceptor asks for that', async (t) => {
  const { runtime, peer } = await t.local();
  runtime.handle('odd', odd);
  runtime.handle('returned', (which) => ODDITIES[which][0]());
  assert.doesNotMatch(
    (await rejects(peer.call('returned', 'caused'), 'ERR_REMOTE', /must be/)).message,
    /handlers\.js/,
  );
  runtime.intercept({
    handle: (_, next) => next().catch((error) => Promise.reject(Object.assign(error, { details: error.stack }))),
  });
  assert.match((await rejects(peer.call('odd', 'empty'), 'ERR_REMOTE')).details, /handlers\.js/);
});

test('an error says whether its call may have run', async (t) => {
  const { runtime, peer, far } = await t.local({ window: 4 * KiB });
  runtime.handle('hang', () => new Promise(() => {}), { concurrency: 1 });
  const verdict = (call) => call.then(assert.fail, ({ code, mayHaveRun }) => `${code} ${mayHaveRun}`);
  assert.equal(await verdict(peer.call('absent')), 'ERR_NO_HANDLER false');
  assert.equal(await verdict(peer.call('hang', '', { timeout: 20 })), 'ERR_TIMEOUT true');
  // The first fills the window, so the others never leave.
  const calls = [peer.call('hang', pattern(8 * KiB)), peer.call('hang')].map(verdict);
  assert.equal(await verdict(peer.call('hang', '', { timeout: 20 })), 'ERR_TIMEOUT false');
  far.destroy();
  assert.deepEqual(await Promise.all(calls), ['ERR_PEER_LOST true', 'ERR_PEER_LOST false']);
  assert.equal(await verdict(peer.call('hang')), 'ERR_PEER_LOST false');
});

test('a removed handler finishes its running calls, is never called again, and can be replaced', async (t) => {
  const { runtime, peer, far } = await t.local();
  let answer;
  const remove = runtime.handle('m', () => new Promise((resolve) => (answer = resolve)), { concurrency: 1 });
  const [running, waiting] = [peer.call('m'), rejects(peer.call('m'), 'ERR_NO_HANDLER')];
  await until(() => answer && far.stats().callsWaiting === 1);
  remove();
  answer('old');
  assert.deepEqual([String(await running), (await waiting).mayHaveRun], ['old', false]);
  runtime.handle('m', () => 'new');
  remove();
  assert.equal(String(await peer.call('m')), 'new');
});

test('handlers that come and go leave a bounded number of channels', async (t) => {
  const { runtime, peer } = await t.local();
  for (const index of range(3000)) {
    const remove = runtime.handle(`job ${index}`, () => {});
    await peer.call(`job ${index}`);
    remove();
  }
  assert.ok(peer.backend.connection.multiplexer.channels.size <= 1026);
});

run();
