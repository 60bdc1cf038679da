// A process is stopped, or cut off, and then goes on.
import { assert, createRuntime, KiB, range, rejects, sleep, until } from '../support/kit.js';
import { heal, makeHosts, partition } from '../support/network.js';
import { run, test, testEachTransport } from '../support/suite.js';

/** Runs a command with clocks that are a day ahead. */
const AHEAD = ['unshare', '--time', '--boottime=86400', '--monotonic=86400'];

const countCalls = async ({ runtime, peer, tell }) => {
  const ran = [];
  for (const name of ['small', 'large', 'patient']) runtime.handle(name, () => void ran.push(name));
  runtime.handle('items', async function* () {
    yield String(ran.push('items'));
  });
  runtime.handle('ran', () => String(ran));
  runtime.handle('left', (_, { deadline }) => String(deadline - Date.now()));
  tell();
  await peer.closed;
};

/** The server reads each request before it reads that the caller has given up, and must go by the clock. */
async function assertExpire(peer, child) {
  await child.heard();
  await child.stop();
  const calls = [
    ...range(200).map(() => peer.call('small', Buffer.alloc(4 * KiB), { timeout: 50 })),
    peer.call('large', Buffer.alloc(300 * KiB), { timeout: 50 }),
    peer.callStream('items', '', { timeout: 50 }).next(),
  ];
  await Promise.all(calls.map((call) => rejects(call, 'ERR_TIMEOUT')));
  await sleep(100);
  const patient = peer.call('patient', '', { timeout: 30_000 });
  const left = peer.call('left', '', { timeout: 30_000 });
  await sleep(100);
  child.kill('SIGCONT');
  await patient;
  assert.ok(Math.abs((await left) - 25_000) < 4950, `${await left} ms were left`);
  assert.equal(String(await peer.call('ran')), 'patient');
}

testEachTransport('a call that expires while its server is stopped never runs, and the others do', async (t) => {
  const { peer, child } = await t.pair(countCalls);
  await assertExpire(peer, child);
});

test("so it is if the server's clock is ahead of the caller's, and if it is behind", async (t) => {
  const { peer, child } = await t.pair(countCalls, { prefix: AHEAD });
  await assertExpire(peer, child);
  const runtime = await t.runtime();
  runtime.handle('left', (_, { deadline }) => String(deadline - Date.now()));
  const ask = async (context) => Number(await context.peer.call('left', '', { timeout: 30_000 }));
  const left = await (await t.visitor(await runtime.listen(), ask, { prefix: AHEAD })).child.result;
  assert.ok(left > 20_000 && left < 30_100, `${left} ms were left`);
});

test('nor does one that expires before it has left', async (t) => {
  const { runtime, near, peer } = await t.local();
  let ran = 0;
  runtime.handle('count', () => String(++ran));
  await peer.call('count');
  const stopIntercepting = near.intercept({ call: (call, next) => sleep(30).then(() => next(call)) });
  for (const _ of range(5)) await rejects(peer.call('count', '', { timeout: 10 }), 'ERR_TIMEOUT');
  stopIntercepting();
  assert.equal(String(await peer.call('count')), '2');
});

test('nor does one that expires while the network is cut', async (t) => {
  const [near, far] = await makeHosts(t, 2);
  const serve = async ({ arg, tell }) => {
    const runtime = await createRuntime({ secret: 's' });
    let ran = 0;
    runtime.handle('count', () => String(++ran));
    tell((await runtime.listen(`${arg}:0`)).address);
  };
  const call = async ({ peer, heard, tell }) => {
    await heard();
    const calls = range(200).map(() => peer.call('count', Buffer.alloc(4 * KiB), { timeout: 50 }));
    await Promise.all(calls.map((each) => rejects(each, 'ERR_TIMEOUT')));
    tell();
    return String(await peer.call('count', '', { timeout: 30_000 }));
  };
  const address = await t.child(serve, { ...far, arg: far.address }).heard();
  const caller = t.child(call, { ...near, connect: { address, options: { secret: 's' } } });
  assert.equal(await caller.heard(), 'tcp');
  await partition(t, far, near);
  caller.tell();
  await caller.heard();
  await heal(t, far);
  assert.equal(await caller.result, '1');
});

testEachTransport(
  "a client's first call after a pause finds a new connection, and a peer says why it was lost",
  async (t) => {
    const body = async ({ runtime, peer, arg }) => {
      const client = runtime.client(arg, { waitForReady: false });
      await client.call('ping');
      const lost = rejects(peer.recv(), 'ERR_PEER_LOST', /this process was stopped/);
      process.kill(process.pid, 'SIGSTOP');
      const answers = await Promise.all(range(3).map(() => client.call('ping')));
      await lost;
      return [String(answers), client.peers[0].transport, client.stats().connects];
    };
    const runtime = await t.runtime({ peerTimeout: 800 });
    let ran = 0;
    runtime.handle('ping', () => String(++ran));
    const listener = await runtime.listen();
    const { child } = await t.visitor(listener, body, { arg: listener.address });
    await until(() => ran === 1 && runtime.stats().peers.length === 0);
    child.kill('SIGCONT');
    assert.deepEqual(await child.result, ['2,3,4', t.transport, 2]);
  },
);

test('a pause that the server outwaits costs a client no connection', async (t) => {
  const body = async ({ arg, tell }) => {
    const client = (await createRuntime({ peerTimeout: 800 })).client(arg);
    await client.call('ping');
    tell();
    process.kill(process.pid, 'SIGSTOP');
    return [String(await client.call('ping')), client.stats().connects];
  };
  const runtime = await t.runtime();
  runtime.handle('ping', () => 'pong');
  const child = t.child(body, { arg: (await runtime.listen()).address });
  await child.heard();
  await sleep(600);
  await until(() => !child.kill('SIGCONT'));
  assert.deepEqual(await child.result, ['pong', 1]);
});

test('a pause is not counted against a listener, a lookup, or the ranks that have yet to join', async (t) => {
  const body = async ({ arg, heard, tell }) => {
    const runtime = await createRuntime({ connectTimeout: 1000 });
    const client = runtime.client(heard, { waitForReady: false });
    const waits = [runtime.connect(arg.address), client.call('ping'), runtime.join({ ...arg.join, timeout: 1000 })];
    tell();
    await Promise.all(waits);
    return true;
  };
  const listen = async ({ tell, heard, arg }) => {
    const runtime = await createRuntime();
    runtime.handle('ping', () => 'pong');
    tell((await runtime.listen()).address);
    await heard();
    await runtime.join({ ...arg, rank: 1 });
  };
  const join = { rank: 0, size: 2, host: '127.0.0.1', job: 'paused', rendezvousDir: t.directory() };
  const server = t.child(listen, { arg: join });
  const address = await server.heard();
  await server.stop();
  const child = t.child(body, { arg: { address, join } });
  await child.heard();
  await child.stop();
  await sleep(1200);
  for (const each of [child, server]) each.kill('SIGCONT');
  child.tell(address);
  server.tell();
  assert.equal(await child.result, true);
});

run();
