import { EventEmitter, on } from 'node:events';
import { createReadStream } from 'node:fs';
import { createServer } from 'node:http';
import { PassThrough, Readable } from 'node:stream';
import {
  assert,
  assertPattern,
  busy,
  collect,
  isPending,
  KiB,
  MiB,
  once,
  pattern,
  plateau,
  range,
  rejects,
  sleep,
  until,
} from '../support/kit.js';
import { run, test, testEachMode, testEachTransport } from '../support/suite.js';

const service = ({ runtime, tell }) => {
  let produced = 0;
  runtime.handle('produced', () => String(produced));
  runtime.handle('footprint', async () => String((await footprint()).live));
  runtime.handle('endless', async function* (size, { signal }) {
    try {
      for (const item = Buffer.alloc(Number(size)); ; produced++) yield item.fill(produced);
    } finally {
      tell(`finally ${signal.reason.code === 20 ? 'AbortError' : signal.reason.code}`);
    }
  });
  runtime.handle('three, then', async function* (what, { signal }) {
    yield* ['a', 'b', 'c'];
    if (String(what) === 'throw') throw Object.assign(new Error('out of tokens'), { code: 'E_TOKENS' });
    if (String(what) === 'a number') yield 4;
    if (String(what) === 'wait') await once(signal, 'abort');
  });
  runtime.handle('echo', (items) => items, { input: 'stream' });
  runtime.handle('collect', async (items) => tell(await collect(items)), { input: 'stream' });
  runtime.handle('stall', (_, { signal }) => once(signal, 'abort'), { input: 'stream' });
  tell('ready');
};

async function serve(t, options) {
  const pair = await t.pair(service, options);
  await pair.child.heard();
  return pair;
}

testEachMode('items of every size pass both ways at once, whole and in order, in many calls', async (t) => {
  const { peer } = await serve(t, { options: { window: 256 * KiB } });
  const sizeOf = (seed) => (seed % 500 === 499 ? 2 * MiB : seed % 50 === 0 ? 70 * KiB : seed % 100);
  const exchange = async (count) => {
    const scratch = Buffer.alloc(2 * MiB);
    function* items() {
      for (const seed of range(count)) yield scratch.subarray(0, pattern(sizeOf(seed), seed).copy(scratch));
    }
    let seed = 0;
    for await (const item of peer.callStream('echo', items())) assertPattern(item, sizeOf(seed), seed++);
    assert.equal(seed, count);
  };
  await Promise.all([3000, 1000, ...range(40)].map(exchange));
  assert.equal(peer.stats().callsPending, 0);
  await peer.close();
});

testEachMode('a reader that stops holds up its writer, each way, and memory stays flat', async (t) => {
  const { peer, child } = await serve(t);
  const items = peer.callStream('endless', '1000');
  await items.next();
  const ask = async (method) => Number(await peer.call(method));
  assert.ok((await plateau(() => ask('produced'))) < 20);
  const before = await ask('footprint');
  for (let read = 1; read < 50_000; read++) assert.equal((await items.next()).value[999], read & 255);
  assert.ok((await plateau(() => ask('produced'))) < 50_000 + (4 * MiB) / 1000);
  assert.ok((await ask('footprint')) - before < 8 * MiB);
  await items.return();
  assert.equal(await child.heard(), 'finally AbortError');

  let [sent, left] = [0, false];
  async function* upload() {
    try {
      for (; ; sent++) yield pattern(1000);
    } finally {
      left = true;
    }
  }
  const controller = new AbortController();
  const call = peer.call('stall', upload(), { signal: controller.signal });
  await until(() => sent > 0);
  assert.ok((await plateau(() => sent)) < 20);
  controller.abort('enough');
  await assert.rejects(call, (reason) => reason === 'enough');
  await until(() => left);
});

testEachMode("an error, a deadline and a server's death each come after the items before them", async (t) => {
  const { peer, child } = await serve(t);
  const late = peer.callStream('three, then', 'wait', { timeout: 300 });
  const [whole, thrown, wrong, lost] = ['end', 'throw', 'a number', 'wait'].map((what) =>
    peer.callStream('three, then', what),
  );
  await until(() => peer.stats().callsPending === 1);
  child.kill();
  await peer.closed;
  assert.deepEqual(await Promise.all([whole, thrown, wrong, late, lost].map(collect)), [
    ['a', 'b', 'c'],
    ['a', 'b', 'c', 'ERR_REMOTE'],
    ['a', 'b', 'c', 'ERR_REMOTE'],
    ['a', 'b', 'c', 'ERR_TIMEOUT'],
    ['a', 'b', 'c', 'ERR_PEER_LOST'],
  ]);
  assert.deepEqual(await thrown.next(), { value: undefined, done: true });
});

