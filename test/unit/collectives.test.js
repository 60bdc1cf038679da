import fc from 'fast-check';
import { allgather, alltoall, barrier, broadcast, gather, scatter } from '../../dist/src/group/collective/movement.js';
import { readOperands } from '../../dist/src/group/collective/operands.js';
import { allreduce, reduce } from '../../dist/src/group/collective/reduction.js';
import { branchOf } from '../../dist/src/group/collective/tree.js';
import { Route } from '../../dist/src/group/router/route.js';
import { assert, KiB, MiB, pattern, range, rejects } from '../support/kit.js';
import { Simulation } from '../support/simulation.js';
import { run, test } from '../support/suite.js';

function* reduced(place, array, algorithm, root) {
  const operands = readOperands(array, 'sum', undefined, algorithm);
  const output = operands.output();
  if (root === undefined) yield* allreduce(place, operands, output.bytes);
  else yield* reduce(place, operands, place.rank === root ? output.bytes : undefined, root);
  return root === undefined || place.rank === root ? output.array : undefined;
}

test('every collective is right under delay, duplication and early arrival', async () => {
  const scenario = fc.record({
    size: fc.constantFrom(1, 2, 3, 5, 8, 17),
    width: fc.constantFrom(2, 3, 16, 99),
    algorithm: fc.constantFrom('auto', 'tree', 'ring'),
    lengths: fc.array(fc.constantFrom(0, 1, 13, 5000, 32 * KiB + 1, 300 * KiB), { minLength: 1, maxLength: 4 }),
    seed: fc.nat(),
  });
  const property = fc.asyncProperty(scenario, async ({ size, width, algorithm, lengths, seed }) => {
    const root = seed % size;
    const parts = range(size).map((rank) => pattern(lengths[rank % lengths.length], rank));
    const pair = (from, to) => pattern((from * to) % 3 ? 9 : 0, 50 * from + to);
    const count = lengths[0] >> 2;
    const array = (factor) => Int32Array.from({ length: count }, (_, index) => factor * index);
    const results = await new Simulation({ size, width, seed, duplicates: 0.2 }).run((place) =>
      [
        barrier(place),
        allgather(place, parts[place.rank], algorithm),
        broadcast(place, place.rank === root ? parts[0] : undefined, root, algorithm),
        gather(place, parts[place.rank], root),
        scatter(place, place.rank === root ? parts : undefined, root),
        alltoall(
          place,
          range(size).map((to) => pair(place.rank, to)),
        ),
        reduced(place, array(place.rank + 1), algorithm),
        reduced(place, array(place.rank + 1), algorithm, root),
      ].map((program, index) => [`call ${index}`, program]),
    );
    const sums = array((size * (size + 1)) / 2);
    for (const [rank, got] of results.entries()) {
      const atRoot = (value) => (rank === root ? value : undefined);
      const column = range(size).map((from) => pair(from, rank));
      assert.deepEqual(got, [undefined, parts, parts[0], atRoot(parts), parts[rank], column, sums, atRoot(sums)]);
    }
  });
  await fc.assert(property, { seed: 6, numRuns: 120 });
});

test('collective numbers may wrap', async () => {
  const simulation = new Simulation({ size: 3, width: 2 });
  const results = await simulation.run((place) =>
    range(2500).map((index) => ['sum', reduced(place, Int32Array.of(index), 'auto')]),
  );
  assert.deepEqual(
    results[2].map(([sum]) => sum),
    range(2500).map((index) => 3 * index),
  );
});

test('a tree reaches each rank once, within its width', () => {
  const property = fc.property(
    fc.integer({ min: 1, max: 300 }),
    fc.integer({ min: 1, max: 20 }),
    fc.nat(),
    (size, width, n) => {
      const branches = range(size).map((rank) => branchOf({ rank, size }, width, n % size));
      const visit = (rank, parent) => {
        assert.equal(branches[rank].parent, parent);
        assert.ok(branches[rank].children.length <= width);
        return [rank, ...branches[rank].children.flatMap((child) => visit(child, rank))];
      };
      assert.deepEqual(
        visit(n % size, undefined),
        range(size).map((index) => (index + n) % size),
      );
    },
  );
  fc.assert(property, { seed: 7, numRuns: 200 });
});

