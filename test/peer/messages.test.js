import fc from 'fast-check';
import {
  assert,
  assertPattern,
  busy,
  echo,
  holdUntilInput,
  isPending,
  KiB,
  MiB,
  pattern,
  range,
  rejects,
  sleep,
  until,
} from '../support/kit.js';
import { run, testEachMode, testEachTransport } from '../support/suite.js';

const EDGES = [0, 1, 7, 8, 9, 255, 511, 512, 1000, 4 * KiB, 32 * KiB - 128, 32 * KiB, 64 * KiB, 64 * KiB + 1];
const SIZES = [...EDGES, 128 * KiB, 128 * KiB + 1, 256 * KiB + 3, MiB, 4 * MiB + 1, 9 * MiB];

for (const ringSize of [4 * KiB, MiB]) {
  testEachMode(`every size crosses whole and aligned, through rings of ${ringSize} bytes`, async (t) => {
    const { peer, runtime } = await t.pair(echo, { options: { ringSize, maxMessageSize: 9 * MiB } });
    for (const [seed, size] of SIZES.entries()) {
      const shared = runtime.alloc(size);
      shared.set(pattern(size, seed));
      for (const data of [pattern(size, seed), shared]) {
        await peer.send(data, { tag: seed });
        const answer = await peer.recv();
        assertPattern(answer.data, size, seed);
        assert.deepEqual([answer.tag, answer.data.byteOffset % 8, Buffer.isBuffer(answer.data)], [seed, 0, true]);
      }
    }
  });
}

testEachMode('mixed sizes, tags and ways of sending keep their order', async (t) => {
  const { peer } = await t.pair(echo, { options: { window: 300 * KiB, ringSize: 16 * KiB } });
  const size = fc.oneof(fc.constantFrom(...EDGES), fc.nat(200), fc.nat(400 * KiB));
  const message = fc.record({ size, tag: fc.constantFrom(0, 1, 2 ** 31, 2 ** 32 - 1), quick: fc.boolean() });
  const property = fc.asyncProperty(fc.array(message, { maxLength: 40 }), fc.boolean(), async (messages, byTag) => {
    const answers = messages.map(({ tag }) => peer.recv(byTag ? { tag } : undefined));
    for (const [seed, { size, tag, quick }] of messages.entries()) {
      if (!quick || !peer.trySend(pattern(size, seed), tag)) peer.send(pattern(size, seed), { tag });
    }
    for (const [seed, { size, tag }] of messages.entries()) {
      const answer = await answers[seed];
      assertPattern(answer.data, size, seed);
      assert.equal(answer.tag, tag);
    }
  });
  await fc.assert(property, { seed: 2, numRuns: 25 });
});

testEachMode('every kind of data arrives as its bytes, and may be reused once sent', async (t) => {
  const { peer } = await t.pair(echo);
  const floats = new Float64Array([1.5, -2, 3]);
  const shared = new SharedArrayBuffer(3);
  for (const [data, bytes] of [
    ['żółć 🎉', Buffer.from('żółć 🎉')],
    [floats.subarray(1), Buffer.from(floats.buffer, 8)],
    [new DataView(floats.buffer, 3, 5), Buffer.from(floats.buffer, 3, 5)],
    [floats.buffer, Buffer.from(floats.buffer)],
    [shared, Buffer.alloc(3)],
  ]) {
    await peer.send(data);
    assert.deepEqual((await peer.recv()).data, bytes);
  }
  for (const size of [100, 6 * MiB]) {
    const data = pattern(size);
    await peer.send(data);
    data.fill(0);
    assertPattern((await peer.recv()).data, size);
    data.set(pattern(size, 1));
    while (!peer.trySend(data)) await peer.drain();
    data.fill(0);
    assertPattern((await peer.recv()).data, size, 1);
  }
});

testEachMode("a message goes to the oldest receive, else its tag's handler, else the untagged one", async (t) => {
  const { peer } = await t.pair(echo);
  const log = [];
  const note = (who) => (data, tag) => log.push(`${who} ${data} ${tag}`);
  const receives = [peer.recv({ tag: 1 }), peer.recv(), peer.recv({ tag: 1 })];
  const remove = peer.onMessage(note('tagged'), { tag: 1 });
  peer.onMessage(note('untagged'));
  assert.throws(() => peer.onMessage(note('again'), { tag: 1 }), { code: 'ERR_INVALID_ARGUMENT' });
  for (const [text, tag] of Object.entries({ a: 1, b: 1, c: 2, d: 1, e: 1 })) peer.send(text, { tag });
  assert.deepEqual(
    (await Promise.all(receives)).map(({ data }) => String(data)),
    ['a', 'b', 'd'],
  );
  await until(() => log.length === 2);
  remove();
  await peer.send('f', { tag: 1 });
  await until(() => log.length === 3);
  assert.deepEqual(log, ['untagged c 2', 'tagged e 1', 'untagged f 1']);
});

