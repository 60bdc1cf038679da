import { AsyncLocalStorage } from 'node:async_hooks';
import { assert, collect, defineService, KiB, range, rejects, sleep, until } from '../support/kit.js';
import { run, test } from '../support/suite.js';

test('interceptors nest in their order, change meta in either way, and can be removed', async (t) => {
  const { runtime, near, peer, listener } = await t.local();
  runtime.handle('meta', (_, { meta }) => JSON.stringify(meta));
  const removers = [
    near.intercept({
      call(request, next) {
        request.meta.path += 'a';
        return next();
      },
    }),
    near.intercept({ call: (request, next) => next({ ...request, meta: { path: `${request.meta.path}b` } }) }),
    runtime.intercept(
      new (class {
        letter = 'c';
        async handle(request, next) {
          await sleep(1);
          request.meta = { path: request.meta.path + this.letter };
          return next(request);
        }
      })(),
    ),
  ];
  const meta = Object.freeze({ path: '/' });
  for (const end of [peer, near.client(listener.address)]) {
    assert.equal(String(await end.call('meta', '', { meta })), '{"path":"/abc"}');
    assert.deepEqual(await collect(end.callStream('meta', '', { meta })), ['{"path":"/abc"}']);
  }
  for (const remove of removers) remove();
  assert.equal(String(await peer.call('meta', '', { meta })), '{"path":"/"}');
  for (const bad of [undefined, {}, () => {}, { call: 1 }, { call() {}, handel() {} }])
    assert.throws(() => runtime.intercept(bad), { code: 'ERR_INVALID_ARGUMENT' });
});

test('an interceptor refuses, answers by itself, repeats, or wraps a result or a stream', async (t) => {
  const { runtime, near, peer } = await t.local();
  const Numbers = defineService('numbers', { codec: 'json' });
  let runs = 0;
  runtime.handle('flaky', () => (++runs === 1 ? assert.fail('not yet') : 'fine'));
  runtime.handle('letters', letters);
  runtime.serve(Numbers, { one: () => 1 });
  function* letters() {
    yield* 'ab';
  }
  async function* suffixed(items, suffix) {
    for await (const item of items) yield `${item}${suffix}`;
  }
  const wrapper = (suffix) => async (_, next) => {
    const result = await next();
    return result[Symbol.asyncIterator] ? suffixed(result, suffix) : `${Buffer.from(result)}${suffix}`;
  };
  const denied = Object.assign(new Error('who are you?'), { code: 'E_DENIED' });
  runtime.intercept({ handle: ({ meta }, next) => (meta.user === 'eve' ? Promise.reject(denied) : next()) });
  near.intercept({ call: ({ method }, next) => (method === 'cached' ? 'local' : next().catch(() => next())) });
  runtime.intercept({ handle: wrapper(2) });
  near.intercept({ call: wrapper(3) });
  assert.equal((await rejects(peer.call('flaky', '', { meta: { user: 'eve' } }), 'ERR_REMOTE')).remoteCode, 'E_DENIED');
  assert.deepEqual([await peer.call('cached'), runs], [Buffer.from('local'), 0]);
  assert.deepEqual(await peer.call('flaky'), Buffer.from('fine23'));
  assert.deepEqual(await collect(peer.callStream('letters')), ['a23', 'b23']);
  for (const _ of range(2)) assert.equal(await peer.use(Numbers).one(), 123);
});

test("`ended` comes at the end of a stream, and a generator runs in its interceptor's async context", async (t) => {
  const { runtime, near, peer } = await t.local();
  const storage = new AsyncLocalStorage();
  t.cleanup(() => storage.disable());
  const ends = [];
  const note = (side) => (request, next) => {
    request.ended.then((error) => ends.push(`${side} ${error?.code ?? error?.message}`));
    return storage.run(side, next);
  };
  runtime.intercept({ handle: note('handle') });
  near.intercept({ call: note('call') });
  runtime.handle('stores', async function* (how) {
    for (let i = 0; i < (String(how) === 'endless' ? Infinity : 2); i++) yield sleep(5).then(() => storage.getStore());
    if (String(how) === 'throw') throw new Error('thrown');
  });
  const endsOf = async (promise) => {
    await promise;
    await until(() => ends.length === 2);
    return ends.splice(0).sort();
  };
  assert.deepEqual(await collect(peer.callStream('stores')), ['handle', 'handle']);
  assert.deepEqual(await endsOf(), ['call undefined', 'handle undefined']);
  assert.deepEqual(await endsOf(collect(peer.callStream('stores', 'throw'))), ['call ERR_REMOTE', 'handle thrown']);
  const endless = peer.callStream('stores', 'endless');
  await endless.next();
  assert.deepEqual(ends, []);
  assert.deepEqual(await endsOf(endless.return()), ['call undefined', `handle ${DOMException.ABORT_ERR}`]);
});

test("time in an interceptor counts against the deadline, and a handler's memory may still be reused", async (t) => {
  const { runtime, near, peer } = await t.local();
  const scratch = Buffer.alloc(KiB);
  runtime.handle('left', (_, { deadline }) => String(deadline - Date.now()));
  runtime.handle('sync', (data) => scratch.fill(data[0]));
  runtime.handle('async', async (data) => scratch.fill(data[0]));
  runtime.intercept({ handle: (_, next) => next().then((result) => sleep(1, result)) });
  const answers = await Promise.all(
    range(200).map((index) => peer.call(index % 2 ? 'sync' : 'async', Uint8Array.of(index))),
  );
  for (const [index, answer] of answers.entries()) assert.deepEqual(answer, Buffer.alloc(KiB, index));
  near.intercept({ call: (_, next) => sleep(100).then(() => next()) });
  assert.ok(Number(await peer.call('left', '', { timeout: 50_000 })) < 49_910);
});

run();
