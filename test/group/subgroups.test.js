import { assert, busy, footprint, holdUntilInput, MiB, range, rejects, seeded, sleep } from '../support/kit.js';
import { runRanks, startRanks } from '../support/ranks.js';
import { run, SOAK, test, testEachMode } from '../support/suite.js';

testEachMode('rows and columns work side by side, apart from each other and from their parent', async (t) => {
  const body = async ({ group, runtime }) => {
    const { rank } = group;
    const [row, sum, column, some] = await Promise.all([
      group.split({ color: rank >> 1 }),
      group.allreduce(rank, 'sum'),
      group.split({ color: rank % 2, key: -rank }),
      group.split({ color: rank % 3 ? undefined : -5 }),
    ]);
    assert.deepEqual([sum, some?.size, group.localRank, group.localSize], [6, rank % 3 ? undefined : 2, rank, 4]);
    const all = [group, row, column];
    for (const [index, each] of all.entries()) await each.send(each.rank ^ 1, `${rank} in ${index}`);
    const heard = await Promise.all(all.map(async (each) => String((await each.recv()).data)));
    assert.equal(runtime.stats().groups.length, some ? 4 : 3);
    await group.close();
    // The order of collectives matters only within one group.
    const names = (each) => each.allgather(String(rank)).then((parts) => parts.join(''));
    const members =
      rank % 2 ? await Promise.all([row, column].map(names)) : (await Promise.all([column, row].map(names))).reverse();
    const alone = await row.split({ color: row.rank });
    assert.deepEqual([alone.size, await alone.allreduce(7, 'sum'), row.stats().collectives], [1, 7, 2]);
    return [...members, ...heard];
  };
  assert.deepEqual(await runRanks(t, 4, body), [
    ['01', '20', '1 in 0', '1 in 1', '2 in 2'],
    ['01', '31', '0 in 0', '0 in 1', '3 in 2'],
    ['23', '20', '3 in 0', '3 in 1', '0 in 2'],
    ['23', '31', '2 in 0', '2 in 1', '1 in 2'],
  ]);
});

test('subgroups share their links, and one that is closed leaves nothing behind', async (t) => {
  const body = async ({ group, runtime }) => {
    const cycle = async (count) => {
      for (const _ of range(count)) {
        const child = await group.split({ color: 0 });
        await child.send((child.rank + 1) % 3, 'unread');
        await child.allreduce(new Float64Array(MiB / 8), 'sum');
        await child.close();
      }
      await group.barrier();
      return footprint();
    };
    const [before, after] = [await cycle(20), await cycle(200)];
    assert.ok(after.live - before.live < 2 * MiB, `${after.live - before.live} bytes more`);
    await group.barrier();
    return [after.descriptors - before.descriptors, runtime.stats().threads[0].peers, runtime.stats().groups.length];
  };
  assert.deepEqual(await runRanks(t, 3, body), Array(3).fill([0, 2, 1]));
});

for (const victim of [0, 1]) {
  test(`the loss of rank ${victim} fails only the groups that it is in, each by its own number for it`, async (t) => {
    const body = async ({ group, tell }) => {
      const pair = await group.split({ color: group.rank >> 1, key: -group.rank });
      await pair.barrier();
      if (group.rank > 1) await rejects(pair.rank ? pair.barrier() : pair.allgather(''), 'ERR_COLLECTIVE_MISMATCH');
      const again = await group.split({ color: group.rank >> 1, key: -group.rank });
      tell();
      const { ranks } = await rejects(group.recv(), 'ERR_PEER_LOST');
      return [ranks, await again.allreduce(group.rank, 'sum').catch((error) => error.ranks)];
    };
    const children = startRanks(t, 4, body);
    await Promise.all(children.map((child) => child.heard()));
    children.splice(victim, 1)[0].kill();
    assert.deepEqual(await Promise.all(children.map(({ result }) => result)), [
      [[victim], [1 - victim]],
      [[victim], 5],
      [[victim], 5],
    ]);
    for (const child of children) assert.deepEqual([await child.exited, child.stderr], [0, '']);
  });
}

/** Works and shrinks until the group has come down to `arg.size`. Returns the old ranks of each group that it has had. */
const survive = async ({ group: world, tell, arg }) => {
  const sizes = [];
  for (let group = world, told = false; ; group = await group.shrink()) {
    sizes.push(group.size);
    try {
      for (;;) {
        const [, members] = await Promise.all([
          group.send((group.rank + 1) % group.size, 'next').then(() => group.recv()),
          group.allgather(String(world.rank)),
          group.allreduce(new Float64Array(50_000), 'sum'),
        ]);
        if (group.size === arg.size) return { members: members.map(Number), sizes };
        if (!told) tell();
        told = true;
      }
    } catch (error) {
      assert.equal(error.code, 'ERR_PEER_LOST', error.stack);
      tell();
    }
  }
};

