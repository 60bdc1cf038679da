// A peer that shares memory may be another user, and may do anything that the kernel lets it.
import { readFileSync } from 'node:fs';
import { Worker } from 'node:worker_threads';
import {
  assert,
  assertPattern,
  echo,
  fileBehind,
  footprint,
  internal,
  KiB,
  loanOf,
  MiB,
  once,
  pattern,
  range,
  seeded,
  sleep,
  until,
} from '../support/kit.js';
import { startRanks } from '../support/ranks.js';
import { run, test } from '../support/suite.js';

const STRANGER = 54321;

/**
 * Connects as another user, and keeps the socket from its own engine. `body` gets that as `send(bytes, ...descriptors)` and
 * `next()`, which resolves to the next packet that is no beat, with the descriptors that came with it.
 */
function intruder(t, address, body, arg) {
  const source = `async (context) => {
    const { addon } = await internal('addon/addon');
    const { prototype } = (await internal('net/handshake-socket')).HandshakeSocket;
    const wire = await import(${JSON.stringify(new URL('../support/wire.js', import.meta.url))});
    const fs = await import('node:fs');
    const { execFileSync } = await import('node:child_process');
    const runtime = await createRuntime();
    process.seteuid(${STRANGER});
    const { surrender } = prototype;
    let socket, unread, decoy;
    prototype.surrender = function () {
      ({ socket, unread } = surrender.call(this));
      decoy = addon().socketPair();
      return { socket: decoy[0].handle, unread: Buffer.alloc(0) };
    };
    const peer = await runtime.connect(context.arg.address);
    const send = (bytes, ...descriptors) => addon().transmit(socket, bytes, ...descriptors);
    const next = async () => {
      for (;; await sleep(1)) {
        unread = Buffer.concat([unread, addon().receive(socket) ?? Buffer.alloc(0)]);
        if (unread.length < 8) continue;
        const [length, kind, slot] = [unread.readUInt32LE(), unread[4], unread[5]];
        const body = unread.subarray(8, [wire.Packet.Beat, wire.Packet.Answer].includes(kind) ? 8 + length : 8);
        unread = unread.subarray(8 + body.length);
        if (kind !== wire.Packet.Beat) return { kind, slot, length, body };
      }
    };
    const tools = { ...context, ...wire, fs, execFileSync, addon, peer, socket, send, next, arg: context.arg.arg };
    const result = await (${body})(tools);
    runtime.destroy();
    return result;
  }`;
  return t.child(source, { arg: { address, arg } });
}

async function listen(t) {
  return t.pair(echo, { here: { allowUsers: [STRANGER] } });
}

async function assertServes(peer) {
  await peer.send(await loanOf(peer, MiB, 3));
  assertPattern((await peer.recv()).data, MiB, 3);
}

/** Like `t.visitor`, for an honest program of another user's. */
async function otherUser(t, listener, body) {
  const source = `async (context) => {
    const runtime = await createRuntime();
    process.setuid(${STRANGER});
    return (${body})({ ...context, runtime, peer: await runtime.connect(context.arg) });
  }`;
  const child = t.child(source, { arg: listener.address });
  return { child, peer: await listener.accept() };
}

