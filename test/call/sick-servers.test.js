// Servers that are alive and ill.
import { assert, collect, isPending, range, rejects, sleep, until } from '../support/kit.js';
import { run, test, testEachMode } from '../support/suite.js';

/** Servers in this process, whose handler for 'get' is `handler(index, data, context)`. */
async function fleet(t, count, handler, options) {
  const addresses = [];
  const calls = range(count).map(() => 0);
  for (const index of range(count)) {
    const runtime = await t.runtime();
    runtime.handle('get', (...args) => ++calls[index] && handler(index, ...args));
    addresses.push((await runtime.listen()).address);
  }
  const client = (await t.runtime()).client(addresses, options);
  await until(() => client.peers.length === count);
  return { client, calls };
}

const problemsOf = (client) => client.stats().servers.map(({ problem }) => problem);

async function answersOf(client, count, options) {
  const answers = [];
  while (answers.length < count)
    answers.push(await client.call('get', '', options).then(String, (error) => error.code));
  return answers;
}

testEachMode('a server whose JavaScript is stuck says so, and gets no call until it runs again', async (t) => {
  const server = async ({ arg: { options, name }, tell, heard }) => {
    const runtime = await createRuntime(options);
    runtime.handle('get', () => name);
    tell((await runtime.listen()).address);
    await heard();
    holdUntilInput();
  };
  const [stuck, well] = ['stuck', 'well'].map((name) => t.child(server, { arg: { options: t.options, name } }));
  const addresses = await Promise.all([stuck.heard(), well.heard()]);
  const runtime = await t.runtime();
  const clients = ['least-busy', 'round-robin'].map((balance) => runtime.client(addresses, { balance }));
  await until(() => clients.every(({ peers }) => peers.length === 2));
  assert.equal(clients[0].peers[0].transport, t.transport);
  stuck.tell();
  await until(() => clients.every((client) => /JavaScript has been blocked for \d+ ms/.test(problemsOf(client)[0])));
  for (const client of clients) {
    const answers = await Promise.all(range(20).map(() => client.call('get')));
    assert.deepEqual(new Set(answers.map(String)), new Set(['well']));
  }
  stuck.release();
  for (const client of clients) await until(async () => (await answersOf(client, 2)).includes('stuck'));
});

test('a call that was given up counts as load until its server has ended it', async (t) => {
  const stuck = [];
  const { client } = await fleet(t, 2, (index, data) =>
    data.length > 0 ? new Promise((end) => stuck.push({ index, end })) : String(index),
  );
  const controller = new AbortController();
  const call = client.call('get', 'hang', { signal: controller.signal });
  await until(() => stuck.length > 0);
  controller.abort();
  await assert.rejects(call);
  const [{ index, end }] = stuck;
  for (const _ of range(2)) assert.ok(!(await sleep(20, await answersOf(client, 10))).includes(String(index)));
  end();
  await until(async () => (await answersOf(client, 2)).includes(String(index)));
});

test('so does one at a server that is stopped, and can say nothing', async (t) => {
  const server = async ({ arg, tell }) => {
    const runtime = await createRuntime();
    runtime.handle('get', () => arg);
    tell((await runtime.listen()).address);
  };
  const [stopped, well] = ['stopped', 'well'].map((arg) => t.child(server, { arg }));
  const client = (await t.runtime()).client(await Promise.all([stopped.heard(), well.heard()]), { timeout: 500 });
  await until(() => client.peers.length === 2);
  await stopped.stop();
  assert.deepEqual(
    (await answersOf(client, 30)).filter((answer) => answer !== 'well'),
    ['ERR_TIMEOUT'],
  );
  stopped.kill('SIGCONT');
  await until(async () => (await answersOf(client, 2)).includes('stopped'));
});

