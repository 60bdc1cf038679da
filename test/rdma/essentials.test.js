// The short pass over soft-RoCE. Starting a process there takes seconds, so each test checks several things.
//
// The full pass, scripts/test-rdma, runs over both `rc_verbs` and `ud_verbs`: messages from 0 B to 16 MiB and their
// order, loans, calls, streams, groups, remote memory, and aborts, closes and kills in mid-transfer. Both passes use
// UCX 1.13. The tests in this folder have also run on UCX 1.22.
import { pipeline } from 'node:stream/promises';
import { loadUcx } from '../../dist/src/net/ucx/library.js';
import {
  assert,
  assertPattern,
  echo,
  KiB,
  loanOf,
  MiB,
  pattern,
  range,
  rejects,
  seeded,
  until,
} from '../support/kit.js';
import { pathsOf } from '../support/paths.js';
import { runRanks } from '../support/ranks.js';
import { attachNext, checkAtomics, checkRefusals, checkTransfers, own } from '../support/remote.js';
import { run, testEachMode, testOver } from '../support/suite.js';

testEachMode('messages from 0 B to 16 MiB, calls and streams arrive whole and in order', async (t) => {
  const serve = `async (context) => {
    context.runtime.handle('reverse', (data) => data.reverse());
    context.peer.acceptStream().then((stream) => stream.pipe(stream));
    await (${echo})(context);
  }`;
  const { runtime, peer } = await t.pair(serve);
  const random = seeded(12);
  const mixed = range(24).map((i) => Math.floor(random() * (i % 3 ? 3 * KiB : 400 * KiB)));
  const sizes = [0, 1, 1016, 8064, 8065, 64 * KiB, 64 * KiB + 1, 256 * KiB + 1, ...mixed, 16 * MiB, 5];
  const memories = [(data) => data, (data) => runtime.alloc(data.length).fill(data.length > 0 ? data : 0)];
  const sends = sizes.map((size, tag) => peer.send(memories[tag % 2](pattern(size, tag)), { tag }));
  for (const [index, size] of sizes.entries()) {
    const { data, tag } = await peer.recv(index % 4 < 2 ? undefined : { into: runtime.alloc(size) });
    assert.equal(tag, index);
    assertPattern(data, size, index);
  }
  await Promise.all(sends);
  for (const size of [10, 300 * KiB]) assertPattern((await peer.call('reverse', pattern(size))).reverse(), size);
  const chunks = range(4).map((seed) => pattern(200 * KiB, seed));
  const echoed = await pipeline(chunks, peer.openStream(), (stream) => stream.toArray());
  assert.ok(Buffer.concat(echoed).equals(Buffer.concat(chunks)));
  const { rendezvousBytes, eagerBytes, bytesSent, bytesReceived } = peer.stats();
  assert.equal(rendezvousBytes + eagerBytes, bytesSent + bytesReceived);
  assert.ok(t.fabric === 'rc_verbs' ? rendezvousBytes > 32 * MiB : rendezvousBytes === 0);
  await peer.close();
});

testOver('rc_verbs', 'registered memory moves without a copy, and is registered once', async (t) => {
  const { runtime, peer } = await t.pair(echo);
  const size = 512 * KiB;
  const [data, into] = [runtime.alloc(size).fill(pattern(size)), runtime.alloc(size)];
  const roundTrip = (message, target) => () =>
    Promise.all([peer.recv({ into: target?.fill(0) }), peer.send(message)]).then(([answer]) =>
      assertPattern(answer.data, size),
    );
  const direct = { eagerBytes: 0, rendezvousBytes: 2 * size, copiedBytes: 0, registrations: 0 };
  assert.deepEqual(await pathsOf(peer, roundTrip(data, into)), { ...direct, registrations: 2 });
  assert.deepEqual(await pathsOf(peer, roundTrip(data, into)), direct);
  for (const registrations of [1, 0])
    assert.deepEqual(await pathsOf(peer, roundTrip(await loanOf(peer, size), into)), { ...direct, registrations });
  // Other memory is copied once at each end, through blocks.
  for (const message of [pattern(size), Buffer.from(new SharedArrayBuffer(size)).fill(data)]) {
    const paths = await pathsOf(peer, roundTrip(message));
    assert.deepEqual({ ...paths, registrations: 0 }, { ...direct, copiedBytes: 2 * size });
  }
  assert.deepEqual(await pathsOf(peer, () => Promise.all([peer.send('small'), peer.recv()])), {
    ...direct,
    eagerBytes: 10,
    rendezvousBytes: 0,
  });
});

