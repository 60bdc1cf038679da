import { readFileSync } from 'node:fs';
import { assert, until } from '../support/kit.js';
import { CLI, ROOT, withMounts, withShm } from '../support/processes.js';
import { run, test } from '../support/suite.js';

const ringlane = (line) => [process.execPath, CLI, ...line.split(' ').filter(Boolean)];
const QUICK = '--sizes 64,1MiB --duration 20 --ranks 0';
const NO_UCX = { RINGLANE_UCX_LIBRARY: '/nonexistent.so' };
const READ_ONLY_SHM = withMounts('mount -t tmpfs -o ro none "$0"', '/dev/shm');

test('every command has --help and --version', async (t) => {
  const { version } = JSON.parse(readFileSync(`${ROOT}package.json`));
  for (const command of ['', 'run', 'perf', 'doctor']) {
    assert.match(await t.run(ringlane(`${command} --help`)), new RegExp(`^Usage: ringlane ${command}`));
    assert.equal(await t.run(ringlane(`${command} --version`)), `${version}\n`);
  }
});

test('wrong usage exits with 2 and a failure with 1, and each says why', async (t) => {
  const gone = await (await t.runtime()).listen();
  await gone.close();
  for (const [line, code, message] of [
    ['', 2, /a command is needed/],
    ['prof', 2, /unknown command 'prof'/],
    ['doctor --fast', 2, /--fast/],
    ['perf --ring-size 5000', 2, /--ring-size must be a power of two.*'5000'/],
    [`perf --listen unix:/${'x'.repeat(200)}`, 2, /is too long/],
    ['run -n 0 a.js', 2, /-n must be/],
    ['run -n 2', 2, /a script is needed/],
    ['run -n 1 /nonexistent.js', 1, /Cannot find module/],
    [`perf --connect ${gone.address}`, 1, /ECONNREFUSED/],
  ]) {
    const command = t.start(ringlane(line));
    assert.equal(await command.exited, code, line);
    assert.match(command.stderr, message);
  }
});

test('perf measures messages and collectives, and says what carried them', async (t) => {
  const report = JSON.parse(
    await t.run(ringlane('perf --json --sizes 0,1MiB --duration 20 --ranks 2 --assist FALSE --ring-size 64k')),
  );
  assert.deepEqual(
    [report.transport, report.beside, report.messages.map(({ bytes }) => bytes), report.collectives.length],
    ['ucx-shm', [], [0, 1 << 20], 7],
  );
  assert.deepEqual(
    report.borrowed.map(({ bytes }) => bytes),
    [0, 1 << 20],
  );
  for (const { p50, p99, messagesPerSecond } of [...report.messages, ...report.borrowed])
    assert.ok(p50 > 0 && p99 >= p50 && messagesPerSecond > 0);
  assert.deepEqual(
    report.remote.map(({ bytes, get, put, fetchAdd }) => [bytes, get > 0, put > 0, fetchAdd > 0]),
    [
      [8, true, true, true],
      [1 << 20, true, true, false],
    ],
  );
  assert.ok(report.collectives.slice(1).every(({ auto, tree, ring }) => auto > 0 && tree > 0 && ring > 0));
});

test('perf shows shm beside ucx-shm, with and without assist', async (t) => {
  const report = JSON.parse(await t.run(ringlane(`perf --json ${QUICK} --ring-size 64k --cpus 0,0`)));
  const columns = [report, ...report.beside];
  assert.deepEqual(
    columns.map(({ transport, assist, lanes }) => [transport, assist, lanes]),
    [
      ['shm', true, []],
      ['ucx-shm', true, ['posix/memory']],
      ['ucx-shm', false, ['posix/memory']],
    ],
  );
  for (const rows of columns.flatMap(({ messages, borrowed }) => [messages, borrowed]))
    assert.deepEqual(
      rows.filter(({ p50, bytesPerSecond }) => p50 > 0 && bytesPerSecond > 0).map(({ bytes }) => bytes),
      [64, 1 << 20],
    );
  assert.match(
    await t.run(ringlane(`perf ${QUICK}`)),
    /\n +shm +ucx-shm +ucx-shm, no assist\n.*\n +64 B( +[\d,.KM]+){9}\n[\s\S]*remote memory over shm/,
  );
});

test('perf measures one transport if a flag or a variable chooses it', async (t) => {
  for (const [flags, env, transport] of [
    ['--transport auto', {}, 'shm'],
    ['--assist true', {}, 'shm'],
    ['--transport ucx', {}, 'ucx-shm'],
    ['', { RINGLANE_TRANSPORT: 'tcp' }, 'tcp'],
  ]) {
    const report = JSON.parse(await t.run(ringlane(`perf --json ${QUICK} ${flags}`), { env }));
    assert.deepEqual([report.transport, report.beside, report.leftOut], [transport, [], undefined]);
  }
});

