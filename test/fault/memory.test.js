// maxMemory, with peers that ask and do not read, or that send what is not read.
import { assert, assertPattern, KiB, MiB, pattern, plateau, range, rejects, sleep, until } from '../support/kit.js';
import { run, SANITIZED, test, testEachMode } from '../support/suite.js';

/** A process with many peers. It starts `act` on each when it is told to, and then blocks until it is released. */
async function crowd(t, listener, count, act, blocks = true) {
  const child = t.child(
    async ({ arg: { address, options, count, act, blocks }, tell, heard }) => {
      const { default: start } = await import(`data:text/javascript,export default ${encodeURIComponent(act)}`);
      const runtime = await createRuntime(options);
      const peers = [];
      while (peers.length < count) peers.push(await runtime.connect(address));
      tell(peers[0].transport);
      await heard();
      const later = heard();
      const work = Promise.all(peers.map((peer) => start(peer, later)));
      if (blocks) holdUntilInput();
      await work;
      await runtime.close();
    },
    { arg: { address: listener.address, options: t.options, count, act: String(act), blocks } },
  );
  assert.equal(await child.heard(), t.transport);
  return child;
}

async function pageServer(t, options) {
  const runtime = await t.runtime(options);
  const server = { runtime, listener: await runtime.listen(), pages: 0 };
  const page = () => ++server.pages && pattern(MiB, 1);
  runtime.handle('page', page);
  runtime.handle('later', () => sleep(20).then(page));
  runtime.handle('pages', function* () {
    for (const _ of range(4)) yield page();
  });
  return server;
}

const held = (runtime) => runtime.stats().heldBytes;
const waiting = (runtime) => runtime.stats().peers.reduce((sum, { callsWaiting }) => sum + callsWaiting, 0);

test("a handler does not start while its caller's window is full, so ten callers that do not read cost little", async (t) => {
  const server = await pageServer(t);
  const ask = (peer) => Promise.all(range(70).map(async () => assertPattern(await peer.call('page'), MiB, 1)));
  const callers = await crowd(t, server.listener, 10, ask);
  const before = process.memoryUsage.rss();
  callers.tell();
  await until(() => server.pages + waiting(server.runtime) === 700);
  assert.equal(await plateau(() => server.pages), 40);
  assert.ok(SANITIZED || process.memoryUsage.rss() - before < 130 * MiB);
  callers.release();
  await callers.result;
  assert.equal(server.pages, 700);
});

testEachMode(
  'callers that do not read stay within maxMemory, a healthy one goes on, and all are answered',
  async (t) => {
    const server = await pageServer(t, { maxMemory: '8MiB' });
    const ask = (peer) => Promise.all(range(3).map(async () => assertPattern(await peer.call('page'), MiB, 1)));
    const callers = await crowd(t, server.listener, 16, ask);
    callers.tell();
    await until(() => server.pages + waiting(server.runtime) === 48);
    assert.ok((await plateau(() => server.pages)) <= 5, String(server.pages));
    const stalled = server.pages;
    const healthy = await (await t.runtime()).connect(server.listener.address);
    for (const answer of await Promise.all(range(20).map(() => healthy.call('page')))) assertPattern(answer, MiB, 1);
    assert.equal(server.pages, stalled + 20);
    callers.release();
    await callers.result;
    await healthy.close();
    await until(() => held(server.runtime) === 0);
  },
);

test('nor do they start handlers that would only later fill it, even before any result is known', async (t) => {
  const server = await pageServer(t);
  const ask = (peer) => Promise.all(range(30).map(async () => assertPattern(await peer.call('later'), MiB, 1)));
  const callers = await crowd(t, server.listener, 4, ask);
  callers.tell();
  await until(() => server.pages >= 16);
  assert.ok((await plateau(() => server.pages)) <= 4 * 8, String(server.pages));
  callers.release();
  await callers.result;
});

test('when many callers read again at once, replies leave before more are made', async (t) => {
  const server = await pageServer(t, { maxMemory: '16MiB' });
  const callers = await crowd(t, server.listener, 60, (peer) => Promise.all(range(3).map(() => peer.call('later'))));
  let most = 0;
  const watch = setInterval(() => (most = Math.max(most, held(server.runtime))), 2);
  t.cleanup(() => clearInterval(watch));
  callers.tell();
  await until(() => server.pages > 0 && server.pages + waiting(server.runtime) === 180);
  callers.release();
  await callers.result;
  assert.ok(most < 24 * MiB, String(most));
});

