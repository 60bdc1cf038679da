import { readdirSync, readFileSync } from 'node:fs';
import { assert, cpuShare, echo, KiB, MiB, pattern, range, seeded, sleep } from '../support/kit.js';
import { run, SOAK, test, testEachMode } from '../support/suite.js';

async function roundTrips(peer, count) {
  for (let i = 0; i < count; i++) {
    await peer.send('x');
    await peer.recv();
  }
}

test('peers are spread over the threads, and cpus pins them', async (t) => {
  const [, cpu] = /Cpus_allowed_list:\s*(\d+)/.exec(readFileSync('/proc/self/status', 'utf8'));
  const runtime = await t.runtime({ threads: 3, cpus: [Number(cpu)] });
  const listener = await runtime.listen();
  for (const _ of range(3)) await roundTrips((await t.visitor(listener, echo)).peer, 5);
  assert.deepEqual(
    runtime.stats().threads.map(({ peers, messagesSent }) => [peers, messagesSent]),
    Array(3).fill([1, 5]),
  );
  const pinned = readdirSync('/proc/self/task').filter((task) =>
    readFileSync(`/proc/self/task/${task}/status`, 'utf8').includes(`Cpus_allowed_list:\t${cpu}\n`),
  );
  assert.ok(pinned.length >= 3);
});

test('with assist off, the application never steps the engine', async (t) => {
  for (const assist of [true, false]) {
    const { peer, runtime } = await t.pair(echo, { options: { assist } });
    await roundTrips(peer, 100);
    assert.equal(runtime.stats().threads[0].assists > 0, assist);
  }
});

test('a small ring shows in the stalls, and a large one does not', async (t) => {
  for (const ringSize of [4 * KiB, 16 * MiB]) {
    const { peer, runtime } = await t.pair(echo, { here: { ringSize, assist: false } });
    for (const _ of range(30)) peer.send(pattern(60 * KiB));
    for (const _ of range(30)) await peer.recv();
    const { ringStalls, completionStalls, bytesSent, bytesReceived } = runtime.stats().threads[0];
    assert.deepEqual([ringStalls > 0, completionStalls > 0], Array(2).fill(ringSize === 4 * KiB));
    assert.deepEqual([bytesSent, bytesReceived], Array(2).fill(30 * 60 * KiB));
    assert.deepEqual(JSON.parse(JSON.stringify(runtime.stats())), runtime.stats());
  }
});

test('a thread that may poll does not sleep between messages, and one that may not does', async (t) => {
  const slowEcho = ({ peer }) => void peer.onMessage((data) => setTimeout(() => peer.send(data), 3));
  const wakeups = [];
  for (const spinMicros of [0, 100_000]) {
    const { peer, runtime } = await t.pair(slowEcho, { here: { spinMicros } });
    const before = runtime.stats().threads[0].applicationWakeups;
    await roundTrips(peer, 50);
    wakeups.push(runtime.stats().threads[0].applicationWakeups - before);
    runtime.destroy();
  }
  assert.ok(wakeups[0] > 25 && wakeups[1] < 5, String(wakeups));
});

testEachMode('an idle connected process sleeps', async (t) => {
  const { peer, runtime } = await t.pair(echo);
  await roundTrips(peer, 20);
  await sleep(100);
  const [before] = runtime.stats().threads;
  assert.ok((await cpuShare()) < 0.2);
  const [after] = runtime.stats().threads;
  for (const count of ['assists', 'progressWakeups', 'applicationWakeups'])
    assert.ok(after[count] - before[count] < 20, count);
});

// Nothing else would wake either end: heartbeats are days apart. So a lost wake-up is a hang or a rescue.
const TRIPS = SOAK ? 200_000 : 5000;
testEachMode(`${TRIPS} round trips with random gaps and no polling need no rescue`, async (t) => {
  const side = async ({ peer, runtime, arg: { trips, first } }) => {
    const random = seeded(Number(first));
    const message = Buffer.alloc(4);
    for (let trip = 0; trip < trips; trip++) {
      message.writeUInt32LE(trip);
      if (first) peer.sendSync(message);
      const { data } = random() < 0.5 ? peer.recvSync() : await peer.recv();
      assert.equal(data.readUInt32LE(), trip);
      if (random() < 0.5) globalThis.busy(random() < 0.002 ? 6 * random() : 0.03 * random());
      if (!first) peer.sendSync(data);
    }
    return runtime.stats().threads[0].rescues;
  };
  const options = { ...t.options, spinMicros: 0, peerTimeout: 2 ** 31 - 1 };
  const listener = t.child(
    `async ({ arg, tell }) => {
    const runtime = await createRuntime(arg.options);
    const listener = await runtime.listen();
    tell(listener.address);
    return (${side})({ runtime, peer: await listener.accept(), arg });
  }`,
    { arg: { options, trips: TRIPS, first: false } },
  );
  const dialler = t.child(side, {
    arg: { trips: TRIPS, first: true },
    connect: { address: await listener.heard(), options },
  });
  assert.equal(await dialler.heard(), t.transport);
  assert.deepEqual(await Promise.all([listener.result, dialler.result]), [0, 0]);
});

run();