test('perf says why ucx-shm is left out, and fails only if it was asked for', async (t) => {
  assert.match(
    await t.run(ringlane(`perf ${QUICK}`), { env: NO_UCX }),
    /^transport: shm\nucx-shm is left out: UCX is not available.*\n\n[\s\S]*p99.9/,
  );
  // Here transport 'ucx' connects, but over UCX's TCP.
  const report = JSON.parse(await t.run([...READ_ONLY_SHM, ...ringlane(`perf --json ${QUICK}`)]));
  assert.deepEqual([report.transport, report.beside], ['shm', []]);
  assert.match(report.leftOut, /\/dev\/shm/);
  assert.equal(await t.start(ringlane(`perf ${QUICK} --transport ucx`), { env: NO_UCX }).exited, 1);
});

test('perf and doctor take the path of a Unix socket', async (t) => {
  const address = `unix:${t.directory()}/perf.sock`;
  const at = (line) => [...ringlane(line), address];
  const server = t.start(at('perf --listen'));
  await until(() => server.stdout === `listening on ${address}\n`);
  assert.match(await t.run(at(`perf ${QUICK} --connect`)), /^transport: shm\n\n/);
  assert.match(await t.run(at(`perf ${QUICK} --transport tcp --connect`)), /^transport: unix\n/);
  assert.match(await t.run(at('doctor --connect')), /ok +peer +unix:.* over shm\n/);
});

test('perf --connect measures against perf --listen, row by row', async (t) => {
  const server = t.start(ringlane('perf --listen localhost:0 --transport tcp'));
  await until(() => server.stdout.includes('\n'));
  const client = t.start(
    ringlane(`perf --connect ${server.stdout.trim().split(' ').at(-1)} --sizes 64,2KiB --duration 100`),
  );
  await until(() => client.stdout.includes('64 B'));
  assert.ok(!client.stdout.includes('2 KiB'));
  assert.match(await client.succeeded(), /^transport: tcp\n {2}not shm: at the peer[\s\S]*2 KiB.*\n +borrowed\n +64 B/);
});

async function examine(t, env, prefix = []) {
  const command = t.start([...prefix, ...ringlane('doctor --json')], { env });
  const code = await command.exited;
  assert.ok(!command.stdout.includes('sesame'));
  const { findings } = JSON.parse(command.stdout);
  const amiss = findings.filter(({ status }) => status !== 'ok').map(({ check }) => check);
  return { code, amiss, ...Object.fromEntries(findings.map((finding) => [finding.check, finding])) };
}

test('doctor reports what it finds, with the fix for what is missing', async (t) => {
  const healthy = await examine(t, { RANK: '1', WORLD_SIZE: '2', RINGLANE_SECRET: 'sesame' });
  assert.deepEqual([healthy.code, healthy.launcher.detail], [0, 'torchrun: rank 1 of 2']);
  assert.match(healthy.ucx.detail, /^1\.\d+.* at \/.*libucp.*posix/);
  assert.match(healthy['self-test'].detail, /over shm/);
  const { descriptors } = await examine(t, { RINGLANE_MAX_PEERS: '200' }, ['prlimit', '--nofile=256']);
  assert.match(`${descriptors.detail} ${descriptors.fix}`, /256, and 200 peers .* need 400 ulimit -n/);
  const unshared = await examine(t, { RINGLANE_MAX_SHM_PEERS: '0' });
  assert.match(unshared['self-test'].fix, /^shm is faster, but .*maxShmPeers/);
  const broken = await examine(t, { RINGLANE_THREADS: 'many' });
  assert.deepEqual([broken.code, broken.variables.status], [1, 'fail']);
});

test('doctor warns of UCX and /dev/shm only if the settings ask for ucx-shm', async (t) => {
  const few = { RINGLANE_MAX_PEERS: '10' };
  const bare = await examine(t, { ...few, ...NO_UCX }, READ_ONLY_SHM);
  assert.deepEqual([bare.code, bare.amiss.filter((check) => check !== 'rdma')], [0, []]);
  const wanting = await examine(t, { ...few, ...NO_UCX, RINGLANE_ASSIST: 'false' }, withShm('1m'));
  assert.deepEqual(
    [wanting.code, wanting.amiss.filter((check) => check !== 'rdma')],
    [0, ['ucx', '/dev/shm', 'self-test']],
  );
  assert.match(wanting.ucx.fix + wanting['/dev/shm'].fix, /apt install libucx0.*--shm-size/);
  assert.match(wanting['self-test'].fix, /^ucx-shm is faster, but here, UCX is not available/);
  const insisting = await examine(t, { ...few, RINGLANE_TRANSPORT: 'ucx' });
  assert.deepEqual([insisting['self-test'].status, insisting['self-test'].detail.split(' ').at(-1)], ['ok', 'ucx-shm']);
});

test('doctor --connect says why each faster transport to a listener was passed over', async (t) => {
  const { address } = await (await t.runtime({ transport: 'tcp' })).listen();
  assert.match(
    await t.run(ringlane(`doctor --connect ${address}`)),
    /warn +peer +127.* over tcp\n +fix: not shm: at the peer, transport is 'tcp'. not ucx-shm: .* not ucx-net: here, UCX finds no RDMA/,
  );
});

run();
