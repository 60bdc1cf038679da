// Handlers that borrow, sends in place, and messages in parts.
import {
  assert,
  assertPattern,
  busy,
  echo,
  fileBehind,
  fillWith,
  KiB,
  loanOf,
  MiB,
  pattern,
  range,
  rejects,
  seeded,
  sleep,
  until,
} from '../support/kit.js';
import { run, SOAK, test, testEachMode } from '../support/suite.js';

const SIZES = [0, 1, 7, 64, 4 * KiB, 64 * KiB, 64 * KiB + 1, MiB];

/** Checks each message against its tag while it borrows it, and returns their sizes. */
const borrowAll = async ({ peer }) => {
  const sizes = [];
  peer.onMessage(
    (data, tag) => {
      assertPattern(data, data.length, tag);
      assert.deepEqual([tag, data.byteOffset % 8], [sizes.length, 0]);
      sizes.push(data.length);
    },
    { borrow: true },
  );
  await peer.closed;
  return sizes;
};

testEachMode('a handler that borrows sees every message whole and in order, however it was sent', async (t) => {
  const { peer, child } = await t.pair(borrowAll);
  const sizes = range(30).flatMap(() => SIZES);
  for (const [tag, size] of sizes.entries()) {
    const data = pattern(size, tag);
    const parts = [data.subarray(0, size >> 2), '', data.subarray(size >> 2)];
    const way = Math.floor(tag / SIZES.length) % 5;
    if (way === 0) await peer.send(data, { tag });
    if (way === 1) while (!peer.trySendInPlace(size, fillWith(tag), tag)) await peer.drain();
    if (way === 2) await peer.send(parts, { tag });
    if (way === 3) while (!peer.trySend(parts, tag)) await peer.drain();
    if (way === 4) peer.sendSync(parts, { tag });
    data.fill(0);
  }
  await peer.close();
  assert.deepEqual(await child.result, sizes);
});

/** Sends in every way and reads in every way, with pauses in which the progress threads take over. */
const mingle = async ({ peer, arg: { seed, count }, heard }) => {
  const random = seeded(seed);
  const pick = (list) => list[Math.floor(random() * list.length)];
  const sizeOf = (tag) => [8, 8, 100, 100, 3000, 40 * KiB, 64 * KiB, 70 * KiB, 8, 8, 700 * KiB][tag % 11];
  const pause = () => pick([busy, sleep, () => peer.flush()])(3 * random() ** 2);
  const ways = [
    (tag) => peer.send(pattern(sizeOf(tag), tag), { tag }),
    async (tag) => peer.send(await loanOf(peer, sizeOf(tag), tag), { tag }),
    async (tag) => {
      while (!peer.trySendInPlace(sizeOf(tag), fillWith(tag), tag)) await peer.drain();
    },
  ];
  let received = 0;
  const check = (data, tag) => {
    assert.equal(tag, received++);
    assertPattern(data, sizeOf(tag), tag);
  };
  const receive = async (options) => {
    const message = await peer.recv(options);
    check(message.data, message.tag);
    message.release?.();
  };
  const handle = (borrow) =>
    new Promise((resolve) => {
      const handler = (data, tag) => {
        if (random() < 0.02) busy(2);
        check(data, tag);
        if (received === count || random() < 0.05) resolve(remove());
      };
      const remove = peer.onMessage(handler, { borrow });
    });
  const readers = [() => receive(), () => receive({ borrow: true }), () => handle(true), () => handle(false)];
  const loop = async (isDone, step) => {
    while (!isDone()) await (random() < 0.03 ? pause() : step());
  };
  let sent = 0;
  await Promise.all([
    loop(
      () => sent === count,
      () => pick(ways)(sent++),
    ),
    loop(
      () => received === count,
      () => pick(readers)(),
    ),
  ]);
  await heard?.();
  return received;
};

testEachMode('two ends that mix every way to send and read, and pause at random, lose nothing', async (t) => {
  const count = SOAK ? 100_000 : 1500;
  const seed = Number(process.env.TEST_SEED ?? 1);
  const { peer, child } = await t.pair(mingle, { arg: { seed, count } });
  assert.equal(await mingle({ peer, arg: { seed: seed + 1, count } }), count);
  await peer.flush();
  child.tell();
  assert.equal(await child.result, count);
});

testEachMode('borrowed data stays put while its handler blocks, and the sender gets no less room', async (t) => {
  const hold = async ({ peer, tell }) => {
    let count = 0;
    peer.onMessage(
      (data, tag) => {
        if (tag === 0) {
          tell();
          assert.equal(String(peer.recvSync({ tag: 1e6 }).data), 'last');
        }
        assertPattern(data, 3000, tag);
        assert.equal(tag, count++);
      },
      { borrow: true },
    );
    await peer.closed;
    return count;
  };
  const { peer, child } = await t.pair(hold);
  await peer.send(pattern(3000, 0), { tag: 0 });
  await child.heard();
  // Three times what the ring holds.
  for (let tag = 1; tag < 1000; tag++) await peer.send(pattern(3000, tag), { tag });
  await peer.send('last', { tag: 1e6 });
  await peer.close();
  assert.equal(await child.result, 1000);
});

