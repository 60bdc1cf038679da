import { assert, assertPattern, KiB, MiB, pattern, range, rejects, seeded } from '../support/kit.js';
import { everything, testEverythingAt } from '../support/operations.js';
import { runRanks } from '../support/ranks.js';
import { run, test, testEachMode } from '../support/suite.js';

for (const size of [1, 2, 3, 5]) testEverythingAt(size);

testEachMode('every operation is right at 3 ranks, with a small window and ring', async (t) => {
  const arg = { joins: [{ treeWidth: 2 }, { direct: false }], large: 5 * MiB };
  const results = await runRanks(t, 3, everything, {
    arg,
    options: { window: 10 * KiB, ringSize: 4 * KiB, maxMessageSize: KiB },
  });
  assert.deepEqual(results, Array(3).fill([t.transport]));
});

test('every operation is right at 5 ranks, each with 3 progress threads', async (t) => {
  const body = `async (context) => {
    await (${everything})(context);
    return context.runtime.stats().threads.filter(({ messagesSent }) => messagesSent > 0).length;
  }`;
  const arg = { joins: [{ treeWidth: 2 }, { direct: false }], large: MiB };
  assert.deepEqual(await runRanks(t, 5, body, { arg, options: { threads: 3 } }), Array(5).fill(3));
});

test('every rank gets the same bits, of any type, and 1,000 collectives need no awaiting', async (t) => {
  const body = async ({ group }) => {
    const { rank } = group;
    const all = await Promise.all(
      range(1000).map((n) =>
        n % 2 ? group.allreduce(Int32Array.of(n + rank), 'max') : group.broadcast(String(n), { root: n % 5 }),
      ),
    );
    assert.deepEqual(
      all.map((each) => Number(String(each))),
      range(1000).map((n) => (n % 2 ? n + 4 : n)),
    );
    assert.deepEqual(await group.allreduce(BigInt64Array.of(2n ** 12n, -1n), 'prod'), BigInt64Array.of(2n ** 60n, -1n));
    assert.deepEqual(await group.allreduce(Uint8Array.of(9 - rank), 'min'), Uint8Array.of(5));
    const random = seeded(rank + 1);
    return Promise.all(
      [100, 100_000].map((length) =>
        group.allreduce(
          Float32Array.from({ length }, () => random() ** 9),
          'sum',
        ),
      ),
    );
  };
  const results = await runRanks(t, 5, body);
  assert.deepEqual(results, Array(5).fill(results[0]));
});

for (const direct of ['lazy', 'early', false]) {
  test(`messages keep their order while all ranks dial each other at once [direct ${direct}]`, async (t) => {
    const body = async ({ group, runtime }) => {
      const { rank, size } = group;
      const sizeOf = (n) => (n % 10 === 3 ? 200 * KiB : n);
      const into = runtime.alloc(200 * KiB);
      await group.barrier();
      const sends = range(30).flatMap((n) =>
        range(size).map((to) => group.send(to, pattern(sizeOf(n), rank), { tag: n })),
      );
      const counts = range(size).fill(0);
      for (const turn of range(30 * size)) {
        const { data, tag, from } = await group.recv(turn < 30 ? { from: (rank + 1) % size, into } : undefined);
        assert.equal(tag, counts[from]++);
        assertPattern(data, sizeOf(tag), from);
      }
      await Promise.all(sends);
      await rejects(group.send(size, ''), 'ERR_INVALID_ARGUMENT', /to must be/);
      await rejects(group.allreduce([1], 'sum'), 'ERR_INVALID_ARGUMENT', /typed array/);
      await rejects(group.alltoall(['one']), 'ERR_INVALID_ARGUMENT', /one for each rank/);
      await group.barrier();
      return [group.stats().links.length, group.stats().relayedMessages > 0];
    };
    const results = await runRanks(t, 5, body, { join: { direct }, options: { window: 300 * KiB } });
    assert.deepEqual(
      results,
      range(5).map((rank) => [direct || rank === 0 ? 4 : 1, !direct && rank === 0]),
    );
  });
}

test("'early' connects the neighbours at join, and 'lazy' only rank 0", async (t) => {
  const linked = ({ group }) => group.stats().links.map(({ rank }) => rank);
  assert.deepEqual((await runRanks(t, 5, linked, { join: { direct: 'early' } })).slice(1), [
    [0, 2],
    [0, 1, 3],
    [0, 2, 4],
    [0, 3],
  ]);
  assert.deepEqual((await runRanks(t, 3, linked)).slice(1), [[0], [0]]);
});

run();
