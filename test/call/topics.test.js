import {
  assert,
  assertPattern,
  collect,
  footprint,
  isPending,
  KiB,
  MiB,
  pattern,
  range,
  rejects,
  sleep,
  until,
} from '../support/kit.js';
import { run, test, testEachMode, testEachTransport } from '../support/suite.js';

async function itemsOf(subscription) {
  const items = [];
  for await (const item of subscription) items.push(item);
  return items;
}

testEachMode('a subscriber gets each item once, in order and with its key, up to the close', async (t) => {
  const subscriber = async ({ peer }) => {
    let seed = 0;
    for await (const { data, key, dropped } of peer.subscribe('all', { limit: 5000 })) {
      assertPattern(data, seed % 500 === 0 ? MiB : seed % 100, seed);
      assert.deepEqual([key, dropped], [[undefined, undefined, '', `żółć ${seed}`, seed][seed++ % 5], 0]);
    }
    return seed;
  };
  const { runtime, child } = await t.pair(subscriber, { options: { window: 100 * KiB } });
  const topic = runtime.topic('all');
  await until(() => topic.subscribers === 1);
  const scratch = Buffer.alloc(MiB);
  for (const seed of range(3000)) {
    const data = scratch.subarray(0, pattern(seed % 500 === 0 ? MiB : seed % 100, seed).copy(scratch));
    const key = [undefined, undefined, '', `żółć ${seed}`, seed][seed % 5];
    topic.publish(seed % 7 ? data : [data.subarray(0, 3), data.subarray(3)], { key });
  }
  topic.close();
  assert.equal(await child.result, 3000);
});

testEachTransport(
  'a stopped subscriber costs bounded memory, delays no other, and is told what it missed',
  async (t) => {
    const COUNT = 100_000;
    const subscriber = async ({ peer, arg }) => {
      let [next, missed] = [0, 0];
      for await (const { data, dropped } of peer.subscribe('ticks')) {
        assert.equal(data.readUInt32LE(), next + dropped);
        [next, missed] = [next + dropped + 1, missed + dropped];
        if (arg === 'acknowledges' && next % 1000 === 0) await peer.send('');
      }
      return { next, missed };
    };
    const { runtime, listener, child: stopped } = await t.pair(subscriber, { options: { peerTimeout: 60_000 } });
    const { peer, child: running } = await t.visitor(listener, subscriber, { arg: 'acknowledges' });
    const topic = runtime.topic('ticks');
    await until(() => topic.subscribers === 2);
    await stopped.stop();
    const [before, item] = [await footprint(), Buffer.alloc(KiB)];
    for (let number = 0; number < COUNT; number++) {
      item.writeUInt32LE(number);
      topic.publish(item);
      if (number % 1000 === 999) await peer.recv();
    }
    assert.ok((await footprint()).live - before.live < 16 * MiB);
    const { dropped, ...rest } = runtime.stats().topics.ticks;
    assert.deepEqual(rest, { subscribers: 2, published: COUNT, queued: 1024 });
    assert.ok(dropped > 0.9 * COUNT);
    stopped.kill('SIGCONT');
    topic.close();
    assert.deepEqual(await Promise.all([running.result, stopped.result]), [
      { next: COUNT, missed: 0 },
      { next: COUNT, missed: dropped },
    ]);
  },
);

test("'latest' keeps a slow subscriber within a small window, ends on each key's newest, and starves no key", async (t) => {
  const { runtime, peer } = await t.local();
  const topic = runtime.topic('prices');
  const subscription = peer.subscribe('prices', { overflow: 'latest' });
  await subscription.ready;
  let [published, accounted, hot] = [0, 0, 0];
  const [newest, seen] = [new Map(), new Map()];
  const publish = (key) => {
    newest.set(key, published);
    topic.publish(String(published++), { key });
  };
  const read = ({ data, key, dropped }) => {
    assert.ok(Number(data) > (seen.get(key) ?? -1));
    seen.set(key, Number(data));
    accounted += dropped + 1;
  };
  for (const _ of range(500)) {
    for (const key of range(50)) publish(key);
    publish('hot');
    const { value } = await subscription.next();
    read(value);
    assert.ok(published - Number(value.data) < 40 * 51, 'an item was over 40 reads old');
    if (value.key === 'hot') hot++;
  }
  assert.ok(hot >= 4, `the busiest key came ${hot} times`);
  topic.close();
  for (const item of await itemsOf(subscription)) read(item);
  assert.deepEqual([seen, accounted], [newest, published]);
});