testEachMode(
  "a failed input, an abort, a deadline and the caller's loss each reach the handler after the items",
  async (t) => {
    const { peer, child } = await serve(t);
    async function* input(then) {
      yield* ['a', 'b'];
      await then();
    }
    const never = () => new Promise(() => {});
    const failure = new Error('the disk failed');
    await assert.rejects(
      peer.call(
        'collect',
        input(() => Promise.reject(failure)),
      ),
      (error) => error === failure,
    );
    assert.deepEqual(await child.heard(), ['a', 'b', 'AbortError']);
    const controller = new AbortController();
    await assert.rejects(
      peer.call(
        'collect',
        input(() => controller.abort()),
        { signal: controller.signal },
      ),
    );
    assert.deepEqual(await child.heard(), ['a', 'b', 'AbortError']);
    await rejects(peer.call('collect', input(never), { timeout: 300 }), 'ERR_TIMEOUT', /'collect'/);
    assert.deepEqual(await child.heard(), ['a', 'b', 'ERR_TIMEOUT']);
    await rejects(
      peer.call(
        'collect',
        input(() => peer.flush().then(() => peer.destroy())),
      ),
      'ERR_CLOSED',
    );
    assert.deepEqual(await child.heard(), ['a', 'b', 'ERR_PEER_LOST']);
  },
);

testEachTransport(
  "a generator that never waits is stopped by an abort, a deadline and its caller's loss",
  async (t) => {
    const { peer, child } = await serve(t);
    const controller = new AbortController();
    const aborted = peer.callStream('endless', '1', { signal: controller.signal });
    await aborted.next();
    controller.abort('enough');
    await assert.rejects(aborted.next(), (reason) => reason === 'enough');
    assert.equal(await child.heard(), 'finally AbortError');
    assert.equal((await collect(peer.callStream('endless', '1000', { timeout: 200 }))).at(-1), 'ERR_TIMEOUT');
    assert.equal(await child.heard(), 'finally ERR_TIMEOUT');
    await peer.callStream('endless', '1').next();
    peer.destroy();
    assert.equal(await child.heard(), 'finally ERR_PEER_LOST');
  },
);

test('a stream that stops because its signal fired never passes for whole, though the caller is too busy to notice', async (t) => {
  const { peer } = await serve(t);
  const items = peer.callStream('three, then', 'wait', { timeout: 300 });
  await items.next();
  busy(400);
  assert.deepEqual(await collect(items), ['b', 'c', 'ERR_TIMEOUT']);
});

test('leaving does not wait for an item that never comes, and frees what the handler gave', async (t) => {
  const { runtime, peer, far } = await t.local();
  const [emitter, stream] = [new EventEmitter(), new PassThrough()];
  runtime.handle('events', () => on(emitter, 'never'));
  runtime.handle('stream', async () => stream);
  const calls = [peer.callStream('events'), peer.callStream('stream')];
  const nexts = Promise.all(calls.map((items) => items.next()));
  await until(() => far.stats().callsRunning === 2);
  await Promise.all([calls[0].return(), calls[1][Symbol.asyncDispose]()]);
  assert.deepEqual(await nexts, Array(2).fill({ value: undefined, done: true }));
  await until(() => far.stats().callsRunning === 0);
  assert.deepEqual([emitter.listenerCount('never'), stream.destroyed], [0, true]);
});

test('forEach is a loop: it waits for what its function returns, lets timers run, and leaves on a throw', async (t) => {
  const { runtime, near, peer, far, listener } = await t.local();
  runtime.handle('count', function* (count) {
    for (let i = 0; i < Number(count); i++) yield String(i);
  });
  for (const end of [peer, near.client(listener.address)]) {
    const seen = [];
    const note = (item) => seen.push(Number(item));
    const visit = (item) => (Number(item) % 1000 ? note(item) : sleep(1, item).then(note));
    await end.callStream('count', '5000').forEach(visit);
    assert.deepEqual(seen, range(5000));
  }
  let late = false;
  setTimeout(() => (late = true), 20);
  await assert.rejects(
    peer.callStream('count', 'Infinity').forEach(() => void assert.ok(!late, 'enough')),
    /enough/,
  );
  await until(() => far.stats().callsRunning === 0);
  const controller = new AbortController();
  let visits = 0;
  const aborting = () => ++visits === 50 && controller.abort('stop');
  await assert.rejects(peer.callStream('count', '100', { signal: controller.signal }).forEach(aborting));
  assert.equal(visits, 50);
});

test('each kind of call meets each kind of handler, and works or says why not', async (t) => {
  const { runtime, peer } = await t.local();
  runtime.handle('plain', (data) => data);
  runtime.handle('yields', function* () {
    yield* ['a', '', 'b'];
  });
  runtime.handle('joins', async (items) => (await collect(items)).join('+'), { input: 'stream' });
  assert.deepEqual(await collect(peer.callStream('plain', ['a', 'b'])), ['ab']);
  assert.deepEqual(await collect(peer.callStream('plain')), []);
  assert.deepEqual(await collect(Readable.from(peer.callStream('yields'))), ['a', '', 'b']);
  assert.equal(String(await peer.call('joins', 'a')), 'a');
  assert.equal(String(await peer.call('joins', new Blob(['web']).stream())), 'web');
  assert.deepEqual(await collect(peer.callStream('joins', Readable.from(['a', 'b']))), ['a+b']);
  await rejects(peer.call('yields'), 'ERR_REMOTE', /only callStream/);
  await rejects(peer.call('yields', Readable.from([])), 'ERR_NO_HANDLER', /input: 'stream'/);
  await rejects(peer.call('joins', Readable.from([1])), 'ERR_INVALID_ARGUMENT', /each item/);
  await rejects(peer.callStream('absent').next(), 'ERR_NO_HANDLER');
  await assert.rejects(
    peer.callStream('plain', '', { signal: AbortSignal.abort('early') }).next(),
    (why) => why === 'early',
  );
  assert.throws(() => peer.callStream('plain', '', { idempotent: true }), /unknown option 'idempotent'/);
  assert.throws(() => runtime.handle('m', () => {}, { input: 'streams' }), /one of 'message', 'stream'/);
  assert.throws(() => runtime.handle('m', { module: 'm.js' }, { input: 'stream' }), /in a pool/);
});

