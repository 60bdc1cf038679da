// One rank of a job. bench/mpi.c does the same with Open MPI.
import { performance } from 'node:perf_hooks';
import { createRuntime } from 'ringlane';

const group = await (await createRuntime()).join();

/** Batches double until one takes half a second, so the earlier ones are the warm-up. */
async function meanMicros(operation: () => Promise<unknown>): Promise<number> {
  for (let count = 16; ; count *= 2) {
    await group.barrier();
    const start = performance.now();
    for (let i = 0; i < count; i++) await operation();
    const [elapsed] = await group.allreduce(Float64Array.of(performance.now() - start), 'max');
    if (elapsed > 500) return (elapsed * 1000) / count;
  }
}

const array = new Float64Array(1 << 17).fill(group.rank + 1);
const options = { into: new Float64Array(array.length) };
const part = Buffer.alloc(1024, group.rank);
let sample: Record<string, number> = {};
// All the ranks compile the same code on the same few cores, so more ranks need more passes to warm up.
for (let pass = 0; pass <= group.size / 4 + 1; pass++) {
  sample = {
    barrier: await meanMicros(() => group.barrier()),
    allgather: await meanMicros(() => group.allgather(part)),
    allreduce: await meanMicros(() => group.allreduce(array, 'sum', options)),
  };
}
const gathered = await group.allgather(part);
if (
  options.into.some((sum) => sum !== (group.size * (group.size + 1)) / 2) ||
  gathered.some((each, rank) => each[1023] !== rank)
) {
  throw new Error('a collective gave a wrong result');
}
if (group.rank === 0) console.log(JSON.stringify(sample));
