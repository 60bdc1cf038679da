// Which calls wait for a place, and when a place is given back.
import { EventEmitter, on } from 'node:events';
import { createReadStream, writeFileSync } from 'node:fs';
import { createInterface } from 'node:readline';
import { Readable } from 'node:stream';
import {
  assert,
  collect,
  collectGarbage,
  defineService,
  KiB,
  plateau,
  range,
  rejects,
  sleep,
  until,
} from '../support/kit.js';
import { run, test, testEachTransport } from '../support/suite.js';

const MOST_RUNNING = 16_384;
const forever = () => new Promise(() => {});

testEachTransport('calls whose handlers call back all end, even behind a full window', async (t) => {
  const { runtime, near, peer } = await t.local({ window: '64KiB' });
  const Typed = defineService('typed');
  runtime.handle('get', async (key, { peer }) => {
    await null;
    return key.length === 0 ? 'value' : peer.call('expand');
  });
  near.handle('expand', async (_, { peer }) => {
    await sleep(1);
    return peer.call('get');
  });
  runtime.serve(Typed, { get: (key, { peer }) => (key ? peer.call('expandTyped').then(String) : 'value') });
  near.handle('expandTyped', (_, { peer }) => peer.use(Typed).get());
  const calls = [
    ...range(300).map(() => peer.call('get', Buffer.alloc(4 * KiB))),
    ...range(1200).map(() => peer.use(Typed).get('alias')),
  ];
  assert.deepEqual(new Set((await Promise.all(calls)).map(String)), new Set(['value']));
});

test('a handler may call its own method, however deep and however many do', async (t) => {
  const { runtime, listener } = await t.local();
  const client = runtime.client(listener.address);
  runtime.handle('down', async (depth) => (String(depth) === '0' ? 'bottom' : client.call('down', String(depth - 1))));
  const answers = await Promise.all(
    [300, ...range(100).map(() => 3)].map((depth) => client.call('down', String(depth))),
  );
  assert.deepEqual(new Set(answers.map(String)), new Set(['bottom']));
});

test("a handler's calls wait their turn at a server that makes none, or that has a concurrency", async (t) => {
  const serve = ({ runtime, peer, tell }) => {
    const started = { plain: 0, three: 0 };
    for (const [name, concurrency] of [['plain'], ['three', 3]])
      runtime.handle(name, () => new Promise(() => started[name]++), { concurrency });
    runtime.handle('started', () => Object.values(started).join());
    runtime.handle('call back', () => void peer.call('never').catch(Boolean));
    tell();
    return peer.closed;
  };
  const { runtime, peer, child } = await t.pair(serve);
  await child.heard();
  runtime.handle('never', forever);
  const front = await t.local();
  front.runtime.handle('fan', () => Promise.all(range(200).map((index) => peer.call(['plain', 'three'][index % 2]))));
  front.peer.call('fan').catch(Boolean);
  const started = async () => String(await peer.call('started'));
  await until(async () => (await started()) === '64,3');
  assert.equal(await plateau(started), '64,3');
  await peer.call('call back');
  await until(async () => (await started()) === '100,3');
});

test('streams do not wait for each other, and past the limit one is refused by name', async (t) => {
  const { runtime, peer, far } = await t.local();
  const Typed = defineService('typed');
  async function* watch() {
    yield 'hello';
    await forever();
  }
  runtime.handle('watch', watch);
  runtime.serve(Typed, { watch });
  const typed = range(1100).map(() => peer.use(Typed).watch());
  const open = range(MOST_RUNNING).map(() => peer.callStream('watch'));
  await Promise.all([...typed, ...open].map((items) => items.next()));
  const refusal = await rejects(
    peer.callStream('watch').next(),
    'ERR_OVERLOADED',
    /16384 calls of 'watch'.*concurrency/,
  );
  assert.equal(refusal.mayHaveRun, false);
  await Promise.all([...typed, ...open].map((items) => items.return()));
  await until(() => far.stats().callsRunning === 0);
  assert.equal(String((await peer.callStream('watch').next()).value), 'hello');
});

