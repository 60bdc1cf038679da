// Frames whose holders die, or are other users.
import { readFileSync } from 'node:fs';
import { Worker } from 'node:worker_threads';
import {
  assert,
  assertPattern,
  fileBehind,
  loanOf,
  MiB,
  once,
  pattern,
  range,
  rejects,
  until,
} from '../support/kit.js';
import { run, test } from '../support/suite.js';

const STRANGER = 54321;
const BORROW = { borrow: true };

/** Holds a frame in each place where one can be, and then says so. */
async function holdEverywhere(runtime, peer, tell) {
  const held = [];
  const keep = (data) => new Promise((resolve) => held.push(data, resolve));
  runtime.handle('keep', keep, { borrow: true, concurrency: 1 });
  const frames = peer.subscribe('frames', { borrow: true });
  const items = peer.callStream('frames', '', { borrow: true });
  await frames.ready;
  await peer.send('ready');
  held.push(frames, items, await frames.next(), await items.next(), await peer.call('frame', '', { borrow: true }));
  globalThis.held = held;
  tell();
}

for (const how of ['killed', 'terminated']) {
  test(`a holder that is ${how} gives back what it was running, reading, holding and yet to get`, async (t) => {
    const runtime = await t.runtime();
    const listener = await runtime.listen();
    const topic = runtime.topic('frames');
    runtime.handle('frame', () => runtime.loan(MiB));
    runtime.handle('frames', async function* () {
      for (;;) yield await runtime.loan(MiB);
    });
    const start = `async (createRuntime, address, tell) => {
      const runtime = await createRuntime();
      await (${holdEverywhere})(runtime, await runtime.connect(address), tell);
    }`;
    const ringlane = JSON.stringify(import.meta.resolve('ringlane'));
    const inThread = `import(${ringlane}).then(({ createRuntime }) =>
      (${start})(createRuntime, '${listener.address}', () => require('node:worker_threads').parentPort.postMessage(0)))`;
    const worker = how === 'terminated' ? new Worker(inThread, { eval: true }) : undefined;
    const child = !worker && t.child(`({ tell }) => (${start})(createRuntime, '${listener.address}', tell)`);
    const holding = worker ? once(worker, 'message') : child.heard();
    t.cleanup(() => worker?.terminate());
    const peer = await listener.accept();
    await peer.recv();
    const calls = [];
    for (const _ of range(8)) {
      topic.publish(await topic.loan(MiB));
      calls.push(rejects(peer.call('keep', await runtime.loan(MiB)), 'ERR_PEER_LOST'));
    }
    await peer.send(await runtime.loan(MiB));
    await holding;
    await until(() => peer.stats().loansHeld >= 12);
    await (worker ? worker.terminate() : child.kill());
    await Promise.all(calls);
    await until(() => runtime.stats().loans.length === 0);
  });
}

test('a frame outlives its killed lender, and a killed middle gives back what lies beyond it unchanged', async (t) => {
  const middle = async ({ runtime, peer, arg: address }) => {
    const next = await runtime.connect(address);
    runtime.handle('pass', (data) => next.call('keep', data), { borrow: true });
    const topic = runtime.topic('frames', { retain: true });
    topic.publish(await loanOf(topic, MiB, 1));
    runtime.handle('frame', () => loanOf(peer, MiB, 2));
  };
  const far = await t.runtime();
  let kept;
  far.handle('keep', (data) => new Promise(() => (kept = data)), BORROW);
  const { runtime, peer, child } = await t.pair(middle, { arg: (await far.listen()).address });
  await child.result;
  const call = rejects(peer.call('pass', await loanOf(runtime, MiB, 3)), 'ERR_PEER_LOST');
  const { value: item } = await peer.subscribe('frames', BORROW).next();
  const result = await peer.call('frame', '', BORROW);
  await until(() => kept);
  child.kill();
  await call;
  assert.deepEqual(runtime.stats().loans, []);
  (await loanOf(runtime, MiB, 4)).release();
  assertPattern(kept, MiB, 3);
  const other = await runtime.connect((await far.listen()).address);
  far.handle('same', (data) => data, BORROW);
  for (const [index, loan] of [item, result].entries()) assertPattern(await other.call('same', loan), MiB, index + 1);
});

test('a loan to a stopped process waits only a moment for its mapping, and then goes as a copy', async (t) => {
  const read = async ({ peer }) => {
    for (const seed of range(4)) {
      const { data, release } = await peer.recv({ borrow: true });
      assertPattern(data, MiB / 2, seed);
      release();
      if (seed === 2) await peer.send('awake');
    }
  };
  const { runtime, peer, child } = await t.pair(read, { options: { peerTimeout: 120_000 } });
  await child.stop();
  for (const [seed, lender] of [runtime, runtime, peer].entries()) await peer.send(await loanOf(lender, MiB / 2, seed));
  assert.deepEqual([peer.stats().messagesShared, runtime.stats().loans], [0, []]);
  child.kill('SIGCONT');
  await peer.recv();
  await peer.flush();
  await peer.send(await loanOf(runtime, MiB / 2, 3));
  assert.equal(peer.stats().messagesShared, 1);
  await child.result;
});

