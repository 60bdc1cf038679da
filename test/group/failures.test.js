import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { assert, createRuntime, MiB, range, rejects, sleep, until } from '../support/kit.js';
import { runRanks, startRanks } from '../support/ranks.js';
import { run, test, testEachMode, testEachTransport } from '../support/suite.js';

const untilFailure = async ({ group, tell }) => {
  const array = new Float64Array(MiB / 8);
  const pending = group.recv().catch(({ code }) => code);
  try {
    for (const turn of range(1e5)) {
      await (turn % 2 ? group.allreduce(array, 'sum') : group.barrier());
      if (turn === 3) tell();
    }
  } catch ({ code, ranks, message }) {
    const at = Date.now();
    await rejects(group.barrier(), code);
    return { code, ranks, message, at, pending: await pending };
  }
  return undefined;
};

async function assertKillIsNamed(t, size, victim, options) {
  const children = startRanks(t, size, untilFailure, options);
  await Promise.all(children.map((child) => child.heard()));
  const killedAt = Date.now();
  children.splice(victim, 1)[0].kill();
  for (const child of children) {
    const { code, ranks, message, at, pending } = await child.result;
    assert.deepEqual([code, pending, ranks, at - killedAt < 2000], ['ERR_PEER_LOST', 'ERR_PEER_LOST', [victim], true]);
    assert.match(message, new RegExp(`rank ${victim}`));
    assert.equal(await child.exited, 0);
  }
}

testEachMode('a killed rank rejects the pending collective on every survivor, by name', (t) =>
  assertKillIsNamed(t, 4, 2, { join: { treeWidth: 2 } }),
);

test('so does a killed rank 0, and a killed rank behind the relay', async (t) => {
  await assertKillIsNamed(t, 4, 0);
  await assertKillIsNamed(t, 4, 3, { join: { direct: false } });
});

test('ranks that call different collectives, types, lengths, roots or algorithms all get a mismatch', async (t) => {
  const body = async ({ runtime }) => {
    const floats = (length) => new Float64Array(length);
    for (const [usual, odd] of [
      [(g) => g.barrier(), (g) => g.allgather('')],
      [(g) => g.allreduce(floats(4), 'sum'), (g) => g.allreduce(new BigInt64Array(4), 'sum')],
      [(g) => g.allreduce(floats(4), 'sum'), (g) => g.allreduce(floats(1e6), 'sum')],
      [(g) => g.allreduce(floats(4), 'sum'), (g) => g.allreduce(floats(4), 'max')],
      [(g) => g.broadcast('a'), (g) => g.broadcast('a', { root: 2 })],
      [(g) => g.allgather('a', { algorithm: 'ring' }), (g) => g.allgather('a', { algorithm: 'tree' })],
    ]) {
      const group = await runtime.join({ treeWidth: 2, host: '127.0.0.1' });
      const { ranks } = await rejects(
        (group.rank === 2 ? odd : usual)(group),
        'ERR_COLLECTIVE_MISMATCH',
        /called.*but.*called/,
      );
      assert.ok(ranks.includes(2));
    }
    return true;
  };
  assert.deepEqual(await runRanks(t, 4, body), Array(4).fill(true));
});

test('a rank that leaves early, a timeout and an abort each fail the group', async (t) => {
  const leaving = ({ group }) =>
    (group.rank === 1 ? group.close() : group.barrier()).catch(({ code, ranks }) => [code, ranks]);
  assert.deepEqual(await runRanks(t, 3, leaving), Array(3).fill(['ERR_COLLECTIVE_MISMATCH', [1]]));
  const late = ({ group }) =>
    (group.rank === 1 ? group.recv() : group.barrier({ timeout: group.rank ? undefined : 300 })).catch(
      ({ code, ranks }) => [code, ranks],
    );
  assert.deepEqual(await runRanks(t, 3, late), Array(3).fill(['ERR_TIMEOUT', [1]]));
  const aborting = ({ group }) =>
    (group.rank === 1 ? group.barrier({ signal: AbortSignal.timeout(50) }) : group.recv()).catch(
      ({ name, code, ranks }) => (ranks ? [code, ranks] : name),
    );
  assert.deepEqual(await runRanks(t, 3, aborting), [['ERR_ABORTED', [1]], 'TimeoutError', ['ERR_ABORTED', [1]]]);
});

