import { assert, fileBehind, KiB, MiB, range, rejects, until } from '../support/kit.js';
import { connected, pythonServer, testEachWay } from '../support/python.js';
import { run, test } from '../support/suite.js';

async function filled(pool, size, byte) {
  const loan = await pool.loan(size);
  loan.data.fill(byte);
  return loan;
}

const holds = (data, size, byte) => data.equals(Buffer.alloc(size, byte));

testEachWay(
  'numpy changes a loan where it lies, and returning it passes it back',
  async (_t, { runtime, target, peer }) => {
    // Loading numpy would make it late in mapping the first loans, which would then be copied.
    await target.call('invert', 'x');
    for (const pool of [runtime, target]) {
      const files = new Set();
      for (const index of range(20)) {
        const frame = await filled(pool, 4 * MiB, index);
        const file = fileBehind(frame.data);
        const reply = await target.call(index % 2 ? 'invert' : 'async invert', frame, { borrow: true });
        assert.ok(holds(reply.data, 4 * MiB, 255 - index));
        assert.equal(fileBehind(reply.data), file);
        files.add(file);
        reply.release();
      }
      assert.ok(files.size <= 2 && !files.has(''));
    }
    assert.deepEqual([peer.stats().loansHeld, peer.stats().copiedBytes], [0, 0]);
  },
  ['worker', 'path', 'loopback'],
);

testEachWay('either side works without the other', async (_t, { runtime, target, peer }) => {
  for (const size of [0, 100, MiB]) {
    assert.ok(holds(await target.call('echo', await filled(runtime, size, 1)), size, 1));
    assert.ok(holds(await target.call('invert', await filled(runtime, size, 1)), size, 254));
    assert.ok(holds(await target.call('invert', Buffer.alloc(size, 1)), size, 254));
  }
  await until(() => peer.stats().loansHeld === 0);
});

test('an array that outlives its call keeps its own bytes, changes no others, and stalls no pool', async (t) => {
  const { peer, server } = await connected(t, undefined, { maxLoanBytes: '1MiB' });
  const replies = [];
  for (const as of ['array', 'ndarray', 'view', 'slice']) {
    for (const next of ['return', 'raise', 'nothing']) {
      const frame = await filled(peer, MiB, replies.length);
      replies.push(await peer.call('keep', frame, { meta: { as, next } }).catch(() => undefined));
      for (const _ of range(3)) await peer.call('return', await filled(peer, MiB, 200));
    }
  }
  assert.deepEqual(
    JSON.parse(await peer.call('kept')),
    range(12).map((byte) => [byte]),
  );
  const later = await filled(peer, MiB, 201);
  await peer.call('scribble');
  assert.ok(holds(later.data, MiB, 201) && [0, 3, 6, 9].every((index) => holds(replies[index], MiB, index)));
  later.release();

  // They outlive their lender too, and go back to one that is still there.
  const other = await (await t.runtime()).connect(server.address);
  peer.destroy();
  await other.call('keep', await filled(other, MiB, 7), { meta: { as: 'array', next: 'return' } });
  assert.deepEqual(JSON.parse(await other.call('kept')), [...Array(12).fill([99]), [7]]);
  await other.call('drop');
  await until(() => other.stats().loansHeld === 0);
});

testEachWay(
  'an array in a forked child keeps its bytes too',
  async (_t, { target, runtime }) => {
    await target.call('invert', 'x');
    for (const byte of range(3))
      assert.ok(holds(await target.call('read later', await filled(runtime, MiB, byte)), MiB, byte));
    for (const _ of range(3)) await target.call('return', await filled(runtime, MiB, 200));
    assert.deepEqual(JSON.parse(await target.call('read now')), [[0], [1], [2]]);
  },
  ['worker'],
);

test("what Python writes to a topic's loan reaches nobody else, and is not in the next", async (t) => {
  const { runtime, peer } = await connected(t);
  const topic = runtime.topic('frames');
  for (const byte of range(4))
    assert.ok(holds(await peer.call('invert', await filled(topic, MiB, byte)), MiB, 255 - byte));
});

testEachWay(
  "a generator's own loans arrive by reference, and their memory is used again",
  async (_t, { target }) => {
    const files = [];
    for await (const { data, release } of target.callStream('frames', '100', { borrow: true })) {
      assert.ok(holds(data, MiB, files.length));
      files.push(fileBehind(data));
      release();
    }
    assert.deepEqual(JSON.parse(await target.call('events')), files);
    assert.ok(new Set(files).size < 20);
  },
  ['worker'],
);

test('a Python that is short of descriptors gets copies, and one that is killed gives back what it held', async (t) => {
  const server = await pythonServer(t, undefined, {}, { prefix: ['prlimit', '--nofile=64'] });
  const peer = await (await t.runtime()).connect(server.address);
  for (const byte of range(100))
    await peer.call('keep', await filled(peer, 4 * KiB, byte), { meta: { as: 'view', next: 'return' } });
  assert.equal(String(JSON.parse(await peer.call('kept'))), String(range(100)));
  assert.equal(peer.stats().loansHeld, 16);
  await server.stop();
  const call = peer.call('return', await filled(peer, MiB, 1));
  server.kill();
  await rejects(call, 'ERR_PEER_LOST');
  assert.deepEqual([peer.stats().loansHeld, peer.stats().loanedBytes], [0, 0]);
});

run();
