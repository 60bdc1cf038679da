import { readdirSync } from 'node:fs';
import { finished } from 'node:stream/promises';
import {
  assert,
  assertPattern,
  busy,
  cpuShare,
  createRuntime,
  echo,
  footprint,
  KiB,
  MiB,
  pattern,
  range,
  rejects,
  seeded,
  sleep,
  until,
} from '../support/kit.js';
import { makeHosts, partition } from '../support/network.js';
import { run, SANITIZED, SOAK, testEachMode } from '../support/suite.js';

const stay = ({ heard }) => heard();

const flood = async ({ peer, runtime }) => {
  const shared = runtime.alloc(3 * MiB).fill(pattern(251));
  for (let count = 0; count < 1e7; count++)
    await peer.send(count % 99 ? pattern(count % 3000) : count % 2 ? shared : pattern(MiB));
};

/** Resolves to how many whole messages came before the peer was lost. */
async function checkUntilLost(peer, seen = { count: 0 }) {
  const read = async () => {
    for await (const { data } of peer) {
      assertPattern(data, seen.count % 99 ? seen.count % 3000 : seen.count % 2 ? 3 * MiB : MiB);
      seen.count++;
    }
  };
  await rejects(read(), 'ERR_PEER_LOST');
}

/** UCX unlinks its segments as it makes them, so a kill at that very moment is the only way to leave one. */
const shmFiles = () => readdirSync('/dev/shm');

const KILLS = SOAK ? 200 : 3;
testEachMode(`${KILLS} senders killed in mid-stream wedge no other, and leave nothing behind`, async (t) => {
  const { peer: steady, listener, runtime, child: survivor } = await t.pair(echo);
  const random = seeded(8);
  const killOne = async () => {
    const { peer, child } = await t.visitor(listener, flood);
    const seen = { count: 0 };
    const lost = checkUntilLost(peer, seen);
    const traffic = Promise.all(range(200).map((seed) => steady.send(pattern(9000, seed))));
    await until(() => seen.count > 0);
    await sleep(20 * random());
    child.kill();
    await Promise.all([lost, child.exited]);
    for (const seed of range(200)) assertPattern((await steady.recv()).data, 9000, seed);
    await traffic;
  };
  await killOne();
  const [before, files] = [await footprint(), shmFiles()];
  for (const _ of range(KILLS)) await killOne();
  const after = await footprint();
  assert.deepEqual([after.descriptors, after.shmMappings], [before.descriptors, before.shmMappings]);
  // Another program's segment may show for a moment, but a leaked one stays.
  await until(() => shmFiles().every((name) => files.includes(name)));
  assert.ok(
    after.live - before.live < 6 * MiB && (SANITIZED || after.rss - before.rss < 80 * MiB),
    JSON.stringify([before, after]),
  );
  assert.ok((await cpuShare()) < 0.3);
  assert.deepEqual([runtime.stats().peers.length, survivor.stderr], [1, '']);
});

testEachMode('a receiver killed with full queues fails every kind of operation at once', async (t) => {
  const { peer, child, runtime } = await t.pair(stay, { here: { peerTimeout: 600_000 } });
  await child.stop();
  const pending = [
    // A ring may take all of it.
    peer.send(runtime.alloc(64 * MiB)).then(() => peer.flush()),
    peer.send(pattern(9 * MiB)),
    peer.drain(),
    peer.flush(),
    peer.recv({ into: runtime.alloc(MiB) }),
    peer.call('m', pattern(20 * MiB)),
    peer.call('m'),
    peer.acceptStream(),
    finished(peer.openStream().end(pattern(MiB))),
  ].map((each) => rejects(each, 'ERR_PEER_LOST'));
  await sleep(100);
  const killedAt = performance.now();
  child.kill();
  await Promise.all(pending);
  assert.ok(performance.now() - killedAt < 1000);
  assert.equal((await peer.closed).code, 'ERR_PEER_LOST');
  assert.ok((await cpuShare()) < 0.3);
});

testEachMode("a dead process's surviving child does not hide the death", async (t) => {
  const parent = async ({ tell, heard }) => {
    const { spawn } = await import('node:child_process');
    tell(spawn('sleep', ['100'], { stdio: 'ignore' }).pid);
    await heard();
  };
  const { peer, child } = await t.pair(parent, { here: { peerTimeout: 600_000 } });
  const orphan = await child.heard();
  t.cleanup(() => process.kill(orphan));
  child.kill();
  await rejects(peer.recv(), 'ERR_PEER_LOST', /went away/);
});

