// A rank for the launcher tests: it joins with no options, and rank 0 says what the job found.
import { createRuntime } from 'ringlane';

const group = await (await createRuntime()).join();
const [sum] = await group.allreduce(Int32Array.of(group.rank + 1), 'sum');
const transports = new Set(group.stats().links.map(({ transport }) => transport));
if (group.rank === 0) console.log(`size ${group.size}, sum ${sum}, over ${[...transports]}`);
