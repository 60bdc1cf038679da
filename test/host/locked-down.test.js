// Containers and sandboxes. In each, ringlane works, or its error names the cause and what helps.
import { chmodSync, cpSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { dirname } from 'node:path';
import { assert } from '../support/kit.js';
import { ROOT, withMounts } from '../support/processes.js';
import { run, test } from '../support/suite.js';

// A copy that any user can read.
const app = mkdtempSync(`${tmpdir()}/ringlane-app-`);
process.on('exit', () => rmSync(app, { recursive: true }));
chmodSync(app, 0o755);
for (const path of ['package.json', 'dist/lib', 'build/Release/ringlane.node'])
  cpSync(ROOT + path, `${app}/node_modules/ringlane/${path}`, { recursive: true });
for (const name of ['home', 'node']) mkdirSync(`${app}/${name}`);

async function main({ createRuntime }, join) {
  const runtimes = [await createRuntime(), await createRuntime()];
  runtimes[0].handle('echo', (data) => data);
  const peer = await runtimes[1].connect((await runtimes[0].listen()).address);
  await peer.call('echo', Buffer.alloc(1 << 20));
  console.log(
    peer.transport,
    peer
      .info()
      .passedOver.map(({ reason }) => reason)
      .join(),
  );
  const groups = await Promise.all(
    runtimes.map((runtime, rank) => runtime.join({ rank, size: 2, ...JSON.parse(join) })),
  );
  console.log(...(await Promise.all(groups.map((group) => group.allreduce(1, 'sum')))));
  await Promise.all(runtimes.map((runtime) => runtime.close()));
}
writeFileSync(
  `${app}/main.cjs`,
  `(${main})(require('ringlane'), process.argv[2]).catch((error) => { console.log(error.code, error.message); process.exit() })`,
);

const BY_ROOT = { root: '127.0.15.6:7015' };
const BY_FILE = { job: 'test', host: '127.0.0.1' };
const WORKS = /^shm \n2 2\n$/;

function attempt(t, { prefix = [], node = [process.execPath], flags = [], join = BY_ROOT, env }) {
  const args = [...flags, `${app}/main.cjs`, JSON.stringify(join)];
  return t.run([...prefix, ...node, ...args], { cwd: app, env });
}

const mounting = (script) => withMounts(script, app);
const readOnly = (path) => `mount --bind ${path} ${path} && mount -o remount,bind,ro ${path}`;
const READ_ONLY = mounting(`mount -o remount,bind,ro / && ${readOnly(tmpdir())}`);

/** Node as a user who has nothing. It may lie where only its owner can go, so it is mounted beside the application. */
const asAnyone = (...variables) => [
  ...withMounts('mount --bind -o ro "$0" "$1" && shift', dirname(dirname(process.execPath))),
  `${app}/node`,
  ...['setpriv', '--reuid=54321', '--regid=54321', '--clear-groups'],
  ...['env', '-i', 'UCX_NET_DEVICES=lo', ...variables, `${app}/node/bin/node`],
];

test('a user with no name, no home and no variables, on a read-only root', async (t) => {
  const options = { prefix: READ_ONLY, node: asAnyone() };
  assert.match(await attempt(t, options), WORKS);
  assert.match(
    await attempt(t, { ...options, join: BY_FILE }),
    /ERR_INVALID_OPTION .*HOME is not set.*RINGLANE_RENDEZVOUS_DIR/,
  );
  assert.match(
    await attempt(t, { ...options, node: asAnyone(`HOME=${app}/home`), join: BY_FILE }),
    /ERR_LISTEN .*(EROFS|ENOENT).*RINGLANE_RENDEZVOUS_DIR/,
  );
  const cli = [...READ_ONLY, ...asAnyone(), `${app}/node_modules/ringlane/dist/lib/cli.js`];
  const launcher = t.start([...cli, 'run', '-n', '2', `${app}/main.cjs`]);
  assert.equal(await launcher.exited, 1);
  assert.match(launcher.stderr, /set TMPDIR.*EROFS/);
  assert.match(await t.run([...cli, 'doctor']), /self-test.*shm/);
});

test('a working directory that has gone, and frozen built-ins', async (t) => {
  const prefix = ['sh', '-c', 'cd "$0" && rmdir "$0" && exec "$@"', t.directory()];
  assert.match(await attempt(t, { prefix }), /^ERR_RUNTIME_FAILED .*working directory is gone.*chdir/);
  const flags = ['--frozen-intrinsics', '--disallow-code-generation-from-strings', '--disable-proto=throw'];
  assert.match(await attempt(t, { flags }), WORKS);
});

test('without a /dev/shm to write, or without /proc, only UCX is ruled out', async (t) => {
  // Without /proc, the loader cannot find the libraries that lie beside Node.
  const env = { LD_LIBRARY_PATH: `${dirname(dirname(process.execPath))}/lib` };
  for (const [script, why] of [
    ['mount -t tmpfs -o ro none /dev/shm', /^unix .*\/dev\/shm.*EROFS.*\n2 2\n$/],
    ['mount -t tmpfs none /proc', /^unix .*here, it needs \/proc.*ENOENT.*\n2 2\n$/],
  ]) {
    assert.match(await attempt(t, { prefix: mounting(script), env }), WORKS);
    assert.match(await attempt(t, { prefix: mounting(script), env: { ...env, RINGLANE_ASSIST: 'false' } }), why);
  }
});

test('an addon that may not be loaded is not taken for a missing one', async (t) => {
  const noexec = mounting(
    'mount --bind "$0/node_modules" "$0/node_modules" && mount -o remount,bind,noexec "$0/node_modules"',
  );
  const hidden = mounting('mount -t tmpfs -o mode=0700 none "$0/node_modules/ringlane/build"');
  for (const [options, why] of [
    [{ flags: ['--no-addons'] }, /--no-addons/],
    [{ prefix: noexec }, /noexec/],
    [{ prefix: hidden, node: asAnyone() }, /Let this user read/],
  ]) {
    const said = await attempt(t, options);
    assert.match(said, /^ERR_RUNTIME_FAILED /);
    assert.match(said, why);
    assert.doesNotMatch(said, /g\+\+/);
  }
});

test("under Node's permission model, each error names the next flag, until all works", async (t) => {
  const model = process.allowedNodeEnvironmentFlags.has('--permission') ? '--permission' : '--experimental-permission';
  const flags = [model, `--allow-fs-read=${app}/*`];
  const steps = [
    [/^ERR_RUNTIME_FAILED [^+]*--allow-addons[^+]*$/, '--allow-addons'],
    [/^ERR_RUNTIME_FAILED .*--allow-worker/, '--allow-worker'],
    [WORKS],
  ];
  for (const [expected, ...next] of steps) {
    assert.match(await attempt(t, { flags }), expected);
    flags.push(...next);
  }
});

test('a host that may not list its addresses is told to give one', async (t) => {
  // As under systemd's RestrictAddressFamilies.
  const deny = `${app}/deny.cjs`;
  writeFileSync(deny, "require('node:os').networkInterfaces = () => { throw new Error('Unknown system error 97') }");
  const options = { flags: ['--require', deny], env: { HOME: t.directory() } };
  assert.match(await attempt(t, { ...options, join: { job: 'test' } }), /ERR_LISTEN .*error 97.*host option/);
  assert.match(await attempt(t, { ...options, join: BY_FILE }), WORKS);
});

run();
