import {
  assert,
  assertPattern,
  createRuntime,
  echo,
  footprint,
  KiB,
  MiB,
  pattern,
  range,
  rejects,
  until,
} from '../support/kit.js';
import { withShm } from '../support/processes.js';
import { run, SANITIZED, SOAK, test, testEachMode } from '../support/suite.js';

async function startEcho(t, options, spawning) {
  const server = async ({ arg, tell, heard }) => {
    const runtime = await createRuntime(arg);
    const listener = await runtime.listen();
    tell(listener.address);
    void (async () => {
      for await (const peer of listener) echo({ peer }).catch(() => {});
    })();
    while (await heard()) tell(await footprint());
  };
  const child = t.child(server, { arg: { ...t.options, ...options }, ...spawning });
  const measure = () => {
    child.tell();
    return child.heard();
  };
  return { address: await child.heard(), measure };
}

async function greet(peer, seed = 0) {
  await peer.send(pattern(100, seed));
  assertPattern((await peer.recv()).data, 100, seed);
  return peer;
}

test('1,000 peers share memory under ulimit -n 4096, and an idle one takes 2 descriptors and under 256 KiB', async (t) => {
  const prefix = ['prlimit', '--nofile=4096'];
  const { address, measure } = await startEcho(t, { threads: 2 }, { prefix });
  const crowd = async ({ arg, tell, heard }) => {
    const runtime = await createRuntime();
    const before = await footprint();
    const peers = [];
    for (const _ of range(20)) peers.push(...(await Promise.all(range(50).map(() => runtime.connect(arg)))));
    await Promise.all(peers.map((peer) => peer.send('hello').then(() => peer.recv())));
    tell([before, await footprint(), peers.filter(({ transport }) => transport === 'shm').length]);
    await heard();
    await runtime.close();
  };
  const idle = await measure();
  const child = t.child(crowd, { arg: address, prefix });
  const [before, after, shm] = await child.heard();
  assert.equal(shm, 1000);
  for (const [from, to] of [
    [before, after],
    [idle, await measure()],
  ]) {
    assert.equal(Math.round((to.descriptors - from.descriptors) / 1000), 2);
    assert.ok(SANITIZED || (to.rss - from.rss) / 1000 < 256 * KiB, String(to.rss - from.rss));
  }
  child.tell();
  await child.succeeded();
});

const CYCLES = SOAK ? 10_000 : 100;
testEachMode(`${CYCLES} connect-and-close cycles leave memory and descriptors flat`, async (t) => {
  const { address, measure } = await startEcho(t);
  const runtime = await t.runtime();
  const cycle = async (count) => {
    for (const seed of range(count)) {
      const peer = await greet(await runtime.connect(address), seed);
      assert.equal(peer.transport, t.transport);
      await peer.close();
    }
    return Promise.all([footprint(), measure()]);
  };
  const [before, after] = [await cycle(CYCLES / 10), await cycle(CYCLES)];
  for (const end of [0, 1]) {
    const growth = (name) => after[end][name] - before[end][name];
    assert.deepEqual([growth('descriptors'), growth('shmMappings')], [0, 0]);
    assert.ok(growth('live') < 2 * MiB && (SANITIZED || growth('rss') < 48 * MiB), JSON.stringify([before, after]));
  }
});

test('runtimes that come and go leave nothing behind', async (t) => {
  const { address } = await startEcho(t);
  const cycle = async () => {
    const runtime = await createRuntime();
    await greet(await runtime.connect(address));
    await runtime.close();
  };
  await cycle();
  const before = await footprint();
  for (const _ of range(10)) await cycle();
  const after = await footprint();
  assert.ok(
    after.descriptors <= before.descriptors && after.live - before.live < 5 * MiB,
    JSON.stringify([before, after]),
  );
});

test('running out of descriptors gives a clear error, and the peers go on', async (t) => {
  const { address } = await startEcho(t);
  const exhaust = async ({ arg }) => {
    const runtime = await createRuntime();
    const peers = [];
    try {
      while (peers.length < 200) peers.push(await runtime.connect(arg));
    } catch ({ code, message }) {
      for (const peer of peers) await peer.send('x').then(() => peer.recv());
      return { first: peers[0].transport, code, message };
    }
    return undefined;
  };
  const { first, code, message } = await t.child(exhaust, { arg: address, prefix: ['prlimit', '--nofile=160'] }).result;
  assert.deepEqual([first, code], ['shm', 'ERR_CONNECT']);
  assert.match(message, /EMFILE|Too many open files/);
});