test('only sealed memory is mapped, and no descriptor that a peer sends is kept or holds this process up', async (t) => {
  const offerAll = async ({ send, next, packet, Packet, fs, addon, execFileSync, heard, tell }) => {
    process.seteuid(0);
    const { connect, createServer } = await import('node:net');
    // Closing its last descriptor takes a minute, since what was written can never leave.
    const server = createServer({ pauseOnConnect: true }).listen(0, '127.0.0.1').unref();
    await once(server, 'listening');
    const lingering = connect(server.address().port, '127.0.0.1');
    (await once(server, 'connection'))[0].unref();
    lingering.write(Buffer.alloc(32 * MiB));
    const linger =
      'import socket, struct; socket.socket(fileno=3).setsockopt(1, socket.SO_LINGER, struct.pack("ii", 1, 60))';
    execFileSync('python3', ['-c', linger], { stdio: [0, 1, 2, lingering._handle.fd] });
    const unsealed = fs.openSync('/dev/shm', fs.constants.O_RDWR | 0o20200000);
    fs.ftruncateSync(unsealed, MiB);
    const sealed = addon().createSegment(MiB, true);
    const offers = [[lingering._handle.fd], [unsealed], [fs.openSync('/dev/zero', 'r+')], [], [sealed.fd]];
    tell();
    await heard();
    for (const [id, fds] of offers.entries())
      send(packet(Packet.Offer, Buffer.alloc(0), { length: id, slot: fds.length }), ...fds);
    for (const _ of range(20)) send(packet(Packet.Data, Buffer.alloc(0)), ...Array(250).fill(unsealed));
    lingering.destroy();
    tell();
    const mapped = [];
    for (const _ of offers) mapped.push((await next()).slot);
    tell(mapped);
    await heard();
  };
  const server = t.child(
    async ({ arg, tell, heard }) => {
      const listener = await (await createRuntime({ allowUsers: [arg] })).listen();
      tell(listener.address);
      await listener.accept();
      while (await heard()) tell((await footprint()).descriptors);
    },
    { arg: STRANGER },
  );
  const child = intruder(t, await server.heard(), offerAll);
  const descriptors = () => {
    server.tell();
    return server.heard();
  };
  await child.heard();
  const idle = await descriptors();
  // So that its copy of the lingering socket is the last.
  await server.stop();
  child.tell();
  await child.heard();
  server.kill('SIGCONT');
  assert.deepEqual(await child.heard(), [0, 0, 0, 0, 1]);
  await until(async () => (await descriptors()) <= idle + 4);
  child.kill();
  await until(async () => (await descriptors()) === idle - 2);
}, 30_000);

test('it can neither shrink nor seal what it is given, nor write to a region that is read-only', async (t) => {
  const { runtime, listener, peer } = await listen(t);
  const memories = range(3).map(() => runtime.alloc(MiB).fill(7));
  const regions = [
    runtime.expose(memories[0]),
    runtime.expose(memories[1], { writable: true }),
    runtime.expose(memories[2].subarray(8)),
  ];
  const probe = async ({ send, next, packet, Packet, word, addon, socket, fs, arg }) => {
    const outcomes = [];
    const attempt = (action) => {
      try {
        action();
        return 'done';
      } catch (error) {
        return error.code ?? 'refused';
      }
    };
    process.seteuid(0);
    for (const [number, token] of arg.entries()) {
      send(
        packet(
          Packet.Access,
          Buffer.concat([word(0), word(number), word(number), word(16), Buffer.alloc(8), Buffer.from(token, 'hex')]),
        ),
      );
      const { slot } = await next();
      const isShared = (fd) => attempt(() => assert.match(fs.readlinkSync(`/proc/self/fd/${fd}`), /memfd/)) === 'done';
      const files = fs.readdirSync('/proc/self/fd').map(Number).filter(isShared);
      const region = files.find((fd) => fs.fstatSync(fd).size === MiB);
      const status = files.find((fd) => fs.fstatSync(fd).size === 4);
      const writes = (fd) => attempt(() => fs.writeSync(fd, Buffer.of(1), 0, 1, 0));
      outcomes.push(slot === 0 ? [] : [writes(region), writes(status), attempt(() => fs.ftruncateSync(region, 0))]);
      for (const _ of range(slot)) attempt(() => addon().takeSocket(socket, false));
    }
    return outcomes;
  };
  const tokens = regions.map(({ key }) => key.toString('hex', 12, 28));
  assert.deepEqual(await intruder(t, listener.address, probe, tokens).result, [
    ['EPERM', 'EPERM', 'EPERM'],
    ['done', 'EPERM', 'EPERM'],
    [],
  ]);
  assert.deepEqual(
    memories.map((memory) => memory[0]),
    [7, 1, 7],
  );
  await assertServes(peer);
});

