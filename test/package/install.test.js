// What a new user does, from an empty folder outside the checkout.
import { cpSync, existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { buildSync } from 'esbuild';
import { readPage, samplesOf } from '../support/docs.js';
import { assert } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { PYTHON } from '../support/python.js';
import { run, test } from '../support/suite.js';

const SLOW = 600_000;
// The addon is built three times, and its speed is not what is tested.
process.env.CXXFLAGS = '-O0';
// Nothing here may fetch a compiler. test/platforms has the builds that do.
process.env.MAMBA_EXE = '/bin/false';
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

/** Resolves to the path of one of the programs in ./tools. */
async function tool(t, name) {
  const cwd = `${work}/tools`;
  if (!existsSync(cwd)) {
    cpSync(`${ROOT}test/package/tools`, cwd, { recursive: true });
    await t.run(['npm', 'ci', '--ignore-scripts', '--no-audit', '--no-fund', '--prefer-offline'], { cwd });
  }
  return `${cwd}/node_modules/.bin/${name}`;
}

function runScript(t, name, text, options = { cwd: app }) {
  writeFileSync(`${options.cwd}/${name}`, text);
  return t.run([process.execPath, name], options);
}

const runExample = (t, options) => runScript(t, 'example.mjs', samplesOf('README.md', 'js')[0], options);

async function assertWorks(t, cwd) {
  assert.match(await runExample(t, { cwd }), /over shm/);
  const perf = 'npx --no -- ringlane perf --sizes 64 --duration 20 --ranks 2'.split(' ');
  assert.match(await t.run(perf, { cwd }), /^transport: shm[\s\S]*64 B[\s\S]*allreduce/);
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
  'a fresh clone packs for this host, and the tarball works with no compiler and with install scripts off',
  async (t) => {
    const pack = ['npm', 'pack', '--json', '--prefer-offline'];
    const [{ filename, files }] = JSON.parse(await t.run(pack, { cwd: source, env: { NODE_ENV: 'production' } }));
    const addons = files.map(({ path }) => path).filter((path) => path.endsWith('.node'));
    assert.deepEqual(addons, [`prebuilds/linux-${process.arch}/ringlane.glibc.node`]);
    tarball = `${source}/${filename}`;
    await install(t, app, '--ignore-scripts', tarball);
    assert.ok(!existsSync(`${app}/node_modules/ringlane/build`));
    await assertWorks(t, app);
    assert.match(await runExample(t, { cwd: app, env: { RINGLANE_UCX_LIBRARY: '/nonexistent.so' } }), /over shm/);
  },
  SLOW,
);

test(
  'the tarball runs Python workers with no install step, and pip installs a wheel, a git URL or its folder',
  async (t) => {
    writeFileSync(
      `${app}/model.py`,
      "def setup(runtime, worker): runtime.handle('hello', lambda data, context: 'hello')",
    );
    const spawn = `import { createRuntime } from 'ringlane';
    const workers = (await createRuntime()).spawn('model.py', { as: 'processes', count: 1 });
    console.log(String(await workers.call('hello')), workers.peers[0].transport)`;
    assert.equal(await runScript(t, 'spawn.mjs', spawn), 'hello unix\n');

    // With the system's setuptools, so that nothing is fetched.
    const pip = (command, ...args) =>
      t.run([PYTHON, '-m', 'pip', command, '--no-index', '--no-build-isolation', ...args]);
    await pip('wheel', '--wheel-dir', `${work}/wheels`, `${source}/python`);
    const runtime = await t.runtime();
    runtime.handle('echo', (data) => data);
    const { address } = await runtime.listen();
    const call =
      'import ringlane, sys; print(ringlane.Runtime().connect(sys.argv[1]).call("echo", ringlane.__file__).decode())';
    for (const from of [
      `${work}/wheels/ringlane-${JSON.parse(readPage('package.json')).version}-py3-none-any.whl`,
      `git+file://${source}#subdirectory=python`,
      `${app}/node_modules/ringlane/python`,
    ]) {
      const target = t.directory();
      await pip('install', '--target', target, from);
      assert.equal(await t.run([PYTHON, '-c', call, address], { cwd: target }), `${target}/ringlane/__init__.py\n`);
      assert.ok(existsSync(`${target}/ringlane/py.typed`));
    }
  },
  SLOW,
);

test(
  'its types resolve',
  async (t) => {
    await t.run(['npx', 'publint', 'run', '--strict', tarball], { cwd: ROOT });
    await t.run(['npx', 'attw', '--no-definitely-typed', tarball], { cwd: ROOT });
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
    writeFileSync(
      `${app}/required.cts`,
      "import { createRuntime } from 'ringlane';\n// @ts-expect-error\ncreateRuntime(1);",
    );
    await t.run([`${ROOT}node_modules/.bin/tsc`, ...flags, 'typed.mts', 'required.cts'], { cwd: app });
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
  const module = new URL('data:text/javascript,export default (runtime) => runtime.handle("echo", (data) => data)');
  let text = await peer.call('echo', 'ko');
  for (const as of ['threads', 'processes']) text = await runtime.spawn(module, { as, count: 1 }).call('echo', text);
  console.log(peer.transport, String(text));
  await runtime.close();
}`;
const REQUIRED = `${TALK}; talk(require('ringlane').createRuntime)`;

const OK = 'shm ok\n';

test('it works from require and in worker threads, and require and import give the same', async (t) => {
  // As on Node 20 before 20.19.
  const older = { cwd: app, env: { NODE_OPTIONS: '--no-experimental-require-module' } };
  assert.equal(await runScript(t, 'required.cjs', REQUIRED, older), OK);
  const threads = "for (const _ of [1, 2]) new (require('node:worker_threads').Worker)('./required.cjs')";
  assert.equal(await runScript(t, 'threads.cjs', threads), OK + OK);
  const both = `const required = require('ringlane');
    import('ringlane').then((imported) => console.log(Object.keys(required).filter((name) => imported[name] === required[name]).join()))`;
  assert.equal(await runScript(t, 'both.cjs', both, older), 'RinglaneError,createRuntime,defineService,isWorker\n');
});

test('a bundle works with ringlane external, and says so if it is not', async (t) => {
  const contents = `import { createRuntime } from 'ringlane'; ${TALK};
    talk(createRuntime).catch((error) => console.log(error.code, error.message))`;
  mkdirSync(`${app}/dist/lib`, { recursive: true });
  for (const [format, file] of [
    ['esm', 'bundle.mjs'],
    ['cjs', 'bundle.cjs'],
    ['esm', 'dist/lib/index.mjs'],
  ]) {
    const attempt = (external) => {
      const options = { bundle: true, minify: true, platform: 'node', write: false, logLevel: 'error' };
      const [bundle] = buildSync({ ...options, stdin: { contents, resolveDir: app }, format, external }).outputFiles;
      return runScript(t, file, bundle.text);
    };
    assert.equal(await attempt(['ringlane']), OK);
    assert.match(await attempt([]), /^ERR_RUNTIME_FAILED ringlane has been bundled .*--external:ringlane[^+]*$/);
  }
});

test(
  "it works in Jest's sandbox, in one file after another, with Jest's timers fake",
  async (t) => {
    const spec = `const { createRuntime, RinglaneError } = require('ringlane');
    test('calls', async () => {
      jest.useFakeTimers();
      const runtime = await createRuntime();
      runtime.handle('reverse', { module: ${JSON.stringify(`${ROOT}test/support/handlers.js`)}, threads: 1 });
      runtime.handle('echo', (data) => data);
      const peer = await runtime.connect((await runtime.listen()).address);
      expect([peer.transport, String(await peer.call('reverse', 'ko'))]).toEqual(['shm', 'ok']);
      for (const size of [8, 1 << 20]) {
        const data = new Float64Array(size / 8).fill(1.5);
        expect((await peer.call('echo', data)).equals(Buffer.from(data.buffer))).toBe(true);
      }
      await expect(peer.recv({ timeout: 10 })).rejects.toBeInstanceOf(RinglaneError);
      await runtime.close();
    }, 30_000);`;
    for (const name of ['first', 'second']) writeFileSync(`${app}/${name}.spec.js`, spec);
    const cache = `--cacheDirectory=${t.directory()}`;
    const jest = t.start([await tool(t, 'jest'), '--runInBand', '--no-watchman', cache], { cwd: app });
    await jest.succeeded();
    assert.match(jest.stderr, /Tests: +2 passed, 2 total/);
    assert.doesNotMatch(jest.stderr, /did not exit/);
  },
  SLOW,
);

test(
  "it installs with pnpm, and with Yarn's Plug'n'Play, whose pools find their modules' dependencies",
  async (t) => {
    const registry = (await t.run(['npm', 'config', 'get', 'registry'])).trim();
    const env = { YARN_NPM_REGISTRY_SERVER: registry, YARN_ENABLE_TELEMETRY: '0', YARN_ENABLE_IMMUTABLE_INSTALLS: '0' };
    for (const [manager, layout] of [
      ['pnpm', 'node_modules/.pnpm'],
      ['yarn', '.pnp.cjs'],
    ]) {
      const cwd = t.directory();
      const command = async (...args) => t.run([await tool(t, manager), ...args], { cwd, env });
      const files = {
        'package.json': JSON.stringify({ dependencies: { ringlane: `file:${tarball}` } }),
        'required.cjs': REQUIRED.replace(/module: ".*"/, "module: 'pool.cjs'"),
        'pool.cjs': "require('ringlane'); module.exports = (data) => data.reverse();",
        'imported.mjs': `import { createRuntime } from 'ringlane';
          ${TALK.replace(/module: ".*"/, "module: 'pool.mjs'")}; talk(createRuntime)`,
        'pool.mjs': "import 'ringlane'; export default (data) => data.reverse();",
      };
      for (const [name, text] of Object.entries(files)) writeFileSync(`${cwd}/${name}`, text);
      await command('install');
      assert.ok(existsSync(`${cwd}/${layout}`));
      for (const script of ['required.cjs', 'imported.mjs']) assert.equal(await command('exec', 'node', script), OK);
      assert.equal(await command('exec', 'ringlane', 'run', '-n', '1', 'required.cjs'), `[0] ${OK}`);
    }
  },
  SLOW,
);

test(
  "a missing addon and another platform each give one clear error, and a build without UCX's headers shares memory",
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
    assert.match(await runExample(t, { cwd: app }), /over shm/);
  },
  SLOW,
);

run();