testEachTransport(
  'a call that one rank refuses is an error on the others, and one that all refuse changes nothing',
  async (t) => {
    const body = async ({ runtime }) => {
      const refusals = [
        (g) => g.allreduce(1, 'summ'),
        (g) => g.allreduce(Float64Array.of(1), 'xor'),
        (g) => g.allreduce(2n ** 63n, 'sum'),
        (g) => g.allreduce(1, 'sum', { timeout: -1 }),
        (g) => g.allreduce(1, 'sum', { signal: {} }),
        (g) => g.barrier({ timeOut: 1 }),
        (g) => g.allgather('', { into: [] }),
        (g) => g.broadcast('', { root: 9 }),
        (g) => g.reduceScatter(new Int8Array(3), 'sum', { counts: [1, 1, 2] }),
        (g) => g.scan(1, () => {}),
        (g) => g.split({ colour: 1 }),
        (g) => g.split({ color: 0.5 }),
        (g) => g.shrink({ timeout: 'soon' }),
      ];
      const world = await runtime.join({ host: '127.0.0.1' });
      for (const refused of refusals) {
        const group = await world.split({ color: 0 });
        await rejects(refused(group), 'ERR_INVALID_ARGUMENT');
        assert.equal(await group.allreduce(10, 'sum'), 30);
        if (group.rank === 1) await rejects(refused(group), 'ERR_INVALID_ARGUMENT');
        const { ranks } = await rejects(group.allreduce(1, 'sum'), 'ERR_COLLECTIVE_MISMATCH', /a bad argument/);
        assert.ok(ranks.includes(1));
      }
      // Nobody waits for a refusal that is a rank's last call.
      if (world.rank === 2) await rejects(world.barrier(7), 'ERR_INVALID_ARGUMENT');
      await world.close();
      return true;
    };
    assert.deepEqual(await runRanks(t, 3, body), [true, true, true]);
  },
);

test('a function that throws, or returns its result, fails the group and names its rank', async (t) => {
  const body = async ({ group }) => {
    for (const [op, message] of [
      [() => assert.fail('out of range'), /rank 1 could not run allreduce.*out of range/],
      [(sum, next) => sum.map((each, i) => each + next[i]), /must change its first argument/],
      [async () => {}, /must change its first argument/],
    ]) {
      const copy = await group.split({ color: 0 });
      assert.deepEqual(
        (await rejects(copy.allreduce(Int8Array.of(1), op), 'ERR_INVALID_ARGUMENT', message)).ranks,
        [1],
      );
    }
    return group.allreduce(1n, 'sum');
  };
  assert.deepEqual(await runRanks(t, 2, body), [2n, 2n]);
});

test('outside any launcher, join says what to set', async (t) => {
  const runtime = await t.runtime();
  await rejects(runtime.join(), 'ERR_INVALID_OPTION', /ringlane run.*RINGLANE_RANK, RINGLANE_SIZE and RINGLANE_ROOT/);
  await rejects(runtime.join({ rank: 1, size: 2 }), 'ERR_INVALID_OPTION', /RINGLANE_ROOT/);
  await rejects(runtime.join({ rank: 2, size: 2 }), 'ERR_INVALID_OPTION', /below the size/);
  const batch = { SLURM_PROCID: '0', SLURM_NTASKS: '4', SLURM_JOB_ID: '1' };
  const script = async () => (await (await createRuntime()).join().catch((error) => error)).code;
  assert.equal(await t.child(script, { env: batch }).result, 'ERR_INVALID_OPTION');
});

