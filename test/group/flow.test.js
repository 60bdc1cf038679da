import {
  assert,
  assertPattern,
  footprint,
  holdUntilInput,
  KiB,
  MiB,
  pattern,
  range,
  sleep,
  until,
} from '../support/kit.js';
import { runRanks, startRanks } from '../support/ranks.js';
import { run, test } from '../support/suite.js';

for (const direct of ['lazy', false]) {
  test(`a receive gets its message from behind a window full of other tags [direct ${direct}]`, async (t) => {
    const body = async ({ group }) => {
      if (group.rank === 1) {
        await Promise.all([1, 1, 2, 3].map((tag, seed) => group.send(2, pattern(5 * MiB, seed), { tag })));
      } else if (group.rank === 2) {
        assertPattern((await group.recv({ tag: 3 })).data, 5 * MiB, 3);
        assertPattern((await group.recv({ tag: 2, from: 1 })).data, 5 * MiB, 2);
        for (const seed of [0, 1]) assertPattern((await group.recv()).data, 5 * MiB, seed);
      }
      await group.barrier();
      return group.stats().relayedRanks;
    };
    assert.deepEqual(await runRanks(t, 3, body, { join: { direct } }), direct ? [[], [], []] : [[], [2], [1]]);
  });
}

test("a link's unread messages still count once the group has closed", async (t) => {
  const body = async ({ group }) => {
    const unread = () => group.stats().links[0].unreadBytes;
    await group.send(1 - group.rank, pattern(1000));
    await until(() => unread() > 0);
    const before = unread();
    await group.close();
    return [before, unread()];
  };
  for (const [before, after] of await runRanks(t, 2, body)) assert.equal(after, before);
});

for (const direct of ['lazy', false]) {
  test(`neither the relay nor a rank that is slow in a collective holds more than its windows [direct ${direct}]`, async (t) => {
    const body = async ({ group, tell, heard }) => {
      const { rank } = group;
      const data = pattern(rank === 2 ? 64 * MiB : 8, rank);
      const { live } = await footprint();
      // Rank 1 calls last, and is held up before it learns that all have. Rank 3 gathers in rank order, so rank 2's
      // part can only wait.
      if (rank === 1) for (const _ of range(3)) await group.recv();
      const gathering = group.gather(data, { root: 3 });
      if (rank === 1) holdUntilInput();
      else await group.send(1, 'called');
      if (rank === 2) await until(() => group.stats().links.some(({ bytesSent }) => bytesSent > 256 * KiB));
      tell();
      await heard();
      tell((await footprint()).live - live);
      const parts = await gathering;
      if (parts) assertPattern(parts[2], 64 * MiB, 2);
    };
    const children = startRanks(t, 4, body, { join: { direct }, options: { window: 512 * KiB, transport: 'tcp' } });
    const others = children.toSpliced(1, 1);
    await Promise.all(others.map((child) => child.heard()));
    await sleep(300);
    for (const child of children) child.tell();
    for (const child of others) assert.ok((await child.heard()) < 8 * MiB);
    children[1].release();
    await Promise.all(children.map((child) => child.succeeded()));
  });
}

test('the relay holds only a window of a broadcast whose receiver is busy', async (t) => {
  const body = async ({ group, tell, heard }) => {
    const { rank } = group;
    const { live } = await footprint();
    if (rank === 2) for (const _ of range(2)) await group.recv();
    const spreading = group.broadcast(rank === 1 ? pattern(64 * MiB) : undefined, { root: 1 });
    if (rank === 2) holdUntilInput();
    else await group.send(2, 'called');
    assertPattern(await spreading, 64 * MiB);
    if (rank > 0) return;
    await sleep(200);
    tell((await footprint()).live - live);
    await heard();
  };
  const children = startRanks(t, 3, body, { join: { direct: false }, options: { window: 512 * KiB, maxShmPeers: 0 } });
  // Rank 0 has its own copy.
  assert.ok((await children[0].heard()) < (64 + 16) * MiB);
  children[0].tell();
  children[2].release();
  await Promise.all(children.map((child) => child.succeeded()));
});

run();
