import { assert, assertPattern, isPending, KiB, MiB, pattern, range, rejects, sleep } from '../support/kit.js';
import { runRanks, startRanks } from '../support/ranks.js';
import { run, test } from '../support/suite.js';

for (const direct of ['lazy', false]) {
  test(`what a rank that has left can no longer complete rejects, and names it [direct ${direct}]`, async (t) => {
    const body = async ({ group }) => {
      const named = async (promise, ranks) =>
        assert.deepEqual((await rejects(promise, 'ERR_PEER_CLOSED', /left the group/)).ranks, ranks);
      // In a subgroup, a rank that leaves does not wait for the others.
      for (const each of [await group.split({ color: 0 }), group]) {
        if (each.rank === 1) {
          for (const tag of [1, 2, 3]) each.send(2, pattern(MiB, tag), { tag });
        } else if (each.rank === 2) {
          await named(each.recv({ from: 0 }), [0]);
          // Rank 1 still has messages that wait for room, and none has this tag.
          await named(each.recv({ from: 1, tag: 9 }), [1]);
          await named(each.probe({ tag: 9 }), [0, 1]);
          for (const tag of [3, 1, 2]) assertPattern((await each.recv({ from: 1, tag })).data, MiB, tag);
          await named(each.recv({ from: 1 }), [1]);
          await named(each.recv(), [0, 1]);
          await each.send(1, 'nobody need read this');
          await named(Promise.all(range(4).map(() => each.send(1, pattern(MiB)))), [1]);
        }
        await each.close();
      }
      return true;
    };
    assert.deepEqual(await runRanks(t, 3, body, { join: { direct }, options: { window: 512 * KiB } }), [
      true,
      true,
      true,
    ]);
  });
}

test('a rank that finishes early waits for as long as the others work, and still relays', async (t) => {
  const body = async ({ runtime }) => {
    const group = await runtime.join({ host: '127.0.0.1', direct: false, timeout: 1500 });
    const start = Date.now();
    if (group.rank > 0) await sleep(2700);
    if (group.rank === 1) await group.send(2, 'still working');
    if (group.rank === 2) await group.recv({ from: 1 });
    await group.close();
    return Date.now() - start > 2000;
  };
  assert.deepEqual(await runRanks(t, 3, body), [true, true, true]);
});

test('two ranks that close with unread messages for each other both end', async (t) => {
  const body = async ({ group }) => {
    const sends = Promise.all(range(4).map(() => group.send(1 - group.rank, pattern(MiB))));
    await Promise.all([rejects(sends, 'ERR_PEER_CLOSED', /left the group/), group.close()]);
    return true;
  };
  assert.deepEqual(await runRanks(t, 2, body, { options: { window: 512 * KiB } }), [true, true]);
});

test('a rank that waits in close learns that another has died', async (t) => {
  const body = async ({ group, tell, heard }) => {
    const closing = group.rank === 2 ? heard() : group.close().catch(({ code, ranks }) => [code, ranks]);
    tell(await isPending(closing, 100));
    return closing;
  };
  const children = startRanks(t, 3, body);
  for (const child of children) assert.equal(await child.heard(), true);
  children.pop().kill();
  for (const child of children) assert.deepEqual(await child.result, ['ERR_PEER_LOST', [2]]);
});

test('probe tells of a message and leaves it, and a timeout loses none', async (t) => {
  const body = async ({ group }) => {
    const other = 1 - group.rank;
    assert.deepEqual((await rejects(group.recv({ from: other, timeout: 20 }), 'ERR_TIMEOUT', /20 ms/)).ranks, [other]);
    await rejects(group.probe({ timeout: 0 }), 'ERR_TIMEOUT');
    const waiting = [group.probe({ tag: 3 }), group.probe({ from: other, tag: 3 })];
    await group.barrier();
    const sends = [1, 2, 3].map((tag) => group.send(other, pattern(tag * MiB, tag), { tag }));
    for (const probe of waiting) assert.deepEqual(await probe, { from: other, tag: 3, size: 3 * MiB });
    for (const tag of [1, 2, 3]) {
      const { size } = await group.probe();
      assertPattern((await group.recv({ into: Buffer.alloc(size), timeout: 60_000 })).data, tag * MiB, tag);
    }
    await Promise.all(sends);
    return true;
  };
  assert.deepEqual(await runRanks(t, 2, body, { options: { window: 512 * KiB } }), [true, true]);
});

run();