/** Another user's server and subscriber. Each answer tells the files of the frames that it got, and its copies. */
async function stranger(t, listener) {
  const serve = async ({ arg: [address, uid], tell, heard }) => {
    const runtime = await createRuntime({ allowUsers: [0] });
    process.setuid(uid);
    const peer = await runtime.connect(address);
    const look = (data) => ({ file: fileBehind(data), first: data[0], last: data.at(-1) });
    runtime.handle('look', (data) => JSON.stringify(look(data)), { borrow: true });
    const frames = peer.subscribe('frames', { borrow: true });
    void frames.forEach(({ data, release }) => {
      tell(look(data));
      data.fill(0xee);
      release();
    });
    await frames.ready;
    tell((await runtime.listen()).address);
    await heard();
    await frames.return();
    tell(runtime.stats().copiedBytes);
  };
  const child = t.child(serve, { arg: [listener.address, STRANGER] });
  const peer = await listener.accept();
  assert.deepEqual([peer.transport, peer.info().uid], ['shm', STRANGER]);
  return { child, peer, address: await child.heard() };
}

const maps = (child, file) => readFileSync(`/proc/${child.pid}/maps`, 'utf8').includes(` ${file} `);

test("another user maps the pools that are for it, and gets one copy of the runtime's loans", async (t) => {
  const runtime = await t.runtime({ allowUsers: [STRANGER] });
  const topic = runtime.topic('frames');
  const { child, peer, address } = await stranger(t, await runtime.listen());
  const client = runtime.client(address);
  const call = async (caller, loan) => JSON.parse(await caller.call('look', loan));
  const publish = (loan) => topic.publish(loan) ?? child.heard();
  for (const [lender, pass, byReference] of [
    [peer, (loan) => call(peer, loan), true],
    [client, (loan) => call(client, loan), true],
    [topic, publish, true],
    [topic, publish, true],
    [runtime, (loan) => call(client, loan), false],
    [runtime, publish, false],
    [runtime.topic('other'), publish, false],
  ]) {
    const [loan, before] = [await lender.loan(20 * MiB), runtime.stats().copiedBytes];
    const file = fileBehind(loan.data.fill(7));
    const seen = await pass(loan);
    assert.deepEqual([seen.first, seen.last, seen.file === file, maps(child, file)], [7, 7, byReference, byReference]);
    assert.equal(runtime.stats().copiedBytes - before, byReference ? 0 : 20 * MiB);
  }
  await until(() => runtime.stats().loans.length === 0);
  // What an earlier loan held must not travel in a part that was left unfilled.
  assert.equal((await call(peer, await runtime.loan(20 * MiB))).last, 0);

  child.tell();
  assert.equal(await child.heard(), 0);
  await until(() => topic.subscribers === 0);
  const next = await topic.loan(20 * MiB);
  assert.ok(!maps(child, fileBehind(next.data)), 'one that has left can read the next frame');
  next.release();
});

test('a loan that several subscribers may not map is copied once for them all', async (t) => {
  const runtime = await t.runtime({ allowUsers: [STRANGER] });
  const [topic, listener] = [runtime.topic('frames'), await runtime.listen()];
  const viewers = [await stranger(t, listener), await stranger(t, listener)];
  topic.publish(await loanOf(runtime, MiB, 1));
  const [first, second] = await Promise.all(viewers.map(({ child }) => child.heard()));
  assert.deepEqual([second, first.last, runtime.stats().copiedBytes], [first, pattern(MiB, 1).at(-1), MiB]);
});

test("the kernel refuses a subscriber that would write to a topic's memory", async (t) => {
  const runtime = await t.runtime();
  const frame = await runtime.topic('frames').loan(MiB);
  const write = `import mmap, os, sys
for name in os.listdir('/proc/${process.pid}/fd'):
    path = '/proc/${process.pid}/fd/' + name
    if os.path.exists(path) and os.stat(path).st_ino == ${fileBehind(frame.data)}:
        fd = os.open(path, os.O_RDWR)
        for attempt in (lambda: mmap.mmap(fd, 0), lambda: os.write(fd, b'x'), lambda: os.ftruncate(fd, 0)):
            try:
                attempt()
            except PermissionError:
                print('refused')`;
  assert.equal(await t.run(['python3', '-c', write]), 'refused\n'.repeat(3));
  frame.release();
});

run();
