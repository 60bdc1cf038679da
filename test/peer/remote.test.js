import { readFileSync } from 'node:fs';
import { Worker } from 'node:worker_threads';
import {
  assert,
  assertPattern,
  collectGarbage,
  fileBehind,
  holdUntilInput,
  isPending,
  KiB,
  MiB,
  once,
  pattern,
  range,
  rejects,
  sleep,
  until,
} from '../support/kit.js';
import { attachNext, checkAtomics, checkRefusals, checkTransfers, own } from '../support/remote.js';
import { run, test, testEachMode, testEachTransport } from '../support/suite.js';

testEachMode("gets, puts and atomics work while the owner's JavaScript is blocked", async (t) => {
  const { runtime, peer, child } = await t.pair(own);
  const remote = await attachNext(peer, { size: 12 * MiB, writable: true, block: true });
  await checkTransfers(runtime, remote, [0, 1, 7, 8, 9, 4 * KiB, 64 * KiB + 1, MiB + 3, 9 * MiB]);
  await checkAtomics(remote);
  await remote.put(5, 'seen');
  child.release();
  assert.equal(String(await peer.call('read', '[5, 9]')), 'seen');
});

testEachMode('each mistake is a named error, which leaves the connection up', async (t) => {
  const { runtime, peer } = await t.pair(own);
  await checkRefusals(runtime, peer);
});

testEachTransport('atomics from several processes, on two threads of the owner, lose no count', async (t) => {
  const runtime = await t.runtime({ threads: 2 });
  const listener = await runtime.listen();
  const words = new BigUint64Array(runtime.alloc(16).buffer);
  const { key } = runtime.expose(words, { writable: true });
  const count = async ({ peer }) => {
    const remote = await peer.attach((await peer.recv()).data);
    const tickets = await Promise.all(range(200).map(() => remote.fetchAdd(0, 1n)));
    for (let won = 0, guess = 0n; won < 50; ) {
      const old = await remote.compareSwap(8, guess, guess + 1n);
      if (old === guess) won++;
      guess = old === guess ? guess + 1n : old;
    }
    return tickets;
  };
  const visitors = [];
  for (const _ of range(3)) visitors.push(await t.visitor(listener, count));
  for (const { peer } of visitors) await peer.send(key);
  const tickets = (await Promise.all(visitors.map(({ child }) => child.result))).flat();
  assert.deepEqual([new Set(tickets).size, ...words], [600, 600n, 150n]);
});

testEachMode('once a region is closed nothing more is written, even by a peer that is busy or blocked', async (t) => {
  const hammer = async ({ peer, tell }) => {
    const [first, second] = [await peer.attach((await peer.recv()).data), await peer.attach((await peer.recv()).data)];
    const put = async (seed) => {
      for (;;) await first.put(0, pattern(300 * KiB, seed));
    };
    const outcomes = await Promise.allSettled(range(4).map(put));
    tell(outcomes.map(({ reason }) => reason.code));
    await peer.send('');
    holdUntilInput();
    await rejects(second.fetchAdd(0, 1n), 'ERR_REGION_CLOSED');
  };
  const { runtime, peer, child } = await t.pair(hammer);
  const memory = runtime.alloc(300 * KiB);
  const regions = range(2).map(() => runtime.expose(memory, { writable: true }));
  for (const { key } of regions) await peer.send(key);
  await until(() => memory[1] !== 0);
  await regions[0].close();
  memory.fill(0);
  assert.deepEqual(await child.heard(), Array(4).fill('ERR_REGION_CLOSED'));
  await peer.recv();
  assert.equal(runtime.stats().regions, 1);
  await regions[1].close();
  child.release();
  await child.result;
  assert.deepEqual([memory.some(Boolean), runtime.stats().regions], [false, 0]);
});

testEachMode('a killed owner fails the gets that are under way, and later ones', async (t) => {
  const { runtime, peer, child } = await t.pair(own);
  const remote = await attachNext(peer, { size: 4 * MiB });
  const read = async (into) => {
    for (;;) assertPattern(await remote.get(0, into), 4 * MiB);
  };
  const reads = [runtime.alloc(4 * MiB), Buffer.alloc(4 * MiB)].map((into) => rejects(read(into), 'ERR_PEER_LOST'));
  await sleep(20);
  child.kill();
  await Promise.all(reads);
  await rejects(remote.get(0, Buffer.alloc(8)), 'ERR_PEER_LOST');
  await remote.close();
});

