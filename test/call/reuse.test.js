// Handlers and generators that all write their results to one Buffer.
import { assert, assertPattern, collect, fillWith, KiB, MiB, range, sleep } from '../support/kit.js';
import { run, testEachTransport } from '../support/suite.js';

const CALLS = 24;

const WRAPPERS = {
  none: [],
  passing: [{ handle: (_, next) => next() }],
  'all woken together': (gate) => [
    {
      handle: async (_, next) => {
        await gate();
        return next();
      },
    },
  ],
  'slow both ways': (gate) => [
    {
      handle: async (_, next) => {
        await null;
        return next();
      },
    },
    {
      handle: (_, next) =>
        next().then(async (result) => {
          await gate();
          return result;
        }),
    },
  ],
  'a generator around the items': (gate) => [
    {
      async handle(_, next) {
        const result = await next();
        if (!result[Symbol.asyncIterator]) return result;
        return (async function* () {
          for await (const item of result) {
            await gate();
            yield item;
          }
        })();
      },
    },
  ],
};

/** Everyone who comes within a millisecond is let go by one event. */
function makeGate() {
  let opening;
  return () => (opening ??= sleep(1).then(() => (opening = undefined)));
}

for (const size of [8, 200 * KiB]) {
  testEachTransport(`results of ${size} bytes in shared memory are taken in time, whatever wraps them`, async (t) => {
    const { runtime, near, listener, peer } = await t.local();
    const peers = [peer, await near.connect(listener.address)];
    const scratch = Buffer.alloc(size);
    const write = (seed) => {
      fillWith(Number(String(seed)))(scratch);
      return scratch;
    };
    const unary = {
      sync: write,
      async: async (seed) => write(seed),
      forwarding: async (seed) => (async () => write(seed))(),
    };
    const streaming = {
      *generator(seed) {
        for (const _ of range(3)) yield write(seed);
      },
      async *asyncGenerator(seed) {
        for (const _ of range(3)) yield write(seed);
      },
      async *delegating(seed) {
        yield* streaming.asyncGenerator(seed);
      },
    };
    for (const [name, handler] of Object.entries({ ...unary, ...streaming })) runtime.handle(name, handler);
    const ask = async (method, seed) => {
      const caller = peers[seed % 2];
      const items = [];
      if (method in unary) items.push(await caller.call(method, String(seed)));
      else await caller.callStream(method, String(seed)).forEach((item) => void items.push(item));
      assert.equal(items.length, method in unary ? 1 : 3);
      for (const item of items) assertPattern(item, size, seed);
    };
    const methods = Object.keys({ ...unary, ...streaming });
    for (const wrapper of Object.values(WRAPPERS)) {
      const removers = (Array.isArray(wrapper) ? wrapper : wrapper(makeGate())).map((each) => runtime.intercept(each));
      await Promise.all(range(CALLS * methods.length).map((seed) => ask(methods[(seed >> 1) % methods.length], seed)));
      for (const remove of removers) remove();
    }
  });
}

testEachTransport('an item that waits for a slow reader is not changed, whatever its size', async (t) => {
  const { runtime, peer } = await t.local();
  const sizes = [6 * MiB, 5 * MiB, 8, 9 * MiB, 200 * KiB, 7 * MiB, 0, 8];
  const scratch = Buffer.alloc(Math.max(...sizes));
  runtime.handle('spoil', () => void scratch.fill(0));
  runtime.handle('items', function* () {
    for (const [seed, size] of sizes.entries()) {
      const item = scratch.subarray(0, size);
      fillWith(seed)(item);
      yield item;
    }
  });
  let seed = 0;
  for await (const item of peer.callStream('items', '')) {
    assertPattern(item, sizes[seed], seed++);
    await peer.call('spoil', '');
  }
  assert.equal(seed, sizes.length);
});

testEachTransport("callers' generators may share their memory too", async (t) => {
  const { runtime, peer } = await t.local();
  runtime.handle('join', async (items) => (await collect(items)).join(), { input: 'stream' });
  const scratch = Buffer.alloc(2);
  async function* twice(text) {
    for (const _ of range(2)) yield scratch.fill(text);
  }
  const texts = range(CALLS).map((index) => String(10 + index));
  const answers = await Promise.all(texts.map((text) => peer.call('join', twice(text))));
  assert.deepEqual(
    answers.map(String),
    texts.map((text) => `${text},${text}`),
  );
});

run();
