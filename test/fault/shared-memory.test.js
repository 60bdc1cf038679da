// The other process can write to shared memory at any moment, and die at any instruction. So can this one's user.
import {
  assert,
  assertPattern,
  busy,
  echo,
  footprint,
  internal,
  KiB,
  loanOf,
  MiB,
  pattern,
  range,
  rejects,
  seeded,
  sendBack,
  sleep,
  until,
} from '../support/kit.js';
import { withShm } from '../support/processes.js';
import { run, SOAK, test, testEachMode } from '../support/suite.js';

const ROUNDS = SOAK ? 600 : 30;

/** Connects again and again, and each time sends every kind of traffic while it scribbles on one part of the rings. */
const scribble = async ({ arg: { address, rounds }, tell }) => {
  const { Rings } = await internal('link/rings');
  const { connect } = Rings.prototype;
  let rings;
  Rings.prototype.connect = function (...args) {
    rings = this;
    return connect.apply(this, args);
  };
  const runtime = await createRuntime({ peerTimeout: 2000 });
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
    const recent = () => 1024 + (out[0] >> 18) * 33792 + Math.max(0, ((out[0] & 0x3ffff) >> 2) - 1 - below(40));
    const spoil = [
      () => (out[0] = nonsense()),
      () => (out[64 + below(16)] = nonsense()),
      () => (out[32 + below(8)] = below(2)),
      () => (out[recent()] = nonsense()),
      () => (back[[0, 32 + below(8), 64 + below(16)][below(3)]] = nonsense()),
    ][round % 5];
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
    const { prototype } = (await internal('link/ring-link')).DirectLink;
    const { onStopped } = prototype;
    // No frame ends at this tail. Any earlier, the engine could come upon it first, or publish over it.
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
  assert.deepEqual(await t.child(body).result, ['ucx-shm', 'ERR_PROTOCOL']);
});

for (const assist of [true, false]) {
  test(`a peer that scribbles on cursors, links and headers ends its own connection only [assist ${assist}]`, async (t) => {
    const { runtime, listener, peer: bystander } = await t.pair(echo, { here: { assist } });
    runtime.handle('echo', (data) => data);
    const child = t.child(scribble, { arg: { address: listener.address, rounds: ROUNDS } });
    const reasons = new Set();
    for (const round of range(ROUNDS)) {
      const peer = await listener.accept();
      assert.equal(await child.heard(), 'ucx-shm');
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
}

testEachMode('no wake-up is lost when a flush has the ring emptied just as its reader is woken', async (t) => {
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

test('with /dev/shm full, rings still work and loans become copies, without SIGBUS', async (t) => {
  const fill = async () => {
    const { rmSync, writeFileSync } = await import('node:fs');
    const runtime = await createRuntime();
    const listener = await runtime.listen();
    const [peer, far] = await Promise.all([runtime.connect(listener.address), listener.accept()]);
    const trade = async (seed) => {
      for (const size of [KiB, 8 * MiB]) {
        await peer.send(await loanOf(peer, size + 4096 * seed, seed));
        const message = await far.recv({ borrow: true });
        assertPattern(message.data, size + 4096 * seed, seed);
        message.release();
      }
      return peer.stats().messagesShared;
    };
    assert.throws(() => writeFileSync('/dev/shm/ballast', Buffer.alloc(64 * MiB)), { code: 'ENOSPC' });
    // Every page of both rings, while nobody reads.
    for (const end of [peer, far]) for (const seed of range(50)) await end.send(pattern(60 * KiB, seed));
    for (const end of [peer, far]) for (const seed of range(50)) assertPattern((await end.recv()).data, 60 * KiB, seed);
    const whileFull = await trade(0);
    const { transport } = await runtime.connect(listener.address);
    rmSync('/dev/shm/ballast');
    const afterwards = (await trade(1000)) - whileFull;
    await runtime.close();
    return [peer.transport, whileFull, transport, afterwards];
  };
  assert.deepEqual(await t.child(fill, { prefix: withShm('64m') }).result, ['ucx-shm', 0, 'tcp', 2]);
});

test('a loan for which the room goes between the look and the allocation becomes a copy', async (t) => {
  const race = async () => {
    const runtime = await createRuntime();
    const listener = await runtime.listen();
    const [peer, far] = await Promise.all([runtime.connect(listener.address), listener.accept()]);
    // All four look before any has allocated.
    const loans = await Promise.all(range(4).map((seed) => loanOf(peer, 30 * MiB, seed)));
    for (const [seed, loan] of loans.entries()) {
      await peer.send(loan);
      assertPattern((await far.recv()).data, 30 * MiB, seed);
    }
    await runtime.close();
    return peer.stats().messagesShared;
  };
  const child = t.child(race, { prefix: withShm('64m') });
  assert.ok([1, 2].includes(await child.result));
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

test('an idle peer takes 1.3 MiB of /dev/shm at each end, and nothing is left there after both are killed', async (t) => {
  const watch = async ({ arg: script }) => {
    const { spawn } = await import('node:child_process');
    const { readdirSync, statfsSync } = await import('node:fs');
    const used = () => {
      const { blocks, bfree, bsize } = statfsSync('/dev/shm');
      return (blocks - bfree) * bsize;
    };
    const start = async (...args) => {
      const end = spawn(process.execPath, ['--input-type=module', '-e', script, ...args], {
        stdio: ['pipe', 'pipe', 2],
      });
      return { end, said: String((await once(end.stdout, 'data'))[0]) };
    };
    const server = await start();
    const client = await start(server.said);
    const idle = used();
    client.end.stdin.write('lend');
    await once(server.end.stdout, 'data');
    const lending = used();
    await Promise.all([server, client].map(({ end }) => end.kill('SIGKILL') && once(end, 'exit')));
    await until(() => used() === 0);
    return { transport: client.said, idle, lending, names: readdirSync('/dev/shm') };
  };
  const script = `
    const { createRuntime, once } = await import(${JSON.stringify(new URL('../support/kit.js', import.meta.url))});
    const runtime = await createRuntime();
    if (process.argv[1]) {
      const peer = await runtime.connect(process.argv[1]);
      process.stdout.write(peer.transport);
      await once(process.stdin, 'data');
      await peer.send(await peer.loan(8 << 20));
    } else {
      const listener = await runtime.listen();
      process.stdout.write(listener.address);
      globalThis.kept = await (await listener.accept()).recv({ borrow: true });
      process.stdout.write('borrowed');
    }`;
  const { transport, idle, lending, names } = await t.child(watch, { arg: script, prefix: withShm('64m') }).result;
  assert.deepEqual([transport, names], ['ucx-shm', []]);
  assert.ok(idle > 2 * MiB && idle <= 2 * 1.3 * MiB && lending >= idle + 8 * MiB, String([idle, lending]));
});

run();
