import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { assert, isPending, range, rejects, sleep, until } from '../support/kit.js';
import { run, test } from '../support/suite.js';
import { spawn, testEachKind, warmUp, who } from '../support/workers.js';

testEachKind('calls that were sent ahead of a long one go to the worker that is free', async (t, as) => {
  const { workers } = await spawn(t, { as, count: 2 });
  await warmUp(workers);
  const long = workers.call('busy', '50000');
  long.catch(() => {});
  const short = range(100).map(() => who(workers));
  assert.deepEqual(
    workers.peers.map((peer) => peer.stats().callsPending > 1),
    [true, true],
  );
  assert.equal(new Set((await Promise.all(short)).map(({ index }) => index)).size, 1);
  await rejects(workers.call('misspelt'), 'ERR_NO_HANDLER');
  assert.ok(await isPending(long, 1));
});

testEachKind('a worker that is stuck outside its calls gets none until it is back', async (t, as) => {
  const { workers } = await spawn(t, { as, count: 2 });
  const [stuck] = workers.peers;
  await stuck.call('busy later', '1500');
  await sleep(20);
  for (const _ of range(10)) assert.equal((await who(workers)).index, 1);
  await until(async () => (await who(workers)).index === 0);
});

test('one worker runs calls in their order, however often they are taken back', async (t) => {
  const data = join(t.directory(), 'notes');
  const { workers } = await spawn(t, { data });
  await warmUp(workers);
  await Promise.all(
    range(300).flatMap((n) => [workers.call('note', `${n}`), n % 50 === 0 && workers.call('busy', '20')]),
  );
  assert.deepEqual(readFileSync(data, 'utf8').trim().split('\n').map(Number), range(300));
});

test('concurrency counts the calls of all methods, and streams too', async (t) => {
  for (const concurrency of [1, 3, 100]) {
    const { workers } = await spawn(t, { concurrency });
    await warmUp(workers);
    const calls = range(concurrency + 20).map((n) =>
      workers.call(n % 10 ? 'overlap' : 'overlap2', concurrency > 3 ? '300' : '5'),
    );
    assert.equal(Math.max(...(await Promise.all(calls)).map(Number)), concurrency);
  }
  const { workers } = await spawn(t, {});
  const endless = workers.callStream('count', 'Infinity');
  await endless.next();
  const behind = workers.call('echo');
  assert.ok(await isPending(behind));
  await endless.return();
  await behind;
  assert.equal(workers.stats().connects, 1);
});

test('the queue is bounded, and tells its depth and its waits', async (t) => {
  const { workers } = await spawn(t, { maxQueue: 3 });
  await Promise.all(range(4).map(() => workers.call('echo')));
  const before = workers.stats();
  const calls = [workers.call('sleep', '400'), ...range(3).map(() => workers.call('echo'))];
  assert.equal((await rejects(workers.call('echo'), 'ERR_OVERLOADED', /4 calls.*maxQueue/)).mayHaveRun, false);
  await until(() => workers.stats().oldestWaitMs > 100);
  assert.equal(workers.stats().callsWaiting, 3);
  await Promise.all(calls);
  const { callsWaiting, oldestWaitMs, callsQueued, totalWaitMs } = workers.stats();
  assert.deepEqual([callsWaiting, oldestWaitMs, callsQueued - before.callsQueued], [0, 0, 3]);
  assert.ok(totalWaitMs - before.totalWaitMs > 300);
});

test('a hundred thousand calls at once, from one Buffer that is reused, all get their own answers', async (t) => {
  const { workers } = await spawn(t, { count: 2 });
  const reused = Buffer.alloc(4);
  const answers = await Promise.all(range(100_000).map((n) => reused.writeInt32LE(n) && workers.call('echo', reused)));
  assert.equal(
    answers.findIndex((answer, n) => answer.readInt32LE() !== n),
    -1,
  );
});

testEachKind('a call that is given up before it starts never runs, and says so', async (t, as) => {
  const data = join(t.directory(), 'notes');
  const { runtime, workers } = await spawn(t, { as, data });
  await warmUp(workers);
  const leaving = new AbortController();
  const first = workers.call('busy', '300');
  const aborted = range(200).map(() => rejects(workers.call('note', 'aborted', { signal: leaving.signal }), 20));
  const late = [1, 50].map((timeout) => rejects(workers.call('note', 'late', { timeout }), 'ERR_TIMEOUT'));
  late.push(rejects(workers.call('note', await runtime.loan(100), { timeout: 20 }), 'ERR_TIMEOUT', /waited 20 ms/));
  leaving.abort();
  assert.deepEqual(
    (await Promise.all(late)).map(({ mayHaveRun }) => mayHaveRun),
    [false, false, false],
  );
  await Promise.all([first, ...aborted, workers.call('note', 'wanted')]);
  assert.deepEqual([readFileSync(data, 'utf8'), workers.stats().connects, runtime.stats().loans], ['wanted\n', 1, []]);
});

run();
