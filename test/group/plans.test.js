// Collectives that repeat a shape, and so run from plans.

import { assert, internal, range, rejects, sleep } from '../support/kit.js';
import { runRanks } from '../support/ranks.js';
import { run, test } from '../support/suite.js';

for (const assist of [true, false]) {
  test(`every collective gives fresh, right results from its plan [assist ${assist}]`, async (t) => {
    const body = async ({ group }) => {
      const { Plans } = await internal('group/communicator/plans');
      const { repeat } = Plans.prototype;
      let repeated = 0;
      Plans.prototype.repeat = function (...args) {
        const promise = repeat.apply(this, args);
        if (promise) repeated++;
        return promise;
      };
      const { rank, size } = group;
      const ranks = range(size);
      const total = (round, count = size) => ranks.slice(0, count).reduce((sum, each) => sum + each + round, 0);
      const fill = (Type, length, value) => new Type(length).fill(value);
      const text = (value, length) => Buffer.alloc(length, value);
      // These have the same bytes and differ in type, or the same type and differ in length or in an option.
      const cases = [
        () => [group.barrier(), undefined],
        () => [group.barrier({ timeout: 20_000, signal: new AbortController().signal }), undefined],
        (n) => [group.allreduce(rank + n, 'sum'), total(n)],
        (n) => [group.allreduce(rank + n, 'max'), size - 1 + n],
        (n) => [group.allreduce(BigInt(rank + n), 'sum'), BigInt(total(n))],
        (n) => [group.scan(rank + n, 'sum'), total(n, rank + 1)],
        ...[0, 2].map((root) => (n) => [group.reduce(rank + n, 'sum', { root }), rank === root ? total(n) : undefined]),
        ...[
          [Float64Array, 1],
          [Float32Array, 2],
          [Int32Array, 2],
          [Int32Array, 3],
          [Float64Array, 100_000],
        ].flatMap(([Type, length]) => [
          (n) => [group.allreduce(fill(Type, length, rank + n), 'sum'), fill(Type, length, total(n))],
          (n) => [
            group.allreduce(fill(Type, length, rank + n), 'sum', { into: new Type(length) }),
            fill(Type, length, total(n)),
          ],
          (n, into = fill(Type, length, rank + n)) => [
            group.allreduce(into, 'sum', { into }),
            fill(Type, length, total(n)),
          ],
        ]),
        (n) => [group.reduceScatter(fill(Int32Array, 2 * size, rank + n), 'sum'), fill(Int32Array, 2, total(n))],
        ...[5, 9000].flatMap((length) => [
          (n) => [group.allgather(text(rank + n, length)), ranks.map((each) => text(each + n, length))],
          (n) => [
            group.allgather(text(rank + n, length), { into: Buffer.alloc(size * length) }),
            Buffer.concat(ranks.map((each) => text(each + n, length))),
          ],
          (n) => [group.gather(text(rank + n, length)), rank ? undefined : ranks.map((each) => text(each + n, length))],
          (n, into = text(rank + n, length)) => [group.broadcast(into, { into, root: 1 }), text(1 + n, length)],
          (n) => [group.scatter(ranks.map((each) => text(each + n, length))), text(rank + n, length)],
          (n) => [
            group.alltoall(ranks.map((to) => text(10 * rank + to + n, length))),
            ranks.map((from) => text(10 * from + rank + n, length)),
          ],
        ]),
        // Only the last rank's length changes, so the others' plans guess wrong.
        (n) => [
          group.allgather(text(n, rank === size - 1 ? n : 7)),
          ranks.map((each) => text(n, each === size - 1 ? n : 7)),
        ],
        (n) => [group.broadcast(text(n, n + 1), { root: 2 }), text(n, n + 1)],
      ];
      const results = [];
      for (const round of range(5)) {
        for (const [index, start] of cases.entries()) {
          // A rank that is late makes the others leave their schedules to the engine.
          if (round === 3 && index % size === rank) await sleep(8);
          const [result, expected] = start(round);
          results.push([await result, expected]);
        }
        // Its messages are numbered by all the collectives before it, planned or not.
        assert.equal(await group.allreduce(rank + round, 'sum', { algorithm: 'tree' }), total(round));
      }
      for (const [result, expected] of results) assert.deepEqual(result, expected);
      assert.equal(group.stats().collectives >= results.length, true);
      return repeated / (4 * cases.length);
    };
    for (const share of await runRanks(t, 3, body, { options: { assist }, patched: true }))
      assert.ok(share > 0.6, `${share}`);
  });
}

test('arguments that only look like those of a plan are treated as at first', async (t) => {
  const body = async ({ group }) => {
    const memory = Float64Array.of(1, 2, 3, 4, 5);
    for (const _ of range(2)) await group.allreduce(new Float64Array(4), 'sum', { into: new Float64Array(4) });
    await group.allreduce(memory.subarray(0, 4), 'sum', { into: memory.subarray(1) });
    assert.deepEqual([...memory], [1, 2, 4, 6, 8]);

    // Two handles of one memory, at a size that takes several rounds.
    const shared = new SharedArrayBuffer(8 * 90_003);
    for (const _ of range(2)) {
      const input = new Float64Array(shared, 0, 90_000);
      for (const index of input.keys()) input[index] = index;
      const sums = await group.allreduce(input, 'sum', { into: new Float64Array(structuredClone(shared), 24) });
      assert.equal(
        sums.findIndex((sum, index) => sum !== 2 * index),
        -1,
      );
    }

    const resizable = new Float64Array(new ArrayBuffer(32, { maxByteLength: 64 })).fill(2);
    assert.deepEqual([...(await group.allreduce(resizable, 'sum', { into: new Float64Array(4) }))], [4, 4, 4, 4]);

    await group.allreduce(1n, 'sum');
    const gone = new Float64Array(4);
    structuredClone(gone, { transfer: [gone.buffer] });
    for (const bad of [
      () => group.allreduce(2n ** 63n, 'sum'),
      () => group.allreduce('1', 'sum'),
      () => group.allreduce(1n, 'sum', { timeout: -1 }),
      () => group.allreduce(1n, 'sum', { root: undefined }),
      () => group.allreduce(1n, 'sum', null),
      () => group.allreduce(gone, 'sum', { into: new Float64Array(4) }),
      () => group.allreduce([new Float64Array(4)], 'sum', { into: new Float64Array(4) }),
      () => group.allreduce(new Float64Array(4), 'sum', { into: new Float32Array(8) }),
      () => group.allreduce(new Float64Array(4), 'sum', { into: new Float64Array(3) }),
    ]) {
      await rejects(bad(), 'ERR_INVALID_ARGUMENT');
      assert.equal(await group.allreduce(1n, 'sum'), 2n);
    }
  };
  await runRanks(t, 2, body);
});

for (const [name, code, last] of [
  [
    'ranks that run different plans',
    'ERR_COLLECTIVE_MISMATCH',
    ({ group }) => group.allreduce(1, group.rank ? 'sum' : 'max'),
  ],
  [
    'plans that time out',
    'ERR_TIMEOUT',
    ({ group }) => (group.rank ? group.recv() : group.allreduce(1, 'sum', { timeout: 100 })),
  ],
]) {
  test(`${name} fail the group`, async (t) => {
    const body = `async (context) => {
      for (const op of ['sum', 'max', 'sum', 'max']) await context.group.allreduce(1, op);
      return (${last})(context).catch((error) => error.code);
    }`;
    assert.deepEqual(await runRanks(t, 2, body), [code, code]);
  });
}

run();
