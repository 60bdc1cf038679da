import { chmodSync, cpSync } from 'node:fs';
import { Worker } from 'node:worker_threads';
import {
  assert,
  assertPattern,
  collectGarbage,
  createRuntime,
  echo,
  internal,
  KiB,
  MiB,
  once,
  pattern,
  range,
  rejects,
  sleep,
} from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test, testEachMode } from '../support/suite.js';

const flood = async ({ peer }) => {
  peer.onMessage(() => {});
  for (let count = 0; count < 1e6; count++) await peer.send(pattern(count % 50 ? 100 : MiB));
};

test('with UCX loaded, WebAssembly traps are caught, stdout is clean, and signals do what they did', async (t) => {
  const trap = async ({ tell, heard }) => {
    // One page of memory, and a function that loads from the address that it is given.
    const code = '0061736d0100000001060160017f017f030201000503010001070501016600000a0901070020002802000b';
    const { instance } = await WebAssembly.instantiate(Buffer.from(code, 'hex'));
    assert.throws(() => instance.exports.f(1 << 20), WebAssembly.RuntimeError);
    tell();
    await heard();
  };
  for (const signal of ['SIGHUP', 'SIGINT', 'SIGTERM']) {
    const { child } = await t.pair(trap);
    await child.heard();
    child.kill(signal);
    assert.deepEqual([await child.exited, child.stdout, child.stderr], [signal, '', '']);
  }
});

testEachMode('child processes inherit none of our settings or descriptors', async (t) => {
  const spawning = async ({ arg }) => {
    const { execFileSync } = await import('node:child_process');
    const inherited = () => [['env'], ['ls', ['/proc/self/fd']]].map((command) => String(execFileSync(...command)));
    const before = inherited();
    const runtime = await createRuntime(arg);
    const listener = await runtime.listen();
    const { transport } = await runtime.connect(listener.address);
    await listener.close();
    return { transport, before, after: inherited() };
  };
  const { transport, before, after } = await t.child(spawning, { arg: t.options }).result;
  assert.deepEqual([transport, after], [t.transport, before]);
});

testEachMode('process.exit and an uncaught exception end the process in mid-traffic', async (t) => {
  for (const [how, code] of [
    ['exit', 5],
    ['throw', 1],
  ]) {
    const quit = async ({ peer, arg }) => {
      peer.send(pattern(64 * MiB)).catch(() => {});
      for (const _ of range(100)) await peer.recv();
      if (arg === 'exit') process.exit(5);
      throw new Error('on purpose');
    };
    const { peer, child } = await t.pair(quit, { arg: how });
    await rejects(flood({ peer }), 'ERR_PEER_LOST');
    assert.equal(await child.exited, code);
  }
});

const IN_WORKER = `
  const { parentPort, workerData: { address, options, how, kit } } = require('node:worker_threads');
  import(kit).then(async ({ createRuntime, pattern }) => {
    const runtime = await createRuntime(options);
    const peer = await runtime.connect(address);
    const shared = runtime.alloc(1 << 20);
    parentPort.postMessage(peer.transport);
    if (how === 'blocked') peer.recvSync({ tag: 9 });
    for (;;) await Promise.all([peer.send(shared), peer.send(pattern(99999)), peer.recv({ into: shared }), peer.recv()]);
  });`;

testEachMode(
  'a worker thread can be terminated, or its process exit, in mid-traffic and in a blocking call',
  async (t) => {
    const listener = await (await t.runtime()).listen();
    for (const how of ['busy', 'blocked']) {
      const workerData = {
        address: listener.address,
        options: t.options,
        how,
        kit: new URL('../support/kit.js', import.meta.url).href,
      };
      const worker = new Worker(IN_WORKER, { eval: true, workerData });
      const [peer, [transport]] = await Promise.all([listener.accept(), once(worker, 'message')]);
      const lost = rejects(echo({ peer }), 'ERR_PEER_LOST');
      await sleep(50);
      assert.deepEqual([transport, await worker.terminate()], [t.transport, 1]);
      await lost;

      const exit = async ({ arg: [source, workerData] }) => {
        const { Worker } = await import('node:worker_threads');
        await once(new Worker(source, { eval: true, workerData }), 'message');
        await sleep(50);
        process.exit(6);
      };
      const child = t.child(exit, { arg: [IN_WORKER, workerData] });
      await rejects(echo({ peer: await listener.accept() }), 'ERR_PEER_LOST');
      assert.equal(await child.exited, 6);
    }
  },
);

