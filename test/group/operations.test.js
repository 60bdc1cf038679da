import {
  assert,
  assertPattern,
  busy,
  collectGarbage,
  KiB,
  MiB,
  pattern,
  range,
  rejects,
  seeded,
  sleep,
} from '../support/kit.js';
import { mixture } from '../support/mixture.js';
import { everything, testEverythingAt } from '../support/operations.js';
import { runRanks, startRanks } from '../support/ranks.js';
import { run, test, testEachMode } from '../support/suite.js';

for (const size of [1, 2, 3, 5]) testEverythingAt(size);

testEachMode('a mixture of collectives is right, at a board where ranks share memory', async (t) => {
  const leaders = t.sharesMemory ? [0] : [0, 1, 2];
  const arg = { seed: 3, count: t.fabric ? 10 : 60, large: (t.fabric ? 100 : 600) * KiB };
  assert.deepEqual(await runRanks(t, 3, mixture, { arg }), Array(3).fill(leaders));
});

for (const [size, options] of [
  [2, { spinMicros: 0 }],
  [7, { assist: false, ringSize: 4 * KiB }],
]) {
  test(`and at ${size} ranks, with ${JSON.stringify(options)}`, async (t) => {
    assert.deepEqual(
      await runRanks(t, size, mixture, { arg: { seed: size, count: 60 }, options }),
      Array(size).fill([0]),
    );
  });
}

test('ranks that cannot share a board use messages beside those that can, and say why', async (t) => {
  const body = `async (context) => {
    const join = async (options) => (await createRuntime(options)).join({ host: '127.0.0.1' });
    const { rank } = context.group;
    const some = await (${mixture})({ ...context, group: await join({ transport: rank === 1 ? 'tcp' : 'auto' }) });
    const { addon } = await import(context.arg.addon);
    if (rank === 2) addon().takeSegment = () => assert.fail('no room');
    return [some, await (${mixture})({ ...context, group: await join() })];
  }`;
  const addon = new URL('../../dist/src/addon/addon.js', import.meta.url).href;
  const children = startRanks(t, 4, body, { arg: { seed: 4, count: 20, addon } });
  for (const child of children) assert.deepEqual(await child.result, [[0, 1], range(4)]);
  await children[2].succeeded();
  assert.match(children[2].stderr, /RINGLANE_NO_BOARD.*no room/);
});

test('a leader that dies before its board is mapped is reported as lost, and with no warning', async (t) => {
  const body = async ({ group, runtime }) => {
    const { readFileSync } = await import('node:fs');
    const { prototype } = (await internal('group/communicator/board')).Board;
    const { attend } = prototype;
    const leader = (await group.allgather(String(process.pid)))[0];
    prototype.attend = function (invitation) {
      process.kill(Number(leader), 'SIGKILL');
      while (readFileSync('/proc/net/unix', 'utf8').includes(invitation.name));
      attend.call(this, invitation);
    };
    await rejects(runtime.join({ host: '127.0.0.1' }), 'ERR_PEER_LOST', /rank 0/);
  };
  const [, child] = startRanks(t, 2, body, { patched: true });
  assert.deepEqual([await child.exited, child.stderr], [0, '']);
});

test('an array that is transferred or dropped in mid-collective harms nothing, and an abort gives it back', async (t) => {
  const body = async ({ group }) => {
    const late = () => group.rank === 1 && sleep(100);
    const copy = await group.split({ color: 0 });
    await late();
    const array = new Float64Array(MiB).fill(1);
    const summing = copy.allreduce(array, 'sum', { into: array });
    if (group.rank === 0) structuredClone(array.buffer, { transfer: [array.buffer] });
    collectGarbage();
    const outcome = await summing.then(
      (sum) => sum[MiB - 1],
      ({ code }) => code,
    );
    // Rank 1 may finish before it hears.
    assert.ok(outcome === 'ERR_INVALID_ARGUMENT' || (group.rank === 1 && outcome === 2), String(outcome));
    await group.barrier();

    const into = new Float64Array(MiB);
    const signal = group.rank === 0 ? AbortSignal.timeout(10) : undefined;
    if (group.rank === 1) busy(200);
    const { name, code } = await group
      .allreduce(new Float64Array(MiB).fill(1), 'sum', { into, signal })
      .catch((error) => error);
    into.fill(7);
    await sleep(300);
    return [signal ? name : code, into.every((each) => each === 7)];
  };
  assert.deepEqual(await runRanks(t, 2, body), [
    ['TimeoutError', true],
    ['ERR_ABORTED', true],
  ]);
});

test('the mean of integers is exact, however large their sum', async (t) => {
  const body = ({ group }) =>
    Promise.all(
      [
        Int8Array.of(-128, 127, -1),
        Uint32Array.of(2 ** 32 - 1),
        BigInt64Array.of(-(2n ** 63n), -1n),
        BigUint64Array.of(2n ** 64n - 1n),
      ].map(async (array) => [await group.allreduce(array, 'avg'), array]),
    );
  for (const [mean, array] of (await runRanks(t, 3, body)).flat()) assert.deepEqual(mean, array);
});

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