async function assertSurvive(children, victims) {
  const members = range(children.length).filter((rank) => !victims.includes(rank));
  const results = await Promise.all(members.map((rank) => children[rank].result));
  assert.deepEqual(results, Array(members.length).fill({ members, sizes: results[0].sizes }));
  for (const rank of members) assert.deepEqual([await children[rank].exited, children[rank].stderr], [0, '']);
}

testEachMode('the survivors of rank 0 shrink, and go on in their old order', async (t) => {
  const children = startRanks(t, 4, survive, { arg: { size: 3 } });
  await Promise.all(children.map((child) => child.heard()));
  children[0].kill();
  await assertSurvive(children, [0]);
});

test('they agree when more ranks die during the shrink, with or without the relay', async (t) => {
  for (const seed of range(SOAK ? 200 : 6)) {
    const random = seeded(seed);
    const victims = [
      [0, 1],
      [3, 0],
      [0, 4],
      [0, 1, 2],
      [2, 1],
      [1, 0, 2],
    ][seed % 6];
    const children = startRanks(t, 6, survive, {
      arg: { size: 6 - victims.length },
      join: { direct: random() < 0.5 && 'lazy' },
    });
    await Promise.all(children.map((child) => child.heard()));
    children[victims[0]].kill();
    // This says that it is about to shrink.
    await children[victims[1]].heard();
    for (const victim of victims.slice(1)) {
      busy(random() ** 2 * 30);
      children[victim].kill();
    }
    await assertSurvive(children, victims);
  }
}, 180_000);

test('shrink waits for a rank whose JavaScript is busy, but not for one that closes or gives up', async (t) => {
  const body = async ({ group, tell }) => {
    tell();
    if (group.rank === 1) holdUntilInput();
    await rejects(group.rank === 0 ? group.recv() : group.barrier(), 'ERR_PEER_LOST');
    if (group.rank === 2) return group.close();
    const survivors = await group.shrink({ timeout: group.rank === 3 ? 200 : undefined }).catch((error) => error);
    if (survivors.code) return survivors.code;
    await rejects(group.barrier(), 'ERR_CLOSED', /shrunk/);
    await group.close();
    // A group that has not failed can be shrunk too.
    return (await (await survivors.shrink()).allgather(String(group.rank))).join('');
  };
  const children = startRanks(t, 5, body, { options: { connectTimeout: 1500 } });
  await Promise.all(children.map((child) => child.heard()));
  children.shift().kill();
  await sleep(2000);
  children[0].release();
  assert.deepEqual(await Promise.all(children.map(({ result }) => result)), ['14', undefined, 'ERR_TIMEOUT', '14']);
});

test('a rank that was given up for lost is not let back in', async (t) => {
  const body = async ({ group, tell, heard }) => {
    tell();
    await rejects(group.recv(), 'ERR_PEER_LOST');
    const size = await group.shrink().then(
      (survivors) => survivors.size,
      ({ code }) => code,
    );
    tell(size);
    await heard();
  };
  const children = startRanks(t, 4, body, { options: { peerTimeout: 1500 } });
  await Promise.all(children.map((child) => child.heard()));
  await children[3].stop();
  for (const child of children.slice(0, 3)) assert.equal(await child.heard(), 3);
  children[3].kill('SIGCONT');
  assert.equal(await children[3].heard(), 'ERR_PEER_LOST');
});

for (const [victim, byFile] of [
  [0, true],
  [2, true],
  [1, false],
]) {
  test(`the survivors join again with a replacement for rank ${victim}, by ${byFile ? 'file' : 'address'}`, async (t) => {
    const listener = await (await t.runtime()).listen();
    await listener.close();
    const join = { host: '127.0.0.1', root: byFile ? undefined : listener.address };
    const options = { join, arg: join, directory: t.directory() };
    const again = async ({ group, runtime, tell, arg }) => {
      tell();
      await rejects(group.recv(), 'ERR_PEER_LOST');
      return (await runtime.join(arg)).allreduce(1, 'sum');
    };
    const children = startRanks(t, 3, again, options);
    await Promise.all(children.map((child) => child.heard()));
    children[victim].kill();
    await children[victim].exited;
    [children[victim]] = startRanks(t, 3, ({ group }) => group.allreduce(1, 'sum'), { ...options, ranks: [victim] });
    assert.deepEqual(await Promise.all(children.map(({ result }) => result)), [3, 3, 3]);
  });
}

run();