test('an input is closed however its call ends, and a failure before its first read is no crash', async (t) => {
  const { runtime, peer } = await t.local();
  const first = async (items) => {
    for await (const item of items) return item;
  };
  runtime.handle('first', first, { input: 'stream' });
  runtime.handle('first, slowly', (items) => first(items).then((item) => sleep(100, item)), { input: 'stream' });
  await rejects(peer.call('first', createReadStream('/nonexistent')), 'ENOENT');
  for (const method of ['absent', 'first', 'first, slowly']) {
    const input = new PassThrough();
    input.write('one');
    const outcome = await peer.call(method, input).then(String, ({ code }) => code);
    assert.deepEqual([outcome, input.destroyed], [method === 'absent' ? 'ERR_NO_HANDLER' : 'one', true]);
  }
  // An HTTP request that is given up can still be answered.
  const server = createServer((request, response) =>
    peer.call('absent', request).catch(({ code }) => response.end(code)),
  );
  await once(server.listen(0, '127.0.0.1'), 'listening');
  t.cleanup(() => server.close().closeAllConnections());
  const response = await fetch(`http://127.0.0.1:${server.address().port}`, { method: 'POST', body: 'text' });
  assert.equal(await response.text(), 'ERR_NO_HANDLER');
});

test('a thousand streams run at once, and those that wait for their turn hold up no other method', async (t) => {
  const { runtime, peer, far } = await t.local();
  async function* lasting(data, { signal }) {
    yield data;
    await once(signal, 'abort');
  }
  runtime.handle('wide', lasting);
  runtime.handle('narrow', lasting, { concurrency: 2 });
  const narrow = range(3000).map((index) => peer.callStream('narrow', String(index)));
  const wide = range(1000).map((index) => peer.callStream('wide', String(index)));
  for (const [index, items] of wide.entries()) assert.equal(Number((await items.next()).value), index);
  assert.equal(far.stats().callsRunning, 1002);
  const third = narrow[2].next();
  assert.ok(await isPending(third));
  await narrow[0].return();
  assert.equal(String((await third).value), '2');
  far.destroy();
  const { mayHaveRun } = await rejects(narrow[2999].next(), 'ERR_PEER_LOST');
  assert.deepEqual([mayHaveRun, peer.stats().callsPending], [false, 0]);
});

test('a script that drops its iterator ends, and so does the generator', async (t) => {
  const { runtime, child } = await t.pair(async ({ peer, heard }) => {
    await heard();
    return String((await peer.callStream('endless').next()).value);
  });
  let left = false;
  runtime.handle('endless', function* () {
    try {
      for (;;) yield 'item';
    } finally {
      left = true;
    }
  });
  child.tell();
  assert.deepEqual([await child.result, await child.exited, child.stderr], ['item', 0, '']);
  await until(() => left);
});

test('a close lets a running stream finish, and a caller that leaves meanwhile is no loss', async (t) => {
  const { runtime, peer } = await t.local();
  runtime.handle('count', function* (count) {
    for (let i = 0; i < Number(count); i++) yield pattern(1000);
  });
  const [finite, endless] = [peer.callStream('count', '500'), peer.callStream('count', 'Infinity')];
  await Promise.all([finite.next(), endless.next()]);
  const closing = runtime.close();
  await rejects(peer.callStream('count').next(), 'ERR_PEER_CLOSED');
  assert.equal((await collect(finite)).length, 499);
  assert.ok(await isPending(closing));
  await endless.return();
  await closing;
});

testEachTransport(
  'a handler learns that the deadline has passed, even if the request was slow to reach it',
  async (t) => {
    const { peer, child } = await t.pair(({ runtime, tell }) => {
      runtime.handle('wait', async (_, { signal }) => {
        await once(signal, 'abort');
        tell(signal.reason.code);
      });
      tell('serving');
    });
    await child.heard();
    await child.stop();
    const outcomes = [
      rejects(peer.call('wait', '', { timeout: 1000 }), 'ERR_TIMEOUT'),
      rejects(peer.callStream('wait', '', { timeout: 1000 }).next(), 'ERR_TIMEOUT'),
    ];
    await sleep(100);
    child.kill('SIGCONT');
    await Promise.all(outcomes);
    assert.deepEqual([await child.heard(), await child.heard()], ['ERR_TIMEOUT', 'ERR_TIMEOUT']);
  },
);

run();