test("each policy keeps to its limit, and 'error' ends only its own subscription, after all that it was owed", async (t) => {
  const { runtime, peer, far } = await t.local();
  const topic = runtime.topic('t');
  const [oldest, latest, error] = ['drop-oldest', 'latest', 'error'].map((overflow) =>
    peer.subscribe('t', { overflow, limit: 4 }),
  );
  await error.ready;
  assert.deepEqual([peer.stats().subscriptions, far.stats().subscribers], [3, 3]);
  for (const number of range(1000)) topic.publish(String(number), { key: number });
  assert.equal(topic.subscribers, 2);
  topic[Symbol.dispose]();
  for (const items of await Promise.all([oldest, latest].map(itemsOf))) {
    const tail = items.slice(-4).map(({ data, dropped }) => [Number(data), dropped]);
    assert.deepEqual(tail, [
      [996, 1000 - items.length],
      [997, 0],
      [998, 0],
      [999, 0],
    ]);
  }
  const seen = await collect(error);
  assert.deepEqual(seen, [...range(seen.length - 1).map(String), 'ERR_OVERFLOW']);
  assert.ok(seen.length > 4 && seen.length < 200);
  assert.deepEqual([peer.stats().subscriptions, far.stats().subscribers, runtime.stats().topics], [0, 0, {}]);
});

test('large items are bounded by their bytes, and one that a subscriber cannot take ends its subscription', async (t) => {
  const { runtime, peer, listener } = await t.local();
  const narrow = await (await t.runtime({ maxMessageSize: KiB })).connect(listener.address);
  const [idle, refused] = [peer.subscribe('frames'), narrow.subscribe('frames')];
  await Promise.all([idle.ready, refused.ready]);
  const topic = runtime.topic('frames');
  topic.publish('small');
  for (const _ of range(100)) topic.publish(Buffer.alloc(MiB));
  assert.equal(topic.stats().queued, 63);
  assert.deepEqual(await collect(refused), ['small', 'ERR_MESSAGE_TOO_LARGE']);
});

test('a subscription ends when it is left or aborted, when either end closes, and with an error when the peer is lost', async (t) => {
  const endings = {
    left: [({ subscription }) => subscription.return(), []],
    aborted: [({ controller }) => controller.abort(), ['AbortError']],
    'closed here': [({ peer }) => peer.close(), ['a']],
    'closed there': [({ runtime }) => runtime.close(), ['a']],
    lost: [({ far }) => far.destroy(), ['a', 'ERR_PEER_LOST']],
  };
  for (const [name, [end, expected]] of Object.entries(endings)) {
    const ends = await t.local();
    const controller = new AbortController();
    const subscription = ends.peer.subscribe('t', { signal: controller.signal });
    await subscription.ready;
    const topic = ends.runtime.topic('t');
    topic.publish('a');
    await until(() => ends.peer.stats().messagesReceived === 1);
    await end({ ...ends, subscription, controller });
    assert.deepEqual(await collect(subscription), expected, name);
    await until(() => topic.subscribers === 0);
  }
});

test('flush and close wait for a subscriber that is behind, but one that never reads does not fail the close', async (t) => {
  const { runtime, peer, far } = await t.local({ closeTimeout: 1500 });
  const [reader, idle] = ['read', 'idle'].map((name) => peer.subscribe(name, { limit: 100 }));
  await idle.ready;
  const publish = (name) => range(150).map(() => runtime.topic(name).publish(pattern(4 * KiB)));
  publish('read');
  const flush = far.flush();
  assert.ok(await isPending(flush));
  for (const _ of range(150)) await reader.next();
  await flush;
  for (const name of ['read', 'idle']) publish(name);
  const closing = runtime.close();
  await sleep(20);
  assert.equal((await itemsOf(reader)).length, 150);
  await closing;
  assert.ok((await itemsOf(idle)).length < 150);
});

test('bad topics, keys and options are refused by name', async (t) => {
  const { runtime, peer } = await t.local({ maxMessageSize: KiB });
  const topic = runtime.topic('__proto__');
  assert.equal(runtime.topic('__proto__'), topic);
  assert.deepEqual(Object.keys(runtime.stats().topics), ['__proto__']);
  for (const [bad, message] of [
    [() => runtime.topic(''), /name must be a string of 1 to 256 bytes/],
    [() => peer.subscribe('t', { overflow: 'drop' }), /one of 'drop-oldest', 'latest', 'error'/],
    [() => peer.subscribe('t', { limit: 0 }), /limit must be an integer from 1/],
    [() => peer.subscribe('t', { queue: 'workers' }), /unknown option 'queue'/],
    [() => topic.publish({ price: 1 }), /data must be a string/],
    [() => topic.publish('', { key: Number.NaN }), /key must be a finite number/],
    [() => topic.publish(pattern(KiB + 1)), /maxMessageSize/],
    [() => topic.close() ?? topic.publish(''), /the topic '__proto__' is closed/],
  ])
    assert.throws(bad, message);
  await peer.close();
  await rejects(peer.subscribe('t').ready, 'ERR_CLOSED');
});

run();