testEachMode('a handler gets the backlog after onMessage returns, and what it leaves stays queued', async (t) => {
  const { peer } = await t.pair(echo);
  for (const index of range(5)) peer.send(String(index));
  await peer.send('', { tag: 9 });
  await peer.recv({ tag: 9 });
  const seen = [];
  const remove = peer.onMessage((data) => seen.push(String(data)) === 2 && remove());
  assert.deepEqual(seen, []);
  await until(() => seen.length === 2);
  for await (const { data } of peer) if (seen.push(`loop ${data}`) === 4) break;
  assert.deepEqual([...seen, String((await peer.recv()).data)], ['0', '1', 'loop 2', 'loop 3', '4']);
});

testEachMode('a throw in a handler is an uncaught exception, and later messages still come', async (t) => {
  const { peer, child } = await t.pair(({ peer, tell }) => {
    process.on('uncaughtException', (error) => tell(error.message));
    peer.onMessage((data) => {
      throw new Error(`thrown on ${data}`);
    });
  });
  for (const text of ['a', 'b']) peer.send(text);
  assert.deepEqual([await child.heard(), await child.heard()], ['thrown on a', 'thrown on b']);
});

testEachMode('into takes a message that fits, and leaves one that does not', async (t) => {
  const { peer, runtime } = await t.pair(echo);
  for (const size of [0, 24, 3 * MiB]) {
    for (const into of [new Float64Array(size / 8 + 2), runtime.alloc(size + 16).subarray(8)]) {
      for (const postedFirst of [true, false]) {
        const posted = postedFirst && peer.recv({ into });
        await peer.send(pattern(size, 3));
        if (!postedFirst) await until(() => peer.stats().unreadBytes > 0);
        const { data } = await (posted || peer.recv({ into }));
        assertPattern(data, size, 3);
        assert.deepEqual([data.buffer === into.buffer, data.byteOffset], [true, into.byteOffset]);
      }
    }
    if (size === 0) continue;
    const small = rejects(
      peer.recv({ into: runtime.alloc(size - 1) }),
      'ERR_MESSAGE_TOO_LARGE',
      new RegExp(`${size} bytes`),
    );
    await peer.send(pattern(size, 4));
    await small;
    assertPattern((await peer.recv()).data, size, 4);
  }
});

testEachMode('probe tells of a message and leaves it, and a recv that times out loses none', async (t) => {
  const { peer } = await t.pair(echo);
  await rejects(peer.recv({ timeout: 10 }), 'ERR_TIMEOUT', /within 10 ms/);
  await rejects(peer.probe({ timeout: 0 }), 'ERR_TIMEOUT');
  await rejects(peer.probe({ timeout: -1 }), 'ERR_INVALID_ARGUMENT', /timeout/);
  const waiting = peer.probe({ tag: 2 });
  for (const tag of [1, 2]) await peer.send(pattern(tag ** 18, tag), { tag });
  assert.deepEqual(
    [await waiting, await peer.probe()],
    [
      { tag: 2, size: 2 ** 18 },
      { tag: 1, size: 1 },
    ],
  );
  for (const tag of [1, 2]) assertPattern((await peer.recv({ timeout: 0 })).data, tag ** 18, tag);

  const probed = peer.probe();
  const handled = new Promise((resolve) => peer.onMessage(resolve));
  await peer.send('handled');
  assert.deepEqual([await probed, String(await handled)], [{ tag: 0, size: 7 }, 'handled']);
  await Promise.all([rejects(peer.probe(), 'ERR_CLOSED'), peer.close()]);
});

testEachMode('a full window holds sends, and reading lets them go', async (t) => {
  const reader = async ({ peer, heard }) => {
    await heard();
    const sizes = [];
    for await (const { data } of peer) sizes.push(data.length);
    return sizes;
  };
  const { peer, child } = await t.pair(reader, { there: { window: 10_000 } });
  let accepted = 0;
  while (peer.trySend(Buffer.alloc(872))) accepted++;
  assert.equal(accepted, 10);
  const [drained, sent] = [peer.drain(), peer.send('late')];
  assert.ok((await isPending(drained)) && (await isPending(sent)));
  assert.ok(peer.stats().windowStalls > 0);
  child.tell();
  await Promise.all(
    [drained, sent, peer.close()].map((each) => each.catch((error) => assert.equal(error.code, 'ERR_CLOSED'))),
  );
  assert.deepEqual(await child.result, [...Array(10).fill(872), 4]);
});