test('a busy peer among many idle ones gets more than its share, each way', async (t) => {
  const { runtime, near, listener, peer, far } = await t.local({ maxMemory: '32MiB' });
  await Promise.all(range(200).map(() => near.connect(listener.address)));
  runtime.handle('echo', (data) => data);
  const data = pattern(16 * KiB);
  for (const _ of range(40)) await Promise.all(range(32).map(() => peer.call('echo', data)));
  // A share is 10 KiB, with which each of these calls would have waited.
  assert.ok(peer.stats().windowStalls + far.stats().windowStalls < 400, JSON.stringify([peer.stats(), far.stats()]));
});

test('streams that are not read stop making items', async (t) => {
  const server = await pageServer(t, { maxMemory: '16MiB' });
  const read = async (peer, later) => {
    const streams = range(10).map(() => peer.callStream('pages'));
    await later;
    for (const items of streams) assert.equal((await collect(items)).length, 4);
  };
  const callers = await crowd(t, server.listener, 4, read, false);
  callers.tell();
  await until(() => server.pages >= 40);
  // Each caller has taken in one item of each stream.
  assert.ok((await plateau(() => server.pages)) <= 40 + 12, String(server.pages));
  assert.ok(held(server.runtime) <= 16 * MiB);
  callers.tell();
  await callers.result;
});

for (const size of [200, MiB]) {
  test(`messages of ${size} bytes to peers that do not read wait, and none is lost`, async (t) => {
    const runtime = await t.runtime({ maxMemory: '16MiB' });
    const listener = await runtime.listen();
    const readAll = async (peer) => {
      let index = 0;
      for await (const { data, tag } of peer) {
        if (data.length === 0) break;
        assert.equal(tag, index++);
      }
    };
    const readers = await crowd(t, listener, 30, readAll);
    const peers = await Promise.all(range(30).map(() => listener.accept()));
    const data = pattern(size);
    readers.tell();
    const sent = peers.map(async (peer, index) => {
      for (const tag of range(Math.ceil((2 * MiB) / size))) {
        if (index % 2) await peer.send(data, { tag });
        else while (!peer.trySend(data, tag)) await peer.drain();
      }
      await peer.send('');
    });
    assert.ok((await plateau(() => runtime.stats().bytesSent)) < 16 * MiB, String(runtime.stats().bytesSent));
    readers.release();
    await Promise.all([...sent, readers.result]);
  });
}

testEachMode('unread messages stay within maxMemory, calls go on meanwhile, and none is lost', async (t) => {
  const server = await pageServer(t, { maxMemory: '8MiB' });
  const flood = async (peer) => {
    for (const tag of range(200)) await peer.send(pattern(8 * KiB, tag), { tag });
  };
  const senders = await crowd(t, server.listener, 16, flood, false);
  const peers = await Promise.all(range(16).map(() => server.listener.accept()));
  senders.tell();
  await until(() => held(server.runtime) > MiB);
  assert.ok((await plateau(() => server.runtime.stats().bytesReceived)) < 8 * MiB);
  const healthy = await (await t.runtime()).connect(server.listener.address);
  assertPattern(await healthy.call('page', pattern(MiB)), MiB, 1);
  // The last to have come is read first.
  for (const peer of peers.reverse())
    for (const tag of range(200)) assertPattern((await peer.recv()).data, 8 * KiB, tag);
  await senders.result;
});

test('a window that was held back opens again once another peer has been read', async (t) => {
  const runtime = await t.runtime({ maxMemory: '8MiB' });
  const [listener, sender] = [await runtime.listen(), await t.runtime()];
  const [hog, other] = [await sender.connect(listener.address), await sender.connect(listener.address)];
  await hog.send(pattern(5 * MiB));
  await hog.flush();
  const sent = Promise.all(range(200).map(() => other.send(pattern(10 * KiB))));
  assert.ok((await plateau(() => other.stats().queuedBytes)) > MiB);
  await (await listener.accept()).recv();
  await sent;
});

test('two peers that are over their limit can still each send before they receive', async (t) => {
  const { peer, far } = await t.local({ maxMemory: '1MiB' });
  for (const seed of range(3)) {
    await Promise.all([peer, far].map((each) => each.send(pattern(8 * MiB, seed))));
    for (const each of [peer, far]) assertPattern((await each.recv()).data, 8 * MiB, seed);
  }
});

test('the default follows the memory that the process may use, and a bad value is refused by name', async (t) => {
  const limited = t.child(async () => {
    process.constrainedMemory = () => 512 * MiB;
    return (await createRuntime()).stats().maxMemory;
  });
  assert.equal(await limited.result, 128 * MiB);
  await rejects(t.runtime({ maxMemory: 512 }), 'ERR_INVALID_OPTION', /maxMemory must be a size from 1MiB/);
});

run();