/** Joins several ranks from this process. Resolves to each one's group or error. */
async function joinAll(t, list, { address: root }) {
  const runtime = await t.runtime();
  return Promise.all(
    list.map((options) => runtime.join({ size: 4, timeout: 1500, root, ...options }).catch((error) => error)),
  );
}

async function freeAddress(t) {
  const listener = await (await t.runtime()).listen();
  await listener.close();
  return { address: listener.address };
}

test('a duplicate rank, a disagreement and missing ranks are each named', async (t) => {
  for (const [list, code, message, ranks] of [
    [[{ rank: 0 }, { rank: 1 }, { rank: 1 }], 'ERR_INVALID_OPTION', /two processes claim rank 1/, [1]],
    [[{ rank: 0 }, { rank: 2, size: 3 }], 'ERR_INVALID_OPTION', /rank 2 has size 3, but rank 0 has 4/, [2]],
    [[{ rank: 0 }, { rank: 2, direct: false }], 'ERR_INVALID_OPTION', /rank 2 has direct false/, [2]],
    [[{ rank: 0 }, { rank: 2 }], 'ERR_TIMEOUT', /ranks 1, 3 did not join/, [1, 3]],
    [[{ rank: 2 }], 'ERR_TIMEOUT', /rank 0 did not join.*ECONNREFUSED/, [0]],
  ]) {
    for (const error of await joinAll(t, list, await freeAddress(t))) {
      assert.deepEqual([error.code, error.ranks], [code, ranks], error.message);
      assert.match(error.message, message);
    }
  }
});

test("a peer that dials a group's port, and a rank that dials a listener, are each told so", async (t) => {
  const runtime = await t.runtime();
  const { address: root } = await freeAddress(t);
  void runtime.join({ rank: 0, size: 2, root }).catch(() => {});
  const peer = await runtime.connect(root, { retry: true });
  await rejects(
    peer.send('hello').then(() => peer.recv()),
    'ERR_PROTOCOL',
    /takes no messages/,
  );
  const { address } = await runtime.listen();
  await rejects(runtime.join({ rank: 1, size: 2, root: address }), 'ERR_PEER_LOST', /takes no part in a group/);
});

test('ranks may start before rank 0, beside a stale file; the file is private, and goes once all have joined', async (t) => {
  const directory = t.directory();
  const file = join(directory, 'job.1.json');
  writeFileSync(file, JSON.stringify({ ...(await freeAddress(t)), secret: 'stale' }), { mode: 0o644 });
  const sum = async ({ group }) => (await group.allreduce(Int32Array.of(group.rank), 'sum'))[0];
  const start = (rank) => startRanks(t, 3, sum, { directory, ranks: [rank] })[0];
  const children = [start(2)];
  await sleep(700);
  children.push(start(0));
  await until(() => (statSync(file).mode & 0o777) === 0o600);
  children.push(start(1));
  assert.deepEqual(await Promise.all(children.map(({ result }) => result)), [3, 3, 3]);
  assert.deepEqual(readdirSync(directory), []);
});

test("groups that are smaller than their job never get each other's ranks", async (t) => {
  const body = async ({ group, runtime }) => {
    const join = (options) => runtime.join({ host: '127.0.0.1', ...options });
    const half = { rank: group.rank % 2, size: 2 };
    if (group.rank > 1) await rejects(join(half), 'ERR_INVALID_OPTION', /its own job option.*split/);
    const groups = [await join({ ...half, job: group.rank > 1 ? 'upper' : undefined })];
    if (group.rank > 0) groups.push(await join({ rank: group.rank - 1, size: 3 }));
    groups.push(...(await Promise.all([join(), join()])));
    return Promise.all(groups.map(async (each) => (await each.allgather(String(group.rank))).join('')));
  };
  assert.deepEqual(await runRanks(t, 4, body), [
    ['01', '0123', '0123'],
    ['01', '123', '0123', '0123'],
    ['23', '123', '0123', '0123'],
    ['23', '123', '0123', '0123'],
  ]);
});

run();
