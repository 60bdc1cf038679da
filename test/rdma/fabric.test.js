// Setting up links over soft-RoCE, and what goes wrong with a fabric.
//
// A broken fabric, a low `ulimit -l` and polling are each tested over one of `rc_verbs` and `ud_verbs`. For polling,
// `ud_verbs` stands in for EFA. Wire-ups that are given up are tested over both.
import { readFileSync } from 'node:fs';
import {
  assert,
  assertPattern,
  cpuShare,
  echo,
  internal,
  KiB,
  MiB,
  pattern,
  range,
  seeded,
  sleep,
} from '../support/kit.js';
import { CLI } from '../support/processes.js';
import { attachNext, checkAtomics, checkTransfers, own } from '../support/remote.js';
import { run, testEachTransport, testOver } from '../support/suite.js';

const pinnedBytes = () => KiB * /VmPin:\s*(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'))[1];

/** Root may lock any amount, until it gives up that right. */
const withLockLimit = (bytes) => ['prlimit', `--memlock=${bytes}`, 'setpriv', '--bounding-set=-ipc_lock'];

async function assertEchoes(peer, size = 300 * KiB) {
  await peer.send(pattern(size));
  assertPattern((await peer.recv()).data, size);
}

async function startEcho(t, options) {
  const runtime = await t.runtime(options);
  const listener = await runtime.listen();
  void (async () => {
    for await (const peer of listener) echo({ peer }).catch(() => {});
  })().catch(() => {});
  return { runtime, address: listener.address };
}

testEachTransport(
  'further links between two runtimes, dialled both ways at once, need no further worker',
  async (t) => {
    const [a, b] = [await startEcho(t), await startEcho(t)];
    const none = pinnedBytes();
    const first = await a.runtime.connect(b.address);
    const one = pinnedBytes();
    const peers = await Promise.all(
      range(8).map((i) => (i % 2 ? a.runtime.connect(b.address) : b.runtime.connect(a.address))),
    );
    await peers.pop().close();
    peers.push(await a.runtime.connect(b.address));
    assert.ok(
      pinnedBytes() - one < (one - none) / 4,
      `one link pinned ${one - none} bytes, and nine ${pinnedBytes() - none}`,
    );
    for (const peer of [first, ...peers]) {
      t.assertLane(peer);
      await assertEchoes(peer);
    }
  },
);

testEachTransport('a runtime can connect to itself', async (t) => {
  const { runtime, address } = await startEcho(t);
  const peer = await runtime.connect(address);
  t.assertLane(peer);
  await assertEchoes(peer);
  await peer.close();
});

testEachTransport('a dialler that gives up at any step of the wire-up harms neither end', async (t) => {
  const serve = async ({ arg, tell }) => {
    const listener = await (await createRuntime(arg)).listen();
    tell(listener.address);
    for await (const peer of listener) echo({ peer }).catch(() => {});
  };
  const server = t.child(serve, { arg: t.options });
  const address = await server.heard();
  const { Wireup } = await internal('net/ucx/wireup');
  const runtime = await t.runtime();
  const steady = await runtime.connect(address);
  const { answer, agree } = Wireup.prototype;
  t.cleanup(() => Object.assign(Wireup.prototype, { answer, agree }));
  const random = seeded(5);
  // After a wire-up that was given up the next has a trial too, and so twice the steps.
  for (const step of [...range(7), ...range(12)]) {
    const controller = new AbortController();
    let left = step;
    const counted = (original) =>
      async function (...args) {
        const result = original.apply(this, args);
        result.catch(() => {});
        if (left-- === 0) await sleep(random() < 0.5 ? 0 : 30 * random()).then(() => controller.abort());
        return result;
      };
    Object.assign(Wireup.prototype, { answer: counted(answer), agree: counted(agree) });
    const outcome = await runtime.connect(address, { signal: controller.signal }).catch((error) => error);
    if (outcome instanceof Error) assert.equal(outcome.name, 'AbortError');
    else t.assertLane(outcome);
    await assertEchoes(steady, 10);
  }
  Object.assign(Wireup.prototype, { answer, agree });
  const last = await runtime.connect(address);
  t.assertLane(last);
  await assertEchoes(last);
  assert.equal(server.stderr, '');
});

testOver('ud_verbs', 'a worker that sleeps between pieces misses none', async (t) => {
  const { peer } = await t.pair(echo, { options: { spinMicros: 0 } });
  for (const _ of range(3)) await assertEchoes(peer, 8 * MiB);
});

testOver('rc_verbs', 'a broken fabric delays only the first connection, and is warned of once', async (t) => {
  const connect = async ({ arg }) => {
    const [listener, runtime] = [await (await createRuntime(arg)).listen(), await createRuntime(arg)];
    const infos = [];
    for (const _ of range(3)) infos.push((await runtime.connect(listener.address)).info());
    await listener.close();
    return infos.map(({ transport, passedOver }) => `${transport}: ${passedOver[2].reason}`);
  };
  const child = t.child(connect, { arg: t.options, env: { UCX_IB_GID_INDEX: '1' } });
  const [first, ...later] = await child.result;
  assert.match(first, /^tcp: .*probe did not arrive/);
  for (const reason of later)
    assert.match(reason, /^tcp: here, RDMA failed with 127.0.0.1, .* again for \d+ s .*probe/);
  // One for each of its runtimes.
  assert.equal(child.stderr.match(/RINGLANE_RDMA_FAILED/g).length, 2);
});

testOver('rc_verbs', 'with too little locked memory for a worker, the link uses TCP and names ulimit -l', async (t) => {
  const { peer, child } = await t.pair(echo, { prefix: withLockLimit(64 * KiB), transport: 'tcp' });
  assert.match(peer.info().passedOver[2].reason, /at the peer, .*limited to 64 KiB, so set ulimit -l/);
  await assertEchoes(peer);
  assert.match(child.stderr, /RINGLANE_RDMA_FAILED.*ulimit -l/);
});

testOver('rc_verbs', 'memory that is past ulimit -l still moves, by copies, with one warning', async (t) => {
  const serve = `async (context) => {
    (${own})(context);
    const { runtime, peer } = context;
    const into = runtime.alloc(200 * MiB);
    for (;;) await peer.send((await peer.recv({ into })).data);
  }`;
  const { runtime, peer, child } = await t.pair(serve, { prefix: withLockLimit(100 * MiB) });
  await assertEchoes(peer, 2 * MiB);
  const remote = await attachNext(peer, { size: 120 * MiB, writable: true });
  await checkTransfers(runtime, remote, [8, 300 * KiB]);
  await checkAtomics(remote);
  assert.equal(child.stderr.match(/RINGLANE_REGISTRATION_FAILED.*limited to 102400 KiB, so set ulimit -l/g).length, 1);
});

testOver('rc_verbs', 'the device is given memory once, however often it moves, and gives it back', async (t) => {
  const { runtime, peer } = await t.pair(own);
  const remote = await attachNext(peer, { size: 8 * MiB, writable: true });
  const memory = runtime.alloc(8 * MiB);
  const before = pinnedBytes();
  await remote.get(0, memory);
  assert.equal(pinnedBytes() - before, 8 * MiB);
  for (const access of [remote.get, remote.put]) {
    const moving = access.call(remote, 0, memory);
    await sleep(20);
    assert.equal(pinnedBytes() - before, 8 * MiB);
    await moving;
  }
  await runtime.close();
  assert.ok(pinnedBytes() < 8 * MiB, `${memory.length} bytes are still pinned`);
});

testOver('rc_verbs', "without the device's atomics, the owner's engine does them", async (t) => {
  const { peer } = await t.pair(own, { options: { ucx: { ...t.options.ucx, ATOMIC_MODE: 'cpu' } } });
  assert.equal(peer.info().deviceAtomics, false);
  await checkAtomics(await attachNext(peer, { size: 64, writable: true }));
});

testOver('ud_verbs', 'a device that has no wake-up events is polled, and an idle link costs little', async (t) => {
  const asEfa = async ({ arg }) => {
    const { default: fs } = await import('node:fs');
    const { existsSync } = fs;
    fs.existsSync = (path) => String(path).endsWith('rxe0/device/driver') || existsSync(path);
    const { readlinkSync } = fs;
    fs.readlinkSync = (path) => (path.endsWith('rxe0/device/driver') ? '../drivers/efa' : readlinkSync(path));
    (await import('node:module')).syncBuiltinESMExports();
    const runtime = await createRuntime(arg.options);
    const peer = await runtime.connect(arg.address);
    const before = runtime.stats().threads[0].progressWakeups;
    const share = await cpuShare(1000);
    const wakeups = runtime.stats().threads[0].progressWakeups - before;
    await peer.send(pattern(MiB));
    assertPattern((await peer.recv()).data, MiB);
    return { lanes: peer.info().lanes, share, wakeups };
  };
  const { address } = await startEcho(t);
  const { lanes, share, wakeups } = await t.child(asEfa, {
    arg: { options: { ...t.options, assist: false, spinMicros: 0 }, address },
  }).result;
  assert.deepEqual(lanes, ['ud_verbs/rxe0:1']);
  assert.ok(wakeups > 50 && share < 0.8, `${wakeups} wake-ups took ${share} of a core`);
});

testOver('rc_verbs', 'doctor tries the device, and perf measures it', async (t) => {
  const env = { RINGLANE_CONNECT_TIMEOUT: '120000', RINGLANE_PEER_TIMEOUT: '300000' };
  const examine = async (prefix) =>
    JSON.parse(await t.run([...prefix, process.execPath, CLI, 'doctor', '--json'], { env })).findings.find(
      ({ check }) => check === 'rdma',
    );
  assert.deepEqual(await examine([]), {
    check: 'rdma',
    status: 'ok',
    detail: 'rxe0: two runtimes connected over ucx-net (rc_verbs/rxe0:1, one-sided)',
  });
  const limited = await examine(withLockLimit(64 * KiB));
  assert.match(
    `${limited.status} ${limited.detail} ${limited.fix}`,
    /^warn .*RDMA fails.*64 KiB.* ulimit -l unlimited/,
  );
  const flags = ['perf', '--json', '--sizes', '1MiB', '--duration', '20', '--ranks', '0', '--transport', 'ucx'];
  const report = JSON.parse(
    await t.run([process.execPath, CLI, ...flags], { env: { ...env, UCX_TLS: 'rc_verbs,ud_verbs' } }),
  );
  assert.deepEqual(
    [report.lanes, report.oneSided, report.messages.length, report.remote.length],
    [['rc_verbs/rxe0:1'], true, 1, 2],
  );
});

run();
