import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { assert, collect, MiB, range, rejects, sleep, until } from '../support/kit.js';
import { run, test } from '../support/suite.js';
import { isRunning, project, spawn, testEachKind, WORKER, warmUp, warnings, who } from '../support/workers.js';

testEachKind('a worker that throws, exits or runs out of memory fails its own call, with the cause', async (t, as) => {
  const { workers } = await spawn(t, { as, count: 2, resourceLimits: { maxOldGenerationSizeMb: 32 } });
  for (const [method, message] of [
    ['crash', /worker \d died: out of range/],
    ['reject', /nobody caught it/],
    ['exit', /exited with code 3/],
    ['hoard', /out of memory/],
  ]) {
    await warmUp(workers);
    const [error, ...others] = await Promise.all([
      rejects(workers.call(method), 'ERR_PEER_LOST', message),
      ...range(300).map((n) => workers.call('echo', `${n}`)),
    ]);
    assert.deepEqual([error.mayHaveRun, others.map(Number)], [true, range(300)]);
    if (method === 'crash')
      for (const { stack } of [error, error.cause]) assert.match(stack, /at throwLater .*worker\.js/);
    await workers.ready();
    assert.equal(workers.peers.length, 2);
  }
  assert.match(warnings.at(-1), /out of memory; another will be started/);
});

testEachKind('the calls behind one that kills its worker run once each, in their order', async (t, as) => {
  const data = join(t.directory(), 'notes');
  const { workers } = await spawn(t, { as, data, killAfter: 50 });
  const texts = ['a', 'exit', 'b', 'spin', 'c'];
  await warmUp(workers);
  const outcomes = await Promise.allSettled(
    texts.map((text) => workers.call('note', text, text === 'spin' ? { timeout: 3000 } : {})),
  );
  assert.deepEqual(
    outcomes.map(({ reason }) => reason?.code),
    [undefined, 'ERR_PEER_LOST', undefined, 'ERR_TIMEOUT', undefined],
  );
  assert.deepEqual(readFileSync(data, 'utf8').trim().split('\n'), texts);
});

testEachKind('killAfter ends a worker that a cancelled call blocks, and no other', async (t, as) => {
  const { runtime, workers } = await spawn(t, { as, killAfter: 400 });
  const cancel = (method, data) => rejects(workers.call(method, data, { timeout: 100 }), 'ERR_TIMEOUT');
  const first = await who(workers);
  await cancel('obey');
  await cancel('busy', '150');
  // It has ended by the time the long one starts.
  assert.deepEqual(await who(workers, 'busy', '700'), first);
  for (const start of [() => cancel('busy', 'Infinity'), () => cancel('sleep', '60000')]) {
    const before = await who(workers);
    await start();
    assert.notDeepEqual(await who(workers), before);
  }
  for (const pause of ['', '100']) {
    const stream = workers.callStream('spin in a stream', pause);
    await stream.next();
    await stream.return();
    await workers.call('echo');
  }
  assert.deepEqual([workers.stats().connects, runtime.stats().peers.length], [5, 1]);
  if (as === 'processes') assert.ok(!isRunning(first.pid));
});

test('with more places, a cancelled call that only waits harms no other, and one that spins fails them', async (t) => {
  const { workers } = await spawn(t, { concurrency: 3, killAfter: 300 });
  const cancel = (method) => rejects(workers.call(method, '60000', { timeout: 50 }), 'ERR_TIMEOUT');
  const [, { index }] = await Promise.all([cancel('sleep'), who(workers, 'sleep', '1000')]);
  assert.deepEqual([index, workers.stats().connects], [0, 1]);
  await Promise.all([rejects(workers.call('sleep', '60000'), 'ERR_PEER_LOST', /300 ms \(killAfter\)/), cancel('busy')]);
  await workers.call('echo');
});

test("a killed process's stream fails with the signal, its loan comes back, and an idempotent call is repeated", async (t) => {
  const { runtime, workers } = await spawn(t, { as: 'processes', concurrency: 3 });
  const { pid } = await who(workers);
  const stream = workers.callStream('count', 'Infinity');
  await stream.next();
  const lost = rejects(workers.call('obey', await runtime.loan(MiB)), 'ERR_PEER_LOST', /killed by SIGKILL/);
  const repeated = workers.call('sleep', '500', { idempotent: true });
  // One that had not started would only move.
  await until(async () => String(await workers.peers[0].call('running')) === '3');
  process.kill(pid, 'SIGKILL');
  assert.equal((await collect(stream)).at(-1), 'ERR_PEER_LOST');
  await lost;
  assert.notEqual(JSON.parse(await repeated).pid, pid);
  assert.deepEqual(runtime.stats().loans, []);
});

