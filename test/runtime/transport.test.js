import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { addonPath } from '../../dist/src/addon/loader.js';
import { loadUcx } from '../../dist/src/net/ucx/library.js';
import { posixIdentity } from '../../dist/src/net/ucx/posix.js';
import {
  assert,
  assertPattern,
  createRuntime,
  echo,
  isPending,
  loanOf,
  MiB,
  pattern,
  range,
  rejects,
  sleep,
} from '../support/kit.js';
import { pathsOf } from '../support/paths.js';
import { run, SANITIZED, test, testEachMode } from '../support/suite.js';
import { OFFER, Raw } from '../support/wire.js';

const NO_UCX = { RINGLANE_UCX_LIBRARY: '/nonexistent/libucp.so.0' };

async function assertEchoes(peer) {
  await peer.send(pattern(MiB));
  assertPattern((await peer.recv()).data, MiB);
}

test('each choice of transport and assist gives its link on one host, over loopback and by a path', async (t) => {
  const net = { TLS: 'tcp' };
  for (const [options, overLoopback, byPath, lanes = []] of [
    [{}, 'shm', 'shm'],
    [{ assist: false }, 'ucx-shm', 'ucx-shm', ['posix/memory']],
    [{ assist: false, ucx: net }, 'unix', 'unix'],
    [{ transport: 'ucx' }, 'ucx-shm', 'ucx-shm', ['posix/memory']],
    [{ transport: 'ucx', ucx: net }, 'ucx-net', 'ucx-net', ['tcp/lo']],
    [{ transport: 'tcp' }, 'tcp', 'unix'],
  ]) {
    const [server, client] = [await t.runtime(options), await t.runtime(options)];
    for (const [address, transport] of [
      [undefined, overLoopback],
      [`${t.directory()}/socket`, byPath],
    ]) {
      const listener = await server.listen(address);
      const [peer, far] = await Promise.all([client.connect(listener.address), listener.accept()]);
      const sharesMemory = transport !== 'tcp';
      for (const info of [peer.info(), far.info()]) {
        assert.deepEqual(info, { ...info, transport, lanes, sharesMemory, uid: process.geteuid(), pid: process.pid });
      }
      await peer.send(await loanOf(peer, MiB, 1));
      assertPattern((await far.recv()).data, MiB, 1);
      assert.equal(peer.stats().messagesShared, Number(sharesMemory));
    }
  }
});

test('one end that wants the progress thread or UCX is enough', async (t) => {
  for (const there of [{ assist: false }, { transport: 'ucx' }]) {
    const { peer } = await t.pair(echo, { there, transport: 'ucx-shm' });
    assert.match(peer.info().passedOver[0].reason, /^at the peer, (assist is false|transport is 'ucx')$/);
  }
});

for (const assist of [true, false]) {
  test(`under transport 'ucx' every byte goes through UCX's queue, and none through a socket [assist ${assist}]`, async (t) => {
    const marker = 'seen only in the memory of UCX';
    const { peer, runtime, child } = await t.pair(echo, {
      options: { transport: 'ucx', assist },
      transport: 'ucx-shm',
    });
    assert.deepEqual(peer.info().lanes, ['posix/memory']);
    for (const _ of range(8)) await assertEchoes(peer);
    await peer.send(marker);
    await peer.recv();
    // UCX's segments are the only files of /dev/shm that it has open, and it has no rings of ringlane's.
    const files = readdirSync(`/proc/${child.pid}/fd`).map((fd) => `/proc/${child.pid}/fd/${fd}`);
    const segments = files.filter((file) => readlinkSync(file).startsWith('/dev/shm/ucx'));
    assert.ok(segments.some((file) => readFileSync(file).includes(marker)));
    assert.doesNotMatch(readFileSync(`/proc/${child.pid}/maps`, 'utf8'), /memfd:ringlane/);
    const [{ assists, progressWakeups }] = runtime.stats().threads;
    assert.ok(assist ? assists > 0 : assists === 0 && progressWakeups > 0);
    // With the peer stopped, what is sent would wait in its socket.
    await child.stop();
    for (const _ of range(8)) peer.trySend(pattern(20_000));
    await sleep(50);
    const sockets = (await t.run(['ss', '-Hxtp'])).split('\n').filter((line) => line.includes(`pid=${child.pid},`));
    assert.ok(sockets.length > 0 && sockets.every((line) => Number(line.split(/\s+/)[2]) < 1000), sockets.join('\n'));
  });
}

test('the run is on the UCX and the addon that it was meant for', async (t) => {
  await t.runtime();
  assert.ok(loadUcx({}).version.startsWith(process.env.TEST_UCX_VERSION ?? '1.'));
  assert.equal(readFileSync(addonPath()).includes('__asan_report'), SANITIZED);
});

