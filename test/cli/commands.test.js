import { readFileSync } from 'node:fs';
import { assert, until } from '../support/kit.js';
import { CLI, ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

const ringlane = (line) => [process.execPath, CLI, ...line.split(' ').filter(Boolean)];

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
    [report.transport, report.messages.map(({ bytes }) => bytes), report.collectives.length],
    ['ucx-shm', [0, 1 << 20], 7],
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

test('perf --connect measures against perf --listen, row by row', async (t) => {
  const server = t.start(ringlane('perf --listen localhost:0 --transport tcp'));
  await until(() => server.stdout.includes('\n'));
  const client = t.start(
    ringlane(`perf --connect ${server.stdout.trim().split(' ').at(-1)} --sizes 64,2KiB --duration 100`),
  );
  await until(() => client.stdout.includes('64 B'));
  assert.ok(!client.stdout.includes('2 KiB'));
  assert.match(
    await client.succeeded(),
    /^transport: tcp\n {2}not ucx-shm: at the peer[\s\S]*2 KiB.*\n +borrowed\n +64 B/,
  );
});

test('doctor reports what it finds, with the fix for what is missing', async (t) => {
  const examine = async (env, prefix = []) => {
    const command = t.start([...prefix, ...ringlane('doctor --json')], { env });
    const code = await command.exited;
    assert.ok(!command.stdout.includes('sesame'));
    return {
      code,
      ...Object.fromEntries(JSON.parse(command.stdout).findings.map((finding) => [finding.check, finding])),
    };
  };
  const healthy = await examine({ RANK: '1', WORLD_SIZE: '2', RINGLANE_SECRET: 'sesame' });
  assert.deepEqual([healthy.code, healthy.launcher.detail], [0, 'torchrun: rank 1 of 2']);
  assert.match(healthy.ucx.detail, /^1\.\d+.* at \/.*libucp.*posix/);
  assert.match(healthy['self-test'].detail, /over ucx-shm/);
  const bare = await examine({ RINGLANE_UCX_LIBRARY: '/nonexistent.so' }, ['prlimit', '--nofile=256']);
  assert.deepEqual([bare.code, bare.ucx.status, bare['self-test'].status], [0, 'warn', 'warn']);
  assert.match(bare.ucx.fix + bare.descriptors.fix, /apt install libucx0.*ulimit -n/);
  const broken = await examine({ RINGLANE_THREADS: 'many' });
  assert.deepEqual([broken.code, broken.variables.status], [1, 'fail']);
});

test('doctor --connect says why each faster transport to a listener was passed over', async (t) => {
  const { address } = await (await t.runtime({ transport: 'tcp' })).listen();
  assert.match(
    await t.run(ringlane(`doctor --connect ${address}`)),
    /warn +peer +127.* over tcp\n +fix: not ucx-shm: at the peer, transport is 'tcp'. not ucx-net: here, UCX finds no RDMA/,
  );
});

run();
