import { readFileSync } from 'node:fs';
import { assert, range, rejects, sleep, until } from '../support/kit.js';
import { HANDLERS, PYTHON, pythonWorkers } from '../support/python.js';
import { run, test } from '../support/suite.js';
import { isRunning, project, warnings } from '../support/workers.js';

const pidOf = async (workers) => Number(await workers.call('pid'));

async function failureOf(t, source, options) {
  const module = `${project(t, { 'model.py': source })}/model.py`;
  return rejects(pythonWorkers(t, { module, ...options }), 'ERR_NO_HANDLER', /^cannot load .*model\.py: /);
}

test('each worker gets its index and its data, in the active environment unless there is an execPath', async (t) => {
  const venv = `${t.directory()}/env`;
  await t.run([PYTHON, '-m', 'venv', '--without-pip', venv]);
  const data = { text: 'é😀', list: [1.5, null, true] };
  for (const [execPath, executable] of [
    [undefined, `${venv}/bin/python`],
    [PYTHON, PYTHON],
  ]) {
    const { workers } = await pythonWorkers(t, { count: 2, as: undefined, data, execPath, env: { VIRTUAL_ENV: venv } });
    const answers = await Promise.all(workers.peers.map(async (peer) => JSON.parse(await peer.call('worker'))));
    assert.deepEqual(
      answers,
      [0, 1].map((index) => [index, data, executable]),
    );
  }
});

test('what a Python worker cannot have is refused by name', async (t) => {
  const runtime = await t.runtime();
  for (const [options, code, message] of [
    [{ as: 'threads' }, 'ERR_UNSUPPORTED', /threads/],
    [{ resourceLimits: { stackSizeMb: 4 } }, 'ERR_UNSUPPORTED', /resourceLimits/],
    ...[new Map(), new Date(), Buffer.of(1), 1n, Number.NaN, () => {}].map((key) => [
      { data: { key } },
      'ERR_INVALID_ARGUMENT',
      /only JSON, and 'key' is/,
    ]),
  ])
    assert.throws(() => runtime.spawn(HANDLERS, options), { code, message });
});

