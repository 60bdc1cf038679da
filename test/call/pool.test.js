import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { assert, assertPattern, createRuntime, MiB, pattern, range, rejects, until } from '../support/kit.js';
import { run, test } from '../support/suite.js';

const module = new URL('../support/handlers.js', import.meta.url);

async function serve(t) {
  const runtime = await t.runtime();
  const peer = await (await t.runtime()).connect((await runtime.listen()).address);
  assert.equal(peer.transport, 'ucx-shm');
  return { runtime, peer };
}

test("a module's exports run in a pool that starts on first use, and keep what they return", async (t) => {
  const { runtime, peer } = await serve(t);
  const odd = join(t.directory(), '100% #1.mjs');
  copyFileSync(module, odd);
  runtime.handle('reverse', { module: odd, threads: 2 });
  for (const name of ['cache', 'context']) runtime.handle(name, { module, name, threads: 1 });
  assert.equal(runtime.stats().pools.reverse.threads, 0);
  const sizes = [0, 10, 11, 65536, 65537, 3 * MiB];
  const answers = await Promise.all(sizes.map((size) => peer.call('reverse', pattern(size))));
  for (const [index, answer] of answers.entries()) assertPattern(answer.reverse(), sizes[index]);
  assert.deepEqual(runtime.stats().pools.reverse, { threads: 2, queued: 0, completed: 6 });
  for (const _ of range(2)) assert.deepEqual(await peer.call('cache'), Buffer.alloc(100_000, 7));
  const { meta, deadline, threadId } = JSON.parse(
    await peer.call('context', '', { meta: { a: 'b' }, timeout: 50_000 }),
  );
  assert.deepEqual([meta, deadline > Date.now(), threadId > 0], [{ a: 'b' }, true, true]);
});

test('a module that reuses shared memory for its result gives each caller its own answer', async (t) => {
  const { runtime, peer } = await serve(t);
  runtime.handle('fill', { module, name: 'fill', threads: 1 });
  const answers = await Promise.all(range(200).map((index) => peer.call('fill', Uint8Array.of(index))));
  for (const [index, answer] of answers.entries())
    assert.ok(answer.equals(Buffer.alloc(100_000, index)), `call ${index}`);
});

test('a handler that throws, hangs or kills its thread fails only its own call', async (t) => {
  const { runtime, peer } = await serve(t);
  runtime.handle('m', { module, name: 'misbehave', threads: 1 });
  await peer.call('m');
  const [thrown, , , ...others] = await Promise.all([
    rejects(peer.call('m', 'throw'), 'ERR_REMOTE', /bad input/),
    rejects(peer.call('m', 'spin', { timeout: 300 }), 'ERR_TIMEOUT'),
    rejects(peer.call('m', 'exit'), 'ERR_REMOTE', /exited/),
    ...range(3).map(() => peer.call('m')),
  ]);
  assert.deepEqual([thrown.remoteCode, others.map(String)], ['E_INPUT', Array(3).fill('fine')]);
});

test('a module that does not load, or lacks the export, is reported with its path', async (t) => {
  const { runtime, peer } = await serve(t);
  runtime.handle('missing', { module: '/nonexistent/handler.js', threads: 1 });
  runtime.handle('unnamed', { module, name: 'absent', threads: 1 });
  await rejects(peer.call('missing'), 'ERR_REMOTE', /cannot load \/nonexistent\/handler\.js/);
  await rejects(peer.call('unnamed'), 'ERR_REMOTE', /handlers\.js exports no function named 'absent'/);
});

test('a saturated pool holds up no other call', async (t) => {
  const { runtime, peer } = await serve(t);
  runtime.handle('m', { module, name: 'misbehave', threads: 1 });
  runtime.handle('ping', () => 'pong');
  const controller = new AbortController();
  const stuck = Promise.allSettled(range(200).map(() => peer.call('m', 'spin', { signal: controller.signal })));
  await until(() => runtime.stats().pools.m.queued >= 63);
  assert.equal(String(await peer.call('ping')), 'pong');
  controller.abort();
  await stuck;
  assert.equal(String(await peer.call('m')), 'fine');
});

test('an idle pool does not keep the process alive', async (t) => {
  const script = async ({ arg }) => {
    const runtime = await createRuntime();
    const listener = await runtime.listen();
    runtime.handle('m', { module: arg, name: 'misbehave' });
    const peer = await runtime.connect(listener.address);
    await rejects(peer.call('m', 'exit'), 'ERR_REMOTE');
    const answer = String(await peer.call('m'));
    await Promise.all([listener.close(), peer.close()]);
    return answer;
  };
  const child = t.child(script, { arg: module.href });
  assert.deepEqual([await child.result, await child.exited, child.stderr], ['fine', 0, '']);
});

run();