test('it cannot hold up the close of a region, and the mapping that it keeps shows nothing new and changes nothing', async (t) => {
  const { runtime, listener } = await listen(t);
  const keep = async ({ send, next, packet, Packet, word, addon, socket, arg, tell, heard }) => {
    const access = (verb, data) =>
      packet(Packet.Access, Buffer.concat([word(verb), word(1), word(1), word(data.length), Buffer.alloc(8), data]));
    send(access(0, Buffer.from(arg, 'hex')));
    await next();
    const bytes = Buffer.from(addon().view(addon().takeSegment(socket).handle, 0, MiB, false));
    tell(bytes[0]);
    await heard();
    const seen = bytes.includes(8);
    bytes.fill(9);
    return seen;
  };
  const memory = runtime.alloc(MiB).fill(7);
  const region = runtime.expose(memory, { writable: true });
  const child = intruder(t, listener.address, keep, region.key.toString('hex', 12, 28));
  assert.equal(await child.heard(), 7);
  await region.close();
  memory.fill(8, 0, MiB / 2);
  child.tell();
  assert.equal(await child.result, false);
  assert.ok(memory.equals(Buffer.alloc(MiB, 7).fill(8, 0, MiB / 2)));
});

test("taking a region's pages back loses no write of the owner's threads, and a later region on them works", async (t) => {
  const { runtime, listener } = await listen(t);
  const { peer } = await otherUser(t, listener, async ({ peer }) => {
    for await (const { data } of peer) await peer.send(String(await (await peer.attach(data)).fetchAdd(8, 1n)));
  });
  const memory = runtime.alloc(64 * MiB);
  const count = `const { parentPort, workerData } = require('node:worker_threads');
    const words = new Int32Array(workerData);
    let rounds = 0;
    parentPort.postMessage('');
    for (; !Atomics.load(words, 0); rounds++) for (let at = 4; at < words.length; at += 1024) words[at]++;
    parentPort.postMessage(rounds);`;
  const worker = new Worker(count, { eval: true, workerData: memory.buffer });
  await once(worker, 'message');
  for (const round of range(2)) {
    const region = runtime.expose(memory, { writable: true });
    await peer.send(region.key);
    assert.equal(String((await peer.recv()).data), String(round));
    await region.close();
    assert.equal(fileBehind(memory, 'shared'), '');
  }
  const words = new Int32Array(memory.buffer);
  Atomics.store(words, 0, 1);
  const [rounds] = await once(worker, 'message');
  assert.deepEqual(new Set(range(words.length / 1024).map((page) => words[1024 * page + 4])), new Set([rounds]));
});

test("once close() has resolved, no stopped peer's write lands", async (t) => {
  const write = async ({ peer, tell }) => {
    const remote = await peer.attach((await peer.recv()).data);
    const ones = Buffer.alloc(remote.byteLength, 1);
    await remote.put(0, ones);
    tell();
    for (const _ of range(1e6)) await remote.put(0, ones);
  };
  const runtime = await t.runtime({ peerTimeout: 500 });
  const listener = await runtime.listen();
  const memory = runtime.alloc(4 * MiB);
  const region = runtime.expose(memory, { writable: true });
  const children = [];
  for (const _ of range(3)) {
    const { peer, child } = await t.visitor(listener, write);
    await Promise.all([peer.send(region.key), child.heard()]);
    await child.stop();
    children.push(child);
  }
  await region.close();
  memory.fill(0);
  for (const child of children) child.kill('SIGCONT');
  await Promise.all(children.map(({ exited }) => exited));
  assert.equal(memory.includes(1), false);
});

test('memory that was made for one peer reaches another user only as a copy', async (t) => {
  const { listener, peer: own } = await listen(t);
  const report = async ({ peer }) => {
    for (;;) {
      const message = await peer.recv({ borrow: true });
      assertPattern(message.data, MiB, 5);
      await peer.send(fileBehind(message.data));
      message.release();
    }
  };
  const [{ peer: first }, { peer: second }] = [
    await otherUser(t, listener, report),
    await otherUser(t, listener, report),
  ];
  const seen = [];
  for (const madeFor of [first, second, own]) {
    const loan = await loanOf(madeFor, MiB, 5);
    const file = fileBehind(loan.data);
    await first.send(loan);
    const readFrom = String((await first.recv()).data);
    const maps = readFileSync(`/proc/${first.info().pid}/maps`, 'utf8');
    seen.push(readFrom === file || maps.includes(` ${file} `));
  }
  assert.deepEqual(seen, [true, false, false]);
});

