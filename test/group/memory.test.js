// Whose memory a collective's inputs and results are, and in whose context its function runs.
import { assert, assertPattern, pattern, range, rejects } from '../support/kit.js';
import { runRanks } from '../support/ranks.js';
import { run, test } from '../support/suite.js';

/** Collectives go through a board, or else by messages, which are the same on every transport. */
function testEachPath(name, body) {
  for (const transport of ['ucx', 'tcp'])
    test(`${name} [${transport}]`, (t) => body((size, run) => runRanks(t, size, run, { options: { transport } })));
}

testEachPath("a result can be transferred, or that is refused, and no other result's bytes change", async (ranks) => {
  const body = async ({ group }) => {
    const { rank, size } = group;
    const bystander = Buffer.from('in the pool');
    const results = [];
    for (const length of [0, 100, 5000, 70_000, 300_000]) {
      const [own, all] = [pattern(length, 1), range(size).map(() => pattern(length, 1))];
      await group.send((rank + 1) % size, own);
      const moved = [
        (await group.recv()).data,
        await group.broadcast(own),
        await group.scatter(all),
        await group.gather(own),
        await group.allgather(own),
        await group.allgather(own, { algorithm: 'ring' }),
        await group.alltoall(all),
        await group.allreduce(own, 'max'),
        await group.scan(own, () => {}),
      ];
      for (const data of moved.flat()) if (data) results.push({ data, length });
    }
    while (results.length > 0) {
      const { data, length } = results.shift();
      assertPattern(data, length, 1);
      assert.notEqual(data.buffer, bystander.buffer);
      try {
        structuredClone(data, { transfer: [data.buffer] });
      } catch {}
    }
    return [String(bystander), await group.allreduce(1, 'sum'), (await group.allgather('')).length];
  };
  assert.deepEqual(await ranks(3, body), Array(3).fill(['in the pool', 3, 3]));
});

testEachPath('an array that is transferred while its collective waits or runs fails it, by name', async (ranks) => {
  const body = async ({ group: world }) => {
    const collectives = [
      (group, array) => group.allreduce(array, 'sum'),
      (group, array) => group.allreduce(array, () => {}),
      (group, array) => group.scan(array, 'sum'),
      (group, array) => group.allgather(array),
      (group, array) => group.broadcast(array, { root: 1 }),
      (group, array) => group.alltoall([array, array]),
      (group, array) => group.allreduce(array.slice(), 'sum', { into: array }),
      (group, array) => group.broadcast(array.slice(), { into: array }),
    ];
    for (const [index, collective] of collectives.entries()) {
      for (const queued of [false, true]) {
        const group = await world.split({ color: 0 });
        const array = new Float64Array(index % 2 === Number(queued) ? 100 : 100_000);
        if (group.rank === 0) await world.recv();
        const before = queued && group.allreduce(Int8Array.of(1), () => {}).catch(() => {});
        const running = collective(group, array);
        if (group.rank === 0) {
          // It may have all that it needs before the other rank fails.
          await running.catch(({ ranks }) => assert.deepEqual(ranks, [1]));
        } else {
          structuredClone(array, { transfer: [array.buffer] });
          await world.send(0, '');
          await rejects(running, 'ERR_INVALID_ARGUMENT', /rank 1 could not run .* was transferred/);
        }
        await before;
      }
    }
    return world.allreduce(1, 'sum');
  };
  assert.deepEqual(await ranks(2, body), [2, 2]);
});

testEachPath('a function runs in the context of the call that gave it, and changes no other', async (ranks) => {
  const body = async ({ group }) => {
    const storage = new (await import('node:async_hooks')).AsyncLocalStorage();
    const seen = [];
    const op = () => {
      seen.push(storage.getStore());
      storage.enterWith('leaked');
    };
    const reduce = () => group.allreduce(Int8Array.of(1), op);
    await Promise.all([storage.run('first', reduce), storage.run('second', reduce), reduce()]);
    return [...seen, storage.getStore()];
  };
  assert.deepEqual(await ranks(2, body), [[undefined], ['first', 'second', undefined, undefined]]);
});

run();
