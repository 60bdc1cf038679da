import { assert } from '../support/kit.js';
import { testEverythingAt } from '../support/operations.js';
import { runRanks } from '../support/ranks.js';
import { run, test } from '../support/suite.js';

for (const size of [8, 17]) testEverythingAt(size);

test('64 ranks meet at one board with no further links, and a tree opens only its own', async (t) => {
  const body = async ({ group }) => {
    const count = () => group.stats().links.filter(({ rank }) => rank > 0).length;
    assert.equal(await group.allreduce(group.rank, 'sum'), 63 * 32);
    const before = await group.allreduce(count(), 'sum');
    await group.allreduce(1, 'sum', { algorithm: 'tree' });
    return [before, await group.allreduce(count(), 'sum')];
  };
  // Rank 0 has 16 children, and each of the other 47 ranks has one link to its parent.
  assert.deepEqual(await runRanks(t, 64, body), Array(64).fill([63, 63 + 2 * 47]));
}, 300_000);

run();
