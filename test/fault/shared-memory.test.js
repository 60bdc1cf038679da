// The other process can write to shared memory at any moment, and die at any instruction. So can this one's user.
import { readFileSync } from 'node:fs';
import {
  assert,
  assertPattern,
  busy,
  cpuShare,
  echo,
  footprint,
  holdUntilInput,
  internal,
  isPending,
  KiB,
  loanOf,
  MiB,
  pattern,
  plateau,
  range,
  rejects,
  seeded,
  sendBack,
  sleep,
  until,
} from '../support/kit.js';
import { run, SOAK, test, testEachMode } from '../support/suite.js';

const ROUNDS = SOAK ? 600 : 30;

/** Connects again and again, and each time sends every kind of traffic while it scribbles on one part of the rings. */
const scribble = async ({ arg: { address, rounds }, tell }) => {
  const { prototype } = (await internal('link/ring-link')).RingLink;
  const { start } = prototype;
  let rings;
  prototype.start = function (...args) {
    ({ rings } = this);
    return start.apply(this, args);
  };
  const runtime = await createRuntime({ peerTimeout: 2000 });
  process.setuid(54321);
  for (const round of range(rounds)) {
    const random = seeded(7919 * round);
    const below = (limit) => Math.floor(random() * limit);
    const peer = await runtime.connect(address);
    tell(peer.transport);
    peer.onMessage(() => {});
    const { words: out } = rings.outbound;
    const { words: back } = rings.inbound;
    const nonsense = () => [below(2 ** 32), below(2 ** 21) & ~7, below(9), below(2 ** 17), below(67) << 24][below(5)];
    /** The index of a word just before the tail, which the reader has yet to see or is looking at. */
    const recent = () => 17408 + (out[0] >> 18) * 33792 + Math.max(0, ((out[0] & 0x3ffff) >> 2) - 1 - below(40));
    const spoil = [
      () => (out[0] = nonsense()),
      () => (out[9216 + below(8)] = nonsense()),
      () => (out[64 + below(8)] = below(2)),
      () => (out[recent()] = nonsense()),
      () => (back[[0, 32, 64 + below(8), 9216 + below(8)][below(4)]] = nonsense()),
      () => rings.segment.native && rings.segment.discard(0, below(2) ? 4096 * below(80) : rings.segment.size),
    ][round % 6];
    let open = true;
    void peer.closed.then(() => (open = false));
    for (let step = 0; open && step < 300; step++) {
      peer.trySend(pattern([5, 100, 3000, 64 * KiB, 100 * KiB][below(5)]), below(3));
      if (step % 20 === 0) peer.call('echo', 'x', { timeout: 100 }).catch(() => {});
      if (step % 20 === 1)
        await peer.loan(KiB).then(
          (loan) => peer.trySend(loan) || loan.release(),
          () => {},
        );
      if (step > 20) spoil();
      if (step % 50 === 0) await sleep(1);
    }
    await Promise.race([peer.closed, sleep(20)]);
    peer.destroy();
  }
};

test('a runtime can be destroyed while a fault waits unread in a ring', async (t) => {
  const body = async () => {
    const { prototype } = (await internal('link/ring-link')).RingLink;
    const { onStopped } = prototype;
    // No frame ends at this tail. Any earlier, it could be published over.
    prototype.onStopped = function (reason) {
      this.rings.inbound.words[0] = 4;
      onStopped.call(this, reason);
    };
    const runtime = await createRuntime();
    const peer = await runtime.connect((await runtime.listen()).address);
    await peer.send('hello');
    await peer.flush();
    runtime.destroy();
    return [peer.transport, (await peer.closed).code];
  };
  assert.deepEqual(await t.child(body).result, ['shm', 'ERR_PROTOCOL']);
});

