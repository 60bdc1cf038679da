import { join } from 'node:path';
import { assert, assertPattern, loanOf, MiB, pattern, range } from '../support/kit.js';
import { run, test, testEachMode } from '../support/suite.js';
import { project, spawn, testEachKind, WORKER } from '../support/workers.js';

function thrown(action) {
  try {
    action();
  } catch (error) {
    return error;
  }
  assert.fail('it returned');
}

async function serve({ runtime, peer }) {
  runtime.handle('echo', (data, { meta }) => (meta.word ? meta.word : data));
  runtime.handle('same', (data) => data, { borrow: true });
  runtime.handle('sleep', (milliseconds) => sleep(Number(milliseconds)));
  runtime.handle('fail', () => Promise.reject(new Error('as asked')));
  runtime.handle('obey', (_, { signal }) => once(signal, 'abort').then(() => peer.send(signal.reason.code)));
  runtime.handle('back', () => peer.call('here'));
  await peer.send('ready');
}

testEachMode('callSync gives answers, errors and deadlines, and runs no other code meanwhile', async (t) => {
  const { runtime, peer } = await t.pair(serve);
  await peer.recv();
  let ran = false;
  queueMicrotask(() => (ran = true));
  const earlier = peer.call('echo', 'earlier');
  for (const size of [0, 64, 3 * MiB]) assertPattern(peer.callSync('echo', pattern(size)), size);
  assert.equal(String(peer.callSync('echo', '', { meta: { word: 'w' }, timeout: 5000 })), 'w');
  assert.throws(() => peer.callSync('fail'), { code: 'ERR_REMOTE', message: 'as asked' });
  assert.throws(() => peer.callSync('none'), { code: 'ERR_NO_HANDLER', mayHaveRun: false });
  assert.throws(() => peer.callSync('obey', '', { timeout: 200 }), { code: 'ERR_TIMEOUT', mayHaveRun: true });
  assert.throws(() => peer.callSync('echo', '', { signal: AbortSignal.abort() }), /unknown option 'signal'/);
  assert.throws(() => peer.callSync('echo', (async function* () {})()), /stream/);
  assert.equal(ran, false);
  assert.deepEqual([await earlier, (await peer.recv()).data].map(String), ['earlier', 'ERR_TIMEOUT']);
  const reply = peer.callSync('same', await loanOf(runtime, MiB, 3), { borrow: true });
  assertPattern(reply.data, MiB, 3);
  reply.release();
});

test("other peers' heartbeats go on during a long callSync, and a lost peer ends it", async (t) => {
  const options = { peerTimeout: 400 };
  const { peer, listener, child } = await t.pair(serve, { options });
  const other = await t.visitor(listener, serve, { options });
  await Promise.all([peer.recv(), other.peer.recv()]);
  peer.callSync('sleep', '1500');
  assert.equal(String(await other.peer.call('echo', 'alive')), 'alive');
  t.start(['sh', '-c', 'sleep 0.2; kill -9 "$0"', child.pid]);
  assert.throws(() => peer.callSync('sleep', '60000'), { code: 'ERR_PEER_LOST', mayHaveRun: true });
});

test('a callSync that needs this thread is refused', async (t) => {
  const local = await t.local();
  local.runtime.handle('here', () => assert.fail('it ran'));
  assert.throws(() => local.peer.callSync('here'), { code: 'ERR_DEADLOCK', mayHaveRun: false, message: /same thread/ });
  const client = local.near.client(local.listener.address);
  assert.throws(() => client.callSync('here'), { code: 'ERR_DEADLOCK', mayHaveRun: false, message: /await ready/ });
  await client.ready();
  assert.throws(() => client.callSync('here'), { code: 'ERR_DEADLOCK', message: /same thread/ });

  const { runtime, peer } = await t.pair(serve);
  runtime.handle('here', () => 'answered');
  await peer.recv();
  assert.throws(() => peer.callSync('back'), { code: 'ERR_DEADLOCK', mayHaveRun: true, message: /calling 'here'/ });
  assert.equal(String(await peer.call('back')), 'answered');
});

test('interceptors that pass the answer on stand around callSync, and others are refused before it is sent', async (t) => {
  const { runtime, peer } = await t.pair(serve);
  await peer.recv();
  const ends = [];
  runtime.intercept({
    call(request, next) {
      ends.push(request.ended);
      if (request.method === 'cached') return 'from the cache';
      request.meta.word = 'added';
      return next();
    },
  });
  assert.deepEqual(
    ['echo', 'cached'].map((method) => String(peer.callSync(method))),
    ['added', 'from the cache'],
  );
  const error = thrown(() => peer.callSync('fail'));
  assert.deepEqual(await Promise.all(ends), [undefined, undefined, error]);
  runtime.intercept({ call: async (_, next) => `${await next()}, changed` });
  const sent = peer.stats().messagesSent;
  assert.throws(() => peer.callSync('echo'), { code: 'ERR_DEADLOCK', mayHaveRun: false, message: /interceptor/ });
  assert.equal(peer.stats().messagesSent, sent);
});

testEachKind(
  'workers start, die and are replaced under a thread that never lets its event loop turn',
  async (t, as) => {
    const runtime = await t.runtime();
    const workers = runtime.spawn(WORKER, { as, count: 1, killAfter: 50 });
    const earlier = range(200).map((n) => workers.call('echo', `${n}`));
    assert.equal(JSON.parse(workers.callSync('sleep', '20')).index, 0);
    assert.throws(() => workers.callSync('exit'), { code: 'ERR_PEER_LOST', message: /code 3/ });
    workers.callSync('echo');
    assert.throws(() => workers.callSync('busy', 'Infinity', { timeout: 200 }), { code: 'ERR_TIMEOUT' });
    assert.equal(String(workers.callSync('echo', 'again')), 'again');
    const broken = runtime.spawn(join(project(t, { 'w.mjs': "throw new Error('no model');" }), 'w.mjs'), {
      as,
      count: 1,
    });
    assert.throws(() => broken.callSync('any'), { code: 'ERR_NO_HANDLER', message: /no model/ });
    assert.deepEqual((await Promise.all(earlier)).map(Number), range(200));
  },
);

test('a thread that dies before it can say why does not hold a callSync for ever', async (t) => {
  const preload = join(project(t, { 'p.cjs': "throw new Error('early');" }), 'p.cjs');
  const workers = (await t.runtime({ connectTimeout: 300 })).spawn(WORKER, { count: 1, execArgv: ['-r', preload] });
  assert.throws(() => workers.callSync('echo'), { code: 'ERR_NO_HANDLER', message: /did not start within 300 ms/ });
});

testEachKind('a worker can block on its parent, and the two cannot block on each other', async (t, as) => {
  const { runtime, workers } = await spawn(t, { as });
  runtime.handle('large', () => pattern(3 * MiB));
  runtime.handle('loan', () => loanOf(runtime, MiB, 1));
  runtime.handle('again', () => workers.callSync('echo'));
  assertPattern(await workers.call('call back blocking', 'large'), 3 * MiB);
  assertPattern(await workers.call('call back blocking', 'loan'), MiB, 1);
  const { code, remoteCode } = thrown(() => workers.callSync('call back blocking', 'large'));
  assert.equal(remoteCode ?? code, 'ERR_DEADLOCK');
  // Its only worker is waiting for the handler that makes the call.
  await assert.rejects(workers.call('call back', 'again'), { remoteCode: 'ERR_DEADLOCK' });
  await workers.call('echo');
  assert.throws(() => workers.callSync('flood'), { code: 'ERR_DEADLOCK', message: /filled its window/ });
});

run();