test("a user's UCX variables win, and 'auto' never takes UCX's own TCP", async (t) => {
  const { peer } = await t.pair(echo, { here: { assist: false }, env: { UCX_TLS: 'tcp' }, transport: 'unix' });
  assert.match(peer.info().passedOver[1].reason, /at the peer, UCX's settings allow no shm/);
  await assertEchoes(peer);
});

test("the settings of UCX's transports are taken under their own names and those that they inherit", async (t) => {
  const ucx = {
    POSIX_FIFO_SIZE: 8,
    MM_SEG_SIZE: '16k',
    TCP_CONN_NB: true,
    IB_GID_INDEX: 0,
    RC_VERBS_RX_QUEUE_LEN: 512,
    RC_TIMEOUT: '2s',
  };
  await assertEchoes((await t.pair(echo, { options: { ucx, assist: false } })).peer);
});

test("after setuid, two runtimes of one user get shm, but not UCX's, and are told why", async (t) => {
  const connect = async () => {
    const runtimes = [await createRuntime(), await createRuntime(), await createRuntime({ assist: false })];
    process.setuid(65534);
    const listener = await runtimes[0].listen();
    const peers = [await runtimes[1].connect(listener.address), await runtimes[2].connect(listener.address)];
    await listener.close();
    return peers.map((peer) => peer.info());
  };
  const [rings, { transport, passedOver }] = await t.child(connect).result;
  assert.deepEqual([rings.transport, transport], ['shm', 'unix']);
  assert.match(passedOver[1].reason, /^here, the process has changed its user .*setuid.*start it as that user$/);
});

test('a peer with another version of UCX gets TCP, and the reason names both', async (t) => {
  const listener = await (await t.runtime()).listen();
  const offer = {
    ...OFFER,
    transport: 'auto',
    obstacles: { ...OFFER.obstacles, shm: '' },
    ucxVersion: '1.12.0',
    posix: posixIdentity(),
  };
  await new Raw(t, listener.address).shakeHands('', offer);
  assert.match(
    (await listener.accept()).info().passedOver[1].reason,
    /^UCX is 1\.\d+\.\d+ here and 1\.12\.0 at the peer/,
  );
});

testEachMode('the counters say how messages travelled, and what was copied', async (t) => {
  const { runtime, peer } = await t.pair(echo);
  const roundTrip = (data, into) => () => Promise.all([peer.recv({ into }), peer.send(data)]);
  const none = { eagerBytes: 0, rendezvousBytes: 0, copiedBytes: 0, registrations: 0 };
  assert.deepEqual(await pathsOf(peer, roundTrip('small')), { ...none, eagerBytes: 10 });
  const { copiedBytes, ...rest } = await pathsOf(peer, roundTrip(pattern(MiB), Buffer.alloc(MiB)));
  assert.deepEqual({ ...none, ...rest }, { ...none, eagerBytes: 2 * MiB });
  // Once each way, unless the application writes to a socket itself, and up to twice more.
  const writesThrough = ['tcp', 'unix'].includes(peer.transport) && t.options.assist !== false;
  assert.ok(copiedBytes >= (writesThrough ? 1 : 2) * MiB && copiedBytes <= 6 * MiB, String(copiedBytes));
  await peer.close();
  assert.deepEqual([runtime.stats().eagerBytes, runtime.stats().copiedBytes], [2 * MiB + 10, copiedBytes]);
});

test("transport 'tcp' never loads UCX, and the other end says why it fell back", async (t) => {
  const loaded = () => process.report.getReport().sharedObjects.some((path) => path.includes('libuc'));
  const { peer, child } = await t.pair(loaded, { there: { transport: 'tcp' }, transport: 'tcp' });
  assert.match(peer.info().passedOver[0].reason, /at the peer, transport is 'tcp'/);
  assert.deepEqual([await child.result, readFileSync('/proc/self/maps', 'utf8').includes('libucp')], [false, true]);
});

test("without UCX, 'auto' shares memory and 'ucx' says what to install", async (t) => {
  const { peer } = await t.pair(echo, { env: NO_UCX, here: { assist: false }, transport: 'unix' });
  assert.match(peer.info().passedOver[1].reason, /UCX is not available/);
  for (const each of [peer, (await t.pair(echo, { env: NO_UCX })).peer]) await assertEchoes(each);
  const insist = async () =>
    void (await rejects(createRuntime({ transport: 'ucx' }), 'ERR_UCX_UNAVAILABLE', /libucx0/));
  await t.child(insist, { env: NO_UCX }).result;
  const { address } = await (await t.runtime({ transport: 'tcp' })).listen();
  await rejects((await t.runtime({ transport: 'ucx' })).connect(address), 'ERR_UCX_UNAVAILABLE', /transport is 'tcp'/);
});

test('past maxShmPeers links use TCP, past maxPeers they are refused, and a close frees the place', async (t) => {
  const listener = await (await t.runtime({ maxShmPeers: 1, maxPeers: 2 })).listen();
  const runtime = await t.runtime();
  const peers = [await runtime.connect(listener.address), await runtime.connect(listener.address)];
  assert.deepEqual(
    peers.map((peer) => peer.transport),
    ['shm', 'tcp'],
  );
  assert.match(peers[1].info().passedOver[0].reason, /maxShmPeers/);
  await rejects(runtime.connect(listener.address), 'ERR_CONNECT', /maxPeers/);
  await Promise.all([peers[0].close(), (await listener.accept()).closed]);
  assert.equal((await runtime.connect(listener.address)).transport, 'shm');
});

test('connect fails at once where nothing listens, and with retry waits for the listener or the signal', async (t) => {
  const runtime = await t.runtime();
  const gone = await runtime.listen();
  await gone.close();
  await rejects(runtime.connect(gone.address), 'ERR_CONNECT', /ECONNREFUSED/);
  const signal = AbortSignal.timeout(200);
  const error = await runtime.connect(gone.address, { retry: true, signal }).catch((reason) => reason);
  assert.deepEqual([error === signal.reason, error.name, error.cause.code], [true, 'TimeoutError', 'ERR_CONNECT']);
  assert.match(error.cause.message, /ECONNREFUSED/);
  const patient = runtime.connect(gone.address, { retry: true });
  assert.ok(await isPending(patient, 100));
  await (await t.runtime()).listen(gone.address);
  assert.equal((await patient).transport, 'shm');
});

run();
