import { copyFileSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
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

test("an error keeps its causes, code and details, from a call or from the module's load", async (t) => {
  const { runtime, peer } = await t.local();
  const fail = `throw Object.assign(new TypeError('outer', { cause: Object.assign(new Error('inner'), { code: 7 }) }), {
    code: 'E_MODEL', details: new Map([['layer', 3n]]) });`;
  for (const [name, source] of Object.entries({ call: `export default () => { ${fail} };`, load: fail })) {
    runtime.handle(name, { module: moduleOf(t, source).module, threads: 1 });
    const { remoteName, remoteCode, details, cause } = await rejects(peer.call(name), 'ERR_REMOTE', /outer$/);
    assert.deepEqual(
      [remoteName, remoteCode, details, cause.message, cause.code],
      ['TypeError', 'E_MODEL', new Map([['layer', 3n]]), 'inner', 7],
    );
  }
  assert.equal((await rejects(runtime.ready(), 'ERR_NO_HANDLER')).cause.cause.code, 7);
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

test('a thread that failed to load takes no calls, and the pool becomes whole again', async (t) => {
  const { runtime, peer } = await t.local();
  const place = join(t.directory(), 'place');
  const { module, notes } = moduleOf(
    t,
    `import { mkdirSync } from 'node:fs';
    import { threadId } from 'node:worker_threads';
    note('.');
    mkdirSync(${JSON.stringify(place)});
    export default () => String(threadId);`,
  );
  runtime.handle('m', { module, threads: 2 });
  const answering = async () => new Set((await Promise.all(range(20).map(() => peer.call('m')))).map(String)).size;
  await rejects(runtime.ready(), 'ERR_NO_HANDLER', /cannot load .*EEXIST/);
  while (notes().length < 4) assert.equal(await answering(), 1);
  rmdirSync(place);
  while ((await answering()) < 2);
  await runtime.ready();
});

test('a pool with no thread left fails calls at once, and heals with no call to prompt it', async (t) => {
  const { runtime, peer } = await t.local();
  for (const failure of ["throw new Error('busy')", 'process.exit(1)']) {
    const { module } = moduleOf(t, `${failure};`);
    const remove = runtime.handle('m', { module, threads: 2 });
    await Promise.all(range(5).map(() => rejects(peer.call('m'), 'ERR_REMOTE', /cannot load/)));
    writeFileSync(module, "export default () => 'ok';");
    await until(() => runtime.stats().pools.m.threads === 2);
    assert.equal(String(await peer.call('m')), 'ok');
    remove();
  }
});

test('a thread that dies between calls is replaced', async (t) => {
  const { runtime, peer } = await t.local();
  const { module, notes } = moduleOf(
    t,
    `note('.');
    export default (how) => void (String(how) === 'die' && setTimeout(() => { throw new Error('late'); }, 20));`,
  );
  runtime.handle('m', { module, threads: 1 });
  await peer.call('m', 'die');
  await until(() => notes() === '..');
  await peer.call('m');
});

test("what a call does to an AsyncLocalStorage reaches none of the thread's later calls", async (t) => {
  const { runtime, peer } = await t.local();
  const { module } = moduleOf(
    t,
    `import { AsyncLocalStorage } from 'node:async_hooks';
    const user = new AsyncLocalStorage();
    export default async (_, { meta }) => {
      const seen = [user.getStore()];
      if (meta.early) user.enterWith(meta.early);
      await new Promise(setImmediate);
      seen.push(user.getStore());
      user.enterWith('late');
      return JSON.stringify(seen);
    };`,
  );
  runtime.handle('m', { module, threads: 1 });
  for (const early of [undefined, 'alice', undefined, 'bob', undefined]) {
    const seen = JSON.parse(await peer.call('m', '', { meta: early && { early } }));
    assert.deepEqual(seen, [null, early ?? null]);
  }
});

test('a module may keep, change or transfer its payload and its result', async (t) => {
  const { runtime, peer } = await t.local();
  const { module } = moduleOf(
    t,
    `let kept;
    export const keep = (data) => (kept ??= data);
    export const transfer = (data) => structuredClone(data, { transfer: [data.buffer] });
    export const spoil = (data) => (queueMicrotask(() => data.fill(0)), data);`,
  );
  for (const name of ['keep', 'transfer', 'spoil']) runtime.handle(name, { module, name, threads: 1 });
  const sizes = [10, 11, 65536, 65537, MiB];
  for (const name of ['transfer', 'spoil']) {
    const answers = await Promise.all(sizes.map((size) => peer.call(name, pattern(size))));
    for (const [index, answer] of answers.entries()) assertPattern(answer, sizes[index]);
  }
  for (const seed of range(2)) assertPattern(await peer.call('keep', pattern(MiB, seed)), MiB, 0);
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

test('nor does one that goes on trying to load', async (t) => {
  const script = async () => {
    const runtime = await createRuntime();
    runtime.handle('m', { module: '/nonexistent.js', threads: 1 });
    await rejects(runtime.ready(), 'ERR_NO_HANDLER');
    await until(() => runtime.stats().pools.m.threads === 1);
    return 'tried';
  };
  const child = t.child(script);
  assert.deepEqual([await child.result, await child.exited], ['tried', 0]);
  assert.equal(child.stderr.match(/RINGLANE_POOL_THREAD/g).length, 1);
});

run();
