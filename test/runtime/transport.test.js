import { readFileSync } from 'node:fs';
import { addonPath } from '../../dist/src/addon/loader.js';
import { loadUcx } from '../../dist/src/net/ucx/library.js';
import { assert, assertPattern, createRuntime, echo, isPending, MiB, pattern, rejects } from '../support/kit.js';
import { pathsOf } from '../support/paths.js';
import { run, SANITIZED, test, testEachMode } from '../support/suite.js';
import { OFFER, Raw } from '../support/wire.js';

const NO_UCX = { RINGLANE_UCX_LIBRARY: '/nonexistent/libucp.so.0' };

async function assertEchoes(peer) {
  await peer.send(pattern(MiB));
  assertPattern((await peer.recv()).data, MiB);
}

test("two local processes get UCX's shared memory, and ucx: { TLS: 'tcp' } its network lane", async (t) => {
  const { peer } = await t.pair(echo);
  assert.deepEqual([peer.info().lanes, peer.info().passedOver], [['posix/memory'], []]);
  const net = await t.pair(echo, { options: { transport: 'ucx', ucx: { TLS: 'tcp' } }, transport: 'ucx-net' });
  assert.deepEqual(net.peer.info().lanes, ['tcp/lo']);
  assert.match(net.peer.info().passedOver[1].reason, /no RDMA device/);
});

test('the run is on the UCX and the addon that it was meant for', async (t) => {
  await t.runtime();
  assert.ok(loadUcx({}).version.startsWith(process.env.TEST_UCX_VERSION ?? '1.'));
  assert.equal(readFileSync(addonPath()).includes('__asan_report'), SANITIZED);
});

test("a user's UCX variables win, and 'auto' never takes UCX's own TCP", async (t) => {
  const { peer } = await t.pair(echo, { env: { UCX_TLS: 'tcp' }, transport: 'tcp' });
  assert.match(peer.info().passedOver[0].reason, /at the peer, UCX's settings allow no shm/);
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
  await assertEchoes((await t.pair(echo, { options: { ucx } })).peer);
});

test('after setuid, two runtimes of one user get TCP, and are told why', async (t) => {
  const connect = async () => {
    const runtimes = [await createRuntime(), await createRuntime()];
    process.setuid(65534);
    const listener = await runtimes[0].listen();
    const info = (await runtimes[1].connect(listener.address)).info();
    await listener.close();
    return info;
  };
  const { transport, passedOver } = await t.child(connect).result;
  assert.equal(transport, 'tcp');
  assert.match(passedOver[0].reason, /^here, the process has changed its user .*setuid.*start it as that user$/);
});

test('a peer with another version of UCX gets TCP, and the reason names both', async (t) => {
  const listener = await (await t.runtime()).listen();
  const offer = { ...OFFER, transport: 'auto', obstacles: { ...OFFER.obstacles, shm: '' }, ucxVersion: '1.12.0' };
  await new Raw(t, listener.address).shakeHands('', offer);
  assert.match(
    (await listener.accept()).info().passedOver[0].reason,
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
  // Once on the way out and once into `into`, and up to twice more each way.
  assert.ok(copiedBytes >= 2 * MiB && copiedBytes <= 6 * MiB, String(copiedBytes));
  await peer.close();
  assert.deepEqual([runtime.stats().eagerBytes, runtime.stats().copiedBytes], [2 * MiB + 10, copiedBytes]);
});

test("transport 'tcp' never loads UCX, and the other end says why it fell back", async (t) => {
  const loaded = () => process.report.getReport().sharedObjects.some((path) => path.includes('libuc'));
  const { peer, child } = await t.pair(loaded, { there: { transport: 'tcp' }, transport: 'tcp' });
  assert.match(peer.info().passedOver[0].reason, /at the peer, transport is 'tcp'/);
  assert.deepEqual([await child.result, readFileSync('/proc/self/maps', 'utf8').includes('libucp')], [false, true]);
});

test("without UCX, 'auto' uses TCP and 'ucx' says what to install", async (t) => {
  const { peer } = await t.pair(echo, { env: NO_UCX, transport: 'tcp' });
  assert.match(peer.info().passedOver[0].reason, /UCX is not available/);
  await assertEchoes(peer);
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
    ['ucx-shm', 'tcp'],
  );
  assert.match(peers[1].info().passedOver[0].reason, /maxShmPeers/);
  await rejects(runtime.connect(listener.address), 'ERR_CONNECT', /maxPeers/);
  await Promise.all([peers[0].close(), (await listener.accept()).closed]);
  assert.equal((await runtime.connect(listener.address)).transport, 'ucx-shm');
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
  assert.equal((await patient).transport, 'ucx-shm');
});

run();