test('ranks that disagree get a mismatch, and a message from an unexpected rank is refused', async () => {
  const calls = (place) => [[place.rank === 6 ? 'other' : 'barrier', barrier(place)]];
  const error = await rejects(new Simulation({ size: 8, width: 2 }).run(calls), 'ERR_COLLECTIVE_MISMATCH', /other/);
  assert.ok(error.ranks.includes(6));
  const simulation = new Simulation({ size: 8, width: 2 });
  simulation.ranks[0].receive(7, 0, 'barrier', Buffer.alloc(0), () => {});
  await rejects(
    simulation.run((place) => [['barrier', barrier(place)]]),
    'ERR_PROTOCOL',
    /rank 7/,
  );
});

test('at 4,096 ranks a fence takes two messages a rank, and rank 0 handles only its children', async () => {
  for (const [width, atRoot] of [
    [2, 4],
    [16, 32],
    [4096, 8190],
  ]) {
    const simulation = new Simulation({ size: 4096, width });
    const results = await simulation.run((place) => [['sum', reduced(place, Float64Array.of(place.rank), 'auto')]]);
    assert.ok(results.every(([[sum]]) => sum === 4095 * 2048));
    assert.deepEqual([simulation.messages, simulation.load[0]], [8190, { messages: atRoot, bytes: 8 * atRoot }]);
    assert.ok(simulation.load.every(({ messages }) => messages <= 2 * width + 2));
  }
});

test('no rank of a large allreduce or broadcast moves more than the optimum', async () => {
  const size = 16;
  const summing = new Simulation({ size });
  await summing.run((place) => [['sum', reduced(place, new Float64Array(MiB / 8), 'auto')]]);
  assert.deepEqual(new Set(summing.load.map(({ bytes }) => bytes)), new Set([(4 * MiB * (size - 1)) / size]));
  const spreading = new Simulation({ size });
  await spreading.run((place) => [['spread', broadcast(place, place.rank ? undefined : pattern(MiB), 0, 'auto')]]);
  assert.ok(spreading.load.every(({ bytes }) => bytes < 2 * MiB + KiB));
});

test('each kernel agrees with JavaScript, for every type and operation', () => {
  const operations = {
    sum: (a, b) => a + b,
    prod: (a, b) =>
      typeof a === 'bigint' || !Number.isInteger(a * b) || Math.abs(a * b) < 2 ** 53 ? a * b : Math.imul(a, b),
    min: (a, b) => (typeof a === 'bigint' ? (a - b < 0n ? a : b) : Math.min(a, b)),
    max: (a, b) => (typeof a === 'bigint' ? (a - b > 0n ? a : b) : Math.max(a, b)),
  };
  const integers = [Int8Array, Uint8Array, Uint8ClampedArray, Int16Array, Uint16Array, Int32Array, Uint32Array];
  for (const Type of [...integers, BigInt64Array, BigUint64Array, Float32Array, Float64Array]) {
    const [left, right] = [1, 2].map((seed) =>
      Type.name.startsWith('Float')
        ? Type.from(pattern(67, seed), (byte) => (byte % 11 ? byte / 7 - 20.05 : Number.NaN))
        : new Type(pattern(67 * Type.BYTES_PER_ELEMENT, seed).buffer),
    );
    for (const [name, operation] of Object.entries(operations)) {
      const { combine, input, output } = readOperands(left, name, undefined, 'auto');
      const { array, bytes } = output();
      combine(bytes, input, Buffer.from(right.buffer));
      assert.deepEqual([...array], [...left.map((a, index) => operation(a, right[index]))], `${Type.name} ${name}`);
    }
  }
});

test("when both ranks dial at once, the lower one's connection survives", () => {
  const log = [];
  const [lower, higher] = [true, false].map((isLower) => new Route(isLower, { dial: () => log.push('dial') }));
  for (const route of [lower, higher, lower]) route.dial();
  assert.deepEqual([lower.accepts(), higher.accepts()], [false, true]);
  higher.whenSettled((connection) => log.push(connection));
  higher.connect('theirs');
  higher.connect('ours');
  higher.whenSettled((connection) => log.push(connection));
  assert.deepEqual(log, ['dial', 'dial', 'theirs', 'theirs']);
});

test('a route whose dial fails takes the relay for good', () => {
  const log = [];
  const route = new Route(true, { dial() {}, tunnel: () => 'tunnel' });
  route.whenSettled((connection) => log.push(route.state.is, connection));
  route.dial();
  route.relay();
  route.connect('late');
  assert.deepEqual([log, route.accepts(), route.connection], [['relayed', 'tunnel'], false, 'tunnel']);
});

run();
