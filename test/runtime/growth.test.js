// Ending or handling ten times as many things runs about ten times as much code. V8 counts it, so no clock is involved.
import { assert, internal, KiB, range, until } from '../support/kit.js';
import { run, test } from '../support/suite.js';

/** Each prepares `count` things, and returns the function whose work is counted. */
const CASES = {
  'aborting calls': async ({ runtime, peer, count }) => {
    runtime.handle('never', () => new Promise(() => {}));
    const controllers = range(count).map(() => new AbortController());
    const calls = controllers.map(({ signal }) => peer.call('never', Buffer.alloc(4 * KiB), { signal }));
    return () =>
      Promise.allSettled(
        calls,
        controllers.reverse().map((controller) => controller.abort('no')),
      );
  },
  'calling as many methods': async ({ runtime, peer, count }) => {
    for (const name of range(2 * count)) runtime.handle(String(name), () => {});
    return () => Promise.all(range(2 * count).map((name) => peer.call(String(name))));
  },
  'losing streaming calls': async ({ runtime, peer, far, count }) => {
    runtime.handle('rows', function* () {
      for (;;) yield Buffer.alloc(8 * KiB);
    });
    const streams = range(count).map(() => peer.callStream('rows'));
    await Promise.all(streams.map((items) => items.next()));
    return async () => {
      peer.destroy();
      await Promise.allSettled(streams.map((items) => items.forEach(() => {})));
      await until(() => far.stats().callsRunning === 0);
    };
  },
  "pulling handlers' tags past a full window": async ({ peer, far, count }) => {
    await far.send(Buffer.alloc(100 * KiB), { tag: count });
    await far.flush();
    far.send('waits ahead of them all', { tag: count }).catch(Boolean);
    return async () => {
      const handled = range(count).map((tag) => new Promise((resolve) => peer.onMessage(resolve, { tag })));
      for (const tag of range(count)) far.send('', { tag }).catch(Boolean);
      await Promise.all(handled);
    };
  },
  'flushing after each write': async ({ peer, far, count }) => {
    const stream = peer.openStream().on('error', Boolean);
    (await far.acceptStream()).on('error', Boolean).resume();
    return () => Promise.all(range(count).map(() => peer.flush(void stream.write('x'))));
  },
};

/** Returns how many blocks of ringlane's ran for each count, but for those that poll, whose number follows the time. */
const countBlocks = async ({ arg: { source, counts } }) => {
  const session = new (await import('node:inspector/promises')).Session();
  session.connect();
  await session.post('Profiler.enable');
  await session.post('Profiler.startPreciseCoverage', { callCount: true, detailed: true });
  await internal('index');
  const blocks = [];
  for (const count of counts) {
    const runtime = await createRuntime({ window: '64KiB' });
    const listener = await runtime.listen();
    const [peer, far] = await Promise.all([runtime.connect(listener.address), listener.accept()]);
    assert.equal(peer.transport, 'shm');
    const act = await new Function(`return ${source}`)()({ runtime, peer, far, count });
    await session.post('Profiler.takePreciseCoverage');
    await act();
    const { result } = await session.post('Profiler.takePreciseCoverage');
    const scripts = result.filter(({ url }) => /dist\/src\/(?!driver|ring|time|transport)/.test(url));
    const ranges = scripts.flatMap(({ functions }) => functions.flatMap((each) => each.ranges));
    blocks.push(ranges.reduce((sum, range) => sum + range.count, 0));
    runtime.destroy();
  }
  return blocks;
};

for (const [name, prepare] of Object.entries(CASES)) {
  test(`${name} costs in proportion`, async (t) => {
    const [few, many] = await t.child(countBlocks, { arg: { source: String(prepare), counts: [300, 3000] } }).result;
    assert.ok(few > 300 && many < 20 * few, `${few} blocks ran for 300, and ${many} for 3000`);
  });
}

run();
