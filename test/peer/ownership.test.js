// What Node lets an application do to memory that it has been given, and what is left of memory that it has given up.
import { Worker } from 'node:worker_threads';
import {
  assert,
  assertPattern,
  collect,
  collectGarbage,
  defineService,
  echo,
  fileBehind,
  fillWith,
  KiB,
  loanOf,
  MiB,
  once,
  pattern,
  range,
  rejects,
  sleep,
  until,
} from '../support/kit.js';
import { run, test, testEachMode, testEachTransport } from '../support/suite.js';

const SIZES = [0, 5, 3000, 64 * KiB, 64 * KiB + 1, MiB];
const BORROW = { borrow: true };

/** Each may empty the Buffer, copy it or throw. */
const SEIZURES = [
  (data) => new ReadableStream({ type: 'bytes', start: (controller) => controller.enqueue(data) }),
  (data) => new ReadableStream({ type: 'bytes' }).getReader({ mode: 'byob' }).read(data).catch(Boolean),
  (data) => data.buffer.transfer?.(),
  (data) => data.buffer.transferToFixedLength?.(1),
  (data) => structuredClone(data, { transfer: [data.buffer] }),
];

function seize(data, way) {
  try {
    SEIZURES[way % SEIZURES.length](data);
  } catch {}
}

/** Sends message `i` with the size `sizes[i]` and the seed `i`, in whichever way it is asked to. */
const supply = async ({ runtime, peer, tell, arg: sizes }) => {
  const make = (index) => pattern(sizes[index], index);
  runtime.handle('one', (index) => make(Number(String(index))));
  runtime.handle('all', function* () {
    for (const index of sizes.keys()) yield make(index);
  });
  runtime.handle('send', async () => {
    for (const tag of sizes.keys()) await peer.send(make(tag), { tag });
  });
  runtime.handle('lend', async () => {
    for (const tag of sizes.keys()) await peer.send(await loanOf(peer, sizes[tag], tag), { tag });
  });
  runtime.handle('ask', async () => void (await Promise.all(sizes.map((_, index) => peer.call('take', make(index))))));
  runtime.handle('publish', () => {
    for (const index of sizes.keys()) runtime.topic('news').publish(make(index));
    runtime.topic('news').close();
  });
  tell();
  await peer.closed;
};

testEachTransport('detaching what one reader was given harms no other message, whatever gave it', async (t) => {
  const sizes = range(2 * SEIZURES.length).flatMap(() => SIZES);
  const { runtime, peer, child } = await t.pair(supply, { arg: sizes });
  await child.heard();
  const received = (method, receive) => async (take) => {
    const sending = peer.call(method);
    for (const _ of sizes) take((await receive()).data);
    await sending;
  };
  const borrowed = [];
  const readers = [
    received('send', () => peer.recv()),
    received('lend', () => peer.recv()),
    received('send', async () => borrowed[borrowed.push(await peer.recv(BORROW)) - 1]),
    async (take) => {
      let count = 0;
      const remove = peer.onMessage((data) => take(data, count++));
      await peer.call('send');
      await until(() => count === sizes.length);
      remove();
    },
    async (take) => {
      for (const answer of sizes.map((_, index) => peer.call('one', String(index)))) take(await answer);
    },
    (take) => peer.callStream('all').forEach(take),
    async (take) => {
      const remove = runtime.handle('take', (data) => void take(data), { concurrency: 1 });
      await peer.call('ask');
      remove();
    },
    async (take) => {
      const news = peer.subscribe('news');
      await news.ready;
      await Promise.all([peer.call('publish'), news.forEach(({ data }) => void take(data))]);
    },
  ];
  for (const read of readers) {
    const kept = [];
    let index = 0;
    await read((data) => {
      const round = Math.floor(index / SIZES.length);
      assertPattern(data, sizes[index], index);
      if (round % 2 === 0) kept.push([data, index]);
      else seize(data, round >> 1);
      index++;
    });
    assert.equal(index, sizes.length);
    for (const [data, seed] of kept) assertPattern(data, sizes[seed], seed);
  }
  for (const { release } of borrowed) release();
});

test("what an interceptor's text becomes is no part of Node's pool", async (t) => {
  const { runtime, near, peer } = await t.local();
  const seen = [];
  near.intercept({
    call: async (_, next) => {
      seen.push(await next());
      return 'text';
    },
  });
  runtime.intercept({
    handle: async (request, next) => {
      seen.push(await next({ ...request, data: 'text' }));
      return '';
    },
  });
  runtime.handle('look', (data) => {
    seen.push(data);
    return data;
  });
  seen.push(await peer.call('look'));
  for (const way of SEIZURES.keys()) {
    const bystander = Buffer.from('bystander');
    for (const data of seen) seize(data, way);
    assert.equal(String(bystander), 'bystander');
  }
  assert.equal(String(await peer.call('look')), 'text');
});