testEachMode('beside a handler that borrows, the other readers own what they get', async (t) => {
  const { peer } = await t.pair(echo);
  const kept = [];
  let borrowed = 0;
  peer.onMessage(() => borrowed++, { tag: 0, borrow: true });
  peer.onMessage((data) => kept.push(data), { tag: 1 });
  const sizeOf = (index) => (index % 100 === 0 ? 200 * KiB : 2000);
  const received = range(500).map(() => peer.recv({ tag: 2 }));
  for (const index of range(500))
    for (const tag of range(3)) await peer.send(pattern(sizeOf(index), index + tag), { tag });
  const messages = await Promise.all(received);
  assert.deepEqual([borrowed, kept.length], [500, 500]);
  for (const index of range(500)) {
    assertPattern(kept[index], sizeOf(index), index + 1);
    assertPattern(messages[index].data, sizeOf(index), index + 2);
  }
});

testEachMode('a fill that throws sends nothing, and one that sends comes after what it sent', async (t) => {
  const { peer } = await t.pair(echo);
  for (const size of [100, 60 * KiB, MiB]) {
    const failing = (data) => {
      data.fill(1);
      throw new RangeError('no data today');
    };
    assert.throws(() => peer.trySendInPlace(size, failing), RangeError);
    const sending = (data) => {
      fillWith(9)(data);
      // Enough to go round the ring, over the place of this message.
      for (const tag of range(40)) assert.ok(peer.trySendInPlace(40 * KiB, fillWith(tag), tag));
    };
    assert.ok(peer.trySendInPlace(size, sending, 99));
    for (const tag of range(40)) assertPattern((await peer.recv()).data, 40 * KiB, tag);
    const last = await peer.recv();
    assertPattern(last.data, size, 9);
    assert.equal(last.tag, 99);
    await peer.flush();
  }
});

testEachMode('fill is not called for a peer that is backed up or closed', async (t) => {
  const { peer } = await t.pair(({ heard }) => heard(), { there: { window: 64 * KiB } });
  let [fills, sent] = [0, 0];
  while (peer.trySendInPlace(KiB, () => fills++)) sent++;
  assert.deepEqual([fills, sent], [57, 57]);
  peer.destroy();
  assert.equal(peer.trySendInPlace(1, assert.fail), false);
});

testEachMode('parts of every kind make one message, or one request', async (t) => {
  const serve = ({ runtime, peer, tell }) => {
    runtime.handle('echo', (data) => data);
    tell();
    return echo({ peer });
  };
  const { peer, child } = await t.pair(serve);
  await child.heard();
  const body = pattern(3 * MiB);
  for (const parts of [
    [],
    ['é', Uint16Array.of(1, 2), Uint8Array.of(3).buffer, new DataView(Uint8Array.of(4, 5).buffer, 1)],
    ['header', body, 'trailer'],
    range(20_000).map((index) => body.subarray(index, index + 11)),
  ]) {
    const bytesOf = (part) =>
      part.buffer ? Buffer.from(part.buffer, part.byteOffset, part.byteLength) : Buffer.from(part);
    const whole = Buffer.concat(parts.map(bytesOf));
    await peer.send(parts);
    assert.ok(whole.equals((await peer.recv()).data));
    assert.ok(whole.equals(await peer.call('echo', parts)));
  }
});

test('bad parts, sizes and options are refused by name, and nothing is sent', async (t) => {
  const { peer } = await t.pair(echo, { here: { maxMessageSize: KiB } });
  const INVALID = 'ERR_INVALID_ARGUMENT';
  await rejects(peer.send(['a', 5]), INVALID, /data\[1\]/);
  await rejects(peer.send([['a']]), INVALID, /data\[0\]/);
  const loan = await peer.loan(1);
  await rejects(peer.send([loan]), INVALID, /data\[0\]/);
  loan.release();
  await rejects(peer.send([pattern(KiB), 'x']), 'ERR_MESSAGE_TOO_LARGE');
  await rejects(peer.recv({ borrow: true, into: Buffer.alloc(1) }), INVALID, /either borrow or into/);
  await rejects(peer.recv({ borrow: 'yes' }), INVALID, /borrow/);
  assert.throws(() => peer.onMessage(() => {}, { borrow: 1 }), { code: INVALID, message: /borrow/ });
  assert.throws(() => peer.trySendInPlace(1), { code: INVALID, message: /fill/ });
  assert.throws(() => peer.trySendInPlace(KiB + 1, assert.fail), { code: 'ERR_MESSAGE_TOO_LARGE' });
  await rejects(peer.loan(KiB + 1), 'ERR_MESSAGE_TOO_LARGE');
  for (const size of [-1, 1.5, '1', Number.NaN]) {
    assert.throws(() => peer.trySendInPlace(size, assert.fail), { code: INVALID, message: /size/ });
    await rejects(peer.loan(size), INVALID, /size/);
  }
  assert.equal(peer.stats().messagesSent, 0);
});

test('over shared memory, a handler borrows the ring itself, and large messages are copied only by the sender', async (t) => {
  const send = async ({ peer, heard }) => {
    await heard();
    await peer.send('small');
    // A ring that fills before it is read is emptied by the progress thread, which copies.
    await heard();
    while (peer.stats().messagesShared < 3) await peer.send(pattern(MiB));
    await peer.close();
  };
  const { peer, child } = await t.pair(send);
  const mapped = [];
  peer.onMessage((data) => mapped.push([data.length, fileBehind(data) !== '']), { borrow: true });
  child.tell();
  await until(() => mapped.length > 0);
  child.tell();
  await peer.closed;
  assert.deepEqual(
    [mapped[0], mapped.at(-1)],
    [5, MiB].map((size) => [size, true]),
  );
});

run();