test('another user who scribbles on cursors, links and headers, or punches holes in the rings, ends its own connection only', async (t) => {
  const { runtime, listener, peer: bystander } = await t.pair(echo, { here: { allowUsers: [54321] } });
  runtime.handle('echo', (data) => data);
  const child = t.child(scribble, { arg: { address: listener.address, rounds: ROUNDS } });
  const reasons = new Set();
  for (const round of range(ROUNDS)) {
    const peer = await listener.accept();
    assert.equal(await child.heard(), 'shm');
    // The Buffer is as long as it says, and all of it can be read.
    const answer = (data) => peer.trySend(Buffer.from(data));
    peer.onMessage(answer, { tag: 0, borrow: true });
    peer.onMessage(answer, { borrow: round % 2 === 0 });
    const { code, message, cause } = await peer.closed;
    assert.ok(['ERR_PROTOCOL', 'ERR_PEER_LOST'].includes(code) && !cause, cause?.stack ?? message);
    reasons.add(/corrupted its ring|sent a frame|went away/.exec(message)?.[0]);
    await bystander.send(pattern(100, round));
    assertPattern((await bystander.recv()).data, 100, round);
  }
  for (const reason of ['corrupted its ring', 'sent a frame']) assert.ok(reasons.has(reason), reason);
});

testEachMode('no wake-up is lost when a flush comes just as the reader is woken', async (t) => {
  const { peer } = await t.pair(echo, { options: { spinMicros: 0 } });
  const random = seeded(5);
  for (const _ of range(SOAK ? 100_000 : 3000)) {
    peer.trySend('first');
    const flushed = peer.flush();
    busy(0.05 * random());
    peer.trySend('second');
    void peer.flush();
    await Promise.all([flushed, peer.recv(), peer.recv()]);
    await peer.send('with no flush to carry it');
    assert.equal(String((await peer.recv()).data), 'with no flush to carry it');
  }
  await peer.close();
});

testEachMode('a sender that is killed in mid-write leaves whole messages, in order, and no more', async (t) => {
  const sizes = [10, 3000, 60 * KiB, 300 * KiB];
  const flood = async ({ peer, arg: { sizes, inFill } }) => {
    for (let tag = 0; tag < 1e5; tag++) {
      const data = pattern(sizes[tag % 4], tag);
      const fill = (target) => {
        data.copy(target, 0, 0, data.length >> 1);
        if (tag === inFill) process.kill(process.pid, 'SIGKILL');
        data.copy(target);
      };
      if (tag === inFill) await peer.flush();
      while (!peer.trySendInPlace(data.length, fill, tag)) await peer.drain();
    }
  };
  const random = seeded(11);
  for (const inFill of [41, 43, -1, -1]) {
    const { peer, child } = await t.pair(flood, { arg: { sizes, inFill } });
    const killAt = inFill < 0 ? 20 + Math.floor(200 * random()) : -1;
    let count = 0;
    const check = (data, tag) => {
      assertPattern(data, sizes[count % 4], count);
      assert.equal(tag, count++);
      if (count === killAt) child.kill();
    };
    peer.onMessage(check, { borrow: true });
    assert.equal((await peer.closed).code, 'ERR_PEER_LOST');
    assert.ok(inFill < 0 ? count >= killAt : count === inFill, String(count));
  }
});

testEachMode('borrowed data outlives its sender, read or unread', async (t) => {
  const lend = async ({ peer, heard }) => {
    for (const seed of range(3)) await peer.send(await loanOf(peer, MiB, seed));
    await peer.flush();
    process.kill(process.pid, 'SIGKILL');
    await heard();
  };
  const { peer, runtime } = await t.pair(lend);
  const first = await peer.recv({ borrow: true });
  assert.equal((await peer.closed).code, 'ERR_PEER_LOST');
  const messages = [first, await peer.recv({ borrow: true }), await peer.recv()];
  await runtime.close();
  await footprint();
  for (const [seed, message] of messages.entries()) {
    assertPattern(message.data, MiB, seed);
    message.release?.();
  }
});

test('a lender gets its room back when the borrower is killed, or when a third process that it went on to is', async (t) => {
  const keep = async ({ peer, tell, heard }) => {
    const message = await peer.recv({ borrow: true });
    tell();
    await heard();
    message.release();
  };
  const lend = async ({ peer }) => {
    for (const seed of range(2)) await peer.send(await loanOf(peer, MiB, seed));
  };
  const source = await t.pair(lend, { there: { maxLoanBytes: MiB } });
  const [sink, other] = [await t.visitor(source.listener, keep), await t.visitor(source.listener, keep)];
  await sink.peer.send(await source.peer.recv({ borrow: true }));
  await other.peer.send(await other.peer.loan(MiB));
  for (const { child, peer } of [sink, other]) {
    await child.heard();
    child.kill();
    await peer.closed;
  }
  assert.equal(other.peer.stats().loanedBytes, 0);
  assertPattern((await source.peer.recv()).data, MiB, 1);
});

