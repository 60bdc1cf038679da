import { chmodSync, existsSync, readdirSync, readFileSync, readlinkSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { Worker } from 'node:worker_threads';
import { assert, once, range, rejects, sleep, until } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';
import { isRunning, project, spawn, testEachKind, WORKER, who } from '../support/workers.js';

const START = `import { createRuntime } from 'ringlane';\nconst runtime = await createRuntime();`;

testEachKind('close lets running and waiting calls finish, refuses new ones, and ends the workers', async (t, as) => {
  const { runtime, workers } = await spawn(t, { as, count: 2, runtime: { closeTimeout: 1500 } });
  runtime.handle('parent', () => 'still here');
  // Together they take longer than closeTimeout.
  const calls = [...range(12).map(() => who(workers, 'sleep', '300')), workers.call('call back', 'parent')];
  const closing = workers.close();
  await rejects(workers.call('echo'), 'ERR_CLOSED');
  assert.equal(workers.state, 'closed');
  await closing;
  const answers = await Promise.all(calls);
  assert.equal(String(answers.pop()), 'still here');
  assert.equal(
    answers.some(({ pid }) => isRunning(pid)),
    as === 'threads',
  );
});

testEachKind('close is bounded by closeTimeout, waits for no load, and destroy ends all at once', async (t, as) => {
  const { runtime, workers } = await spawn(t, { as, runtime: { closeTimeout: 500 } });
  const stuck = [workers.call('busy', 'Infinity'), workers.call('echo'), workers.close()];
  const errors = await Promise.all(stuck.map((each) => rejects(each, 'ERR_TIMEOUT', /closeTimeout/)));
  assert.deepEqual(
    errors.map(({ mayHaveRun }) => mayHaveRun),
    [true, false, undefined],
  );

  await runtime
    .spawn(join(project(t, { 'w.mjs': 'export default () => new Promise(() => {});' }), 'w.mjs'), { as })
    .close();
  const other = runtime.spawn(WORKER, { as, count: 1 });
  const { pid } = await who(other);
  const calls = range(3).map(() => rejects(other.call('busy', 'Infinity'), 'ERR_CLOSED'));
  other.destroy();
  await Promise.all(calls);
  await until(() => as === 'threads' || !isRunning(pid));
});

test("the runtime's close answers the calls of workers that are still loading", async (t) => {
  const runtime = await t.runtime();
  const answer = runtime.spawn(WORKER, { count: 1 }).call('echo', 'early');
  await runtime.close();
  assert.equal(String(await answer), 'early');
  assert.throws(() => runtime.spawn(WORKER), { code: 'ERR_CLOSED' });
});

testEachKind('an idle pool lets the parent exit, and all that workers have written arrives', async (t, as) => {
  const folder = project(t, {
    'w.mjs': `export default (runtime) => {
      setInterval(() => {}, 1000);
      runtime.handle('log', () => {
        for (let line = 0; line < 3000; line++) console.log('x'.repeat(99));
        console.error('é');
      });
      runtime.handle('spin', () => { console.log('spinning'); for (;;); });
    };`,
    'never.mjs': 'export default () => new Promise(() => {});',
    'main.mjs': `${START}
      runtime.handle('for workers', () => {});
      const start = (name) => runtime.spawn(new URL(name, import.meta.url), { as: '${as}', count: 1, killAfter: Infinity });
      const workers = start('w.mjs');
      start('never.mjs');
      await workers.call('log');
      await workers.call('spin', '', { timeout: 500 }).catch(() => {});`,
  });
  const parent = t.start([process.execPath, join(folder, 'main.mjs')]);
  parent.process.stdout.pause();
  await sleep(500);
  parent.process.stdout.resume();
  assert.equal(await parent.succeeded(), `${`${'x'.repeat(99)}\n`.repeat(3000)}spinning\n`);
  assert.equal(parent.stderr, 'é\n');
});

test('no process outlives a killed parent: not one that spins, has changed user, is behind a wrapper or has yet to load', async (t) => {
  const folder = project(t, {
    wrapper: `#!/bin/sh\n'${process.execPath}' "$@"\nexit $?\n`,
    'preload.cjs': 'console.log(process.pid); for (;;);',
    'w.mjs': 'export default () => { process.setuid(54321); console.log(process.pid); for (;;); };',
    'main.mjs': `${START}
      const start = (options) => runtime.spawn('w.mjs', { as: 'processes', count: 1, ...options });
      start({});
      start({ execPath: './wrapper' });
      await start({ execArgv: ['-r', './preload.cjs'] }).ready();`,
  });
  chmodSync(join(folder, 'wrapper'), 0o755);
  const parent = t.start([process.execPath, 'main.mjs'], { cwd: folder });
  const pids = () => parent.stdout.trim().split('\n');
  await until(() => pids().length === 3);
  assert.ok(pids().every(isRunning));
  parent.kill();
  await until(() => !pids().some(isRunning));
});

test('nor a Worker that is terminated', async (t) => {
  const folder = project(t, {
    'main.mjs': `${START}
      import { parentPort } from 'node:worker_threads';
      const pools = ['processes', 'threads'].map((as) => runtime.spawn('${WORKER}', { as, count: 1 }));
      const [{ pid }] = (await Promise.all(pools.map((workers) => workers.call('who')))).map((text) => JSON.parse(text));
      parentPort.postMessage(pid);
      await Promise.all(pools.map((workers) => workers.call('busy', 'Infinity')));`,
  });
  const thread = new Worker(join(folder, 'main.mjs'));
  const [pid] = await once(thread, 'message');
  await thread.terminate();
  await until(() => !existsSync(`/proc/${pid}`));
});

test('a signal for the whole process group lets the calls finish', async (t) => {
  const folder = project(t, {
    'main.mjs': `${START}
      const workers = runtime.spawn('${WORKER}', { as: 'processes', count: 1 });
      process.on('SIGINT', () => runtime.close());
      await workers.ready();
      const calls = ['sleep', 'busy'].map((method) => workers.call(method, '300'));
      setTimeout(() => process.kill(-process.pid, 'SIGINT'), 100);
      console.log((await Promise.all(calls)).length);`,
  });
  const parent = t.start([process.execPath, join(folder, 'main.mjs')], { detached: true });
  assert.deepEqual([await parent.succeeded(), parent.stderr], ['2\n', '']);
});

test('a worker has no socket with a name, and its arguments and variables hold no secret', async (t) => {
  const { workers } = await spawn(t, { as: 'processes', data: 'a password', runtime: { secret: 'open sesame' } });
  const { pid } = await who(workers);
  const sockets = readdirSync(`/proc/${pid}/fd`).flatMap(
    (fd) => /socket:\[(\d+)/.exec(readlinkSync(`/proc/${pid}/fd/${fd}`))?.[1] ?? [],
  );
  const rows = readFileSync('/proc/net/unix', 'utf8')
    .split('\n')
    .map((line) => line.trim().split(/ +/));
  assert.ok(sockets.length >= 3);
  for (const inode of sockets) assert.equal(rows.find((row) => row[6] === inode).length, 7);
  for (const file of ['cmdline', 'environ'])
    assert.doesNotMatch(readFileSync(`/proc/${pid}/${file}`, 'utf8'), /sesame|password/);
});

testEachKind(
  "CommonJS, packages, TypeScript and the parent's own file all load, however the parent was started",
  async (t, as) => {
    const body = (text) => `(runtime) => void runtime.handle('kind', () => ${text})`;
    const call = (module) =>
      `console.log(String(await runtime.spawn(${module}, { as: '${as}', count: 1 }).call('kind')));`;
    const folder = project(t, {
      'package.json': '{ "type": "module" }',
      'plain.cjs': `module.exports = ${body("require('ringlane').isWorker + process.env.WORD")};`,
      'compiled.cjs': `exports.__esModule = true; exports.default = ${body("'compiled'")};`,
      'node_modules/tasks/index.js': `module.exports = ${body("'package'")};`,
      'node_modules/modern/package.json': '{ "exports": { "import": "./main.mjs" } }',
      'node_modules/modern/main.mjs': `export default ${body("'import only'")};`,
      'words.ts': "export enum Word { Typed = 'typed' }",
      'typed.ts': `import { Word } from './words.js';\nconst word: string = await Word.Typed;\nexport default ${body('word')};`,
      'typed-main.ts': `${START}\n${call("new URL('./typed.ts', import.meta.url)")}`,
      'both.js': `import { createRuntime, isWorker } from 'ringlane';
      export default ${body('process.argv[2]')};
      if (!isWorker) { const runtime = await createRuntime(); ${call('import.meta.url')} }`,
    });
    symlinkSync(`${ROOT}node_modules/tsx`, join(folder, 'node_modules/tsx'));
    const node = (...args) => t.run([process.execPath, ...args], { cwd: folder, env: { WORD: ' here' } });
    const script = `${START}\n${["'plain.cjs'", "'./compiled.cjs'", "'tasks'", "'modern'"].map(call).join('\n')}`;
    assert.equal(
      await node('--input-type=module', '--import', 'node:os', '-e', script),
      'true here\ncompiled\npackage\nimport only\n',
    );
    assert.equal(await node('--max-old-space-size=200', 'both.js', 'both'), 'both\n');
    assert.equal(await node('--import', 'tsx', 'typed-main.ts'), 'typed\n');
    assert.equal(await node('node_modules/tsx/dist/cli.mjs', 'typed-main.ts'), 'typed\n');
    const hidden = `${START}\nawait runtime.spawn('modern/main.mjs', { as: '${as}', count: 1 }).ready().catch((e) => console.log(e.cause.code));`;
    assert.equal(await node('--input-type=module', '-e', hidden), 'ERR_PACKAGE_PATH_NOT_EXPORTED\n');
    const { workers } = await spawn(t, { as, module: join(folder, 'plain.cjs'), env: { WORD: ' there' } });
    assert.equal(String(await workers.call('kind')), 'true there');
  },
);

run();
