import { AsyncLocalStorage } from 'node:async_hooks';
import { subscribe, unsubscribe } from 'node:diagnostics_channel';
import {
  assert,
  assertPattern,
  busy,
  isPending,
  KiB,
  MiB,
  once,
  pattern,
  range,
  rejects,
  sleep,
} from '../support/kit.js';
import { run, test, testEachMode, testEachTransport } from '../support/suite.js';

const service = ({ runtime, tell }) => {
  runtime.handle('echo', (data) => data);
  runtime.handle('nothing', () => {});
  runtime.handle('context', async (_, { meta, deadline }) =>
    JSON.stringify({ meta, left: deadline && deadline - Date.now() }),
  );
  runtime.handle('back', (data, { peer }) => peer.call('reverse', data));
  runtime.handle('throw', (how) => {
    if (String(how) === 'now') throw Object.assign(new Error('no such row'), { code: 'E_ROW' });
    return String(how) === 'later' ? Promise.reject('plain text') : 42;
  });
  runtime.handle('hang', async (_, { signal }) => {
    tell('started');
    await once(signal, 'abort');
    tell(signal.reason.code === 20 ? 'AbortError' : signal.reason.code);
  });
  tell('ready');
};

async function serve(t, options) {
  const pair = await t.pair(service, options);
  await pair.child.heard();
  return pair;
}

testEachMode('calls go both ways, with thousands in flight and payloads of every size', async (t) => {
  const { peer, runtime } = await serve(t, { options: { window: 100 * KiB } });
  runtime.handle('reverse', (data) => Buffer.from(data).reverse());
  const sizeOf = (seed) => (seed % 500 === 0 ? 5 * MiB : seed % 50 === 0 ? 70 * KiB : seed % 100);
  const answers = await Promise.all(
    range(3000).map((seed) => peer.call(seed % 7 ? 'echo' : 'back', pattern(sizeOf(seed), seed))),
  );
  for (const [seed, answer] of answers.entries())
    assertPattern(seed % 7 ? answer : answer.reverse(), sizeOf(seed), seed);
  assert.deepEqual(await peer.call('nothing'), Buffer.alloc(0));
  const { callsPending, callsRunning, callsWaiting } = peer.stats();
  assert.deepEqual([callsPending, callsRunning, callsWaiting], [0, 0, 0]);
});

