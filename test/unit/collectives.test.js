import fc from 'fast-check';
import { addon } from '../../dist/src/addon/addon.js';
import { groupRanks } from '../../dist/src/group/collective/hosts.js';
import { Contribution } from '../../dist/src/group/collective/operands.js';
import { branchOf } from '../../dist/src/group/collective/tree.js';
import { Route } from '../../dist/src/group/router/route.js';
import { ElementType, Operator } from '../../dist/src/protocol/board-layout.js';
import { assert, KiB, MiB, pattern, range, rejects, seeded } from '../support/kit.js';
import { mixture } from '../support/mixture.js';
import { Simulation } from '../support/simulation.js';
import { run, SOAK, test } from '../support/suite.js';

/** Deals the ranks out to this many hosts, at random. */
function hostsOf(size, count, seed) {
  const random = seeded(seed);
  return groupRanks(range(size).map(() => Math.floor(random() * count)));
}

test('every collective is right on any hosts, under delay, duplication and early arrival', async () => {
  const scenario = fc.record({
    size: fc.constantFrom(1, 2, 3, 5, 8, 17),
    width: fc.constantFrom(2, 3, 16, 99),
    hosts: fc.constantFrom(1, 1, 2, 4, 1e9),
    seed: fc.nat(),
  });
  const property = fc.asyncProperty(scenario, async ({ size, width, hosts, seed }) => {
    const simulation = new Simulation({ size, width, seed, duplicates: 0.2, hosts: hostsOf(size, hosts, seed) });
    await simulation.run((group) => mixture({ group, arg: { seed, count: 8, large: (size > 5 ? 70 : 600) * KiB } }));
  });
  await fc.assert(property, { seed: 6, numRuns: SOAK ? 3000 : 50, endOnFailure: true });
});

test('between hosts only the leaders send, and at one board nobody does', async () => {
  const body = async (group) => {
    await group.barrier();
    await group.allreduce(new Float64Array(MiB / 8), 'sum');
    await group.reduceScatter(new Float64Array(100), 'sum');
    await group.reduce(1, 'sum', { root: 5 });
    await group.broadcast(pattern(MiB), { root: 4 });
    await group.allgather(pattern(100 * KiB));
  };
  for (const [hosts, senders] of [
    [
      [[0, 3, 4], [1], [2, 5]],
      [0, 1, 2],
    ],
    [[range(6)], []],
  ]) {
    const simulation = new Simulation({ size: 6, hosts });
    await simulation.run(body);
    assert.deepEqual(
      range(6).filter((rank) => simulation.load[rank].messages > 0),
      senders,
    );
  }
});

test('a sum of floats has the same bits on every rank, whatever the order of events', async () => {
  for (const count of [1, 3, 1e9]) {
    for (const length of [10, 100_000]) {
      const sums = [];
      for (const seed of [1, 2, 3]) {
        const body = (group) => {
          const random = seeded(group.rank + 1);
          return group.allreduce(
            new Float32Array(length).map(() => random() ** 9),
            'sum',
          );
        };
        sums.push(...(await new Simulation({ size: 7, seed, hosts: hostsOf(7, count, 5) }).run(body)));
      }
      assert.ok(sums.every((sum) => Buffer.from(sum.buffer).equals(Buffer.from(sums[0].buffer))));
    }
  }
});

test('the engines take over the ring of the hosts if they all can, and give the same bits', async () => {
  const body = async (group) => {
    const random = seeded(group.rank + 1);
    const array = new Float32Array(1_000_003).map(() => random() ** 9);
    const first = await group.allreduce(array, 'avg');
    const [second, block] = await Promise.all([group.allreduce(array, 'avg'), group.reduceScatter(array, 'avg')]);
    return [first, second, block].map(({ buffer }) => Buffer.from(buffer));
  };
  const messages = [];
  for (const ringless of [undefined, 1]) {
    const simulation = new Simulation({ size: 5, hosts: [[0, 3], [1], [2, 4]], ringless });
    const results = await simulation.run(body);
    const joined = Buffer.concat(results.map(([, , block]) => block));
    assert.ok(results.every(([first, second]) => first.equals(joined) && second.equals(joined)));
    messages.push(simulation.messages);
  }
  assert.ok(messages[0] < 0.4 * messages[1], `messages: ${messages}`);
});

test('a call that goes round the hosts never pairs with another', async () => {
  const large = (group, length = 20_000) => group.allreduce(new Float64Array(length), 'sum');
  for (const odd of [(group) => group.barrier(), (group) => large(group, 20_001), (group) => group.gather('')]) {
    for (const ranks of [[0], [1], [2], [0, 1], [1, 2]]) {
      const body = async (group) => {
        await large(group);
        const calls = [large(group), ranks.includes(group.rank) ? odd(group) : large(group), large(group)];
        return (await Promise.allSettled(calls)).slice(1).map(({ reason }) => reason?.code);
      };
      const codes = await new Simulation({ size: 3, seed: ranks[0] + ranks.length }).run(body);
      assert.deepEqual(new Set(codes.flat()), new Set(['ERR_COLLECTIVE_MISMATCH']));
    }
  }
});

