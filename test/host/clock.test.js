// An application replaces Node's timers and clocks, or the date is set.
import { Heap } from '../../dist/src/loop/heap.js';
import { after, now } from '../../dist/src/loop/timers.js';
import { assert, echo, range, rejects, seeded } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test, testEachMode } from '../support/suite.js';

/** All that a runtime does by the clock. */
async function useTheClock(ringlane, options, module) {
  const [runtime, near] = [await ringlane.createRuntime(options), await ringlane.createRuntime(options)];
  const codeOf = (promise) => promise.then(String, (error) => error.code);
  runtime.handle('echo', (data) => data);
  runtime.handle('reverse', { module, threads: 1 });
  let expire;
  const expired = new Promise((resolve) => (expire = resolve));
  runtime.handle(
    'never',
    (_, { signal }) => new Promise(() => signal.addEventListener('abort', () => expire('aborted'))),
  );
  const listener = await runtime.listen();
  const peer = await near.connect(listener.address);
  for (let i = 0; i < 1500; i++) await peer.call('echo', 'x');
  const seen = [peer.transport, await codeOf(peer.call('reverse', 'ko')), await codeOf(peer.recv({ timeout: 20 }))];
  seen.push(await codeOf(peer.call('never', '', { timeout: 50 })), await expired);
  await listener.close();
  const client = near.client(listener.address, { waitForReady: true });
  seen.push(await codeOf(client.call('echo', '', { timeout: 50 })));
  await runtime.listen(listener.address);
  seen.push(await codeOf(client.call('echo', 'again', { timeout: 30_000 })));
  const groups = await Promise.all(
    [runtime, near].map((each, rank) => each.join({ rank, size: 2, host: '127.0.0.1', job: 'clock' })),
  );
  seen.push(String(await Promise.all(groups.map((group) => group.allreduce(1, 'sum')))));
  seen.push(await codeOf(groups[0].barrier({ timeout: 20 })));
  await Promise.allSettled([runtime.close(), near.close()]);
  return seen.join(' ');
}

const FAKES = {
  "node:test's mock": "(await import('node:test')).mock.timers.enable()",
  "sinon's and Jest's":
    "(await import('@sinonjs/fake-timers')).default.install({ now: 4e12, toNotFake: ['nextTick'] })",
  'a clock that leaps back and forth': `let leaps = 0;
    const leap = () => 2e12 + (leaps++ % 2) * 1e9;
    Date.now = leap;
    performance.now = leap`,
};

testEachMode('nothing waits for timers that were replaced before ringlane loaded, or after', async (t) => {
  const args = JSON.stringify([t.options, `${ROOT}test/support/handlers.js`]);
  const attempt = async (fake, early) => {
    const script = `${early ? fake : ''}; const ringlane = await import('ringlane'); ${early ? '' : fake};
      console.log(await (${useTheClock})(ringlane, ...${args}))`;
    const env = { RINGLANE_RENDEZVOUS_DIR: t.directory() };
    const said = await t.run([process.execPath, '--input-type=module', '-e', script], { cwd: ROOT, env });
    assert.equal(said, `${t.transport} ok ERR_TIMEOUT ERR_TIMEOUT aborted ERR_TIMEOUT again 2,2 ERR_TIMEOUT\n`, fake);
  };
  for (const [index, fake] of Object.values(FAKES).entries())
    await attempt(fake, (index % 2 === 0) === t.options.assist);
});

testEachMode(
  'a connected peer moves messages and keeps its deadlines even without nextTick, and after it is back',
  async (t) => {
    const frozen = async ({ peer, tell, heard, arg }) => {
      const clock = (await import('node:module')).createRequire(arg)('@sinonjs/fake-timers').install();
      assert.ok(process.nextTick.clock && queueMicrotask.clock);
      const exchange = async () => {
        for (const index of range(1000)) {
          await peer.send(String(index));
          assert.equal(String((await peer.recv()).data), String(index));
        }
      };
      await exchange();
      await rejects(peer.recv({ timeout: 900 }), 'ERR_TIMEOUT');
      clock.uninstall();
      await exchange();
      tell();
      await heard();
    };
    const { peer, child } = await t.pair(frozen, { options: { peerTimeout: 600 }, arg: ROOT });
    const echoing = rejects(echo({ peer }), 'ERR_PEER_LOST');
    await child.heard();
    child.kill();
    await echoing;
  },
);

test('the heap gives entries in order, whichever are removed', () => {
  const random = seeded(15);
  const heap = new Heap();
  const kept = [];
  for (const _ of range(5000)) {
    if (random() < 0.4 && kept.length > 0) heap.remove(kept.splice(Math.floor(random() * kept.length), 1)[0]);
    else heap.add(kept[kept.push({ due: Math.floor(random() * 500), index: -1 }) - 1]);
    assert.equal(heap.first?.due ?? Infinity, Math.min(...kept.map(({ due }) => due)));
  }
});

test('a timer is never early, and one that is cancelled never fires', async () => {
  const start = now();
  const fired = [];
  const cancels = [30, 10, 20, 15].map((delay) => after(delay, () => fired.push([delay, now() - start >= delay])));
  cancels[3]();
  await new Promise((resolve) => after(40, resolve));
  assert.deepEqual(
    fired,
    [10, 20, 30].map((delay) => [delay, true]),
  );
});

run();