testEachMode("remote memory works while its owner's JavaScript is blocked, until the owner is killed", async (t) => {
  const { runtime, peer, child } = await t.pair(own);
  await checkRefusals(runtime, peer);
  const remote = await attachNext(peer, { size: 2 * MiB, writable: true, block: true });
  // The device needs nothing of the owner's process at all.
  if (t.fabric === 'rc_verbs') await child.stop();
  const { deviceAtomics } = peer.info();
  assert.equal(deviceAtomics, t.fabric === 'rc_verbs' && Number(loadUcx({}).version.split('.')[1]) < 16);
  await checkTransfers(runtime, remote, [1, 8, 20 * KiB, 300 * KiB]);
  if (!deviceAtomics) child.kill('SIGCONT');
  await checkAtomics(remote);
  const gets = range(16).map((i) => remote.get(0, i % 2 ? runtime.alloc(2 * MiB) : Buffer.alloc(2 * MiB)));
  const lost = rejects(Promise.all(gets), 'ERR_PEER_LOST');
  await gets[0];
  child.kill();
  await lost;
  await rejects(remote.get(0, Buffer.alloc(8)), 'ERR_PEER_LOST');
});

testEachMode('an abort, a close and a kill in mid-transfer each leave nothing half done', async (t) => {
  const size = 6 * MiB;
  const serve = ({ runtime, peer, arg }) => {
    const data = runtime.alloc(arg).fill(pattern(251, 1));
    peer.onMessage((request) =>
      request.length > 0 ? peer.send(`got ${request.length}`) : peer.send(data).catch(() => {}),
    );
  };
  const { runtime, listener, peer, child } = await t.pair(serve, { arg: size });
  const into = runtime.alloc(size);
  const startReceiving = async (signal) => {
    const receiving = peer.recv({ into: into.fill(0), signal });
    await peer.send('');
    await until(() => into[1] !== 0);
    return { receiving };
  };

  // A transfer can be over by the time its first bytes are seen. That one is checked, and another is started.
  for (let aborted = false; !aborted; ) {
    const controller = new AbortController();
    const { receiving } = await startReceiving(controller.signal);
    controller.abort();
    const outcome = await receiving.catch((error) => error);
    aborted = outcome.name === 'AbortError';
    if (!aborted) assertPattern(outcome.data, size, 1);
  }
  into.fill(0);
  assertPattern((await peer.recv()).data, size, 1);
  assert.ok(into.equals(Buffer.alloc(size)), 'the device wrote to memory that had been given back');

  const withdrawing = new AbortController();
  const sending = peer.send(pattern(8 * MiB), { signal: withdrawing.signal });
  withdrawing.abort();
  await assert.rejects(sending, { name: 'AbortError' });
  await peer.send('next');
  assert.equal(String((await peer.recv()).data), 'got 4');

  const { receiving } = await startReceiving();
  child.kill();
  const whole = receiving.then(({ data }) => assertPattern(data, size, 1));
  await rejects(
    whole.then(() => peer.recv()),
    'ERR_PEER_LOST',
  );

  // The worker that the killed peer shared still serves.
  const other = await (await t.runtime()).connect(listener.address);
  const accepted = await listener.accept();
  t.assertLane(accepted);
  await Promise.all([other.send(runtime.alloc(2 * MiB).fill(pattern(251, 2))), other.send('last'), other.close()]);
  assertPattern((await accepted.recv()).data, 2 * MiB, 2);
  assert.deepEqual([String((await accepted.recv()).data), await accepted.closed], ['last', undefined]);
});

testOver('rc_verbs', 'a group reduces and broadcasts', async (t) => {
  const body = async ({ group, runtime }) => {
    const sums = await group.allreduce(new Float64Array(64 * KiB).fill(group.rank + 1), 'sum');
    assert.ok(sums.every((sum) => sum === 6));
    assertPattern(await group.broadcast(group.rank === 1 ? pattern(300 * KiB) : undefined, { root: 1 }), 300 * KiB);
    await group.barrier();
    return [...new Set(group.stats().links.map(({ transport }) => transport)), runtime.stats().rendezvousBytes > 0];
  };
  assert.deepEqual(await runRanks(t, 3, body), Array(3).fill(['ucx-net', true]));
});

run();
