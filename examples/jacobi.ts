// Heat in a square plate whose top edge is hot, by Jacobi iteration. Each rank has a band of rows, and trades its
// first and last with its neighbours at every step. The answer has the same bits for any number of ranks.
//   npx ringlane run -n 4 dist/examples/jacobi.js
import { createHash } from 'node:crypto';
import { createRuntime } from 'ringlane';

const SIDE = 64;
const TOLERANCE = 1e-2;

const runtime = await createRuntime();
const group = await runtime.join();
const { rank, size } = group;
if (size > SIDE) throw new Error(`${SIDE} rows cannot be shared among ${size} ranks`);

// Rows 0 and `rows + 1` are the neighbours' edges, or the plate's.
const rows = Math.floor((SIDE * (rank + 1)) / size) - Math.floor((SIDE * rank) / size);
let [grid, next] = [0, 1].map(() => new Float64Array((rows + 2) * SIDE).fill(100, 0, rank === 0 ? SIDE : 0));

function row(index: number): Float64Array {
  return grid.subarray(index * SIDE, (index + 1) * SIDE);
}

function trade(other: number, own: number, halo: number): Promise<unknown>[] {
  if (other < 0 || other === size) return [];
  return [group.recv({ from: other, into: row(halo) }), group.send(other, row(own))];
}

/** Returns the largest change. */
function relax(): number {
  let change = 0;
  for (let y = 1; y <= rows; y++) {
    for (let at = y * SIDE + 1; at < (y + 1) * SIDE - 1; at++) {
      next[at] = (grid[at - 1] + grid[at + 1] + grid[at - SIDE] + grid[at + SIDE]) / 4;
      change = Math.max(change, Math.abs(next[at] - grid[at]));
    }
  }
  [grid, next] = [next, grid];
  return change;
}

let steps = 0;
for (let change = Infinity; change > TOLERANCE; steps++) {
  await Promise.all([...trade(rank - 1, 1, 0), ...trade(rank + 1, rows, rows + 1)]);
  [change] = await group.allreduce(Float64Array.of(relax()), 'max');
}

const bands = await group.gather(grid.subarray(SIDE, (rows + 1) * SIDE));
if (bands) {
  const plate = Buffer.concat(bands);
  const centre = plate.readDoubleLE(8 * (SIDE + 1) * (SIDE / 2));
  console.log(
    `${steps} steps, centre ${centre.toFixed(3)}, SHA-256 ${createHash('sha256').update(plate).digest('hex')}`,
  );
}
await runtime.close();
