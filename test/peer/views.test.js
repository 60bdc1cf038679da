import { assert, MiB, range, until } from '../support/kit.js';
import { run, test, testEachTransport } from '../support/suite.js';

const STRANGER = 54321;
const ROUNDS = 100_000;

testEachTransport('a view shows the region itself where memory is shared, and is otherwise undefined', async (t) => {
  const { runtime, peer } = await t.local();
  const memory = runtime.alloc(5000).fill(1);
  const [whole, part] = [runtime.expose(memory, { writable: true }), runtime.expose(runtime.alloc(64).subarray(8))];
  const remote = await peer.attach(whole.key);
  assert.equal((await peer.attach(part.key)).view, undefined);
  if (!t.sharesMemory) return assert.equal(remote.view, undefined);
  const { view } = remote;
  assert.ok(Buffer.isBuffer(view) && view === remote.view && view.buffer instanceof SharedArrayBuffer);
  memory[0] = 2;
  remote.view[4999] = 3;
  assert.deepEqual([remote.view.length, remote.view[0], memory[4999]], [5000, 2, 3]);
});

test('Atomics on a view count with those of the owner and of another process', async (t) => {
  const count = async ({ peer, arg: rounds }) => {
    const words = new Int32Array((await peer.attach((await peer.recv()).data)).view.buffer);
    await peer.send('ready');
    // No notify crosses processes, so a wait is for a while.
    while (Atomics.wait(words, 1, 0, 1) !== 'not-equal');
    for (let i = 0; i < rounds; i++) Atomics.add(words, 0, 1);
  };
  const { runtime, listener, ...first } = await t.pair(count, { arg: ROUNDS });
  const visitors = [first, await t.visitor(listener, count, { arg: ROUNDS })];
  const memory = runtime.alloc(8);
  const { key } = runtime.expose(memory, { writable: true });
  const words = new Int32Array(memory.buffer);
  for (const { peer } of visitors) await peer.send(key).then(() => peer.recv());
  Atomics.store(words, 1, 1);
  assert.equal(Atomics.notify(words, 1), 0);
  for (const _ of range(ROUNDS)) Atomics.add(words, 0, 1);
  for (const { child } of visitors) await child.result;
  assert.equal(words[0], 3 * ROUNDS);
});

test('a write to the view of a read-only region reaches nobody else', async (t) => {
  const { runtime, peer } = await t.local();
  const memory = runtime.alloc(MiB).fill(1);
  const { key } = runtime.expose(memory);
  const [remote, other] = [await peer.attach(key), await peer.attach(key)];
  remote.view[0] = 2;
  memory[MiB - 1] = 3;
  const got = await remote.get(0, Buffer.alloc(1));
  assert.deepEqual([memory[0], other.view[0], got[0], remote.view[0], remote.view[MiB - 1]], [1, 1, 1, 2, 3]);
});

for (const [writable, uid] of [true, false].flatMap((each) => [0, STRANGER].map((user) => [each, user]))) {
  const whose = `${writable ? 'writable' : 'read-only'} region, ${uid ? "another user's" : "its own user's"}`;

  test(`after its owner has closed a ${whose} view keeps its bytes, and is cut off`, async (t) => {
    const look = async ({ arg: [address, key, uid], tell, heard }) => {
      const runtime = await createRuntime();
      process.setuid(uid);
      const { view } = await (await runtime.connect(address)).attach(Buffer.from(key));
      tell();
      await heard();
      const seen = [view[0], view.at(-1)];
      view.fill(3);
      return seen;
    };
    const runtime = await t.runtime({ allowUsers: [STRANGER] });
    const memory = runtime.alloc(MiB).fill(1);
    const region = runtime.expose(memory, { writable });
    const child = t.child(look, { arg: [(await runtime.listen()).address, [...region.key], uid] });
    await child.heard();
    await region.close();
    assert.ok(memory.every((byte) => byte === 1));
    memory.fill(2, 0, MiB / 2);
    child.tell();
    assert.deepEqual(await child.result, [1, 1]);
    assert.deepEqual([memory[0], memory.at(-1), memory.includes(3)], [2, 1, false]);
  });
}

test('a view keeps its bytes when its owner is killed, or it is closed here', async (t) => {
  const own = async ({ runtime, peer }) => {
    for (const _ of range(2)) await peer.send(runtime.expose(runtime.alloc(MiB).fill(1), { writable: true }).key);
  };
  const { peer, child } = await t.pair(own);
  const [first, second] = [(await peer.recv()).data, (await peer.recv()).data];
  const [closed, witness, orphan, unseen] = await Promise.all(
    [first, first, second, second].map((key) => peer.attach(key)),
  );
  closed.view[0] = orphan.view[0] = 2;
  await closed.close();
  closed.view[1] = 3;
  assert.deepEqual([...closed.view.subarray(0, 3), ...witness.view.subarray(0, 3)], [2, 3, 1, 2, 1, 1]);
  child.kill();
  await peer.closed;
  await until(() => child.process.signalCode);
  orphan.view[1] = 3;
  assert.deepEqual([...orphan.view.subarray(0, 3), orphan.view.at(-1), unseen.view], [2, 3, 1, 1, undefined]);
});

run();
