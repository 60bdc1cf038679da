import {
  assert,
  assertPattern,
  collect,
  fileBehind,
  KiB,
  loanOf,
  MiB,
  pattern,
  range,
  rejects,
  until,
} from '../support/kit.js';
import { run, test, testEachTransport } from '../support/suite.js';

const BORROW = { borrow: true };
const pinned = (runtime) =>
  Math.max(0, ...runtime.stats().loans.flatMap(({ holders }) => holders.map(({ loans }) => loans)));

async function subscribe(peer, name, options) {
  const items = peer.subscribe(name, { borrow: true, ...options });
  await items.ready;
  return async () => (await items.next()).value;
}

testEachTransport(
  'every subscriber gets a loan in the same memory, and what one writes reaches nobody else',
  async (t) => {
    const { runtime, near, peer } = await t.local();
    const topic = runtime.topic('frames');
    const readers = [await subscribe(peer, 'frames'), await subscribe(peer, 'frames')];
    const owner = await subscribe(peer, 'frames', { borrow: false });
    for (const [seed, size] of [0, 9, 9, 5 * MiB, 5 * MiB, 5 * MiB].entries()) {
      const frame = await loanOf(seed % 3 ? topic : runtime, size, seed);
      const file = fileBehind(frame.data);
      topic.publish(frame, { key: seed });
      assert.equal(frame.data.length, 0);
      const items = await Promise.all(readers.map((read) => read()));
      for (const { data, key, dropped, release } of items) {
        assertPattern(data, size, seed);
        assert.deepEqual([key, dropped], [seed, 0]);
        if (size > 0) assert.equal(fileBehind(data) === file, t.sharesMemory);
        data.fill(0xee);
        release();
      }
      assertPattern((await owner()).data, size, seed);
      await until(() => runtime.stats().loans.length === 0);
    }
    if (t.sharesMemory) assert.deepEqual([runtime.stats().copiedBytes, near.stats().copiedBytes], [0, 15 * MiB]);
  },
);

test('an item goes on to another topic or a call: as it lies, or as one copy if it was changed', async (t) => {
  const { runtime, near, peer } = await t.local();
  const viewer = await t.runtime();
  const filter = await viewer.connect((await near.listen()).address);
  const [raw, drawn] = [runtime.topic('raw'), near.topic('drawn')];
  const [read, ...views] = [
    await subscribe(peer, 'raw'),
    await subscribe(filter, 'drawn'),
    await subscribe(filter, 'drawn'),
  ];
  runtime.handle('same', (data) => data, BORROW);
  for (const changed of [false, true, false]) {
    const [frame, before] = [await loanOf(raw, MiB, 1), near.stats().copiedBytes];
    const file = fileBehind(frame.data);
    raw.publish(frame);
    const item = await read();
    if (changed) pattern(MiB, 2).copy(item.data);
    drawn.publish(item);
    for (const view of views) {
      const { data, release } = await view();
      assertPattern(data, MiB, changed ? 2 : 1);
      assert.equal(fileBehind(data) === file, !changed);
      release();
    }
    assert.equal(near.stats().copiedBytes - before, changed ? MiB : 0);
    raw.publish(await loanOf(raw, MiB, 3));
    const argument = await read();
    if (changed) pattern(MiB, 4).copy(argument.data);
    assertPattern(await peer.call('same', argument), MiB, changed ? 4 : 3);
  }
  await until(() => runtime.stats().loans.length + near.stats().loans.length === 0);
});