test('collective numbers may wrap', async () => {
  const body = (group) => Promise.all(range(2500).map((index) => group.allreduce(index, 'sum')));
  const results = await new Simulation({ size: 3, width: 2 }).run(body);
  assert.deepEqual(
    results[2],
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
  const body = (group) => (group.rank === 6 ? group.allgather('') : group.barrier());
  for (const count of [1, 2, 3, 1e9]) {
    const simulation = new Simulation({ size: 8, width: 2, hosts: hostsOf(8, count, count) });
    const error = await rejects(simulation.run(body), 'ERR_COLLECTIVE_MISMATCH', /allgather/);
    assert.ok(error.ranks.includes(6));
  }
  const simulation = new Simulation({ size: 8, width: 2 });
  simulation.ranks[0].receive(7, 0, { signature: 'barrier()', data: Buffer.alloc(0), onTaken() {} });
  await rejects(
    simulation.run((group) => group.barrier()),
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
    const results = await simulation.run((group) => group.allreduce(group.rank, 'sum'));
    assert.ok(results.every((sum) => sum === 4095 * 2048));
    assert.deepEqual([simulation.messages, simulation.load[0]], [8190, { messages: atRoot, bytes: 8 * atRoot }]);
    assert.ok(simulation.load.every(({ messages }) => messages <= 2 * width + 2));
  }
});

test('no rank of a large allreduce or broadcast moves more than the optimum', async () => {
  const size = 16;
  const summing = new Simulation({ size });
  await summing.run((group) => Promise.all([1, 2].map(() => group.allreduce(new Float64Array(MiB / 8), 'sum'))));
  assert.deepEqual(new Set(summing.load.map(({ bytes }) => bytes >> 10)), new Set([(8 * KiB * (size - 1)) / size]));
  const spreading = new Simulation({ size });
  await spreading.run((group) => group.broadcast(pattern(MiB)));
  assert.ok(spreading.load.every(({ bytes }) => bytes < 2 * MiB + KiB));
});

test('each kernel agrees with JavaScript, for every type and operation', () => {
  const operations = {
    sum: (a, b) => a + b,
    prod: (a, b) =>
      typeof a === 'bigint' || !Number.isInteger(a * b) || Math.abs(a * b) < 2 ** 53 ? a * b : Math.imul(a, b),
    min: (a, b) => (typeof a === 'bigint' ? (a - b < 0n ? a : b) : Math.min(a, b)),
    max: (a, b) => (typeof a === 'bigint' ? (a - b > 0n ? a : b) : Math.max(a, b)),
    and: (a, b) => a & b,
    or: (a, b) => a | b,
    xor: (a, b) => a ^ b,
  };
  const integers = [Int8Array, Uint8Array, Uint8ClampedArray, Int16Array, Uint16Array, Int32Array, Uint32Array];
  for (const Type of [
    ...integers,
    BigInt64Array,
    BigUint64Array,
    Float32Array,
    Float64Array,
    globalThis.Float16Array ?? [],
  ].flat()) {
    const [left, right] = [1, 2].map((seed) =>
      Type.name.startsWith('Float')
        ? Type.from(pattern(67, seed), (byte) => (byte % 11 ? byte / 7 - 20.05 : Number.NaN))
        : new Type(pattern(67 * Type.BYTES_PER_ELEMENT, seed).buffer),
    );
    for (const [name, operation] of Object.entries(operations)) {
      const make = () => new Contribution(left, name, 'auto');
      if (Type.name.startsWith('Float') && /and|or/.test(name)) {
        assert.throws(make, /needs integers/);
        continue;
      }
      const own = make();
      const { array, out } = own.output();
      own.combine(out, own.input, own.identity());
      assert.deepEqual(array, left, `the identity of ${Type.name} ${name}`);
      own.combine(out, own.input, Buffer.from(right.buffer));
      assert.deepEqual([...array], [...left.map((a, index) => operation(a, right[index]))], `${Type.name} ${name}`);
    }
  }
});

test('sums and products of halves are rounded to the nearest, and from halfway to the even', () => {
  const decode = (bits) => {
    const [exponent, fraction] = [(bits >> 10) & 31, bits & 1023];
    const finite = exponent ? (1024 + fraction) * 2 ** (exponent - 25) : fraction * 2 ** -24;
    return (bits >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction ? Number.NaN : Infinity);
  };
  const round = (value) => {
    const unit = 2 ** (Math.max(-14, Math.floor(Math.log2(Math.abs(value)))) - 10);
    const units = Math.abs(value) / unit;
    const rounded = unit * (units % 2 === 0.5 ? Math.floor(units) : Math.round(units));
    return Number.isFinite(value) ? Math.sign(value) * (rounded > 65504 ? Infinity : rounded) : value;
  };
  const random = seeded(3);
  const left = Uint16Array.from(range(1 << 16));
  const right = left.map((bits) => (bits % 3 ? bits + 2048 * (random() - 0.5) : random() * (1 << 16)));
  for (const [operator, exact] of [
    [Operator.Sum, (a, b) => a + b],
    [Operator.Product, (a, b) => a * b],
  ]) {
    const out = new Uint16Array(left.length);
    addon().combine(ElementType.Float16Array, operator, ...[out, left, right].map(({ buffer }) => Buffer.from(buffer)));
    assert.equal(
      out.findIndex((bits, i) => !Object.is(decode(bits), round(exact(decode(left[i]), decode(right[i]))))),
      -1,
    );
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