test('servers that fail fast are ejected, tried with single calls, and taken back', async (t) => {
  let broken = true;
  const { client, calls } = await fleet(t, 3, (index) => (index < 2 && broken ? assert.fail('no database') : 'ok'));
  await until(async () => (await answersOf(client, 10)) && problemsOf(client).filter(Boolean).length === 2);
  assert.match(problemsOf(client)[0], /fails calls that the others answer/);
  const before = calls[0];
  await sleep(600);
  await Promise.allSettled(range(100).map(() => client.call('get')));
  assert.equal(calls[0], before + 1);
  broken = false;
  await until(async () => (await answersOf(client, 10)) && !problemsOf(client).some(Boolean));
});

test('so is one whose streams fail after their first item', async (t) => {
  const { client } = await fleet(t, 3, function* (index) {
    yield 'first';
    assert.notEqual(index, 2);
  });
  await until(async () => (await collect(client.callStream('get'))) && /fails calls/.test(problemsOf(client)[2]));
});

test('a server that is much slower is ejected', async (t) => {
  const { client } = await fleet(t, 3, (index) => sleep(index === 1 ? 100 : 1));
  await until(async () => (await Promise.all(range(6).map(() => client.call('get')))) && problemsOf(client)[1]);
  assert.match(problemsOf(client)[1], /much slower than the others/);
});

test('errors that every server would give count against none, whatever their rhythm', async (t) => {
  for (const code of ['ERR_INVALID_ARGUMENT', 'NOT_FOUND']) {
    for (const period of [1, 2, 3]) {
      const { client } = await fleet(t, 3, (_, data) => {
        if (data.length > 0) throw Object.assign(new Error('bad'), { code });
      });
      const call = (index) => client.call('get', index % period ? '' : 'bad').catch(() => {});
      const failing = () => problemsOf(client).filter((problem) => /fails/.test(problem));
      for (const index of range(300)) assert.deepEqual(await call(index).then(failing), [], `${code} ${period}`);
      await Promise.all(range(300).map(() => call(0)));
      assert.deepEqual(failing(), [], `${code} ${period}, at once`);
    }
  }
});

test("a client's timeout is the default for its calls", async (t) => {
  const { client } = await fleet(t, 1, () => new Promise(() => {}), { timeout: 30 });
  await rejects(client.call('get'), 'ERR_TIMEOUT', /within 30 ms/);
  await rejects(client.callStream('get').next(), 'ERR_TIMEOUT', /within 30 ms/);
  assert.throws(() => client.callSync('get'), { code: /ERR_TIMEOUT|ERR_DEADLOCK/ });
  await rejects(client.call('get', '', { timeout: 5 }), 'ERR_TIMEOUT', /within 5 ms/);
  assert.ok(await isPending(client.call('get', '', { timeout: Infinity }), 100));
  const runtime = await t.runtime();
  assert.throws(() => runtime.client('127.0.0.1:1', { timeout: '2s' }), /timeout must be milliseconds/);
});

test('refresh looks the addresses up at once, and keeps the last answer if that fails', async (t) => {
  const runtime = await t.runtime();
  const [first, second] = [(await runtime.listen()).address, (await runtime.listen()).address];
  let [lookups, list] = [0, () => first];
  const client = (await t.runtime()).client(() => ++lookups && list(), { lookupInterval: 3_600_000 });
  const listed = () => client.stats().servers.map(({ address }) => address);
  await client.ready();
  list = () => [first, second];
  await Promise.all([client.refresh(), client.refresh()]);
  assert.deepEqual([listed(), lookups], [[first, second], 2]);
  // A lookup that is under way may have an old answer.
  list = () => sleep(50, first);
  void client.refresh();
  await until(() => lookups === 3);
  list = () => second;
  await client.refresh();
  assert.deepEqual(listed(), [second]);
  list = () => assert.fail('no registry');
  await client.refresh();
  assert.deepEqual(listed(), [second]);
  await rejects(client.refresh({ force: true }), 'ERR_INVALID_ARGUMENT');
  await Promise.all([client.refresh(), client.close(), client.refresh()]);
});

run();
