// Checks of remote memory that hold on every transport.
import { assert, assertPattern, holdUntilInput, pattern, range, rejects } from './kit.js';

/** A child that exposes the pattern on request. With `block`, it then runs no JavaScript until it is released. */
export function own({ runtime, peer }) {
  let memory, region;
  runtime.handle('expose', (request) => {
    const { size, writable, block } = JSON.parse(request);
    memory = runtime.alloc(size);
    pattern(size).copy(memory);
    region = runtime.expose(memory, { writable });
    if (!block) return region.key;
    peer.sendSync(region.key, { tag: 99 });
    holdUntilInput();
  });
  runtime.handle('read', (bounds) => memory.subarray(...JSON.parse(bounds)));
  // The answer does not wait for the close.
  runtime.handle('close', () => void region.close());
}

export async function attachNext(peer, request) {
  const call = peer.call('expose', JSON.stringify(request));
  // An owner that blocks may be killed before it answers.
  call.catch(() => {});
  return peer.attach(request.block ? (await peer.recv({ tag: 99 })).data : await call);
}

/** The region must be writable, and still hold the pattern. */
export async function checkTransfers(runtime, remote, sizes) {
  assertPattern(await remote.get(0, Buffer.alloc(1000)), 1000);
  const kinds = [(size) => Buffer.alloc(size), (size) => runtime.alloc(size + 1).subarray(1)];
  for (const [index, size] of sizes.entries()) {
    for (const [turn, offset] of [16, remote.byteLength - size].entries()) {
      const [data, into] = [kinds[turn](size), kinds[1 - turn](size)];
      pattern(size, 2 * index + turn).copy(data);
      const before = await remote.get(offset - 1, new Uint8Array(1));
      await remote.put(offset, data);
      assertPattern(await remote.get(offset, into), size, 2 * index + turn);
      assert.deepEqual(await remote.get(offset - 1, new Uint8Array(1)), before);
    }
  }
  await Promise.all(range(100).map((i) => remote.put(8 * i, Float64Array.of(i))));
  assert.deepEqual([...(await remote.get(0, new Float64Array(100)))], range(100));
}

export async function checkAtomics(remote) {
  const last = remote.byteLength - 8;
  const top = 2n ** 64n - 1n;
  await remote.put(last, BigUint64Array.of(40n));
  const steps = [
    [() => remote.fetchAdd(last, 2n), 40n],
    [() => remote.compareSwap(last, 41n, 7n), 42n],
    [() => remote.compareSwap(last, 42n, 0x0102030405060708n), 42n],
    [() => remote.fetchAdd(last, -0x0102030405060709n), 0x0102030405060708n],
    [() => remote.compareSwap(last, -1n, top), top],
    [() => remote.fetchAdd(last, 6n), top],
  ];
  for (const [step, old] of steps) assert.equal(await step(), old);
  assert.deepEqual([...(await remote.get(last, new BigUint64Array(1)))], [5n]);
}

/** The peer must be running `own`. */
export async function checkRefusals(runtime, peer) {
  const word = Buffer.alloc(8);
  const readOnly = await attachNext(peer, { size: 64 });
  for (const write of [readOnly.put(0, word), readOnly.fetchAdd(0, 0n), readOnly.compareSwap(0, 0n, 1n)])
    await rejects(write, 'ERR_READ_ONLY', /writable: true/);

  const key = await peer.call('expose', '{ "size": 60, "writable": true }');
  const remote = await peer.attach(key);
  const damaged = Buffer.from(key);
  damaged[20] ^= 1;
  const foreign = runtime.expose(runtime.alloc(8));
  for (const [attempt, code, message] of [
    [() => remote.get(53, word), 'ERR_OUT_OF_BOUNDS', /get of 8 bytes at offset 53 .* has 60/],
    [() => remote.put(2 ** 32, word), 'ERR_OUT_OF_BOUNDS'],
    [() => remote.get(61, Buffer.alloc(0)), 'ERR_OUT_OF_BOUNDS'],
    [() => remote.fetchAdd(56, 1n), 'ERR_OUT_OF_BOUNDS'],
    [() => remote.fetchAdd(4, 1n), 'ERR_INVALID_ARGUMENT', /multiple of 8/],
    [() => remote.fetchAdd(0, 1), 'ERR_INVALID_ARGUMENT', /bigint/],
    [() => remote.compareSwap(0, 2n ** 64n, 0n), 'ERR_INVALID_ARGUMENT', /expected must be/],
    ...[-1, 0.5, Number.NaN, '0', 0n].map((at) => [() => remote.get(at, word), 'ERR_INVALID_ARGUMENT', /offset/]),
    [() => remote.get(0, 8), 'ERR_INVALID_ARGUMENT', /into/],
    [() => remote.get(0, word, { timeOut: 1 }), 'ERR_INVALID_ARGUMENT', /timeOut/],
    [() => peer.attach(key.subarray(1)), 'ERR_INVALID_KEY', /31 bytes/],
    [() => peer.attach(damaged), 'ERR_INVALID_KEY', /checksum/],
    [() => peer.attach(foreign.key), 'ERR_INVALID_KEY', /another runtime's/],
    [() => peer.attach(), 'ERR_INVALID_ARGUMENT', /key/],
  ])
    await rejects(attempt(), code, message);
  await foreign.close();
  assertPattern(await remote.get(0, Buffer.alloc(60)), 60);

  await peer.call('close');
  for (const attempt of [
    () => remote.get(0, word),
    () => remote.put(0, word),
    () => remote.fetchAdd(0, 1n),
    () => peer.attach(key),
  ])
    await rejects(attempt(), 'ERR_REGION_CLOSED');
  assertPattern(await peer.call('read', '[]'), 60);
  assertPattern(await readOnly.get(0, Buffer.alloc(64)), 64);
}
