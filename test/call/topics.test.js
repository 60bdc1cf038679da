import {
  assert,
  assertPattern,
  collect,
  collectGarbage,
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
    for await (const { data, key, dropped } of peer.subscribe('all')) {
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
      for await (const { data, dropped } of peer.subscribe('ticks', { overflow: 'drop-oldest' })) {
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
  const [idle, refused] = [peer.subscribe('frames', { overflow: 'drop-oldest' }), narrow.subscribe('frames')];
  await Promise.all([idle.ready, refused.ready]);
  const topic = runtime.topic('frames');
  topic.publish('small');
  for (const _ of range(100)) topic.publish(Buffer.alloc(MiB));
  assert.equal(topic.stats().queued, 63);
  assert.deepEqual(await collect(refused), ['small', 'ERR_MESSAGE_TOO_LARGE']);
  await idle.return();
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
  const [reader, idle] = ['read', 'idle'].map((name) => peer.subscribe(name, { overflow: 'drop-oldest', limit: 100 }));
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

test('by default a subscriber gets 64 MiB in any number of items, from one shared copy, and then an error', async (t) => {
  const { runtime, peer } = await t.local({ window: 256 * KiB });
  const subscriptions = range(8).map(() => peer.subscribe('t'));
  await subscriptions.at(-1).ready;
  const [topic, item, before] = [runtime.topic('t'), Buffer.alloc(128), await footprint()];
  let published = 0;
  while (topic.subscribers > 0) {
    item.writeUInt32LE(published++);
    topic.publish(item);
  }
  assert.ok((await footprint()).live - before.live < 72 * MiB);
  assert.ok(published > (64 * MiB) / 128 && published < (65 * MiB) / 128);
  let read = 0;
  const reading = subscriptions[0].forEach(({ data }) => void assert.ok(data.readUInt32LE() === read++));
  await rejects(reading, 'ERR_OVERFLOW', /64 MiB.*topic.drain/);
  assert.equal(read, published - 1);
});

testEachTransport('a publisher that drains overflows nobody, and waits for no subscriber that drops', async (t) => {
  const { runtime, peer } = await t.local({ window: 4 * KiB });
  const [slow, idle] = [peer.subscribe('t', { limit: 10 }), peer.subscribe('t', { overflow: 'latest' })];
  await idle.ready;
  const [topic, reading] = [runtime.topic('t'), itemsOf(slow)];
  for (const seed of range(300)) {
    topic.publish(pattern(seed % 50 ? 3000 : 100 * KiB, seed));
    if (seed % 10 === 9) await topic.drain();
  }
  topic.close();
  for (const [seed, { data }] of (await reading).entries()) assertPattern(data, seed % 50 ? 3000 : 100 * KiB, seed);
  assert.equal((await reading).length, 300);
  await idle.return();
});

test('a drain ends with its signal, its time, its subscribers or its runtime', async (t) => {
  const { runtime, near, listener } = await t.local({ window: 4 * KiB });
  const behind = async (name) => {
    const peer = await near.connect(listener.address);
    const [subscription, topic] = [peer.subscribe(name, { limit: 20 }), runtime.topic(name)];
    await subscription.ready;
    for (const _ of range(10)) topic.publish(pattern(4 * KiB));
    t.cleanup(() => subscription.return());
    return { peer, subscription, topic };
  };
  const { topic } = await behind('stuck');
  await rejects(topic.drain({ timeout: 10 }), 'ERR_TIMEOUT', /'stuck' has subscribers that are behind: 1/);
  await assert.rejects(topic.drain({ signal: AbortSignal.timeout(10) }), { name: 'TimeoutError' });
  await assert.rejects(runtime.topic('idle').drain({ signal: AbortSignal.abort() }), { name: 'AbortError' });
  await rejects(topic.drain({ timout: 1 }), 'ERR_INVALID_ARGUMENT', /'timout'/);
  for (const [name, end] of Object.entries({
    read: ({ subscription }) => itemsOf(subscription),
    left: ({ subscription }) => subscription.return(),
    lost: ({ peer }) => peer.destroy(),
    overflowed: ({ topic }) => range(20).map(() => topic.publish('')),
  })) {
    const ends = await behind(name);
    if (name === 'read') ends.topic.close();
    const drain = ends.topic.drain();
    assert.ok(await isPending(drain, 10), name);
    await Promise.all([end(ends), drain]);
  }
  const drain = topic.drain();
  runtime.destroy();
  await rejects(drain, 'ERR_CLOSED');
});

testEachTransport('a close leaves no item uncounted, and gives the newest to a subscriber that drops', async (t) => {
  const { runtime, near, peer, listener } = await t.local({ window: 4 * KiB, closeTimeout: 1000 });
  const cases = [peer, near.client(listener.address)].flatMap((end) =>
    ['error', 'drop-oldest', 'latest'].flatMap((overflow) =>
      [100, 70 * KiB].map((size) => ({ overflow, size, items: end.subscribe(`${size}`, { overflow }) })),
    ),
  );
  await Promise.all(cases.map(({ items }) => items.ready));
  for (const size of [100, 70 * KiB])
    for (const seed of range(100)) runtime.topic(`${size}`).publish(pattern(size, seed), { key: seed % 7 });
  await runtime.close();
  for (const { overflow, size, items } of cases) {
    let [accounted, last] = [0, undefined];
    const readAll = async () => {
      while (accounted < 100) {
        last = (await items.next()).value;
        accounted += 1 + last.dropped;
      }
    };
    if (overflow === 'error')
      accounted = (await rejects(readAll(), 'ERR_OVERFLOW', /closed while/)).dropped + accounted;
    else await readAll();
    assert.equal(accounted, 100);
    if (overflow !== 'error') assertPattern(last.data, size, 99);
  }
  assert.deepEqual(await collect(cases[2].items), []);
});

test('a close that has no room for the newest item still counts it, and a client goes on', async (t) => {
  const { runtime, near, peer, far, listener } = await t.local({ closeTimeout: 1000 });
  const ends = [peer, near.client(listener.address)];
  const [direct, resumed] = ends.map((end) => end.subscribe('t', { overflow: 'drop-oldest', limit: 4 }));
  await Promise.all([direct.ready, resumed.ready]);
  const fars = [far, await listener.accept()];
  // As if other channels had filled the connection's window.
  for (const { backend } of fars) backend.connection.multiplexer.output.credit = -64 * MiB;
  const topic = runtime.topic('t');
  for (const _ of range(10)) topic.publish('missed');
  const next = resumed.next();
  await Promise.all(fars.map((each) => each.close()));
  assert.equal((await rejects(direct.next(), 'ERR_OVERFLOW', /10 items behind/)).dropped, 10);
  await until(() => topic.subscribers === 1);
  topic.publish('a');
  assert.deepEqual((await next).value, { data: Buffer.from('a'), key: undefined, dropped: 11, gap: true });
});

test('a close goes on waiting for a subscriber that is owed items and is reading', async (t) => {
  const { runtime, peer } = await t.local({ window: 4 * KiB, closeTimeout: 50_000 });
  const subscription = peer.subscribe('t');
  await subscription.ready;
  for (const _ of range(30)) runtime.topic('t').publish(pattern(4 * KiB));
  let read = 0;
  const slowly = () => sleep(50, read++);
  await Promise.all([runtime.close(), subscription.forEach(slowly)]);
  assert.equal(read, 30);
});

test('a publisher that runs out of work sends what it owes, and what it cannot send is an error', async (t) => {
  const publisher = async ({ runtime, peer, arg }) => {
    const topic = runtime.topic('t');
    const publish = () => range(100).map(() => topic.publish(pattern(4 * KiB)));
    await until(() => topic.subscribers === 1);
    if (arg === 'at exit') process.prependListener('exit', publish);
    else publish();
    await peer.send('published');
    if (arg === 'drains') await topic.drain();
  };
  for (const arg of ['ends', 'drains', 'at exit']) {
    // A drain outlasts closeTimeout, which is all that a script that has ended waits.
    const there = arg === 'drains' ? { closeTimeout: 50 } : {};
    const { peer } = await t.pair(publisher, { arg, there, here: { window: 4 * KiB } });
    const subscription = peer.subscribe('t');
    await peer.recv();
    await (arg === 'at exit' ? peer.closed : sleep(150));
    let read = 0;
    const error = await subscription.forEach(() => void read++).catch((thrown) => thrown);
    if (arg === 'at exit') assert.match(error.message, /left with items unsent|lost the peer/);
    else assert.equal(read, 100, error);
  }
});

test("a client's gap that no item follows is an error", async (t) => {
  const { runtime, near, listener } = await t.local();
  const subscription = near.client(listener.address).subscribe('t', { overflow: 'drop-oldest' });
  const [far, topic, reading] = [await listener.accept(), runtime.topic('t'), collect(subscription)];
  await subscription.ready;
  far.destroy();
  topic.publish('missed');
  await until(() => topic.subscribers === 1);
  topic.close();
  assert.deepEqual(await reading, ['ERR_OVERFLOW']);
});

testEachTransport('neither end harms an item by transferring its own memory', async (t) => {
  const { runtime, peer } = await t.local({ window: 4 * KiB });
  const subscriptions = ['error', 'error', 'drop-oldest'].map((overflow) => peer.subscribe('t', { overflow }));
  await subscriptions.at(-1).ready;
  const sizeOf = (seed) => [1, 63, 64, 8191, 8192, 100 * KiB][seed % 6];
  const keyOf = (seed) => [undefined, seed, 'ż\n'.repeat(512)][seed % 5];
  const transfer = (data) => {
    try {
      structuredClone(data, { transfer: [data.buffer] });
    } catch (error) {
      assert.match(error.name, /DataCloneError|TypeError/);
    }
  };
  for (const seed of range(60)) {
    const data = pattern(sizeOf(seed), seed);
    runtime.topic('t').publish(data, { key: keyOf(seed) });
    transfer(data.fill(0));
  }
  for (const seed of range(60)) {
    for (const subscription of subscriptions) {
      const { data, key } = (await subscription.next()).value;
      assertPattern(data, sizeOf(seed), seed);
      assert.equal(key, keyOf(seed));
      transfer(data.fill(0));
    }
  }
});

test('a subscription that is dropped is cancelled, but not while something waits for it', async (t) => {
  const { runtime, near, peer, listener } = await t.local();
  const ends = [peer, near.client(listener.address)];
  const [dropped, awaited] = ['dropped', 'awaited'].map((name) => runtime.topic(name));
  const readies = ends.map((end) => end.subscribe('dropped').ready);
  const firsts = ends.map((end) => end.subscribe('awaited').next());
  const loops = ends.map((end) => collect(end.subscribe('awaited')));
  collectGarbage();
  await Promise.all(readies);
  await until(() => collectGarbage() ?? (dropped.subscribers === 0 && awaited.subscribers === 4));
  awaited.publish('a');
  for (const { value } of await Promise.all(firsts)) assert.equal(String(value.data), 'a');
  await until(() => collectGarbage() ?? awaited.subscribers === 2);
  awaited.publish('b');
  awaited.close();
  assert.deepEqual((await Promise.all(loops)).flat(), ['a', 'b', 'a', 'b']);
});

test('closing many topics that wait for the connection gives each sender only a few turns', async (t) => {
  const COUNT = 2000;
  const { runtime, peer, far } = await t.local();
  const subscriptions = range(COUNT).map((name) => peer.subscribe(`${name}`));
  await Promise.all(subscriptions.map(({ ready }) => ready));
  const { channels, output } = far.backend.connection.multiplexer;
  const topics = range(COUNT).map((name) => runtime.topic(`${name}`));
  // As if other channels had filled the connection's window.
  output.credit -= 64 * MiB;
  for (const topic of topics.slice(COUNT / 2)) topic.publish('a');
  let turns = 0;
  for (const { sender } of channels.values()) {
    const { advance } = sender;
    sender.advance = () => advance.call(sender, turns++);
  }
  for (const topic of topics) topic.close();
  output.grant(64 * MiB);
  assert.equal((await Promise.all(subscriptions.map(collect))).flat().length, COUNT / 2);
  assert.ok(turns > COUNT && turns < 10 * COUNT, `${turns} turns`);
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
