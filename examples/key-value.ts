// A key-value table that other processes read with `get` alone, while its owner computes and never turns its event loop.
//   node dist/examples/key-value.js
import { fork } from 'node:child_process';
import { createRuntime, type RemoteRegion } from 'ringlane';

// A slot is a version, a key, and a value. The version is odd while the owner writes the rest.
const SLOTS = 64;
const SLOT_WORDS = 128;
const [VERSION, KEY, VALUE] = [0, 1, 2];
const KEYS = 40;
const READERS = 2;
const LOOKUPS = 20_000;

const runtime = await createRuntime();

/** Where a key may be, in words. It is in the first of these that is not another key's. Key 0 marks a free slot. */
function* placesOf(key: bigint): Generator<number> {
  for (let probe = 0; probe < SLOTS; probe++) yield ((Number((key * 2654435761n) >> 8n) + probe) % SLOTS) * SLOT_WORDS;
}

function store(table: BigUint64Array, key: bigint, value: bigint): void {
  for (const at of placesOf(key)) {
    if (table[at + KEY] !== key && table[at + KEY] !== 0n) continue;
    Atomics.add(table, at + VERSION, 1n);
    table[at + KEY] = key;
    table.fill(value, at + VALUE, at + SLOT_WORDS);
    Atomics.add(table, at + VERSION, 1n);
    return;
  }
  throw new Error('the table is full');
}

let retries = 0;

/** A get reads its bytes in no fixed order, so the version has a get of its own before, and another after. */
async function readSlot(table: RemoteRegion, at: number): Promise<BigUint64Array> {
  for (; ; retries++) {
    const [before] = await table.get(8 * at, new BigUint64Array(1));
    if (before % 2n === 1n) continue;
    const slot = await table.get(8 * at, new BigUint64Array(SLOT_WORDS));
    const [after] = await table.get(8 * at, new BigUint64Array(1));
    if (after === before) return slot;
  }
}

async function lookUp(table: RemoteRegion, key: bigint): Promise<BigUint64Array | undefined> {
  for (const at of placesOf(key)) {
    const slot = await readSlot(table, at);
    if (slot[KEY] === key) return slot.subarray(VALUE);
    if (slot[KEY] === 0n) break;
  }
  return undefined;
}

async function read(address: string): Promise<void> {
  const peer = await runtime.connect(address);
  const table = await peer.attach((await peer.recv()).data);
  const finished = await peer.attach((await peer.recv()).data);
  const generations = new Set<bigint>();
  let whole = 0;
  for (let i = 0; i < LOOKUPS; i++) {
    const value = await lookUp(table, BigInt(1 + (i % KEYS)));
    // The owner fills each value with one number, so a torn read would show.
    if (value?.every((word) => word === value[0])) whole++;
    if (value) generations.add(value[0]);
  }
  console.log(
    `${whole} of ${LOOKUPS} values whole over ${peer.transport}, from ${generations.size} generations, with ${retries} retries`,
  );
  await finished.fetchAdd(0, 1n);
}

async function own(): Promise<void> {
  const table = new BigUint64Array(runtime.alloc(8 * SLOTS * SLOT_WORDS).buffer);
  const finished = new BigUint64Array(runtime.alloc(8).buffer);
  const compute = (generation: bigint): void => {
    for (let key = 1n; key <= KEYS; key++) store(table, key, generation);
  };
  compute(0n);
  const regions = [runtime.expose(table), runtime.expose(finished, { writable: true })];
  const listener = await runtime.listen();
  const peers = Array.from({ length: READERS }, () => {
    fork(process.argv[1], [listener.address]);
    return listener.accept();
  });
  for (const peer of await Promise.all(peers)) for (const { key } of regions) await peer.send(key);

  const deadline = Date.now() + 120_000;
  for (let generation = 1n; Atomics.load(finished, 0) < READERS; generation++) {
    compute(generation);
    // Stands for the rest of the computation.
    Atomics.wait(new Int32Array(finished.buffer), 1, 0, 0.05);
    if (Date.now() > deadline) throw new Error('the readers did not finish');
  }
  await Promise.all(regions.map((region) => region.close()));
  // A reader may still be waiting for the answer to its last access.
  for (const peer of await Promise.all(peers)) await peer.closed;
}

await (process.argv[2] ? read(process.argv[2]) : own());
await runtime.close();
