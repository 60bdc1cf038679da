import {
  assert,
  assertPattern,
  collectGarbage,
  echo,
  fileBehind,
  footprint,
  isPending,
  KiB,
  loanOf,
  MiB,
  range,
  rejects,
  sendBack,
  until,
} from '../support/kit.js';
import { run, test, testEachMode } from '../support/suite.js';

const SIZES = [0, 1, 4 * KiB, 64 * KiB + 1, 5 * MiB];
const BORROW = { borrow: true };

/** Keeps what it borrows, and releases one each time that it is told to. */
const keep = async ({ peer, heard }) => {
  while (await heard()) (await peer.recv({ borrow: true })).release();
};

testEachMode('loans arrive in order among messages, for every kind of reader, and all come back', async (t) => {
  const lend = async ({ peer, arg: sizes }) => {
    for (const [tag, size] of sizes.entries()) {
      const loan = await loanOf(peer, size, tag);
      if (tag % 3 === 0) await peer.send(loan, { tag });
      if (tag % 3 === 1) while (!peer.trySend(loan, tag)) await peer.drain();
      if (tag % 3 === 2) peer.sendSync(loan, { tag });
      await peer.send('between', { tag });
    }
    await until(() => peer.stats().loanedBytes === 0);
    return peer.stats().messagesShared;
  };
  const handled = (options) => () =>
    new Promise((resolve) => {
      const remove = peer.onMessage((data, tag) => {
        remove();
        resolve({ data: options.borrow ? Buffer.from(data) : data, tag });
      }, options);
    });
  const borrowed = (receive) => async () => {
    const message = await receive();
    const data = Buffer.from(message.data);
    message.release();
    return { data, tag: message.tag };
  };
  const readers = [
    () => peer.recv(),
    () => peer.recvSync(),
    () => peer.recv({ into: Buffer.alloc(5 * MiB) }),
    async () => (await peer[Symbol.asyncIterator]().next()).value,
    handled({}),
    handled(BORROW),
    borrowed(() => peer.recv(BORROW)),
    borrowed(() => peer.recvSync(BORROW)),
  ];
  const sizes = readers.flatMap(() => SIZES);
  const { peer, child } = await t.pair(lend, { arg: sizes });
  const messages = [];
  for (const index of sizes.keys()) {
    const read = readers[Math.floor(index / SIZES.length)];
    messages.push(await read());
    assert.equal(String((await read()).data), 'between');
  }
  assert.equal(await child.result, t.sharesMemory ? sizes.length : 0);
  // Only now, when the lender has used its memory again.
  for (const [index, { data, tag }] of messages.entries()) {
    assertPattern(data, sizes[index], index);
    assert.equal(tag, index);
  }
});

testEachMode('a borrowed message can be sent back, and over shared memory is the same memory', async (t) => {
  const { peer } = await t.pair(sendBack);
  for (const [tag, size] of [...SIZES, 64 * MiB].entries()) {
    const loan = await loanOf(peer, size, tag);
    const file = fileBehind(loan.data);
    await peer.send(loan, { tag });
    const message = await peer.recv(BORROW);
    assertPattern(message.data, size, tag);
    assert.equal(message.tag, tag);
    if (size > 0) assert.deepEqual([fileBehind(message.data), Boolean(file)], [file, t.sharesMemory]);
    message[Symbol.dispose]();
  }
  assert.equal(peer.stats().loanedBytes, 0);
});

test('a borrowed message goes on to a third process: by reference if it shares memory, and else as a copy', async (t) => {
  const lend = async ({ peer }) => {
    for (const seed of range(20)) await peer.send(await loanOf(peer, MiB, seed));
    await until(() => peer.stats().loanedBytes === 0);
  };
  const check = async ({ peer }) => {
    const files = [];
    for (const seed of range(20)) {
      const message = await peer.recv({ borrow: true });
      assertPattern(message.data, MiB, seed);
      files.push(fileBehind(message.data));
      message.release();
    }
    return files;
  };
  for (const [options, transport] of [
    [{}, 'shm'],
    [{ transport: 'tcp' }, 'tcp'],
  ]) {
    const source = await t.pair(lend, { there: { maxLoanBytes: '3MiB' } });
    const sink = await t.visitor(source.listener, check, { options, transport });
    const files = [];
    for (const _ of range(20)) {
      const message = await source.peer.recv(BORROW);
      files.push(transport === 'tcp' ? '' : fileBehind(message.data) || assert.fail('it was copied'));
      await sink.peer.send(message);
    }
    assert.deepEqual(await sink.child.result, files);
    await source.child.result;
  }
});