testEachTransport("a killed peer does not hold up a region's close", async (t) => {
  const visit = async ({ peer, tell, heard }) => {
    await peer.attach((await peer.recv()).data);
    tell();
    await heard();
  };
  const { runtime, peer, child } = await t.pair(visit);
  const region = runtime.expose(runtime.alloc(8), { writable: true });
  await peer.send(region.key);
  await child.heard();
  await child.stop();
  const closing = region.close();
  // Requests need no waiting for.
  assert.equal(await isPending(closing, 300), t.sharesMemory || peer.info().oneSided);
  child.kill();
  await closing;
});

testEachTransport('a close waits for the accesses under way', async (t) => {
  const { peer } = await t.pair(own);
  const [first, second] = [await attachNext(peer, { size: 9 * MiB }), await attachNext(peer, { size: 9 * MiB })];
  const intos = range(2).map(() => Buffer.alloc(9 * MiB));
  const reading = first.get(0, intos[0]);
  await first.close();
  assertPattern(intos[0], 9 * MiB);
  assert.equal(await reading, intos[0]);
  await rejects(first.get(0, Buffer.alloc(1)), 'ERR_CLOSED', /closed here/);
  await Promise.all([second.get(0, intos[1]), peer.close()]);
  assertPattern(intos[1], 9 * MiB);
  await rejects(second.get(0, Buffer.alloc(1)), 'ERR_CLOSED');
});

test('signal and timeout end an access to an owner that is stopped, and its memory is then left alone', async (t) => {
  const { runtime, peer, child } = await t.pair(own, { options: { transport: 'tcp' }, transport: 'tcp' });
  const key = await peer.call('expose', JSON.stringify({ size: 8 * MiB, writable: true }));
  const remote = await peer.attach(key);
  await child.stop();
  const [into, moved] = [runtime.alloc(8 * MiB), new Uint8Array(100)];
  const signal = AbortSignal.timeout(30);
  const transferred = rejects(remote.get(0, moved), 'ERR_INVALID_ARGUMENT', /into was transferred/);
  structuredClone(moved.buffer, { transfer: [moved.buffer] });
  await Promise.all([
    assert.rejects(remote.get(0, into, { signal }), (error) => error === signal.reason),
    rejects(remote.get(0, into, { timeout: 30 }), 'ERR_TIMEOUT', /get took over 30 ms/),
    rejects(remote.fetchAdd(0, 0n, { timeout: 30 }), 'ERR_TIMEOUT', /fetchAdd/),
    rejects(peer.attach(key, { timeout: 30 }), 'ERR_TIMEOUT', /attach/),
  ]);
  child.kill('SIGCONT');
  await transferred;
  assertPattern(await remote.get(0, Buffer.alloc(MiB)), MiB);
  assert.equal(into.some(Boolean), false);
});

test('on one host an access needs nothing of the owner, and a loop of them starves no timer', async (t) => {
  const { peer, child } = await t.pair(own);
  const remote = await attachNext(peer, { size: 40 * MiB, writable: true });
  await child.stop();
  let fired = false;
  setTimeout(() => (fired = true), 5);
  while (!fired) await remote.fetchAdd(0, 0n);
  const [into, controller] = [Buffer.alloc(40 * MiB), new AbortController()];
  setImmediate(() => controller.abort());
  await assert.rejects(remote.get(0, into, { signal: controller.signal }), { name: 'AbortError' });
  assertPattern(await remote.get(0, into), 40 * MiB);
});

test("where its memory cannot be shared, the owner's engine serves a peer on its host", async (t) => {
  const { runtime, peer } = await t.pair(own, { prefix: ['prlimit', `--fsize=${80 * MiB}`] });
  const remote = await attachNext(peer, { size: 81 * MiB, writable: true });
  assert.doesNotMatch(readFileSync('/proc/self/maps', 'utf8'), /r--s.*memfd:ringlane/);
  await checkTransfers(runtime, remote, [8, 300 * KiB]);
  await checkAtomics(remote);
});

