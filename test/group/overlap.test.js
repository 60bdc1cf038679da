// Collectives that advance while JavaScript does not.

import { assert, holdUntilInput, internal, KiB, MiB, range, rejects } from '../support/kit.js';
import { makeHosts } from '../support/network.js';
import { runRanks, startRanks } from '../support/ranks.js';
import { run, test, testEachMode } from '../support/suite.js';

/** All the ranks but the last stay blocked until that one has its result. */
async function assertLastFinishes(children) {
  assert.equal(await children.at(-1).result, true);
  for (const child of children.slice(0, -1)) child.release();
  for (const child of children) assert.equal(await child.result, true);
}

for (const assist of [true, false]) {
  test(`collectives finish while JavaScript is blocked, one after another [assist ${assist}]`, async (t) => {
    const body = async ({ group, runtime }) => {
      const { rank } = group;
      const array = (rank ? new Float64Array(MiB) : new Float64Array(runtime.alloc(8 * MiB).buffer)).fill(rank + 1);
      const all = new Float64Array(3 * MiB);
      const calls = [
        group.allreduce(array, 'avg', { into: array }),
        group.allgather(array, { into: all }),
        group.broadcast(all, { into: all, root: 1 }),
        group.allreduce(all, 'sum', { into: all }),
      ];
      if (rank < 2) holdUntilInput();
      await Promise.all(calls);
      return all.every((sum) => sum === 6);
    };
    await assertLastFinishes(startRanks(t, 3, body, { options: { assist } }));
  });
}

const sumWhileBlocked = async ({ group }) => {
  const { rank, size } = group;
  const array = new Float64Array(MiB).fill(1);
  const sent = () => group.stats().links.reduce((sum, link) => sum + link.bytesSent, 0);
  await group.allreduce(array, 'max');
  const before = sent();
  const calls = [group.allreduce(array, 'sum', { into: array }), group.reduceScatter(array, 'sum')];
  if (rank < size - 1) holdUntilInput();
  const [, block] = await Promise.all(calls);
  assert.equal(sent() - before > 8 * MiB, group.stats().leaders.includes(rank) && group.stats().leaders.length > 1);
  return block.every((sum) => sum === size * size);
};

testEachMode('so do large reductions, over any transport', (t) =>
  assertLastFinishes(startRanks(t, 3, sumWhileBlocked)),
);

test('and between uneven hosts', async (t) => {
  const hosts = await makeHosts(t, 3);
  const options = {
    hosts: [0, 1, 0, 2, 1, 1].map((index) => hosts[index]),
    join: { root: `${hosts[0].address}:7000`, host: undefined },
    options: { secret: 's' },
  };
  await assertLastFinishes(startRanks(t, 6, sumWhileBlocked, options));
});

const overTcp = { options: { transport: 'tcp' } };

test('a rank may run far ahead of one whose JavaScript is blocked, and many groups may share a link', async (t) => {
  const body = async ({ group, tell }) => {
    const array = new Int32Array(16 * KiB).fill(1);
    const groups = await Promise.all(range(12).map(() => group.split({ color: 0 })));
    const sumAll = (length) => Promise.all(groups.map((each) => each.allreduce(new Int8Array(length).fill(1), 'sum')));
    await Promise.all([group.allreduce(array, 'sum'), sumAll(MiB)]);
    assert.ok((await sumAll(8 * MiB)).every((sums) => sums.at(-1) === 2));
    const calls = [...range(700).map(() => group.allreduce(array, 'sum')), group.allreduce(1, 'sum')];
    if (group.rank === 0) holdUntilInput();
    else tell((await calls[255])[0]);
    return (await Promise.all(calls)).at(-1);
  };
  const children = startRanks(t, 2, body, overTcp);
  assert.equal(await children[1].heard(), 2);
  children[0].release();
  for (const child of children) assert.equal(await child.result, 2);
});

test('on the ring of the hosts, a mismatch, a timeout and a death each reject and name a rank', async (t) => {
  const body = async ({ group }) => {
    const odd = group.rank === 1;
    const sum = (within, options) => within.allreduce(new Float64Array(MiB), 'sum', options);
    const groups = await Promise.all(range(4).map(() => group.split({ color: 0 })));
    for (const each of groups) await sum(each);
    const errors = [
      await rejects(odd ? groups[0].barrier() : sum(groups[0]), 'ERR_COLLECTIVE_MISMATCH', /barrier/),
      await rejects(groups[1].allreduce(new Float64Array(MiB), odd ? 'max' : 'sum'), 'ERR_COLLECTIVE_MISMATCH', /max/),
      await rejects(odd ? groups[2].recv() : sum(groups[2], group.rank ? { timeout: 100 } : {}), 'ERR_TIMEOUT'),
    ];
    await group.barrier();
    const summing = sum(groups[3]);
    if (odd) process.kill(process.pid, 'SIGKILL');
    errors.push(await rejects(summing, 'ERR_PEER_LOST'));
    return errors.map(({ ranks }) => ranks.includes(1));
  };
  const children = startRanks(t, 3, body, overTcp);
  for (const rank of [0, 2]) assert.deepEqual(await children[rank].result, [true, true, true, true]);
});

test('a leader that sends pieces of the wrong length is dropped', async (t) => {
  const body = async ({ group }) => {
    const sum = () => group.allreduce(new Float64Array(MiB / 8), 'sum');
    await sum();
    const { prototype } = (await internal('group/collective/schedule')).Schedule;
    const { send } = prototype;
    if (group.rank === 1) {
      prototype.send = function (from, at, length) {
        send.call(this, from, at, length - 8);
      };
    }
    return (await rejects(sum(), 'ERR_PEER_LOST')).message;
  };
  assert.match((await runRanks(t, 2, body, { ...overTcp, patched: true }))[0], /rank 1 .* wrong length/);
});

test('a loop of collectives that each end within their call starves no timer', async (t) => {
  const body = async ({ group }) => {
    let fired = 0;
    setTimeout(() => (fired = 1), 50);
    while ((await group.allreduce(fired, 'min')) === 0);
    return group.stats().leaders;
  };
  assert.deepEqual(await runRanks(t, 2, body), [[0], [0]]);
});

run();