/** Each gives one item and then waits for ever. It calls `onEnd` when it is told, in its own way, to stop. */
const SOURCES = {
  'a web stream': (onEnd) => new ReadableStream({ start: (controller) => controller.enqueue('"a"'), cancel: onEnd }),
  'a Node stream': (onEnd) => {
    const stream = new Readable({ objectMode: true, read() {} }).on('close', onEnd);
    stream.push('"a"');
    return stream;
  },
  'an iterator': (onEnd) => {
    const items = [{ value: '"a"', done: false }];
    const iterator = {
      next: async () => items.pop() ?? forever(),
      return: async () => {
        onEnd();
        return { done: true };
      },
    };
    return { [Symbol.asyncIterator]: () => iterator };
  },
};

test('a source that is waiting for its next item is stopped at once, whatever wraps it', async (t) => {
  const { runtime, peer, far } = await t.local();
  const Typed = defineService('typed');
  let [source, ended] = [undefined, 0];
  const give = () => source(() => void ended++);
  runtime.handle('give', give, { concurrency: 1 });
  runtime.serve(Typed, { give: async () => give() }, { concurrency: 1 });
  runtime.handle('first', async (items) => (await items.next()).value, { input: 'stream' });
  const leave = async (items) => {
    for await (const _ of items) break;
  };
  const uses = [
    () => leave(peer.callStream('give')),
    () => leave(peer.use(Typed).give()),
    () => peer.call('first', give()),
  ];
  const wrapping = {
    async handle({ method }, next) {
      const result = await next();
      return method === 'first'
        ? result
        : (async function* () {
            yield* result;
          })();
    },
  };
  for (const wrapped of [false, true]) {
    if (wrapped) runtime.intercept(wrapping);
    for (source of Object.values(SOURCES)) {
      for (const use of uses) {
        ended = 0;
        await use();
        await until(() => ended === 1 && far.stats().callsRunning === 0);
      }
    }
  }
});

test('a source that does not wait for its reader loses nothing while its call does', async (t) => {
  const { runtime, near, listener, peer } = await t.local();
  const path = `${t.directory()}/lines`;
  writeFileSync(path, 'a\nb\nc');
  const lines = () => createInterface({ input: createReadStream(path) });
  runtime.handle('lines', async () => lines());
  runtime.handle('join', async (items) => (await collect(items)).join(), { input: 'stream' });
  const check = async () => {
    for (const caller of [peer, near.client(listener.address)]) {
      assert.equal(String(await caller.call('join', lines())), 'a,b,c');
      assert.deepEqual(await collect(caller.callStream('lines')), ['a', 'b', 'c']);
    }
  };
  await check();
  near.intercept({ call: (_, next) => sleep(5).then(() => next()) });
  runtime.intercept({ handle: async (_, next) => sleep(5, await next()) });
  await check();
});

testEachTransport('a cancelled stream frees its place, though its generator never notices', async (t) => {
  const { runtime, peer } = await t.local();
  const news = new EventEmitter().setMaxListeners(0);
  let finished = 0;
  async function* watch() {
    try {
      yield 'hello';
      for await (const [item] of on(news, 'item')) yield item;
    } finally {
      finished++;
    }
  }
  runtime.handle('watch', watch, { concurrency: 1 });
  for (const _ of range(20)) for await (const _ of peer.callStream('watch')) break;
  assert.deepEqual(await collect(peer.callStream('watch', '', { timeout: 300 })), ['hello', 'ERR_TIMEOUT']);
  await sleep(20);
  news.emit('item', 'late');
  await until(() => finished === 21);
});

test('a stream that nothing refers to is cancelled, unless someone awaits an item of it', async (t) => {
  const { runtime, near, listener, peer } = await t.local();
  const Typed = defineService('typed');
  const news = new EventEmitter();
  let running = 0;
  async function* rows() {
    running++;
    try {
      for (;;) yield 'row'.repeat(KiB);
    } finally {
      running--;
    }
  }
  runtime.handle('rows', rows);
  runtime.serve(Typed, { rows });
  runtime.handle('silence', (_, { signal }) => {
    running++;
    signal.addEventListener('abort', () => running--);
    return on(news, 'never');
  });
  runtime.handle('late', async function* () {
    yield (await on(news, 'item').next()).value[0];
  });
  const awaited = peer.callStream('late').next();
  const callers = [peer, near.client(listener.address)];
  const held = callers.flatMap((each) => [each.callStream('rows'), each.callStream('silence'), each.use(Typed).rows()]);
  await until(() => running === held.length);
  held.length = 0;
  await until(() => {
    collectGarbage();
    return running === 0;
  });
  news.emit('item', 'at last');
  assert.equal(String((await awaited).value), 'at last');
});

run();