test('only memory from alloc() can be exposed, and of a part of it only that part is reached', async (t) => {
  const runtime = await t.runtime();
  const peer = await runtime.connect((await runtime.listen()).address);
  const loan = await (await (await t.runtime({ transport: 'tcp' })).connect((await runtime.listen()).address)).loan(8);
  const memory = runtime.alloc(3 * 4096).fill(1);
  for (const [given, options, message] of [
    [Buffer.alloc(8), undefined, /from alloc\(\)/],
    [new Uint8Array(new SharedArrayBuffer(8)), undefined, /from alloc\(\)/],
    [loan.data, undefined, /from alloc\(\)/],
    ['text', undefined, /must be a Buffer/],
    [memory.subarray(4), undefined, /multiple of 8/],
    [memory, { writeable: true }, /unknown option 'writeable'/],
    [memory, { writable: 1 }, /true or false/],
  ])
    assert.throws(() => runtime.expose(given, options), { code: 'ERR_INVALID_ARGUMENT', message });
  loan.release();
  const part = await peer.attach(runtime.expose(memory.subarray(4088, 4109), { writable: true }).key);
  await part.put(0, Buffer.alloc(part.byteLength));
  assert.deepEqual([memory.indexOf(0), memory.lastIndexOf(0), part.writable], [4088, 4108, true]);
  const empty = await peer.attach(runtime.expose(runtime.alloc(0)).key);
  await rejects(empty.get(0, Buffer.alloc(1)), 'ERR_OUT_OF_BOUNDS');
  const region = runtime.expose(memory);
  runtime.destroy();
  await region.close();
  assert.throws(() => runtime.expose(memory), { code: 'ERR_CLOSED' });
});

test('a peer may attach 4096 regions, and one more when it has closed one', async (t) => {
  const { peer } = await t.pair(own);
  const key = await peer.call('expose', '{ "size": 8 }');
  const remotes = await Promise.all(range(4096).map(() => peer.attach(key)));
  await rejects(peer.attach(key), 'ERR_INVALID_ARGUMENT', /4096 .* limit/);
  await remotes[0].close();
  assertPattern(await (await peer.attach(key)).get(0, Buffer.alloc(8)), 8);
});

test('an open region with an open peer keeps the process alive, until it is closed', async (t) => {
  const serve = async ({ runtime, peer }) => {
    const region = runtime.expose(runtime.alloc(8).fill(7));
    process.once('SIGUSR2', () => region.close());
    await peer.send(region.key);
  };
  const { peer, child } = await t.pair(serve);
  const remote = await peer.attach((await peer.recv()).data);
  assert.ok(await isPending(child.exited, 300));
  assert.equal((await remote.get(7, Buffer.alloc(1)))[0], 7);
  child.kill('SIGUSR2');
  assert.deepEqual([await child.exited, await peer.closed], [0, undefined]);
});

test('alloc() gives a whole SharedArrayBuffer, which lasts while any thread has it, and is then freed', async (t) => {
  const runtime = await t.runtime();
  const mapped = () => readFileSync('/proc/self/maps', 'utf8').split('memfd:ringlane').length - 1;
  let memory = runtime.alloc(5001);
  assert.deepEqual(
    [memory.buffer instanceof SharedArrayBuffer, memory.byteOffset, memory.buffer.byteLength, memory.some(Boolean)],
    [true, 0, 5001, false],
  );
  assert.notEqual(fileBehind(memory), '');
  const source = `const { parentPort, workerData } = require('node:worker_threads');
    parentPort.once('message', () => parentPort.postMessage(new Uint8Array(workerData)[5000]));`;
  const worker = new Worker(source, { eval: true, workerData: memory.fill(9).buffer });
  memory = undefined;
  collectGarbage();
  worker.postMessage('');
  assert.deepEqual(await once(worker, 'message'), [9]);

  // More than the kernel has mappings for, and far more memory than is ever resident.
  const many = range(70_000).map(() => runtime.alloc(1));
  assert.ok(mapped() < 5000, `${many.length} allocations took ${mapped()} mappings`);
  const before = process.memoryUsage.rss();
  for (const _ of range(100)) {
    runtime.alloc(16 * MiB).fill(1);
    await sleep(1);
    assert.ok(process.memoryUsage.rss() - before < 800 * MiB);
  }
});

run();
