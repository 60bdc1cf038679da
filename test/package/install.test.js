// What a new user does, from an empty folder outside the checkout.
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { buildSync } from 'esbuild';
import { samplesOf } from '../support/docs.js';
import { assert } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

const SLOW = 600_000;
// The addon is built three times, and its speed is not what is tested.
process.env.CXXFLAGS = '-O0';
const work = mkdtempSync(`${tmpdir()}/ringlane-install-`);
const [source, app] = [`${work}/source`, `${work}/app`];
process.on('exit', () => rmSync(work, { recursive: true }));
let tarball;

async function install(t, cwd, ...args) {
  mkdirSync(cwd);
  writeFileSync(`${cwd}/package.json`, '{}');
  await t.run(['npm', 'install', '--no-audit', '--no-fund', '--prefer-offline', ...args], {
    cwd,
  });
}

function runScript(t, name, text, options = { cwd: app }) {
  writeFileSync(`${options.cwd}/${name}`, text);
  return t.run([process.execPath, name], options);
}

const runExample = (t, options) => runScript(t, 'example.mjs', samplesOf('README.md', 'js')[0], options);

async function assertWorks(t, cwd) {
  assert.match(await runExample(t, { cwd }), /over ucx-shm/);
  const perf = 'npx --no -- ringlane perf --sizes 64 --duration 20 --ranks 2'.split(' ');
  assert.match(await t.run(perf, { cwd }), /^transport: ucx-shm[\s\S]*64 B[\s\S]*allreduce/);
}

test(
  'it installs from a git URL, and builds from source',
  async (t) => {
    const files = await t.run(
      ['git', '-c', 'safe.directory=*', 'ls-files', '-z', '--cached', '--others', '--exclude-standard'],
      { cwd: ROOT },
    );
    for (const file of files.split('\0')) if (file && existsSync(ROOT + file)) cpSync(ROOT + file, `${source}/${file}`);
    for (const line of ['init -q', 'add -A', '-c user.name=test -c user.email=test@localhost commit -qm copy']) {
      await t.run(['git', ...line.split(' ')], { cwd: source });
    }
    await install(t, `${work}/from-git`, `git+file://${source}`);
    await assertWorks(t, `${work}/from-git`);
  },
  SLOW,
);

test(
  'the tarball works with no compiler and with install scripts off',
  async (t) => {
    symlinkSync(`${ROOT}node_modules`, `${source}/node_modules`);
    tarball = `${source}/${JSON.parse(await t.run(['npm', 'pack', '--json'], { cwd: source }))[0].filename}`;
    await install(t, app, '--ignore-scripts', tarball);
    assert.ok(!existsSync(`${app}/node_modules/ringlane/build`));
    await assertWorks(t, app);
    assert.match(await runExample(t, { cwd: app, env: { RINGLANE_UCX_LIBRARY: '/nonexistent.so' } }), /over tcp/);
  },
  SLOW,
);

test(
  'its types resolve',
  async (t) => {
    await t.run(['npx', 'publint', 'run', '--strict', tarball], { cwd: ROOT });
    await t.run(['npx', 'attw', '--profile', 'esm-only', '--no-definitely-typed', tarball], { cwd: ROOT });
    writeFileSync(
      `${app}/typed.mts`,
      "import { createRuntime, type CallEvent, type HandlerEndEvent, type HandlerStartEvent, type PeerCloseEvent, type PeerOpenEvent, type Transport } from 'ringlane';\n// @ts-expect-error\n(await createRuntime()).alloc('1');",
    );
    const flags = [
      '--noEmit',
      '--strict',
      '--module',
      'nodenext',
      '--target',
      'es2022',
      '--typeRoots',
      `${ROOT}node_modules/@types`,
      '--types',
      'node',
    ];
    await t.run([`${ROOT}node_modules/.bin/tsc`, ...flags, 'typed.mts'], { cwd: app });
    writeFileSync(
      `${app}/halves.mts`,
      `import type { Group } from 'ringlane';
      declare const group: Group;
      export const halves: Float16Array = await group.allreduce(new Float16Array(1), 'avg');
      export const count: bigint = await group.scan(1n, 'sum');
      export const parts: Int32Array = await group.allgather('', { into: new Int32Array(1) });
      // @ts-expect-error
      await group.allreduce(new DataView(new ArrayBuffer(8)), 'sum');`,
    );
    await t.run([`${ROOT}node_modules/.bin/tsc`, ...flags, '--lib', 'esnext', 'halves.mts'], { cwd: app });
  },
  SLOW,
);

