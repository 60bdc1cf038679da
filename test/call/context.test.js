// AsyncLocalStorage. Each case has a process of its own, since ringlane takes a short cut until it has seen a store.
import { assert, collect, once, range, sleep, until } from '../support/kit.js';
import { run, test, testEachTransport } from '../support/suite.js';

/** Runs in a child. `body` gets two connected runtimes, and a storage that has not been used. */
async function inChild(t, body) {
  const setUp = async ({ arg: { options, source } }) => {
    const { AsyncLocalStorage } = await import('node:async_hooks');
    const [runtime, near] = [await createRuntime(options), await createRuntime(options)];
    const listener = await runtime.listen();
    const [peer, far] = await Promise.all([near.connect(listener.address), listener.accept()]);
    await new Function(`return ${source}`)()({ runtime, near, listener, peer, far, user: new AsyncLocalStorage() });
    for (const each of [runtime, near]) each.destroy();
    return peer.transport;
  };
  assert.equal(await t.child(setUp, { arg: { options: t.options, source: String(body) } }).result, t.transport);
}

testEachTransport('what one call or message enters reaches no other', async (t) => {
  const cases = [
    async ({ runtime, peer, user }) => {
      const enter = (name) => [user.getStore() ?? 'nobody', user.enterWith(String(name))][0];
      runtime.handle('sync', enter);
      runtime.handle('async', async (name) => {
        await null;
        return enter(name);
      });
      runtime.handle('stream', async function* (name) {
        yield enter(name);
        await sleep(1);
        yield user.getStore();
      });
      for (const method of ['sync', 'async', 'sync']) {
        const answers = await Promise.all(range(50).map((name) => peer.call(method, String(name))));
        assert.deepEqual(new Set(answers.map(String)), new Set(['nobody']));
      }
      const streams = await Promise.all(range(50).map((name) => collect(peer.callStream('stream', String(name)))));
      assert.deepEqual(
        streams,
        range(50).map((name) => ['nobody', String(name)]),
      );
      assert.equal(user.getStore(), undefined);
    },
    async ({ runtime, peer, far, user }) => {
      const seen = [];
      const enter = () => {
        seen.push(user.getStore());
        user.enterWith('someone');
      };
      far.onMessage(enter, { tag: 0 });
      far.onMessage(enter, { tag: 1, borrow: true });
      for (const tag of range(40)) peer.trySend('x', tag % 2);
      await until(() => seen.length === 40);
      const news = peer.subscribe('news');
      await news.ready;
      for (const _ of range(20)) runtime.topic('news').publish('x');
      runtime.topic('news').close();
      await news.forEach(enter);
      assert.deepEqual(seen, Array(60).fill(undefined));
    },
  ];
  await Promise.all(cases.map((body) => inChild(t, body)));
});

test('handlers, their signals and their generators run in the context of the registration', (t) =>
  inChild(t, async ({ runtime, peer, far, user }) => {
    const seen = {};
    const note = (what) => () => {
      seen[what] = user.getStore();
    };
    const Service = defineService('service');
    user.run('calls', () => runtime.handle('call', note('call')));
    user.run('services', () => runtime.serve(Service, { method: note('method') }));
    user.run('messages', () => far.onMessage(note('message')));
    user.run('streams', () =>
      runtime.handle('watch', async function* (_, { signal }) {
        signal.addEventListener('abort', note('abort'));
        try {
          for (;;) yield 'item';
        } finally {
          note('finally')();
        }
      }),
    );
    const accepted = user.run('acceptor', () => far.acceptStream());
    const stream = user.run('opener', () => peer.openStream());
    await user.run('caller', async () => {
      await peer.send('x');
      await Promise.all([peer.call('call'), peer.use(Service).method()]);
      for await (const _ of peer.callStream('watch')) break;
      stream.write(Buffer.alloc(1 << 20), note('written'));
      stream.end();
      await once((await accepted).on('data', note('data')), 'end');
      assert.equal(user.getStore(), 'caller');
    });
    await until(() => 'finally' in seen);
    assert.deepEqual(seen, {
      ...{ call: 'calls', method: 'services', message: 'messages' },
      ...{ abort: 'streams', finally: 'streams', data: 'acceptor', written: 'opener' },
    });
  }));

test("next() carries an interceptor's context inward, and call interceptors run in the caller's", (t) =>
  inChild(t, async ({ runtime, near, listener, peer, user }) => {
    const started = sleep(20);
    near.intercept({ call: (request, next) => next({ ...request, meta: { user: user.getStore() } }) });
    runtime.intercept({
      async handle({ meta }, next) {
        assert.equal(user.getStore(), undefined);
        if (meta.user % 2 === 0) await started;
        if (meta.user % 3 === 0) return user.run(meta.user, next);
        user.enterWith(meta.user);
        return next();
      },
    });
    runtime.handle('who', async () => user.getStore());
    runtime.handle('whoever', async function* () {
      for (const _ of range(2)) yield user.getStore();
    });
    const ask = (caller, name) =>
      user.run(name, async () => [String(await caller.call('who')), ...(await collect(caller.callStream('whoever')))]);
    const names = range(40).map(String);
    for (const caller of [peer, near.client(listener.address)])
      assert.deepEqual(
        await Promise.all(names.map((name) => ask(caller, name))),
        names.map((name) => [name, name, name]),
      );
  }));

run();