testEachMode('a progress thread that dies rejects everything with ERR_RUNTIME_FAILED', async (t) => {
  for (const blocking of [false, true]) {
    const started = once(process, 'worker');
    const { peer, runtime, listener } = await t.pair(({ heard }) => heard());
    const pending = [peer.recv(), peer.acceptStream(), listener.accept()].map((each) =>
      rejects(each, 'ERR_RUNTIME_FAILED'),
    );
    void (await started)[0].terminate();
    if (blocking) assert.throws(() => peer.recvSync(), { code: 'ERR_RUNTIME_FAILED' });
    await Promise.all(pending);
    await rejects(peer.send('x'), 'ERR_RUNTIME_FAILED', /progress thread died/);
    await rejects(runtime.listen(), 'ERR_RUNTIME_FAILED');
    await runtime.close();
  }
});

test('a progress thread starts by itself, while the application blocks or can no longer read ringlane', async (t) => {
  const app = t.directory();
  for (const path of ['package.json', 'dist/lib', 'build/Release/ringlane.node'])
    cpSync(ROOT + path, `${app}/${path}`, { recursive: true });
  chmodSync(app, 0o700);
  const options = { peerTimeout: 1000, allowUsers: [54321] };
  const listener = await (await t.runtime(options)).listen();
  const body = async ({ arg: { app, address, options } }) => {
    const runtime = await (await import(`file://${app}/dist/lib/index.mjs`)).createRuntime(options);
    process.setuid(54321);
    const peer = await runtime.connect(address);
    busy(2 * options.peerTimeout);
    await peer.send('still here');
    await peer.close();
  };
  const child = t.child(body, { arg: { app, address: listener.address, options } });
  assert.equal(String((await (await listener.accept()).recv()).data), 'still here');
  await child.succeeded();
});

test('a loop that makes runtimes and closes them keeps few descriptors', async (t) => {
  const loop = async () => {
    const { readdirSync } = await import('node:fs');
    const counts = [];
    for (const _ of range(30)) {
      await (await createRuntime()).close();
      counts.push(readdirSync('/proc/self/fd').length);
    }
    return Math.max(...counts) - counts[0];
  };
  const growth = await t.child(loop).result;
  assert.ok(growth < 60, `${growth} more`);
});

test('an exception while messages are moved fails that runtime, and stalls no other', async (t) => {
  const { Driver } = await internal('engine/driver');
  const [doomed, spared] = [await t.pair(echo), await t.pair(echo, { here: { spinMicros: 51 } })];
  const { tend } = Driver.prototype;
  t.cleanup(() => (Driver.prototype.tend = tend));
  Driver.prototype.tend = function (now) {
    if (this.sliceMs === 0.051) return tend.call(this, now);
    Driver.prototype.tend = tend;
    throw new Error('out of order');
  };
  const waiting = rejects(doomed.peer.recv({ tag: 1 }), 'ERR_RUNTIME_FAILED', /out of order/);
  for (const { peer } of [doomed, spared]) peer.trySend('still here');
  await waiting;
  assert.equal(String((await spared.peer.recv()).data), 'still here');
  assert.equal((await doomed.peer.closed).code, 'ERR_RUNTIME_FAILED');
});

testEachMode('transferring, shrinking or collecting a buffer in mid-operation harms nothing else', async (t) => {
  const { peer, runtime } = await t.pair(echo);
  const spoilers = [(memory) => structuredClone(memory, { transfer: [memory] }), (memory) => memory.resize(KiB)];
  for (const spoil of spoilers) {
    const [source, target] = range(2).map(() => new ArrayBuffer(16 * MiB, { maxByteLength: 16 * MiB }));
    const operations = [peer.send(new Uint8Array(source)), peer.recv({ into: new Uint8Array(target) })];
    for (const memory of [source, target]) spoil(memory);
    collectGarbage();
    const after = peer.send(pattern(MiB, 1));
    await Promise.all(operations.map((each) => rejects(each, 'ERR_INVALID_ARGUMENT', /transferred or resized/)));
    await after;
    assertPattern((await peer.recv()).data, MiB, 1);
  }
  const answer = peer.recv({ into: runtime.alloc(32 * MiB) });
  void peer.send(runtime.alloc(32 * MiB).fill(pattern(251, 2)));
  collectGarbage();
  assertPattern((await answer).data, 32 * MiB, 2);

  for (const text of ['one', 'two']) peer.send(text);
  const [one, two] = [await peer.recv(), await peer.recv()];
  await (async () => structuredClone(one.data, { transfer: [one.data.buffer] }))().catch(() => {});
  assert.equal(String(two.data), 'two');
});

run();