test('a module that does not load gives its traceback', async (t) => {
  const error = await failureOf(t, 'def setup(runtime, worker):\n    import no_such_module\n');
  assert.match(error.message, /No module named 'no_such_module'/);
  assert.match(error.stack, /Traceback.*\n +File ".*model\.py", line 2, in setup/);
  assert.equal(error.cause.name, 'ModuleNotFoundError');
  assert.match((await failureOf(t, 'def setup(:\n')).stack, /def setup\(:[\s\S]*SyntaxError/);
  assert.match((await failureOf(t, '')).message, /no function setup/);
  assert.match((await failureOf(t, 'raise SystemExit("no GPU")')).message, /no GPU$/);
  assert.match(
    (await failureOf(t, 'setup = lambda runtime, _: runtime.serve_forever()')).message,
    /once setup has returned/,
  );
  assert.match((await failureOf(t, 'raise SystemExit(4)')).message, /exited with code 4/);
  assert.match((await failureOf(t, '', { execPath: '/no/python' })).message, /\/no\/python ENOENT/);
  const old = project(t, { 'sitecustomize.py': 'import sys\nsys.hexversion = 0x03090000\n' });
  assert.match((await failureOf(t, '', { env: { PYTHONPATH: old } })).message, /ringlane needs 3\.10/);
});

test('a module may be saved on Windows, import its neighbours, and set up in a coroutine that calls its parent', async (t) => {
  const source = `import asyncio, neighbour
async def setup(runtime, worker):
    loop, greeting = asyncio.get_running_loop(), await worker.parent.call_async('greeting')
    @runtime.handle('greet')
    async def greet(data, context):
        return f'{greeting.decode()} {neighbour.NAME} {loop is asyncio.get_running_loop()}'
if __name__ == '__main__':
    raise SystemExit(1)
`;
  const folder = project(t, {
    'my model.py': `\ufeff${source.replaceAll('\n', '\r\n')}`,
    'neighbour.py': 'NAME = "é"',
  });
  const runtime = await t.runtime();
  runtime.handle('greeting', () => 'hello');
  const workers = runtime.spawn(`${folder}/my model.py`, { count: 1, execPath: PYTHON, execArgv: ['-I'] });
  assert.equal(String(await workers.call('greet')), 'hello é True');
});

test('a worker that exits, crashes or is killed is replaced, and only the call that had started fails', async (t) => {
  const { workers } = await pythonWorkers(t);
  for (const [method, message] of [
    ['exit', /exited with code 3/],
    ['crash', /killed by SIGSEGV/],
    ['sleep', /killed by SIGKILL/],
  ]) {
    const pid = await pidOf(workers);
    await Promise.all(range(1000).map(() => workers.call('echo')));
    const [fatal, ...rest] = [workers.call(method, '30'), ...range(50).map(() => pidOf(workers))];
    if (method === 'sleep') await sleep(500).then(() => process.kill(pid, 'SIGKILL'));
    assert.equal((await rejects(fatal, 'ERR_PEER_LOST', message)).mayHaveRun, true);
    assert.ok(!(await Promise.all(rest)).includes(pid));
    assert.match(warnings.at(-1), message);
  }
  const pid = await pidOf(workers);
  process.kill(pid, 'SIGKILL');
  assert.notEqual(Number(workers.callSync('pid', '', { idempotent: true })), pid);
});

test('no call runs twice or is lost, while workers are stopped and their calls taken back', async (t) => {
  const source = `def setup(runtime, worker):
    seen = []
    runtime.handle('note', lambda data, context: seen.append(data))
    runtime.handle('seen', lambda data, context: b' '.join(seen))`;
  const { workers } = await pythonWorkers(t, { module: `${project(t, { 'notes.py': source })}/notes.py`, count: 2 });
  const pids = workers.peers.map((peer) => peer.info().pid);
  let done = false;
  const calls = Promise.all(range(20_000).map((index) => workers.call('note', String(index)))).then(
    () => (done = true),
  );
  for (let turn = 0; !done; turn++) {
    process.kill(pids[turn % 2], 'SIGSTOP');
    await sleep(15);
    process.kill(pids[turn % 2], 'SIGCONT');
  }
  await calls;
  const seen = (await Promise.all(workers.peers.map((peer) => peer.call('seen')))).join(' ').trim().split(' ');
  assert.deepEqual(
    seen.map(Number).sort((a, b) => a - b),
    range(20_000),
  );
  // One that is stopped while it is idle keeps no call.
  process.kill(pids[0], 'SIGSTOP');
  t.cleanup(() => process.kill(pids[0], 'SIGCONT'));
  for (const _ of range(4)) await workers.call('note');
});

test('a worker is ended only if a call that was given up still blocks it after killAfter', async (t) => {
  const { workers } = await pythonWorkers(t, { killAfter: 300, concurrency: 2, runtime: { peerTimeout: 50 } });
  const pid = await pidOf(workers);
  await workers.call('hold the GIL', '700');
  await rejects(workers.call('async wait', '', { timeout: 50 }), 'ERR_TIMEOUT');
  await Promise.all(range(2).map(() => workers.call('meet', '2')));
  await sleep(500);
  assert.equal(await pidOf(workers), pid);
  await rejects(workers.call('hold the GIL', '30000', { timeout: 100 }), 'ERR_TIMEOUT');
  assert.notEqual(await pidOf(workers), pid);
  await until(() => !isRunning(pid));
});

test('a child that the worker forks ends by SIGTERM, and does not hide its death', async (t) => {
  const { workers } = await pythonWorkers(t);
  for (const _ of range(20)) assert.equal(String(await workers.call('terminate a child')), '-15');
  const child = Number(await workers.call('fork'));
  t.cleanup(() => process.kill(child, 'SIGKILL'));
  await rejects(workers.call('crash', '', { timeout: 10_000 }), 'ERR_PEER_LOST');
});

test('SIGTERM lets its call finish, and close runs its exit handlers though a thread of its own goes on', async (t) => {
  const source = `import atexit, os, threading, time
def setup(runtime, worker):
    threading.Thread(target=time.sleep, args=(worker.data['thread'],)).start()
    atexit.register(lambda: open(worker.data['log'], 'a').write('left '))
    runtime.handle('term', lambda data, context: os.kill(os.getpid(), 15) or time.sleep(0.1) or 'finished')`;
  const folder = project(t, { 'model.py': source });
  for (const thread of [0, 60]) {
    const log = `${folder}/${thread}.log`;
    const options = { module: `${folder}/model.py`, data: { thread, log }, runtime: { closeTimeout: 50_000 } };
    const { workers, peer } = await pythonWorkers(t, options);
    assert.equal(String(await workers.call('term')), 'finished');
    await until(() => workers.peers.length === 1 && workers.peers[0] !== peer);
    await workers.close();
    assert.equal(readFileSync(log, 'utf8'), 'left left ');
  }
});

test('its output is not lost, and it ends with a parent that runs out of work or is killed', async (t) => {
  for (const killed of [false, true]) {
    const parent = t.child(
      async ({ arg: { module, execPath, killed } }) => {
        const workers = (await createRuntime()).spawn(module, { count: 1, execPath });
        await workers.call('print', String(await workers.call('pid')));
        if (!killed) return;
        void workers.call('hold the GIL', '30000');
        await sleep(100);
        process.kill(process.pid, 'SIGKILL');
      },
      { arg: { module: HANDLERS, execPath: PYTHON, killed } },
    );
    assert.equal(await parent.exited, killed ? 'SIGKILL' : 0);
    assert.match(parent.stdout, /^\d+\n$/);
    await until(() => !isRunning(Number(parent.stdout)));
  }
});

run();