test('a subscriber that is stopped or never releases pins few frames, and stalls no loan, here or upstream', async (t) => {
  const hoard = async ({ peer, arg: overflow, tell }) => {
    const items = peer.subscribe('frames', { borrow: true, overflow });
    const all = [];
    tell(await items.ready);
    for await (const item of items) all.push(item);
    for (const [seed, { data }] of all.entries()) assertPattern(data, 128 * KiB, seed);
    return all.length;
  };
  const { runtime, listener, near, peer } = await t.local({ maxLoanBytes: 256 * KiB });
  const topic = runtime.topic('frames');
  runtime.handle('publish', (data) => topic.publish(data), BORROW);
  const others = [];
  for (const arg of ['error', 'error', 'latest', 'drop-oldest']) {
    others.push((await t.visitor(listener, hoard, { arg })).child);
    await others.at(-1).heard();
  }
  const [hoarder, ...stopped] = others;
  for (const child of stopped) await child.stop();
  const read = await subscribe(peer, 'frames');
  for (const seed of range(200)) {
    if (seed % 2) topic.publish(await loanOf(topic, 128 * KiB, seed));
    else await peer.call('publish', await loanOf(near, 128 * KiB, seed));
    const { data, release } = await read();
    assertPattern(data, 128 * KiB, seed);
    release();
    assert.ok(pinned(runtime) + pinned(near) <= 20, JSON.stringify(runtime.stats().loans));
  }
  for (const child of stopped) child.kill();
  topic.close();
  assert.equal(await hoarder.result, 200);
  await until(() => near.stats().loans.length === 0);
});

test("under 'latest' a skipped frame comes back at once", async (t) => {
  const { runtime, peer } = await t.local();
  const topic = runtime.topic('frames');
  const read = await subscribe(peer, 'frames', { overflow: 'latest' });
  const files = new Set();
  for (const seed of range(100)) {
    const frame = await loanOf(topic, MiB, seed);
    files.add(fileBehind(frame.data));
    topic.publish(frame);
  }
  // One on its way, one that waits, and one that is being filled.
  assert.equal(files.size, 3);
  const [first, last] = [await read(), await read()];
  assertPattern(first.data, MiB, 0);
  assertPattern(last.data, MiB, 99);
  assert.equal(last.dropped, 98);
  for (const item of [first, last]) item.release();
});

testEachTransport('with retain, a new subscriber first gets the last item of each key', async (t) => {
  const { runtime, listener, near, peer } = await t.local();
  const topic = runtime.topic('state', { retain: true });
  assert.equal(runtime.topic('state'), topic);
  assert.throws(() => runtime.topic('state', { retain: false }), /retain must be true while 'state' is open/);
  assert.throws(() => runtime.topic('other', { retain: 'yes' }), /retain must be true or false/);
  const reused = Buffer.from('a1');
  for (const [text, key] of [['a1', 'a'], ['b1', 'b'], ['n1'], ['a2', 'a']]) topic.publish(reused.fill(text), { key });
  const loan = await topic.loan(2);
  topic.publish(loan, { key: loan.data.write('f1') });
  reused.fill(0);
  const subscriptions = [peer.subscribe('state', { limit: 1 }), near.client(listener.address).subscribe('state')];
  for (const { ready } of subscriptions) await ready;
  topic.publish('b2', { key: 'b' });
  topic.close();
  for (const items of subscriptions) assert.deepEqual(await collect(items), ['b1', 'n1', 'a2', 'f1', 'b2']);
  const later = peer.subscribe('state');
  await later.ready;
  runtime.topic('state', { retain: true }).close();
  assert.deepEqual(await collect(later), []);
});

test('retained frames count against no limit, and go back when they are replaced', async (t) => {
  const { runtime, peer } = await t.local({ maxLoanBytes: 8 * MiB });
  const topic = runtime.topic('cameras', { retain: true });
  for (const seed of range(24)) topic.publish(await loanOf(runtime, 8 * MiB, seed), { key: seed % 12 });
  assert.equal(pinned(runtime), 12);
  for (const overflow of ['error', 'latest']) {
    const read = await subscribe(peer, 'cameras', { overflow });
    for (const key of range(12)) {
      const { data, release } = await read();
      assertPattern(data, 8 * MiB, 12 + key);
      release();
    }
  }
  const late = await topic.loan(1);
  topic.close();
  await rejects(topic.loan(1), 'ERR_CLOSED');
  assert.throws(() => topic.publish(late), { code: 'ERR_CLOSED' });
  late.release();
  await until(() => runtime.stats().loans.length === 0);
});

run();