test('a loan waits while maxLoanBytes are out, in turn, until an abort, a timeout or the end of the peer', async (t) => {
  const { peer, child } = await t.pair(keep, { here: { maxLoanBytes: '2 MiB' } });
  for (const _ of range(2)) await peer.send(await peer.loan(MiB));
  assert.equal(peer.stats().loanedBytes, 2 * MiB);
  const controller = new AbortController();
  const [aborted, first, second] = [peer.loan(2 * MiB, { signal: controller.signal }), peer.loan(MiB), peer.loan(1)];
  await rejects(peer.loan(1, { timeout: 20 }), 'ERR_TIMEOUT', /maxLoanBytes is 2097152/);
  child.tell();
  await until(() => peer.stats().loanedBytes === MiB);
  assert.ok(await isPending(Promise.race([aborted, first, second])));
  controller.abort();
  await assert.rejects(aborted, { name: 'AbortError' });
  const loan = await first;
  assert.ok(await isPending(second));
  child.kill();
  await rejects(second, 'ERR_PEER_LOST');
  await rejects(peer.loan(1), 'ERR_PEER_LOST');
  loan.release();
  assert.equal(peer.stats().loanedBytes, 0);
});

test('while nothing is on loan, a loan above maxLoanBytes is granted', async (t) => {
  const { peer } = await t.pair(echo, { here: { maxLoanBytes: KiB } });
  for (const seed of range(3)) {
    await peer.send(await loanOf(peer, MiB, seed));
    assertPattern((await peer.recv()).data, MiB, seed);
  }
});

testEachMode("a loan is sent once, and stays its holder's if the send fails", async (t) => {
  const readLater = async ({ peer, heard }) => {
    await heard();
    return echo({ peer });
  };
  const { peer, child } = await t.pair(readLater, { there: { window: 1 } });
  await peer.send('fills the window');
  const [loan, released] = [await loanOf(peer, MiB, 1), await peer.loan(1)];
  for (const _ of range(2)) released.release();
  await rejects(peer.send(released), 'ERR_INVALID_ARGUMENT', /already been released/);
  assert.equal(peer.trySend(loan), false);
  assert.throws(() => peer.sendSync(loan, { timeout: 5 }), { code: 'ERR_TIMEOUT' });
  await assert.rejects(peer.send(loan, { signal: AbortSignal.timeout(5) }), { name: 'TimeoutError' });
  const sending = peer.send(loan);
  await rejects(peer.send(loan), 'ERR_INVALID_ARGUMENT', /already been sent/);
  // As `using` would, before the send has had its turn.
  loan.release();
  child.tell();
  await sending;
  await peer.recv();
  assertPattern((await peer.recv()).data, MiB, 1);
  await until(() => peer.stats().loanedBytes === 0);
});

testEachMode(
  'the collector makes good a forgotten release, at either end, with one warning for each place',
  async (t) => {
    const forget = async ({ peer }) => {
      const collecting = setInterval(collectGarbage, 10);
      const parts = [];
      for (const seed of range(4)) {
        await peer.loan(MiB);
        parts.push((await peer.recv({ borrow: true })).data.subarray(0, 100));
        assertPattern(parts.at(-1), 100, seed);
      }
      // A view that outlives its message still has its bytes.
      for (const [seed, part] of parts.entries()) assertPattern(part, 100, seed);
      clearInterval(collecting);
    };
    const { peer, child } = await t.pair(forget, { options: { maxLoanBytes: MiB } });
    for (const seed of range(4)) await peer.send(await loanOf(peer, MiB, seed));
    await child.succeeded();
    const warnings = child.stderr.matchAll(/RINGLANE_LOAN_FORGOTTEN.*release\(\).*\n +at (\S+).*\n +at default /g);
    assert.deepEqual(Array.from(warnings, ([, method]) => method).sort(), ['Peer.loan', 'Peer.recv']);
  },
);

test('loans reuse their memory, and give it back once it is idle', async (t) => {
  const { peer } = await t.pair(echo);
  const before = await footprint();
  const files = new Set();
  for (const seed of range(200)) {
    const loan = await loanOf(peer, 100 * KiB + seed, seed);
    files.add(fileBehind(loan.data));
    await peer.send(loan);
    assertPattern((await peer.recv()).data, 100 * KiB + seed, seed);
  }
  assert.ok(files.size <= 3, String(files.size));
  await until(async () => (await footprint()).shmMappings === before.shmMappings);
  assert.equal((await footprint()).descriptors, before.descriptors);
});

test('past 1024 segments, loans travel as copies', async (t) => {
  const { peer } = await t.pair(echo);
  const loans = [];
  for (const seed of range(1030)) loans.push(await loanOf(peer, 100, seed));
  for (const loan of loans) await peer.send(loan);
  for (const seed of range(1030)) assertPattern((await peer.recv()).data, 100, seed);
  assert.ok(peer.stats().messagesShared > 500 && peer.stats().messagesShared <= 1024);
});

run();
