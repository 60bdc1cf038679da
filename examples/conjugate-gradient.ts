// Solves a sparse system A x = b by conjugate gradients, on a grid of ranks. Each rank has one block of every vector, and
// the entries of A that join the blocks of its grid column to those of its grid row. So a product with A takes an
// allgather down each column and a reduceScatter along each row, and nothing that involves all the ranks.
//   npx ringlane run -n 6 dist/examples/conjugate-gradient.js [how many times]
import { performance } from 'node:perf_hooks';
import { createRuntime } from 'ringlane';

const UNKNOWNS = 14_009;
/** Unknown i is coupled to those this far before and after it, round a circle. */
const DISTANCES = [1, 7, 61, 433, 1931, 5003];
const TOLERANCE = 1e-10;

const runtime = await createRuntime();
const world = await runtime.join();
let height = Math.floor(Math.sqrt(world.size));
while (world.size % height !== 0) height--;
const width = world.size / height;
const row = await world.split({ color: Math.floor(world.rank / width) });
const column = await world.split({ color: world.rank % width });
const block = Math.ceil(UNKNOWNS / world.size);

/** This rank's entries, as compressed sparse rows. A column index is a place in what the allgather gives. */
interface Matrix {
  starts: Int32Array;
  indices: Int32Array;
  values: Float64Array;
}

function buildMatrix(): Matrix {
  const [starts, indices, values]: number[][] = [[0], [], []];
  const add = (j: number, value: number): void => {
    const owner = Math.floor(j / block);
    if (owner % width !== row.rank) return;
    indices.push(Math.floor(owner / width) * block + (j % block));
    values.push(value);
  };
  for (let i = column.rank * width * block; starts.length <= width * block; i++) {
    if (i < UNKNOWNS) {
      add(i, 2 * DISTANCES.length + 0.001 * (1 + (i % 10)));
      for (const distance of DISTANCES) for (const j of [i + distance, i - distance + UNKNOWNS]) add(j % UNKNOWNS, -1);
    }
    starts.push(indices.length);
  }
  return { starts: Int32Array.from(starts), indices: Int32Array.from(indices), values: Float64Array.from(values) };
}

const matrix = buildMatrix();
const [x, r, p, q, gathered, partial] = [1, 1, 1, 1, height, width].map((blocks) => new Float64Array(blocks * block));
let waitedMs = 0;

async function timed<T>(communicate: () => Promise<T>): Promise<T> {
  const start = performance.now();
  const result = await communicate();
  waitedMs += performance.now() - start;
  return result;
}

// V8 compiles these loops far better over arguments than over the module's variables.
function multiply(out: Float64Array, { starts, indices, values }: Matrix, vector: Float64Array): void {
  for (let i = 0, k = 0; i < out.length; i++) {
    let sum = 0;
    for (const end = starts[i + 1]; k < end; k++) sum += values[k] * vector[indices[k]];
    out[i] = sum;
  }
}

function dot(a: Float64Array, b: Float64Array): Promise<number> {
  let sum = 0;
  for (let i = 0; i < a.length; i++) sum += a[i] * b[i];
  return sumOverRanks(sum);
}

function sumOverRanks(own: number): Promise<number> {
  return timed(() => world.allreduce(own, 'sum'));
}

/** Sets `out` to a + factor × b. */
function combine(out: Float64Array, a: Float64Array, factor: number, b: Float64Array): void {
  for (let i = 0; i < out.length; i++) out[i] = a[i] + factor * b[i];
}

/** Returns the number of iterations. */
async function solve(): Promise<number> {
  for (let i = 0, at = world.rank * block; i < block; i++, at++) p[i] = r[i] = at < UNKNOWNS ? 1 + (at % 7) : 0;
  x.fill(0);
  let iterations = 0;
  for (let rho = await dot(r, r); rho > TOLERANCE ** 2; iterations++) {
    await timed(() => column.allgather(p, { into: gathered }));
    multiply(partial, matrix, gathered);
    await timed(() => row.reduceScatter(partial, 'sum', { into: q }));
    const alpha = rho / (await dot(p, q));
    combine(x, x, alpha, p);
    combine(r, r, -alpha, q);
    const next = await dot(r, r);
    combine(p, r, next / rho, p);
    rho = next;
  }
  return iterations;
}

// The time is that of the later half of the solves, when the code has been compiled.
const solves = Number(process.argv[2] ?? 1);
let iterations = 0;
for (let done = 0; done < solves; done++) {
  if (done === solves >> 1) waitedMs = 0;
  iterations = await solve();
}
const meanMs = await world.allreduce(waitedMs / Math.ceil(solves / 2), 'avg');
const norm = Math.sqrt(await dot(x, x));
if (world.rank === 0) {
  console.log(
    `${height} x ${width} ranks, ${iterations} iterations, |x| = ${norm.toFixed(3)}, ${meanMs.toFixed(3)} ms communicating`,
  );
}
await runtime.close();