const TALK = `async function talk(createRuntime) {
  const runtime = await createRuntime();
  runtime.handle('echo', { module: ${JSON.stringify(`${ROOT}test/support/handlers.js`)}, threads: 1 });
  const peer = await runtime.connect((await runtime.listen()).address);
  console.log(peer.transport, String(await peer.call('echo', 'ko')));
  await runtime.close();
}`;
const REQUIRED = `${TALK}; talk(require('ringlane').createRuntime)`;

test('it works from require, in a worker thread, under node:cluster, and from a bundle', async (t) => {
  const OK = 'ucx-shm ok\n';
  assert.equal(await runScript(t, 'required.cjs', REQUIRED), OK);
  assert.equal(
    await runScript(
      t,
      'threads.cjs',
      "for (const _ of [1, 2]) new (require('node:worker_threads').Worker)('./required.cjs')",
    ),
    OK + OK,
  );
  const cluster = `const cluster = require('node:cluster');
    if (cluster.isPrimary) for (const _ of [1, 2]) cluster.fork();
    else { ${REQUIRED}.then(() => cluster.worker.disconnect()) }`;
  assert.equal(await runScript(t, 'cluster.cjs', cluster), OK + OK);
  const stdin = { contents: `import { createRuntime } from 'ringlane'; ${TALK}; talk(createRuntime)` };
  const [bundle] = buildSync({
    stdin,
    bundle: true,
    minify: true,
    platform: 'node',
    format: 'esm',
    external: ['ringlane'],
    write: false,
  }).outputFiles;
  assert.equal(await runScript(t, 'bundle.mjs', bundle.text), OK);
});

test('node:cluster workers share a port', async (t) => {
  const listener = await (await t.runtime()).listen();
  await listener.close();
  const script = `import cluster from 'node:cluster';
    import { once } from 'node:events';
    import { createRuntime } from 'ringlane';
    const runtime = await createRuntime();
    if (cluster.isPrimary) {
      await Promise.all([1, 2].map(() => once(cluster.fork(), 'listening')));
      const peers = [await runtime.connect('${listener.address}'), await runtime.connect('${listener.address}')];
      for (const peer of peers) console.log(peer.transport, String(await peer.call('who')));
      await runtime.close();
      cluster.disconnect();
    } else {
      runtime.handle('who', () => String(cluster.worker.id));
      await runtime.listen('${listener.address}');
    }`;
  assert.deepEqual((await runScript(t, 'shared.mjs', script)).split('\n').sort(), ['', 'ucx-shm 1', 'ucx-shm 2']);
});

test(
  "a missing addon and another platform each give one clear error, and a build without UCX's headers uses TCP",
  async (t) => {
    const cwd = `${app}/node_modules/ringlane`;
    rmSync(`${cwd}/prebuilds`, { recursive: true });
    const attempt = (before) =>
      runScript(
        t,
        'broken.cjs',
        `${before}; require('ringlane').createRuntime().catch((e) => console.log(e.code, e.message))`,
      );
    assert.match(await attempt(''), /^ERR_RUNTIME_FAILED .*addon is missing.*npm rebuild ringlane.*\n$/);
    assert.match(
      await attempt("Object.defineProperty(process, 'platform', { value: 'darwin' })"),
      /only on Linux, and this is darwin/,
    );
    await t.run(['npm', 'rebuild', 'ringlane', '--ignore-scripts=false'], {
      cwd: app,
      env: { GYP_DEFINES: 'ucx=0' },
    });
    assert.match(await runExample(t, { cwd: app }), /over tcp/);
  },
  SLOW,
);

run();