test("an interceptor that detaches a typed call's bytes harms no other call, whatever the codec", async (t) => {
  const { runtime, near, peer } = await t.local();
  const seen = [];
  near.intercept({ call: (request, next) => seen.push(request.data) && next() });
  runtime.intercept({ handle: async (_, next) => seen[seen.push(await next()) - 1] });
  const custom = { encode: (text) => Buffer.from(text), decode: String };
  for (const [index, codec] of ['clone', 'json', custom, { ...custom, encode: String }].entries()) {
    const service = defineService(`service${index}`, { codec });
    runtime.serve(service, { echo: (text) => text });
    const { echo } = peer.use(service);
    for (const way of SEIZURES.keys()) {
      const bystander = Buffer.from('bystander');
      assert.deepEqual([await echo('seized'), await echo('kept')], ['seized', 'kept']);
      const [request, result, ...kept] = seen.splice(0);
      for (const data of [request, result]) seize(data, way);
      assert.deepEqual([String(bystander), ...kept.map((data) => data.includes('kept'))], ['bystander', true, true]);
    }
  }
});

testEachMode('borrowed and loaned memory cannot be taken away from ringlane', async (t) => {
  const { peer } = await t.pair(echo);
  let handled = 0;
  const handler = (data, tag) => {
    assertPattern(data, data.length, tag);
    seize(data, tag);
    handled++;
  };
  peer.onMessage(handler, BORROW);
  const sizes = SEIZURES.flatMap(() => SIZES);
  for (const [tag, size] of sizes.entries()) {
    const loan = await loanOf(peer, size, tag);
    seize(loan.data, tag);
    await peer.send(loan, { tag });
    const fill = (data) => {
      seize(data, tag);
      fillWith(tag)(data);
    };
    while (!peer.trySendInPlace(size, fill, tag)) await peer.drain();
  }
  await until(() => handled === 2 * sizes.length);
});

testEachMode(
  'a borrowing handler keeps its data until its promise settles, and it never shows other bytes',
  async (t) => {
    const sizes = range(300).map((index) => [100, 3000, 40 * KiB, 200 * KiB][index % 4]);
    const { peer, child } = await t.pair(supply, { arg: sizes });
    await child.heard();
    for (const method of ['send', 'lend']) {
      const views = [];
      let finished = 0;
      const handler = async (data, tag) => {
        views.push([data.subarray(1), tag]);
        if (tag % 3 === 0) await sleep(tag % 50);
        assertPattern(data, sizes[tag], tag);
        finished++;
      };
      const remove = peer.onMessage(handler, BORROW);
      await peer.call(method);
      await until(() => finished === sizes.length);
      remove();
      for (const [view, tag] of views)
        assert.ok(view.length === 0 || view.equals(pattern(sizes[tag], tag).subarray(1)));
      if (method === 'lend' && t.transport === 'shm') await until(() => views.every(([view]) => view.length === 0));
    }
  },
);

testEachTransport('a handler that never settles holds up no other message', async (t) => {
  const { peer } = await t.pair(echo);
  const stuck = [];
  const forever = new Promise(() => {});
  peer.onMessage((data, tag) => {
    stuck.push([data, tag]);
    return forever;
  }, BORROW);
  for (const tag of range(200)) await peer.send(pattern(30 * KiB, tag), { tag });
  await until(() => stuck.length === 200);
  for (const [data, tag] of stuck) assertPattern(data, 30 * KiB, tag);
});

testEachTransport('a loan that was sent or released is empty at once, and so is every view of it', async (t) => {
  const { peer } = await t.pair(echo);
  const viewsOf = ({ data }) => [data, data.subarray(1), new Uint8Array(data.buffer), data.buffer];
  const endings = [
    (loan) => loan.release(),
    (loan) => void peer.send(loan),
    (loan) => assert.ok(peer.trySend(loan)),
    (loan) => peer.sendSync(loan),
  ];
  for (const size of [100, MiB]) {
    for (const [way, end] of endings.entries()) {
      await peer.send(pattern(size, way));
      for (const loan of [await peer.recv(BORROW), await loanOf(peer, size, way)]) {
        const views = viewsOf(loan);
        end(loan);
        assert.deepEqual(
          views.map(({ byteLength }) => byteLength),
          [0, 0, 0, 0],
        );
        if (way > 0) assertPattern((await peer.recv()).data, size, way);
      }
    }
  }
});

