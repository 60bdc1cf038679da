// Calls get their timers only if they turn out to be slow.

import { assert, internal, range, rejects, sleep } from '../support/kit.js';
import { run, test } from '../support/suite.js';

test('each call of a method times out at its own time, whatever came before it', async (t) => {
  const { runtime, peer } = await t.local();
  runtime.handle('some', (data) => (data.length > 0 ? data : new Promise(() => {})), { concurrency: 1000 });
  const ended = [];
  const hang = async (timeout) => {
    const start = performance.now();
    await rejects(peer.call('some', undefined, { timeout }), 'ERR_TIMEOUT', RegExp(`within ${timeout} ms`));
    assert.ok(performance.now() - start >= timeout - 1, `${timeout} ms ended early`);
    ended.push(timeout);
  };
  await peer.call('some', 'x', { timeout: 3_600_000 });
  const calls = [1500, 600, 2, 150].map(hang);
  await sleep(1);
  calls.push(hang(1000));
  for (const _ of range(100)) await peer.call('some', 'x', { timeout: 1200 });
  await Promise.all(calls);
  assert.deepEqual(ended, [2, 150, 600, 1000, 1500]);
  assert.equal(peer.stats().callsPending, 0);
});

test('calls that end in time share one timer, which keeps no process alive', async (t) => {
  const runtime = await t.runtime();
  runtime.handle('echo', (data) => data);
  const count = async ({ arg }) => {
    const { createRuntime } = await internal('index');
    const { prototype } = (await internal('loop/heap')).Heap;
    const peer = await (await createRuntime()).connect(arg);
    const { add } = prototype;
    let timers = 0;
    prototype.add = function (timer) {
      timers++;
      add.call(this, timer);
    };
    for (const _ of range(2000)) await peer.call('echo', 'x', { timeout: 3_600_000 });
    return timers;
  };
  const child = t.child(count, { arg: (await runtime.listen()).address });
  const timers = await child.result;
  assert.ok(timers > 0 && timers < 200, `${timers} timers`);
  await child.succeeded();
});

run();