testEachMode('meta, deadlines and errors cross, and async context survives', async (t) => {
  const { peer } = await serve(t);
  const storage = new AsyncLocalStorage();
  const meta = { trace: 'żółć "x"', ['__proto__']: 'text' };
  const ask = (id, options) =>
    storage.run(id, async () => [JSON.parse(await peer.call('context', '', options)), storage.getStore()]);
  const [[given, first], plain] = await Promise.all([ask(1, { meta, timeout: 50_000 }), ask(2)]);
  storage.disable();
  assert.deepEqual([given.meta, first, plain], [meta, 1, [{ meta: {} }, 2]]);
  assert.ok(given.left > 30_000 && given.left <= 50_001, String(given.left));
  assert.equal((await rejects(peer.call('throw', 'now'), 'ERR_REMOTE', /no such row/)).remoteCode, 'E_ROW');
  await rejects(peer.call('throw', 'later'), 'ERR_REMOTE', /plain text/);
  await rejects(peer.call('throw', 'wrong type'), 'ERR_REMOTE', /handler's result must be/);
  await rejects(peer.call('toString'), 'ERR_NO_HANDLER', /'toString'/);
});

testEachMode("an abort, a timeout and the caller's loss each reach the handler", async (t) => {
  const { peer, child } = await serve(t);
  const controller = new AbortController();
  const aborted = peer.call('hang', '', { signal: controller.signal });
  await child.heard();
  controller.abort('enough');
  await assert.rejects(aborted, (reason) => reason === 'enough');
  assert.equal(await child.heard(), 'AbortError');
  const late = peer.call('hang', '', { timeout: 300 });
  // The handler returns when its signal fires, before this thread's timer can run.
  busy(400);
  await rejects(late, 'ERR_TIMEOUT', /'hang'.*300 ms/);
  assert.deepEqual([await child.heard(), await child.heard()], ['started', 'ERR_TIMEOUT']);
  const lost = rejects(peer.call('hang'), 'ERR_CLOSED');
  await child.heard();
  peer.destroy();
  assert.equal(await child.heard(), 'ERR_PEER_LOST');
  await lost;
});

testEachMode('concurrency is bounded, and a call that expires or is aborted while it waits never runs', async (t) => {
  const caller = async ({ peer, heard, tell }) => {
    await heard();
    const controller = new AbortController();
    const calls = [peer.call('m', 'a'), peer.call('m', 'b'), peer.call('m', 'c')];
    const doomed = [peer.call('m', 'late', { timeout: 30 }), peer.call('m', 'aborted', { signal: controller.signal })];
    controller.abort();
    await Promise.allSettled(doomed);
    tell(String(await peer.call('other')));
    await Promise.all([...calls, peer.call('m', 'd')]);
  };
  const { runtime, child } = await t.pair(caller);
  const seen = [];
  let open;
  const gate = new Promise((resolve) => (open = resolve));
  runtime.handle('m', (data) => seen.push(String(data)) && gate, { concurrency: 2 });
  runtime.handle('other', () => 'not held up');
  child.tell();
  assert.deepEqual([await child.heard(), seen], ['not held up', ['a', 'b']]);
  open();
  await child.result;
  assert.deepEqual(seen, ['a', 'b', 'c', 'd']);
});

testEachMode('a call that expired while the application computed never runs', async (t) => {
  const caller = async ({ peer, heard }) => {
    await heard();
    await rejects(peer.call('m', 'late', { timeout: 20 }), 'ERR_TIMEOUT');
    await peer.call('m', 'in time');
  };
  const { runtime, child } = await t.pair(caller);
  const seen = [];
  runtime.handle('m', (data) => void seen.push(String(data)));
  child.tell();
  busy(600);
  await child.result;
  assert.deepEqual(seen, ['in time']);
});

testEachMode('a close from either end lets running calls finish, and refuses new ones', async (t) => {
  for (const closer of ['caller', 'callee']) {
    const callee = async ({ runtime, peer, heard, tell, arg }) => {
      runtime.handle('slow', async () => {
        if (arg === 'callee') peer.close();
        await peer.flush();
        tell('running');
        await heard();
        return pattern(MiB);
      });
      tell('ready');
    };
    const { peer, child } = await t.pair(callee, { arg: closer });
    await child.heard();
    const running = peer.call('slow');
    await child.heard();
    if (closer === 'caller') peer.close();
    await rejects(peer.call('slow'), closer === 'caller' ? 'ERR_CLOSED' : 'ERR_PEER_CLOSED');
    assert.ok(await isPending(peer.closed, 300));
    child.tell();
    assertPattern(await running, MiB);
    assert.deepEqual([await peer.closed, await child.exited], [undefined, 0]);
  }
});

testEachMode('a window full of unread messages holds up no call', async (t) => {
  const { peer } = await serve(t, { there: { window: KiB } });
  while (peer.trySend('unread'));
  assert.equal(String(await peer.call('echo', 'through')), 'through');
});

testEachTransport("one method's backlog holds up no other method", async (t) => {
  const { peer } = await serve(t, { there: { window: 100 * KiB } });
  const backlog = range(300).map(() => rejects(peer.call('hang', pattern(60_000)), 'ERR_CLOSED'));
  assert.equal(String(await peer.call('echo', 'through')), 'through');
  assert.ok(peer.stats().queuedSends > 200 && peer.stats().windowStalls > 0);
  peer.destroy();
  await Promise.all(backlog);
});

testEachTransport('a handler that reuses its result gives each caller its own answer', async (t) => {
  const filler = ({ runtime, tell }) => {
    const [plain, shared] = [Buffer.alloc(64 * KiB), runtime.alloc(MiB)];
    runtime.handle('plain', (data) => plain.fill(data[0]));
    runtime.handle('async', async (data) => plain.fill(data[0]));
    runtime.handle('shared', (data) => shared.fill(data[0]));
    tell();
  };
  const { peer, child } = await t.pair(filler);
  await child.heard();
  const calls = range(250).map((index) => peer.call(['plain', 'async', 'shared'][index % 3], Uint8Array.of(index)));
  for (const [index, answer] of (await Promise.all(calls)).entries()) {
    assert.ok(answer.equals(Buffer.alloc(index % 3 === 2 ? MiB : 64 * KiB, index)), `call ${index}`);
  }
});

test('diagnostics channels carry peer, call and handler events', async (t) => {
  const events = [];
  const note = (event, name) => events.push([name.slice(9), event.method ?? event.peer.transport, event.error?.code]);
  for (const name of ['peer:open', 'peer:close', 'call:start', 'call:end', 'handler:start', 'handler:end']) {
    subscribe(`ringlane:${name}`, note);
    t.cleanup(() => unsubscribe(`ringlane:${name}`, note));
  }
  const { peer, runtime } = await serve(t);
  runtime.handle('reverse', () => Promise.reject({ code: 'E_NO' }));
  await rejects(peer.call('back'), 'ERR_REMOTE');
  await Promise.all([peer.close(), peer.closed]);
  assert.deepEqual(events, [
    ['peer:open', 'shm', undefined],
    ['call:start', 'back', undefined],
    ['handler:start', 'reverse', undefined],
    ['handler:end', 'reverse', 'E_NO'],
    ['call:end', 'back', 'ERR_REMOTE'],
    ['peer:close', 'shm', undefined],
  ]);
});

test('NODE_DEBUG traces the handshake and the transport, and nothing shows the secret', async (t) => {
  const secret = 'correct horse battery staple';
  const shown = async ({ runtime, peer }) => {
    const { inspect } = await import('node:util');
    await sleep(0);
    return inspect([runtime, peer, runtime.stats(), peer.info()], { depth: 9, showHidden: true });
  };
  const { child } = await t.pair(shown, { options: { secret }, env: { NODE_DEBUG: 'ringlane' } });
  await child.exited;
  assert.match(child.stderr, /shook hands as dialler[\s\S]*uses \{"transport":"shm"/);
  assert.ok(!(child.stderr + (await child.result)).includes('horse'));
});

run();
