import { AsyncLocalStorage } from 'node:async_hooks';
import * as v from 'valibot';
import { z } from 'zod';
import { assert, collect, defineService, range, rejects, sleep, until } from '../support/kit.js';
import { run, test } from '../support/suite.js';

const LIBRARIES = {
  zod: {
    user: z.object({ id: z.string().transform(Number), tags: z.array(z.string()).default([]) }),
    even: z.number().refine(async (number) => sleep(number % 3, number % 2 === 0), 'odd'),
  },
  valibot: {
    user: v.object({ id: v.pipe(v.string(), v.transform(Number)), tags: v.optional(v.array(v.string()), []) }),
    even: v.pipeAsync(
      v.number(),
      v.checkAsync(async (number) => sleep(number % 3, number % 2 === 0), 'odd'),
    ),
  },
};

async function serving(t, methods, implementation) {
  const { runtime, peer } = await t.local();
  const service = defineService('s', { methods });
  runtime.serve(service, implementation);
  return peer.use(service);
}

async function refusal(call, message) {
  const error = await rejects(call, 'ERR_REMOTE', message);
  assert.equal(error.remoteCode, 'ERR_INVALID_ARGUMENT');
  return error.details;
}

function* items(...values) {
  yield* values;
}

for (const [library, { user, even }] of Object.entries(LIBRARIES)) {
  test(`a handler gets what ${library} makes of its argument, and does not run for one that is refused`, async (t) => {
    const seen = [];
    const note = (argument) => seen.push(argument) && argument;
    const service = await serving(t, { put: user, half: even, any: true }, { put: note, half: note, any: note });
    // The first call of a method travels in another way than later ones.
    for (const _ of range(2)) {
      const details = await refusal(
        service.put({ id: 7, tags: ['a', 1] }),
        /argument of 's.put' is not valid: id: .*; tags.1: /,
      );
      assert.deepEqual(
        details.map(({ path, message }) => [path, typeof message]),
        [
          [['id'], 'string'],
          [['tags', 1], 'string'],
        ],
      );
      assert.equal((await refusal(service.half(3)))[0].message, 'odd');
      await refusal(service.put());
      assert.deepEqual(seen, []);
      assert.deepEqual(await service.put({ id: '7', admin: true }), { id: 7, tags: [] });
      assert.deepEqual([await service.half(4), await service.any(null), seen.splice(0).length], [4, null, 3]);
    }
  });

  test(`${library} checks each item, in order, and the first that it refuses fails the call`, async (t) => {
    const seen = [];
    async function* echo(input) {
      for await (const item of input) yield seen.push(item) && item;
    }
    const service = await serving(t, { echo: even, ids: user }, { echo, ids: (input) => echo(input) });
    assert.deepEqual(await collect(service.echo(items(2, 4, 0, 8))), ['2', '4', '0', '8']);
    assert.deepEqual(await collect(service.echo(items(2, 5, 6))), ['2', 'ERR_REMOTE']);
    assert.deepEqual((await service.ids(items({ id: '1' })).next()).value, { id: 1, tags: [] });
    await refusal(service.ids(items({ id: 1 })).next(), /an item of 's.ids' is not valid: id: /);
    assert.deepEqual(seen, [2, 4, 0, 8, 2, { id: 1, tags: [] }]);
  });

  test(`thousands of ${library}'s issues still arrive as a list`, async (t) => {
    const service = await serving(t, { put: user }, { put: assert.fail });
    const details = await refusal(
      service.put({ id: '1', tags: range(5000).map(() => ['語'.repeat(99)]) }),
      /and 4997 more$/,
    );
    assert.deepEqual([details.length > 10, details[3].path], [true, ['tags', 3]]);
  });
}

test('a schema that is for an argument alone refuses a stream, and the reverse', async (t) => {
  const methods = { one: { argument: z.number() }, many: { items: z.number() } };
  const service = await serving(t, methods, { one: (number) => number, many: collect });
  assert.deepEqual([await service.one(1), await service.many(items(1, 2))], [1, ['1', '2']]);
  await refusal(service.one(items(1)), /takes one value/);
  await refusal(service.many(1), /takes a stream/);
});

test('after an asynchronous check, a call has its async context, and one that was given up does not run', async (t) => {
  const [storage, seen, gates] = [new AsyncLocalStorage(), [], []];
  const gated = z.string().refine(() => new Promise((open) => gates.push(open)));
  const get = (name) => void seen.push([name, storage.getStore()]);
  const service = await storage.run('server', () => serving(t, { get: gated, ping: true }, { get, ping() {} }));
  await rejects(service.get('late', { timeout: 200 }), 'ERR_TIMEOUT');
  await service.ping();
  const call = service.get('in time');
  await until(() => gates.map((open) => open(true)) && seen.length > 0);
  await call;
  assert.deepEqual(seen, [['in time', 'server']]);
});

test('a schema may be a function, and what is none is refused by name', async (t) => {
  const callable = Object.assign(() => {}, {
    '~standard': { version: 1, validate: (value) => ({ value: value + 1 }) },
  });
  assert.equal(await (await serving(t, { next: callable }, { next: (number) => number })).next(1), 2);
  for (const get of [false, {}, Number, { items: true }, { argument: z.any(), items: z.any() }, { parse() {} }])
    assert.throws(() => defineService('s', { methods: { get } }), /methods.get must be true, a Standard Schema/);
});

run();