testEachMode('views that are kept too long, or transferred to a Worker, crash nothing', async (t) => {
  const misuse = async ({ peer, runtime }) => {
    const { Worker } = await import('node:worker_threads');
    const worker = new Worker(
      `const views = [];
       require('node:worker_threads').parentPort.on('message', (view) => views.push(view));
       setInterval(() => views.forEach((view) => view.reduce((sum, byte) => sum + byte, 0)), 1);`,
      { eval: true },
    );
    const kept = [];
    const keep = (data) => kept.push(data, data.subarray(1));
    const transfer = (data) => {
      try {
        worker.postMessage(data, [data.buffer]);
      } catch (error) {
        assert.match(`${error.name} ${error.code}`, /DataCloneError|ERR_INVALID_TRANSFER_OBJECT/);
      }
    };
    const touch = () => {
      for (const view of kept) if (view.length > 0) assert.ok(view.toString().length <= view.length);
    };
    let handled = 0;
    const handler = (data) => {
      if (handled++ % 10 === 9) transfer(data);
      else keep(data);
    };
    peer.onMessage(handler, { tag: 1, borrow: true });
    for (const round of range(30)) {
      const size = [100, 30 * KiB, 100 * KiB][round % 3];
      const loan = await loanOf(peer, size, round);
      keep(loan.data);
      await peer.send(loan);
      const message = await peer.recv({ tag: 0, borrow: true });
      assertPattern(message.data, size, round);
      if (round % 4 === 0) transfer(message.data);
      else keep(message.data);
      message.release();
      for (const _ of range(5)) while (!peer.trySendInPlace(size, keep, 1)) await peer.drain();
      if (round % 10 === 0) touch();
    }
    await until(() => handled === 150);
    await runtime.close();
    await footprint();
    touch();
    for (const view of kept) if (view.length > 0) view.fill(1);
    await worker.terminate();
  };
  const { peer, child } = await t.pair(misuse);
  await rejects(sendBack({ peer }), 'ERR_PEER_CLOSED');
  await child.succeeded();
});

test('a lender that is short of descriptors copies, and shares again once it has some', async (t) => {
  const starve = async ({ peer }) => {
    const { closeSync, openSync } = await import('node:fs');
    const ballast = [];
    assert.throws(() => range(200).map(() => ballast.push(openSync('/dev/null'))), { code: 'EMFILE' });
    const trade = async (seed) => {
      await peer.send(await loanOf(peer, MiB, seed));
      assertPattern((await peer.recv()).data, MiB, seed);
      return peer.stats().messagesShared;
    };
    const whileShort = await trade(1);
    for (const fd of ballast) closeSync(fd);
    return [whileShort, await trade(2)];
  };
  const { peer, child } = await t.pair(starve, { prefix: ['prlimit', '--nofile=200'] });
  void echo({ peer }).catch(() => {});
  assert.deepEqual(await child.result, [0, 1]);
});

test('loans and alloc() memory leave most descriptors to the application', async (t) => {
  const hoard = async ({ peer, runtime }) => {
    const before = (await footprint()).descriptors;
    const kept = [range(300).map(() => runtime.alloc(KiB)), await Promise.all(range(300).map(() => peer.loan(KiB)))];
    const taken = (await footprint()).descriptors - before;
    for (const loan of kept[1]) loan.release();
    return taken;
  };
  const { child } = await t.pair(hoard, { prefix: ['prlimit', '--nofile=256'] });
  assert.equal(await child.result, 256 / 4 + 256 / 8);
});