test('a process that is stopped for longer than peerTimeout loses only its turn', async (t) => {
  const { workers } = await spawn(t, { as: 'processes', count: 2, runtime: { peerTimeout: 100 } });
  const { pid } = workers.peers[0].info();
  process.kill(pid, 'SIGSTOP');
  await until(() => /^State:\s+T/m.test(readFileSync(`/proc/${pid}/status`, 'utf8')));
  for (const _ of range(4)) assert.equal((await who(workers)).index, 1);
  await sleep(400);
  process.kill(pid, 'SIGCONT');
  await until(async () => (await who(workers)).pid === pid);
});

testEachKind("if none can load, ready and calls reject with the module's error, until it is mended", async (t, as) => {
  const folder = project(t, {
    'w.mjs': "function open() { throw Object.assign(new TypeError('no model'), { code: 'E_MODEL' }); }\nopen();",
  });
  const workers = (await t.runtime()).spawn(join(folder, 'w.mjs'), { as, count: 2 });
  const errors = await Promise.all(
    [workers.ready(), workers.call('echo')].map((each) =>
      rejects(each, 'ERR_NO_HANDLER', /cannot load .*w\.mjs: no model/),
    ),
  );
  for (const { stack, cause } of errors) {
    assert.deepEqual([cause.name, cause.code], ['TypeError', 'E_MODEL']);
    for (const each of [stack, cause.stack]) assert.match(each, /at open .*w\.mjs:1/);
  }
  assert.equal(errors[1].mayHaveRun, false);
  assert.match(workers.stats().servers[1].problem, /no model/);
  writeFileSync(join(folder, 'w.mjs'), `export { default } from '${WORKER}';`);
  await until(() => workers.peers.length === 2);
  assert.equal(String(await workers.call('echo', 'mended')), 'mended');
});

testEachKind('each way not to start is named', async (t, as) => {
  const runtime = await t.runtime();
  const folder = project(t, {
    'syntax.mjs': 'export default (',
    'bare.mjs': 'export const a = 1;',
    'rejects.mjs': "export default async () => { throw new Error('no database'); };",
    'exits.mjs': 'process.exit(4);',
    'soon.mjs':
      "export default () => { setImmediate(() => { throw new Error('too soon'); }); for (const end = Date.now() + 5; Date.now() < end; ); };",
    'itself.mjs':
      "import { createRuntime } from 'ringlane'; (await createRuntime()).spawn(import.meta.url); export default () => {};",
  });
  for (const [name, message, options] of [
    ['missing.mjs', /Cannot find module/],
    ['syntax.mjs', /Unexpected end of input/],
    ['bare.mjs', /default export is no function/],
    ['rejects.mjs', /no database/],
    ['exits.mjs', /exited with code 4/],
    ['itself.mjs', /spawns itself.*isWorker/],
    ['bare.mjs', /no-such-flag|exited with code 9/, { execArgv: ['--no-such-flag'] }],
    ...(as === 'processes' ? [['bare.mjs', /ENOENT/, { execPath: '/nonexistent' }]] : []),
  ]) {
    const workers = runtime.spawn(join(folder, name), { as, count: 1, ...options });
    await rejects(workers.call('any'), 'ERR_NO_HANDLER', message);
    await workers.close();
  }
  const dying = runtime.spawn(join(folder, 'soon.mjs'), { as, count: 1 });
  await until(() => /too soon/.test(dying.stats().servers[0].problem));
});

test('one that fails to load takes no calls, and is tried again less and less often', async (t) => {
  const source = `import { appendFileSync } from 'node:fs'; import setUp from '${WORKER}';
    export default (runtime, context) => {
      if (context.index === 0) return setUp(runtime, context);
      appendFileSync(context.data, Date.now() + '\\n');
      throw new Error('not this one');
    };`;
  const folder = project(t, { 'w.mjs': source });
  const data = join(folder, 'tries');
  const { workers } = await spawn(t, { module: join(folder, 'w.mjs'), data, count: 2 });
  const tries = () => readFileSync(data, 'utf8').trim().split('\n').map(Number);
  await until(async () => assert.equal((await who(workers)).index, 0) ?? tries().length === 4);
  assert.ok(tries()[3] - tries()[2] >= 400);
  assert.equal(warnings.filter((warning) => /not this one/.test(warning)).length, 1);
});

run();
