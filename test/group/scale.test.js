import { assert } from '../support/kit.js';
import { testEverythingAt } from '../support/operations.js';
import { runRanks } from '../support/ranks.js';
import { run, test } from '../support/suite.js';

for (const size of [8, 17]) testEverythingAt(size);

test('64 ranks complete a fence, and open only the links of its tree', async (t) => {
  const body = async ({ group }) => {
    await group.barrier();
    return group.stats().links.filter(({ rank }) => rank > 0).length;
  };
  const counts = await runRanks(t, 64, body);
  // Rank 0 has 16 children, and each of the other 47 ranks has one link to its parent.
  assert.deepEqual([counts[0], counts.slice(1).reduce((sum, count) => sum + count)], [63, 2 * 47]);
}, 300_000);

run();
