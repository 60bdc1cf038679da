import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import { inspect } from 'node:util';
import { assert, defineService, KiB, range, rejects, sleep, until } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test, testEachTransport } from '../support/suite.js';

async function all(items) {
  const seen = [];
  for await (const item of items) seen.push(item);
  return seen;
}

testEachTransport('a service has calls of all four kinds, through a peer and through a client', async (t) => {
  const server = async ({ runtime, tell }) => {
    class Users {
      #names = ['ann', 'bo'];
      get(id, { meta }) {
        return { name: this.#names[id], ...meta };
      }
      async ping() {}
      async *list(from) {
        yield* this.#names.slice(from);
      }
      async sum(numbers) {
        let sum = 0;
        for await (const number of numbers) sum += number;
        return sum;
      }
      async *double(numbers) {
        for await (const number of numbers) yield number && 2 * number;
      }
    }
    const methods = { get: true, ping: true, list: true, sum: true, double: true };
    runtime.serve(defineService('users', { methods }), new Users());
    tell((await runtime.listen()).address);
  };
  const { peer, child, runtime } = await t.pair(server);
  const client = runtime.client(await child.heard());
  const numbers = async function* (...list) {
    yield* list;
  };
  for (const users of [peer, client].map((end) => end.use(defineService('users')))) {
    // The second round knows which methods give no stream.
    for (const _ of range(2)) {
      assert.deepEqual(await users.get(1, { timeout: 50_000, meta: { a: 'b' } }), { name: 'bo', a: 'b' });
      assert.equal(await users.ping(), undefined);
      const later = users.list(0);
      await sleep(10);
      assert.deepEqual(
        [await all(later), await all(await users.list(1)), await all(users.list(2))],
        [['ann', 'bo'], ['bo'], []],
      );
      assert.equal(await users.sum(numbers(1, 2, 3)), 6);
      assert.deepEqual(await all(users.double(numbers(1, null, undefined, 2))), [2, null, undefined, 4]);
      await rejects(users.get(1, { timout: 5 }), 'ERR_INVALID_ARGUMENT', /'timout'/);
      await rejects(all(users.list(1, { timout: 5 })), 'ERR_INVALID_ARGUMENT', /'timout'/);
    }
  }
  assert.equal(client.peers[0].transport, t.transport);
  await rejects(peer.use(defineService('users', { codec: 'json' })).get(0), 'ERR_REMOTE', /the same codec/);
});

test('each codec carries its own values, and what cannot be coded fails its call alone', async (t) => {
  const { runtime, peer } = await t.local();
  const text = {
    encode: (value) => value,
    decode: (data) => (data[0] === 33 ? assert.fail('no shouting') : String(data)),
  };
  const rich = { when: new Date(0), big: 1n, bytes: Buffer.from('x'), map: new Map([[1, undefined]]) };
  for (const [name, codec, value, unencodable] of [
    ['json', 'json', { a: [1, 'żółć'] }, 1n],
    ['default', undefined, rich, () => {}],
    ['v8', 'v8', rich, () => {}],
    ['text', text, '', 5],
  ]) {
    const service = defineService(name, { codec });
    const stub = peer.use(service);
    let left = false;
    runtime.serve(service, { echo: (given) => given, bad: () => unencodable });
    runtime.handle(`${name}.garbage`, () => '!{');
    runtime.handle(`${name}.garbled`, function* () {
      try {
        for (;;) yield '!{';
      } finally {
        left = true;
      }
    });
    for (const _ of range(2)) {
      await rejects(stub.echo(unencodable), 'ERR_CODEC', RegExp(`cannot encode the argument of '${name}.echo'`));
      const refused = await rejects(peer.call(`${name}.echo`, '!{'), 'ERR_REMOTE', /cannot decode the argument/);
      assert.equal(refused.remoteCode, 'ERR_CODEC');
      await rejects(stub.bad(), 'ERR_REMOTE', /cannot encode the result/);
      assert.ok((await rejects(stub.garbage(), 'ERR_CODEC', /cannot decode the result/)).mayHaveRun);
      assert.deepEqual(await stub.echo(value), value);
    }
    await rejects(all(stub.garbled()), 'ERR_CODEC', /cannot decode an item/);
    await until(() => left);
  }
  assert.equal(String(await peer.call('json.echo', '{ "a": 1 }')), '{"a":1}');
});

test('only what a service names can be called', async (t) => {
  const { runtime, peer } = await t.local();
  class Base {
    get() {
      return this.helper();
    }
    wipe() {}
  }
  class Store extends Base {
    field = () => {};
    helper() {
      return 'found';
    }
  }
  const Listed = defineService('listed', { methods: { get: true } });
  for (const implementation of [new Store(), { get: Base.prototype.get, helper: () => 'found', wipe() {} }]) {
    const stop = runtime.serve(Listed, implementation);
    assert.equal(await peer.use(Listed).get(), 'found');
    for (const name of ['helper', 'wipe', 'field', 'constructor'])
      await rejects(peer.use(Listed)[name](), 'ERR_NO_HANDLER');
    stop();
  }
  const Open = defineService('open');
  for (const instance of [new Store(), Object.create({ get() {} })])
    assert.throws(() => runtime.serve(Open, instance), /defineService\('open', \{ methods: \{ get: true \} \}\)/);
  await rejects(peer.use(Open).get(), 'ERR_NO_HANDLER');
  runtime.serve(Open, Object.assign(Object.create(null), { get: () => 'bare' }));
  assert.equal(await peer.use(Open).get(), 'bare');
  for (const name of ['absent', 'toString']) {
    const service = defineService('partial', { methods: { get: true, [name]: true } });
    assert.throws(() => runtime.serve(service, new Store()), RegExp(`implementation.${name} must be a method`));
    await rejects(peer.use(service).get(), 'ERR_NO_HANDLER');
  }
  for (const methods of [['get'], {}, null, 'get'])
    assert.throws(() => defineService('bad', { methods }), /methods must be an object such as/);
  assert.throws(() => defineService('bad', { methods: { get: false } }), /methods.get must be true/);
});

testEachTransport('a codec may reuse its memory, and a handler its result', async (t) => {
  const { runtime, near, peer, listener } = await t.local({ window: 4 * KiB });
  const scratch = Buffer.alloc(100 * KiB);
  const codec = {
    encode({ id }) {
      const bytes = scratch.subarray(0, id % 20 === 0 ? scratch.length : 300);
      return bytes.fill(Buffer.from(new Uint32Array([id]).buffer));
    },
    decode: (data) => ({ id: data.readUInt32LE(data.length - 4) }),
  };
  const shared = {};
  const share = ({ id }) => Object.assign(shared, { id });
  const service = defineService('scratch', { codec });
  runtime.serve(service, {
    now: share,
    later: async (value) => share(value),
    async *items(values) {
      for await (const value of values) yield { ...value };
    },
  });
  const values = range(100).map((id) => ({ id }));
  const twice = async function* (value) {
    yield* [value, value];
  };
  const check = async (stub) => {
    // The second round knows which methods give no stream.
    for (const method of ['now', 'later', 'now', 'later'])
      assert.deepEqual(await Promise.all(values.map((value) => stub[method](value))), values, method);
    const streams = await Promise.all(values.map((value) => all(stub.items(twice(value)))));
    assert.deepEqual(
      streams,
      values.map((value) => [value, value]),
    );
  };
  await check(peer.use(service));
  near.intercept({ call: async (_, next) => next(await undefined) });
  await check(near.client(listener.address).use(service));
});

test('what a typed generator yields is encoded before other code can change it', async (t) => {
  const { runtime, peer } = await t.local();
  const [service, shared] = [defineService('shared'), {}];
  runtime.serve(service, {
    *now(id) {
      for (const _ of range(3)) {
        queueMicrotask(() => (shared.id = -1));
        yield Object.assign(shared, { id });
      }
    },
    async *later(id) {
      for (const _ of range(3)) yield Object.assign(shared, { id });
    },
  });
  for (const method of ['now', 'later']) {
    const streams = await Promise.all(range(100).map((id) => all(peer.use(service)[method](id))));
    for (const [id, items] of streams.entries()) assert.deepEqual(items, [{ id }, { id }, { id }]);
  }
});

test('names such as __proto__ and then are harmless, as methods and as data', async (t) => {
  const { runtime, peer, far } = await t.local();
  const Odd = defineService('__proto__');
  // biome-ignore lint/suspicious/noThenProperty: that is what is tested.
  runtime.serve(Odd, { ['__proto__']: (value) => value, then: () => 'then', secret: 'no method' });
  const stub = await Promise.resolve(peer.use(Odd));
  assert.deepEqual([`${stub}`, JSON.stringify(stub), typeof inspect(stub)], ['[service __proto__]', '{}', 'string']);
  assert.equal(far.stats().messagesReceived, 0);
  const value = JSON.parse('{"__proto__": {"admin": true}, "then": 1}');
  const echoed = await Reflect.get(stub, '__proto__')(value);
  assert.deepEqual([echoed, echoed.admin, {}.admin], [value, undefined, undefined]);
  for (const name of ['constructor', 'toString', 'hasOwnProperty', '__defineGetter__', 'secret'])
    await rejects(stub[name](), 'ERR_NO_HANDLER');
});

test('a service is served whole or not at all, and can be removed', async (t) => {
  const { runtime, peer } = await t.local();
  const Pair = defineService('pair');
  const methods = { a: () => 1, b: () => 2 };
  const remove = runtime.handle('pair.b', () => {});
  assert.throws(() => runtime.serve(Pair, methods), /'pair.b' already has a handler/);
  await rejects(peer.use(Pair).a(), 'ERR_NO_HANDLER');
  remove();
  const stop = runtime.serve(Pair, methods);
  assert.equal(await peer.use(Pair).b(), 2);
  stop();
  await rejects(peer.use(Pair).b(), 'ERR_NO_HANDLER');
  assert.throws(() => runtime.serve(Pair, null), /an object with methods/);
  assert.throws(() => peer.use('pair'), /what defineService returns/);
  assert.throws(() => defineService('pair', { codec: 'JSON' }), /one of 'json', 'v8'/);
  assert.throws(() => defineService('pair', { codec: { encode() {} } }), /encode, decode/);
});

test('a wrong method, argument or result does not compile', async (t) => {
  // Inside the package, so that its own name resolves.
  const folder = `${ROOT}.cache/types-${process.pid}`;
  mkdirSync(folder, { recursive: true });
  t.cleanup(() => rmSync(folder, { recursive: true }));
  const compilerOptions = { strict: true, noEmit: true, module: 'nodenext', target: 'es2022', types: ['node'] };
  writeFileSync(
    `${folder}/tsconfig.json`,
    JSON.stringify({ compilerOptions, files: [`${ROOT}test/call/services.types.ts`] }),
  );
  await t.run([`${ROOT}node_modules/.bin/tsc`, '-p', folder]);
});

run();
