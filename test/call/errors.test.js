import { ODDITIES, odd } from '../support/handlers.js';
import { assert, KiB, pattern, range, rejects, until } from '../support/kit.js';
import { run, test } from '../support/suite.js';

test('whatever a handler throws, and wherever, the caller gets a useful ERR_REMOTE and the server goes on', async (t) => {
  const { runtime, peer } = await t.local();
  runtime.handle('sync', odd);
  runtime.handle('async', async (which) => odd(which));
  runtime.handle('pool', { module: new URL('../support/handlers.js', import.meta.url), name: 'odd', threads: 1 });
  runtime.handle('stream', async function* (which) {
    yield odd(which);
  });
  for (const method of ['sync', 'async', 'pool', 'stream']) {
    const errors = {};
    for (const [which, [, message]] of Object.entries(ODDITIES)) {
      const call = method === 'stream' ? peer.callStream(method, which).next() : peer.call(method, which);
      errors[which] = await rejects(call, 'ERR_REMOTE', message);
    }
    const fields = { remoteCode: 3, remoteName: 'TypeError', details: { field: 'age', allowed: [0, 150] } };
    assert.deepEqual({ ...errors.detailed }, { code: 'ERR_REMOTE', mayHaveRun: true, ...fields });
    assert.deepEqual([errors.bigint.details, errors.many.remoteName], ['{ most: 1n }', 'AggregateError']);
  }
  runtime.handle('result', (which) => ODDITIES[which][0]());
  for (const which of ['proxy', 'revoked', 'symbol']) await rejects(peer.call('result', which), 'ERR_REMOTE');
});

test('an error says whether its call may have run', async (t) => {
  const { runtime, peer, far } = await t.local({ window: 4 * KiB });
  runtime.handle('hang', () => new Promise(() => {}), { concurrency: 1 });
  const verdict = (call) => call.then(assert.fail, ({ code, mayHaveRun }) => `${code} ${mayHaveRun}`);
  assert.equal(await verdict(peer.call('absent')), 'ERR_NO_HANDLER false');
  assert.equal(await verdict(peer.call('hang', '', { timeout: 20 })), 'ERR_TIMEOUT true');
  // The first fills the window, so the others never leave.
  const calls = [peer.call('hang', pattern(8 * KiB)), peer.call('hang')].map(verdict);
  assert.equal(await verdict(peer.call('hang', '', { timeout: 20 })), 'ERR_TIMEOUT false');
  far.destroy();
  assert.deepEqual(await Promise.all(calls), ['ERR_PEER_LOST true', 'ERR_PEER_LOST false']);
  assert.equal(await verdict(peer.call('hang')), 'ERR_PEER_LOST false');
});

test('a removed handler finishes its running calls, is never called again, and can be replaced', async (t) => {
  const { runtime, peer, far } = await t.local();
  let answer;
  const remove = runtime.handle('m', () => new Promise((resolve) => (answer = resolve)), { concurrency: 1 });
  const [running, waiting] = [peer.call('m'), rejects(peer.call('m'), 'ERR_NO_HANDLER')];
  await until(() => answer && far.stats().callsWaiting === 1);
  remove();
  answer('old');
  assert.deepEqual([String(await running), (await waiting).mayHaveRun], ['old', false]);
  runtime.handle('m', () => 'new');
  remove();
  assert.equal(String(await peer.call('m')), 'new');
});

test('handlers that come and go leave a bounded number of channels', async (t) => {
  const { runtime, peer } = await t.local();
  for (const index of range(3000)) {
    const remove = runtime.handle(`job ${index}`, () => {});
    await peer.call(`job ${index}`);
    remove();
  }
  assert.ok(peer.backend.connection.multiplexer.channels.size <= 1026);
});

run();
