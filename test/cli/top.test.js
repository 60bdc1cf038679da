import { chmodSync, cpSync } from 'node:fs';
import { join } from 'node:path';
import { assert, MiB, pattern, range, until } from '../support/kit.js';
import { CLI, ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

const top = (t, ...args) => t.run([process.execPath, CLI, 'top', ...args]);

/** Resolves to the first survey that `isRight`, as a function from a name to that process. Other tests' are there too. */
async function surveyed(t, isRight) {
  let named;
  await until(async () => {
    const { processes } = JSON.parse(await top(t, '--json'));
    named = (name) => processes.find((each) => each.name === `${name}-${process.pid}`);
    return isRight(named);
  });
  return named;
}

const stuckServer = async ({ arg, tell }) => {
  const runtime = await createRuntime({ name: arg, secret: 'the secret' });
  runtime.handle('query', holdUntilInput);
  tell((await runtime.listen()).address);
};

test('it shows which process of a chain is stuck, and who waits for whom, but no payload or secret', async (t) => {
  const [dbName, usersName, frontName] = ['db', 'users', 'front'].map((name) => `${name}-${process.pid}`);
  const db = t.child(stuckServer, { arg: dbName });
  const users = t.child(
    async ({ arg: { name, address }, tell }) => {
      const runtime = await createRuntime({ name, secret: 'the secret' });
      const peer = await runtime.connect(address);
      runtime.handle('get', (data) => peer.callSync('query', data));
      tell((await runtime.listen()).address);
    },
    { arg: { name: usersName, address: await db.heard() } },
  );
  const peer = await (await t.runtime({ name: frontName, secret: 'the secret' })).connect(await users.heard());
  peer.call('get', 'the payload', { meta: { token: 'the token' } }).catch(() => {});
  const named = await surveyed(t, (named) => named('db').blockedMs > 1000 && named('front').peers[0].waitedMs > 1000);
  const outline = ({ pid, inBlockingCall, peers }) => [
    ...[pid, inBlockingCall],
    ...peers.map(({ name, pid, transport, callsPending, callsRunning, waitsFor }) =>
      [name, pid, transport, callsPending, callsRunning, ...waitsFor].join(' '),
    ),
  ];
  assert.deepEqual(outline(named('db')), [db.pid, false, `${usersName} ${users.pid} shm 0 1`]);
  assert.deepEqual(outline(named('front')), [process.pid, false, `${usersName} ${users.pid} shm 1 0 calls`]);
  assert.deepEqual(outline(named('users')).slice(2), [
    `${dbName} ${db.pid} shm 1 0 calls`,
    `${frontName} ${process.pid} shm 0 1`,
  ]);
  assert.deepEqual([named('users').blockedMs > 500, named('front').blockedMs < 1000], [true, true]);
  const text = await top(t, '--once');
  assert.match(text, RegExp(`^${dbName} \\(${db.pid}\\) has been blocked for \\d+.\\d s$`, 'm'));
  assert.match(text, RegExp(`^${frontName} \\(\\d+\\) waits for ${usersName} \\(\\d+\\): calls, in vain for`, 'm'));
  assert.doesNotMatch(text + (await top(t, '--json')), /the (secret|payload|token)/);
  db.release();
  await surveyed(t, (named) => named('db').blockedMs === 0 && named('front').peers[0].waitsFor.length === 0);
  await db.stop();
  await surveyed(t, (named) => named('db').stopped && named('db').blockedMs > 500);
});

test('it shows rates, queued bytes and loans, and forgets a peer that has gone', async (t) => {
  const { peer, child } = await t.pair(
    async ({ peer, runtime, heard }) => {
      runtime.handle('echo', (data) => data);
      const kept = await peer.recv({ borrow: true });
      await heard();
      kept.release();
    },
    { here: { name: `here-${process.pid}`, maxLoanBytes: MiB }, there: { name: `there-${process.pid}` } },
  );
  await peer.send(await peer.loan(MiB));
  for (const promise of [peer.loan(MiB), ...range(8).map(() => peer.send(pattern(MiB)))]) promise.catch(() => {});
  const calling = setInterval(() => peer.call('echo', pattern(1000)).catch(() => {}), 5);
  t.cleanup(() => clearInterval(calling));
  const named = await surveyed(
    t,
    (named) => named('here').peers[0].callsPerSecond > 0 && named('here').peers[0].queuedBytes === 4 * MiB,
  );
  const [[there], [here]] = [named('here').peers, named('there').peers];
  assert.deepEqual(
    [there.loansHeld > 0, there.waitsFor.slice(-2), here.unreadBytes > 4 * MiB],
    [true, ['room', 'loans'], true],
  );
  assert.ok(there.messagesReceivedPerSecond > 0 && there.messagesReceivedPerSecond < 500, JSON.stringify(there));
  assert.equal(Math.round(there.bytesReceivedPerSecond / there.messagesReceivedPerSecond / 100), 10);
  child.kill();
  await surveyed(t, (named) => !named('there') && named('here').peers.length === 0);
});

test('it shows workers, and with a PID only that process', async (t) => {
  const runtime = await t.runtime({ name: `parent-${process.pid}` });
  const workers = runtime.spawn(`${ROOT}test/support/worker.js`, { count: 1 });
  await workers.ready();
  const { processes } = JSON.parse(await top(t, ` ${process.pid} `, '--json'));
  assert.deepEqual(
    processes.map(({ pid, name, thread, peers }) => [pid, name, thread > 0, peers.length]),
    [
      [process.pid, `parent-${process.pid}`, false, 1],
      [process.pid, `parent-${process.pid} worker 0`, true, 1],
    ],
  );
  const plain = t.start(['sleep', '60']);
  for (const [argument, code, message] of [
    [plain.pid, 1, /has no ringlane runtime/],
    [2 ** 22, 1, /there is no process/],
    ['users', 2, /PID must be an integer/],
  ]) {
    const command = t.start([process.execPath, CLI, 'top', String(argument)]);
    assert.equal(await command.exited, code);
    assert.match(command.stderr, message);
  }
});

test("another user sees their own processes, and nobody else's", async (t) => {
  const folder = t.directory();
  for (const part of ['package.json', 'dist/lib', 'build/Release/ringlane.node', 'node_modules/node-gyp-build'])
    cpSync(ROOT + part, `${folder}/${part}`, { recursive: true });
  cpSync(process.execPath, `${folder}/node`);
  chmodSync(folder, 0o755);
  // Some builds of Node have their libraries beside them.
  const stranger = {
    uid: 54322,
    gid: 54322,
    cwd: folder,
    env: { LD_LIBRARY_PATH: join(process.execPath, '../../lib') },
  };
  const script =
    "require('ringlane').createRuntime({ name: 'theirs' }).then((r) => r.listen()).then(() => console.log('up'))";
  const theirs = t.start([`${folder}/node`, '-e', script], stranger);
  await Promise.all([t.runtime(), until(() => theirs.stdout)]);
  const { processes } = JSON.parse(await t.run([`${folder}/node`, 'dist/lib/cli.js', 'top', '--json'], stranger));
  assert.deepEqual(
    processes.map(({ name, pid }) => [name, pid]),
    [['theirs', theirs.pid]],
  );
  const refused = t.start([`${folder}/node`, 'dist/lib/cli.js', 'top', String(process.pid)], stranger);
  assert.equal(await refused.exited, 1);
  assert.match(refused.stderr, /may not inspect process/);
});

test('in a terminal it redraws until q is pressed, and then gives the screen back', async (t) => {
  await t.runtime({ name: 'watched' });
  const env = { NODE: process.execPath, CLI, PID: String(process.pid) };
  const terminal = t.start(['script', '-qec', 'stty cols 80 rows 24; exec "$NODE" "$CLI" top "$PID"', '/dev/null'], {
    env,
  });
  await until(() => terminal.stdout.split('watched').length > 2);
  assert.ok(/NAME .*WAITS FOR/.exec(terminal.stdout)[0].length <= 80);
  terminal.process.stdin.write('q');
  assert.ok((await terminal.succeeded()).endsWith('\x1b[?1049l'));
});

run();
