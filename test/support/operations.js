import { assert, assertPattern, KiB, MiB, pattern, range } from './kit.js';
import { runRanks } from './ranks.js';
import { SOAK, test } from './suite.js';

/** Runs in each rank: every operation, in one group for each set of options. */
export async function everything({ runtime, arg: { joins, large } }) {
  const transports = new Set();
  for (const options of joins) {
    const group = await runtime.join({ host: '127.0.0.1', ...options });
    const { rank, size } = group;
    const root = size - 1;
    for (const lengthOf of [
      () => 0,
      (r) => (r * 997) % 5000,
      (r) => (r === size >> 1 ? large + 3 : r % 2 ? 40 * KiB : 0),
    ]) {
      const own = pattern(lengthOf(rank), rank);
      const assertAll = (parts) => {
        assert.equal(parts.length, size);
        for (const r of range(size)) assertPattern(parts[r], lengthOf(r), r);
      };
      for (const algorithm of ['auto', 'tree', 'ring']) {
        assertAll(await group.allgather(own, { algorithm }));
        const from = size >> 1;
        assertPattern(
          await group.broadcast(rank === from ? own : undefined, { root: from, algorithm }),
          lengthOf(from),
          from,
        );
        const array = new Float64Array(lengthOf(from) >> 3).map((_, index) => index + rank);
        const sums = array.map((_, index) => size * index + (size * (size - 1)) / 2);
        assert.deepEqual(await group.reduce(array, 'sum', { root, algorithm }), rank === root ? sums : undefined);
        assert.equal(await group.allreduce(array, 'sum', { into: array, algorithm }), array);
        assert.deepEqual(array, sums);
      }
      const gathered = await group.gather(own, { root });
      if (rank === root) assertAll(gathered);
      else assert.equal(gathered, undefined);
      assertPattern(await group.scatter(gathered, { root }), own.length, rank);
    }
    const turned = await group.alltoall(range(size).map((to) => `${rank} to ${to}`));
    assert.deepEqual(
      turned.map(String),
      range(size).map((from) => `${from} to ${rank}`),
    );
    if (options.direct === false) {
      for (const to of range(size)) await group.send(to, '');
      for (const from of range(size)) await group.recv({ from });
    }
    await group.barrier();
    const { links, relayedRanks } = group.stats();
    assert.equal(relayedRanks.length, options.direct === false && rank > 0 ? size - 2 : 0);
    for (const { transport } of links) transports.add(transport);
    await group.close();
    assert.equal(group.stats().links.length, links.length);
  }
  return [...transports];
}

export function testEverythingAt(size) {
  test(`every operation is right at ${size} ranks, for each algorithm, direct mode and width`, async (t) => {
    // A width from the size up gives the same tree, and the simulation tries every width at every size.
    const widths = [2, 16, 99].filter((width, index) => SOAK || index === 0 || (width === 16 && size > 3));
    const joins = widths.flatMap((treeWidth, index) =>
      (SOAK || size < 8 ? ['lazy', 'early'] : [index ? 'early' : 'lazy']).map((direct) => ({ direct, treeWidth })),
    );
    const results = await runRanks(t, size, everything, {
      arg: { joins: [...joins, { direct: false }], large: 2 * MiB },
    });
    assert.deepEqual(results, Array(size).fill(size > 1 ? ['shm'] : []));
  }, 300_000);
}