testEachTransport('what `fill` keeps never shows a later message, and it may not be async', async (t) => {
  const { peer } = await t.pair(echo);
  const kept = [];
  for (const tag of range(120)) {
    const size = [100, 20 * KiB, 200 * KiB][tag % 3];
    const fill = (data) => {
      kept.push([data, size, tag]);
      return fillWith(tag)(data);
    };
    while (!peer.trySendInPlace(size, fill, tag)) await peer.drain();
    await peer.recv();
  }
  for (const [data, size, tag] of kept) if (data.length > 0) assertPattern(data, size, tag);
  for (const size of [100, MiB])
    assert.throws(() => peer.trySendInPlace(size, async () => {}), { message: /fill returned a promise/ });
  await peer.send('next');
  assert.equal(String((await peer.recv()).data), 'next');
});

test('borrowed data that is passed on arrives whole, though the borrower does not wait', async (t) => {
  const { runtime, near, listener, peer, far } = await t.local({ window: '64KiB' });
  const other = await t.pair(supply, { arg: range(20).map(() => 200 * KiB) });
  await other.child.heard();
  runtime.handle('echo', (data) => data);
  near.intercept({
    call: async (_, next) => {
      await sleep(1);
      return next();
    },
  });
  const client = near.client(listener.address);
  const passed = [];
  const stream = peer.openStream();
  other.peer.onMessage((data) => {
    assert.ok(fileBehind(data));
    void peer.send(data);
    stream.write(data);
    passed.push(Promise.all([peer.call('echo', data), client.call('echo', [data])]));
  }, BORROW);
  await other.peer.call('lend');
  for (const seed of range(20)) {
    assertPattern((await far.recv()).data, 200 * KiB, seed);
    for (const answer of await passed[seed]) assertPattern(answer, 200 * KiB, seed);
  }
  stream.end();
  const streamed = Buffer.concat(await (await far.acceptStream()).toArray());
  assert.ok(streamed.equals(Buffer.concat(range(20).map((seed) => pattern(200 * KiB, seed)))));
});

test('data that is detached while it waits fails its operation, and is not sent as nothing', async (t) => {
  const { runtime, near, listener, peer, far } = await t.local();
  let ran = 0;
  runtime.handle('count', () => void ran++);
  const detaching = (use) => {
    const data = pattern(100);
    const result = use(data);
    structuredClone(data, { transfer: [data.buffer] });
    return result;
  };
  const INVALID = 'ERR_INVALID_ARGUMENT';
  await rejects(
    detaching((data) => near.client(listener.address).call('count', data)),
    INVALID,
    /transferred/,
  );
  const ahead = range(40).map(() => collect(peer.callStream('count')));
  assert.deepEqual(await detaching((data) => collect(peer.callStream('count', data))), [INVALID]);
  await Promise.all(ahead);
  assert.equal(ran, 40);
  const stream = peer.openStream();
  (await far.acceptStream()).on('error', Boolean);
  stream.write('first');
  detaching((data) => stream.write(data));
  assert.match((await once(stream, 'error'))[0].message, /transferred/);
});

test('nothing that a Worker was lent outlives it as a view of unmapped memory', async (t) => {
  const script = async () => {
    const { parentPort, workerData } = require('node:worker_threads');
    const runtime = await require(workerData).createRuntime();
    const listener = await runtime.listen();
    const [near, far] = await Promise.all([runtime.connect(listener.address), listener.accept()]);
    const [sent, held] = [await near.loan(1 << 20), await near.loan(1 << 20)];
    for (const { data } of [sent, held]) data.fill(7);
    await near.send(sent);
    for (const { data } of [await far.recv({ borrow: true }), held, { data: runtime.alloc(1 << 20).fill(7) }]) {
      let view = data;
      try {
        const start = (controller) => controller.enqueue(data);
        view = (await new ReadableStream({ type: 'bytes', start }).getReader().read()).value;
        parentPort.postMessage(view, [view.buffer]);
      } catch {
        parentPort.postMessage(view);
      }
    }
    process.exit();
  };
  const workerData = new URL('../../dist/lib/index.cjs', import.meta.url).pathname;
  const worker = new Worker(`(${script})()`, { eval: true, workerData });
  t.cleanup(() => worker.terminate());
  const views = [];
  worker.on('message', (view) => views.push(view));
  await once(worker, 'exit');
  collectGarbage();
  assert.deepEqual(
    views.map((view) => view.length === MiB && view.every((byte) => byte === 7)),
    [true, true, true],
  );
});

run();