testEachMode('a stopped peer is lost after peerTimeout, and costs no core meanwhile', async (t) => {
  const { peer, child } = await t.pair(stay, { here: { peerTimeout: 1500 } });
  await child.stop();
  const flushed = peer.send(pattern(64 * MiB)).then(() => peer.flush());
  const sent = rejects(flushed, 'ERR_PEER_LOST', /silent for 1500 ms \(peerTimeout\)/);
  await sleep(200);
  assert.ok((await cpuShare(600)) < 0.3);
  await sent;
});

testEachMode('neither a busy peer nor a pause of this process counts as silence', async (t) => {
  const { peer, child } = await t.pair(
    async (context) => {
      busy(1500);
      await echo(context);
    },
    { options: { peerTimeout: 600 } },
  );
  await peer.send('x');
  assert.equal(String((await peer.recv()).data), 'x');
  child.kill();
  const paused = await t.pair(echo, { there: { peerTimeout: 600 } });
  await paused.child.stop();
  await sleep(1000);
  paused.child.kill('SIGCONT');
  await sleep(200);
  await paused.peer.send('y');
  assert.equal(String((await paused.peer.recv()).data), 'y');
});

testEachMode('a partition between two hosts is reported after peerTimeout, and costs no core meanwhile', async (t) => {
  if (t.transport === 'ucx-shm') t.options = { ...t.options, transport: 'auto' };
  const options = { ...t.options, secret: 's', peerTimeout: 1500 };
  const [near, far] = await makeHosts(t, 2);
  const server = async ({ arg, tell }) => {
    const listener = await (await createRuntime(arg.options)).listen(`${arg.address}:0`);
    tell(listener.address);
    await echo({ peer: await listener.accept() }).catch(() => {});
  };
  const client = async ({ peer, heard, tell }) => {
    await peer.send(pattern(MiB));
    assertPattern((await peer.recv()).data, MiB);
    tell(peer.info());
    await heard();
    const lost = rejects(peer.send(pattern(64 * MiB)), 'ERR_PEER_LOST', /peerTimeout/);
    await sleep(200);
    return (await Promise.all([cpuShare(500), lost]))[0];
  };
  const address = await t.child(server, { ...far, arg: { options, address: far.address } }).heard();
  const child = t.child(client, { ...near, connect: { address, options } });
  // Shared memory does not cross network namespaces.
  assert.equal(await child.heard(), t.transport === 'ucx-net' ? 'ucx-net' : 'tcp');
  const { lanes, passedOver } = await child.heard();
  assert.deepEqual(lanes, t.transport === 'ucx-net' ? ['tcp/eth0'] : []);
  if (t.sharesMemory) assert.match(passedOver[0].reason, /namespace/);
  await partition(t, near, far);
  child.tell();
  assert.ok((await child.result) < 0.3);
});

testEachMode('flooding a peer that never reads stays within the window at both ends', async (t) => {
  const window = 256 * KiB;
  const deaf = async ({ peer, heard, tell }) => {
    const { live } = await footprint();
    tell();
    await heard();
    return { unread: peer.stats().unreadBytes, growth: (await footprint()).live - live };
  };
  for (const size of [0, 10, 16 * MiB]) {
    const { peer, child } = await t.pair(deaf, { there: { window } });
    await child.heard();
    const data = pattern(size);
    const { live } = await footprint();
    const accepted = range(20_000).filter(() => peer.trySend(data)).length;
    assert.equal(accepted, Math.ceil(window / (size + 128)));
    await peer.flush();
    assert.ok((await footprint()).live - live < 5 * MiB);
    child.tell();
    const { unread, growth } = await child.result;
    assert.equal(unread, accepted * (size + 128));
    assert.ok(growth < 3 * window + size + 2 * MiB, String(growth));
  }
});

testEachMode('a recv behind a window full of other tags draws a warning', async (t) => {
  const { peer, child } = await t.pair(({ peer }) => peer.recv({ tag: 1 }), { there: { window: KiB } });
  while (peer.trySend('other'));
  await until(() => /RINGLANE_WINDOW_FULL.*other tags/.test(child.stderr));
});

run();