test('a listener that is out of descriptors refuses from connect, by name, and keeps the peers that it has', async (t) => {
  for (const atOnce of [false, true]) {
    const { address } = await startEcho(t, {}, { prefix: ['prlimit', '--nofile=128'] });
    const runtime = await t.runtime();
    const attempts = [];
    for (const _ of range(150)) {
      attempts.push(runtime.connect(address).catch((error) => error));
      if (!atOnce) await attempts.at(-1);
    }
    const outcomes = await Promise.all(attempts);
    const refusals = outcomes.filter((each) => each instanceof Error);
    assert.ok(refusals.length > 20 && refusals.length < 140, String(refusals.length));
    for (const { code, message } of refusals)
      assert.match(`${code} ${message}`, /^ERR_CONNECT .*file descriptors.*ulimit -n/);
    await Promise.all(outcomes.filter((each) => !refusals.includes(each)).map(greet));
  }
});

const VISITS = SOAK ? 20_000 : 400;
test('a server that only handles calls outlasts any number of peers that leave messages, in flat memory', async (t) => {
  const server = async ({ tell, heard }) => {
    const runtime = await createRuntime({ maxPeers: 8, transport: 'tcp' });
    runtime.handle('ping', () => 'pong');
    tell((await runtime.listen()).address);
    while (await heard()) tell((await footprint()).live);
  };
  const child = t.child(server);
  const [address, runtime] = [await child.heard(), await t.runtime()];
  const visit = async (count) => {
    for (const _ of range(count)) {
      const peer = await runtime.connect(address);
      await Promise.all([peer.send(pattern(30_000)), peer.call('ping')]);
      await peer.close();
    }
    child.tell();
    return child.heard();
  };
  const [before, after] = [await visit(150), await visit(VISITS)];
  assert.ok(after - before < 3 * MiB, String(after - before));
  assert.equal(child.stderr.match(/RINGLANE_DATA_LOST.*nothing accepts peers/g).length, 1);
});

test('a server that accepts, or has no handler, loses no message of a peer that has gone, and refuses instead', async (t) => {
  for (const accepts of [false, true]) {
    const [server, runtime] = [await t.runtime({ maxPeers: 3 }), await t.runtime()];
    const listener = await server.listen();
    const visit = async (text) => {
      const peer = await runtime.connect(listener.address);
      await Promise.all([peer.send(text), peer.close()]);
      await until(() => server.stats().peers.length === 0);
    };
    if (accepts) {
      server.handle('ping', () => 'pong');
      await Promise.all([visit(''), listener.accept()]);
    }
    for (const text of 'abc') await visit(text);
    await rejects(visit('d'), 'ERR_CONNECT', /wait to be accepted/);
    for (const text of 'abc') assert.equal(String((await (await listener.accept()).recv()).data), text);
  }
});

test('without assist, a small /dev/shm gives the Unix socket once it is nearly full', async (t) => {
  const fill = async ({ arg: ucx }) => {
    const runtime = await createRuntime({ ucx, assist: false });
    const { address } = await runtime.listen();
    const infos = [];
    for (const _ of range(12)) {
      const peer = await runtime.connect(address);
      await peer.send(pattern(MiB));
      await peer.flush();
      infos.push(peer.info());
    }
    return infos;
  };
  const prefix = withShm('40m');
  const infos = await t.child(fill, { prefix }).result;
  // Each end looks for the spare room before it takes its own, so at the margin, a later link may still get UCX.
  const others = infos.filter(({ transport }) => transport !== 'ucx-shm');
  assert.equal(infos[0].transport, 'ucx-shm');
  assert.ok(others.length >= 5, String(others.length));
  for (const { transport, passedOver } of others) {
    assert.equal(transport, 'unix');
    assert.match(passedOver[1].reason, /\/dev\/shm has under/);
  }
  // As if another process had taken the room after ringlane looked.
  const [surprised] = await t.child(fill, { prefix, arg: { MM_SEG_SIZE: '4m' } }).result;
  assert.equal(surprised.transport, 'unix');
  assert.match(surprised.passedOver[1].reason, /could not create a worker/);
});

test('without assist, a peer of another user or in other namespaces gets the Unix socket, and is told why', async (t) => {
  const visit = async ({ arg: { address, uid, secret } }) => {
    const runtime = await createRuntime({ secret });
    if (uid) process.setuid(uid);
    const peer = await runtime.connect(address);
    await peer.send(pattern(MiB));
    assertPattern((await peer.recv()).data, MiB);
    return peer.info();
  };
  for (const [secret, uid, prefix, reason] of [
    [undefined, 65534, [], /another user/],
    ['s', 65534, [], /another user/],
    [undefined, 0, ['unshare', '--ipc'], /namespace/],
    [undefined, 0, ['unshare', '--pid', '--fork', '--kill-child', '--mount-proc'], /namespace/],
  ]) {
    const { address } = await startEcho(t, { secret, assist: false, allowUsers: [65534] });
    const { transport, passedOver } = await t.child(visit, { arg: { address, uid, secret }, prefix }).result;
    assert.equal(transport, 'unix');
    assert.match(passedOver[1].reason, reason);
  }
});

run();
