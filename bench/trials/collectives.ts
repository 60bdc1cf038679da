// One rank of a job. bench/mpi.c does the same with Open MPI.
import { performance } from 'node:perf_hooks';
import { createRuntime } from 'ringlane';
import { checkTransport } from './trial.js';

const group = await (await createRuntime()).join();

/** Batches double until one takes half a second, so the earlier ones are the warm-up. */
async function meanMicros(operation: () => Promise<unknown>): Promise<number> {
  for (let count = 16; ; count *= 2) {
    await group.barrier();
    const start = performance.now();
    for (let i = 0; i < count; i++) await operation();
    const elapsed = await group.allreduce(performance.now() - start, 'max');
    if (elapsed > 500) return (elapsed * 1000) / count;
  }
}

async function coldMicros(count: number, operation: () => Promise<unknown>): Promise<number> {
  const start = performance.now();
  for (let i = 0; i < count; i++) await operation();
  return ((performance.now() - start) * 1000) / count;
}

const { rank, size } = group;
const array = new Float64Array(1 << 17).fill(rank + 1);
const part = Buffer.alloc(1024, rank);
const parts = Array.from({ length: size }, () => Buffer.alloc(1 << 16, rank));
// Like the C program, it names the memory for each result.
const sums = { into: new Float64Array(array.length) };
const gathered = { into: Buffer.alloc(size * part.length) };
const turned = { into: Buffer.alloc(size << 16) };
const spread = { into: Buffer.alloc(1 << 20, rank + 1) };
await group.barrier();
const cold = {
  coldBarrier: await coldMicros(12_000, () => group.barrier()),
  coldAllgather: await coldMicros(4000, () => group.allgather(part, gathered)),
  coldAllreduce: await coldMicros(240, () => group.allreduce(array, 'sum', sums)),
};
let sample: Record<string, number> = {};
// All the ranks compile the same code on the same few cores, so more ranks need more passes to warm up.
for (let pass = 0; pass <= size / 8 + 1; pass++) {
  sample = {
    barrier: await meanMicros(() => group.barrier()),
    allgather: await meanMicros(() => group.allgather(part, gathered)),
    allreduce: await meanMicros(() => group.allreduce(array, 'sum', sums)),
    scalar: await meanMicros(() => group.allreduce(rank, 'sum')),
    broadcast: await meanMicros(() => group.broadcast(spread.into, spread)),
    alltoall: await meanMicros(() => group.alltoall(parts, turned)),
  };
}
if (
  sums.into.some((sum) => sum !== (size * (size + 1)) / 2) ||
  gathered.into.some((byte, at) => byte !== at >> 10) ||
  turned.into.some((byte, at) => byte !== at >> 16) ||
  spread.into.some((byte) => byte !== 1)
) {
  throw new Error('a collective gave a wrong result');
}
for (const link of group.stats().links) checkTransport(link);
if (group.rank === 0) console.log(JSON.stringify({ ...cold, ...sample }));