testEachTransport('a receive gets its message from behind a window full of other tags', async (t) => {
  const sender = ({ peer }) => Promise.all([1, 1, 2, 3].map((tag, seed) => peer.send(pattern(5 * MiB, seed), { tag })));
  const { peer, runtime } = await t.pair(sender);
  assertPattern(peer.recvSync({ tag: 3 }).data, 5 * MiB, 3);
  assertPattern((await peer.recv({ tag: 2, into: runtime.alloc(5 * MiB) })).data, 5 * MiB, 2);
  for (const seed of [0, 1]) assertPattern((await peer.recv()).data, 5 * MiB, seed);
});

testEachMode('two peers that each send more than a window before they receive do not deadlock', async (t) => {
  const exchange = async ({ peer }) => {
    await peer.send(pattern(8 * MiB));
    assertPattern((await peer.recv()).data, 8 * MiB);
  };
  const { peer, child } = await t.pair(exchange, { options: { window: KiB } });
  await Promise.all([exchange({ peer }), child.result]);
});

testEachMode('an aborted recv loses no message, and its into is then left alone', async (t) => {
  const { peer, runtime } = await t.pair(echo);
  const into = runtime.alloc(24 * MiB);
  const controller = new AbortController();
  const aborted = peer.recv({ into, signal: controller.signal });
  const sent = peer.send(pattern(into.length, 5));
  await until(() => into[1] !== 0);
  controller.abort('enough');
  const outcome = await aborted.catch((reason) => reason);
  const message = outcome === 'enough' ? into.fill(1) && (await peer.recv()) : outcome;
  assertPattern(message.data, into.length, 5);
  assert.ok(outcome !== 'enough' || into.equals(Buffer.alloc(into.length, 1)));
  await sent;
  await assert.rejects(peer.recv({ signal: AbortSignal.abort('early') }), (reason) => reason === 'early');
});

testEachMode('a recv that is aborted while its message is half there gives its memory back', async (t) => {
  const sender = async ({ peer, heard }) => {
    await heard();
    const sent = peer.send(pattern(12 * MiB, 6));
    // Only the first blocks of ordinary memory leave without this thread.
    holdUntilInput();
    await sent;
  };
  const { peer, runtime, child } = await t.pair(sender);
  const [into, controller] = [runtime.alloc(12 * MiB), new AbortController()];
  const aborted = peer.recv({ into, signal: controller.signal });
  child.tell();
  await until(() => into.subarray(0, MiB).equals(pattern(MiB, 6)));
  controller.abort();
  await assert.rejects(aborted, { name: 'AbortError' });
  into.fill(1);
  child.release();
  assertPattern((await peer.recv()).data, 12 * MiB, 6);
  assert.ok(into.equals(Buffer.alloc(into.length, 1)));
});

testEachMode('an aborted send is sent whole or not at all', async (t) => {
  const { peer } = await t.pair(echo, { there: { window: 1 } });
  const controller = new AbortController();
  const { signal } = controller;
  const sends = [peer.send(pattern(20 * MiB), { signal }), peer.send('queued', { signal })];
  const kept = peer.send('kept');
  controller.abort();
  for (const send of sends) await assert.rejects(send, { name: 'AbortError' });
  await kept;
  assert.equal(String((await peer.recv()).data), 'kept');
  await peer.send(pattern(MiB, 1), { signal: new AbortController().signal });
  assertPattern((await peer.recv()).data, MiB, 1);
});

testEachMode('queued sends leave and messages arrive while the application computes for 2 seconds', async (t) => {
  const other = async ({ peer, heard }) => {
    await heard();
    for (const seed of range(1000)) assertPattern((await peer.recv()).data, 2000, seed);
    assertPattern((await peer.recv()).data, MiB);
    for (const seed of range(1000)) peer.send(pattern(2000, seed));
    await peer.flush();
    return Date.now();
  };
  const { peer, child } = await t.pair(other);
  child.tell();
  await sleep(50);
  const sends = [...range(1000).map((seed) => peer.send(pattern(2000, seed))), peer.send(pattern(MiB))];
  busy(2000);
  const resumed = Date.now();
  assert.ok((await child.result) < resumed, 'the exchange waited for this thread');
  await Promise.all(sends);
  for (const seed of range(1000)) assertPattern((await peer.recv()).data, 2000, seed);
});

testEachMode('a tight await loop starves no timer', async (t) => {
  const { peer } = await t.pair(({ peer }) => void peer.onMessage((data, tag) => tag && peer.trySend(data)), {
    there: { window: 1024 * MiB },
  });
  for (const step of [
    () => peer.send('x'),
    () => peer.send('x', { tag: 1 }).then(() => peer.recv()),
    () => peer.drain(),
  ]) {
    let ticks = 0;
    const timer = setInterval(() => ticks++, 1);
    let steps = 0;
    while (ticks < 20 && steps++ < 5e6) await step();
    clearInterval(timer);
    assert.ok(ticks >= 20);
  }
});

run();
