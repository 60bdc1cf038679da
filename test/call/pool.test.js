import { copyFileSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { assert, assertPattern, createRuntime, MiB, pattern, range, rejects, until } from '../support/kit.js';
import { run, test } from '../support/suite.js';

const module = new URL('../support/handlers.js', import.meta.url);

/** Writes a module, in which `note(text)` adds to what `notes()` gives. */
function moduleOf(t, source) {
  const folder = t.directory();
  const loads = join(folder, 'loads');
  const head = `import { appendFileSync } from 'node:fs'; const note = (text) => appendFileSync(${JSON.stringify(loads)}, text);`;
  writeFileSync(loads, '');
  writeFileSync(join(folder, 'model.mjs'), `${head}\n${source}`);
  return { module: join(folder, 'model.mjs'), notes: () => readFileSync(loads, 'utf8') };
}

const SLOW_TO_LOAD = `
  note('<');
  await new Promise((loaded) => setTimeout(loaded, 300));
  note('>');
  export default (how) => { while (String(how) === 'spin'); return 'ok'; };`;

test("a module's exports run in a pool that starts on first use, and keep what they return", async (t) => {
  const { runtime, peer } = await t.local();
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
  const { runtime, peer } = await t.local();
  runtime.handle('fill', { module, name: 'fill', threads: 1 });
  const answers = await Promise.all(range(200).map((index) => peer.call('fill', Uint8Array.of(index))));
  for (const [index, answer] of answers.entries())
    assert.ok(answer.equals(Buffer.alloc(100_000, index)), `call ${index}`);
});

test('a handler that throws, hangs or kills its thread fails only its own call', async (t) => {
  const { runtime, peer } = await t.local();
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
  const { runtime, peer } = await t.local();
  runtime.handle('missing', { module: '/nonexistent/handler.js', threads: 1 });
  runtime.handle('unnamed', { module, name: 'absent', threads: 1 });
  await rejects(peer.call('missing'), 'ERR_REMOTE', /cannot load \/nonexistent\/handler\.js/);
  await rejects(peer.call('unnamed'), 'ERR_REMOTE', /handlers\.js exports no function named 'absent'/);
});

test('a saturated pool holds up no other call', async (t) => {
  const { runtime, peer } = await t.local();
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

test('calls that expire while a module loads end no thread, at the start or in a replacement', async (t) => {
  const { runtime, peer } = await t.local();
  const { module, notes } = moduleOf(t, SLOW_TO_LOAD);
  runtime.handle('m', { module, threads: 1 });
  for (const loads of ['<>', '<><>']) {
    const impatient = new AbortController();
    let expired = 0;
    // A call is given up only while it is sure to be waiting for the load.
    for (; notes() !== loads.slice(0, -1); expired++) await rejects(peer.call('m', '', { timeout: 10 }), 'ERR_TIMEOUT');
    const aborted = peer.call('m', '', { signal: impatient.signal });
    await until(() => runtime.stats().pools.m.queued === 1);
    impatient.abort('enough');
    await assert.rejects(aborted);
    assert.deepEqual([String(await peer.call('m')), notes()], ['ok', loads]);
    assert.ok(expired > 0 || loads !== '<>');
    await rejects(peer.call('m', 'spin', { timeout: 20 }), 'ERR_TIMEOUT');
  }
});

test('ready starts the pools and waits for every thread, and says what did not load', async (t) => {
  const { runtime, peer } = await t.local();
  const { module: slow, notes } = moduleOf(t, SLOW_TO_LOAD);
  runtime.handle('slow', { module: slow, threads: 2 });
  await rejects(runtime.ready({ timeout: 1 }), 'ERR_TIMEOUT', /model\.mjs did not load within 1 ms/);
  await runtime.ready();
  assert.equal([...notes()].sort().join(''), '<<>>');
  for (const [handler, message] of [
    [{ module: '/nonexistent.js' }, /cannot load \/nonexistent\.js/],
    [{ module: moduleOf(t, 'process.exit(1);').module }, /cannot load .*model\.mjs: its thread ended/],
    [{ module, execArgv: ['--no-such-flag'] }, /cannot start threads for .*--no-such-flag/],
  ]) {
    const remove = runtime.handle('bad', { threads: 1, ...handler });
    await rejects(runtime.ready(), 'ERR_NO_HANDLER', message);
    await Promise.all(range(3).map(() => rejects(peer.call('bad'), 'ERR_REMOTE', message)));
    remove();
  }
});

test("with onAbort: 'finish' a running call keeps its thread, and one that waits never runs", async (t) => {
  const { runtime, peer } = await t.local();
  const { module, notes } = moduleOf(
    t,
    `note('loaded ');
    export default async (data) => { note(data + ' '); await new Promise((done) => setTimeout(done, 100)); note('done '); };`,
  );
  runtime.handle('m', { module, threads: 1, onAbort: 'finish' });
  const controller = new AbortController();
  const calls = Promise.allSettled(['a', 'b'].map((data) => peer.call('m', data, { signal: controller.signal })));
  await until(() => notes().includes(' a '));
  controller.abort();
  await Promise.all([calls, peer.call('m', 'c')]);
  assert.equal(notes(), 'loaded a done c done ');
});

test('calls reach the threads in their order, and execArgv is theirs', async (t) => {
  const { runtime, peer } = await t.local();
  const { module } = moduleOf(t, 'let turn = 0; export default () => JSON.stringify([turn++, process.execArgv]);');
  runtime.handle('m', { module, threads: 1, execArgv: ['--no-deprecation'] });
  const answers = await Promise.all(range(200).map(() => peer.call('m')));
  assert.deepEqual(
    answers.map((answer) => JSON.parse(answer)),
    range(200).map((turn) => [turn, ['--no-deprecation']]),
  );
});

test('a pool that is removed answers the calls that it has, and no end of a pool cuts a load short', async (t) => {
  const { runtime, peer } = await t.local();
  const [removed, destroyed] = [moduleOf(t, SLOW_TO_LOAD), moduleOf(t, SLOW_TO_LOAD)];
  const remove = runtime.handle('m', { module: removed.module, threads: 1 });
  const call = peer.call('m');
  await until(removed.notes);
  remove();
  await rejects(peer.call('m'), 'ERR_NO_HANDLER');
  assert.deepEqual([String(await call), runtime.stats().pools], ['ok', {}]);
  runtime.handle('m', { module: destroyed.module, threads: 1 });
  const ready = rejects(runtime.ready(), 'ERR_CLOSED');
  await until(destroyed.notes);
  runtime.destroy();
  await ready;
  assert.equal(destroyed.notes(), '<>');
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