test('a receiver that cannot map a loan gets a copy', async (t) => {
  const starve = async ({ peer, tell }) => {
    const { openSync } = await import('node:fs');
    assert.throws(() => range(200).map(() => openSync('/dev/null')), { code: 'EMFILE' });
    tell();
    await echo({ peer });
  };
  const { peer, child } = await t.pair(starve, { prefix: ['prlimit', '--nofile=200'] });
  await child.heard();
  await peer.send(await loanOf(peer, MiB, 1));
  assertPattern((await peer.recv()).data, MiB, 1);
  assert.deepEqual([peer.stats().messagesShared, peer.stats().loanedBytes], [0, 0]);
});

/** How much of this process's shared memory is resident. */
const residentShared = () => 1024 * Number(/RssShmem:\s+(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'))[1]);

test('a ring gives back the pages of a burst, and goes on', async (t) => {
  const { peer, child } = await t.pair(async (context) => {
    holdUntilInput();
    await echo(context);
  });
  const idle = residentShared();
  for (const seed of range(50)) await peer.send(pattern(60 * KiB, seed));
  assert.ok(residentShared() - idle > 2 * MiB);
  child.release();
  for (const seed of range(50)) assertPattern((await peer.recv()).data, 60 * KiB, seed);
  await until(() => residentShared() - idle <= 64 * KiB);
  await peer.send(pattern(MiB));
  assertPattern((await peer.recv()).data, MiB);
});

test('what a full ring cannot take waits in order, costs no core, and leaves when the reader is back', async (t) => {
  const sizes = [64 * MiB, 10, 300 * KiB, 0];
  const read = async ({ runtime, peer, arg, tell, heard }) => {
    runtime.handle('size', (data) => String(data.length));
    tell();
    holdUntilInput();
    for (const [seed, size] of arg.entries()) assertPattern((await peer.recv()).data, size, seed);
    await heard();
  };
  for (const shared of [false, true]) {
    const { peer, runtime, child } = await t.pair(read, { arg: sizes, there: { maxMessageSize: sizes[0] } });
    await child.heard();
    // It takes two of the largest messages to fill a ring.
    const answer = peer.call('size', Buffer.alloc(sizes[0]));
    const sends = sizes.map((size, seed) =>
      peer.send(shared ? runtime.alloc(size).fill(pattern(size || 1, seed)) : pattern(size, seed)),
    );
    const flushed = peer.flush();
    await plateau(() => peer.stats().eagerBytes);
    assert.ok((await isPending(flushed)) && (await cpuShare()) < 0.2);
    child.release();
    assert.equal(Number(await answer), sizes[0]);
    await Promise.all([...sends, flushed]);
    child.tell();
    await child.result;
  }
});

test('1 MiB to a reader whose JavaScript is busy is copied twice, into any kind of buffer', async (t) => {
  const read = async ({ peer, runtime, arg }) => {
    const into = { none: undefined, ordinary: Buffer.alloc(MiB), shared: runtime.alloc(MiB) }[arg];
    const receiving = peer.recv({ into });
    peer.sendSync('ready');
    holdUntilInput();
    assertPattern((await receiving).data, MiB);
    return peer.stats().copiedBytes;
  };
  for (const arg of ['none', 'ordinary', 'shared']) {
    const { peer, child } = await t.pair(read, { arg });
    await peer.recv();
    await peer.send(pattern(MiB));
    await peer.flush();
    child.release();
    assert.deepEqual([peer.stats().copiedBytes, await child.result], [MiB, MiB], arg);
  }
});

test('an ordinary buffer that is transferred between two pieces of its message loses none of it', async (t) => {
  const { peer, far } = await t.local();
  const into = Buffer.alloc(4 * MiB);
  const receiving = far.recv({ into });
  // Only half leaves before this thread's next poll.
  const sending = peer.send(pattern(4 * MiB));
  assert.throws(() => far.recvSync({ tag: 1, timeout: 0 }), { code: 'ERR_TIMEOUT' });
  const moved = new Uint8Array(structuredClone(into.buffer, { transfer: [into.buffer] }));
  assert.ok(moved.some(Boolean));
  moved.fill(0);
  await rejects(receiving, 'ERR_INVALID_ARGUMENT', /into was transferred/);
  assertPattern((await far.recv()).data, 4 * MiB);
  await sending;
});

run();