test('one that never reads, and keeps asking for answers, is dropped', async (t) => {
  const { listener, peer } = await listen(t);
  const flood = async ({ arg }) => {
    const { prototype } = (await internal('link/ring-link')).RingLink;
    const { start } = prototype;
    let link;
    prototype.start = function (sink) {
      link = this;
      start.call(this, sink);
    };
    prototype.readSome = () => false;
    const peer = await (await createRuntime({ maxMessageSize: '1MiB' })).connect(arg);
    // The listener answers each channel of a kind that it does not know with two frames.
    for (let id = 100; !link.ended && id < 2e7; id += 2) {
      link.frame(12, id, Buffer.alloc(0));
      link.frame(2, 77, Buffer.alloc(0));
      link.commit();
      if (id % 10_000 === 0) await sleep(link.overflow.empty ? 0 : 20);
    }
    peer.destroy();
  };
  t.child(flood, { arg: listener.address });
  const { code, message } = await (await listener.accept()).closed;
  assert.deepEqual([code, /has not read/.test(message)], ['ERR_PROTOCOL', true], message);
  await assertServes(peer);
});

test('a rank that scribbles on the board fails its group, and crashes no other', async (t) => {
  const body = async ({ runtime, group, arg: seed }) => {
    if (group.rank === 1) {
      const { Board } = await internal('group/communicator/board');
      const { run } = Board.prototype;
      const random = seeded(seed);
      const pick = (list) => list[Math.floor(random() * list.length)];
      Board.prototype.run = function (...args) {
        for (const _ of range(100)) {
          const bank = this.bankAt(pick([0, 1]), pick([0, 1]));
          this.bytes.writeDoubleLE(pick([-8, -1e6, 0.5, Number.NaN, 1e5, 2 ** 40]), bank + 16 + 8 * pick([0, 1, 1, 2]));
        }
        return run.apply(this, args);
      };
    }
    try {
      for (const _ of range(300)) await group.allgather(pattern(KiB), { into: Buffer.alloc(MiB), timeout: 2000 });
      return 'untouched';
    } catch ({ code }) {
      return code;
    } finally {
      runtime.destroy();
    }
  };
  const outcomes = new Set();
  for (const arg of range(4)) {
    for (const { result } of startRanks(t, 2, body, { arg, patched: true })) outcomes.add(await result);
  }
  assert.ok(outcomes.has('ERR_PROTOCOL'), [...outcomes].join());
});

test('a thread that ends at any moment leaves no descriptor and no mapping', async (t) => {
  const runtime = await t.runtime();
  const region = runtime.expose(runtime.alloc(MiB), { writable: true });
  const addresses = [await runtime.listen(), await runtime.listen(`${t.directory()}/socket`)].map(
    ({ address }) => address,
  );
  const host = async ({ arg }) => {
    const { Worker } = await import('node:worker_threads');
    const churn = async ({ addresses, key, kit }) => {
      const { createRuntime } = await import(kit);
      const runtime = await createRuntime();
      require('node:worker_threads').parentPort.postMessage('');
      for (const address of [...addresses, ...addresses]) {
        (async () => {
          for (let round = 0; round < 1000; round++) {
            const peer = await runtime.connect(address);
            await Promise.all([peer.attach(Buffer.from(key)), peer.loan(4096).then((loan) => peer.send(loan))]);
            runtime.alloc(1);
            peer.destroy();
          }
        })();
      }
    };
    const random = seeded(3);
    const visit = async () => {
      const worker = new Worker(`(${churn})(require('node:worker_threads').workerData)`, {
        eval: true,
        workerData: arg,
      });
      await once(worker, 'message');
      await sleep(40 * random());
      await worker.terminate();
    };
    await visit();
    const before = await footprint();
    for (const _ of range(20)) await visit();
    const after = await footprint();
    return [after.descriptors - before.descriptors, after.shmMappings];
  };
  const kit = new URL('../support/kit.js', import.meta.url).href;
  assert.deepEqual(await t.child(host, { arg: { addresses, key: [...region.key], kit } }).result, [0, 0]);
});

run();
