import { assert, KiB, pattern, range, seeded } from './kit.js';

/**
 * Runs in each rank: a seeded mixture of every collective, with every kind of memory, a few at a time without awaiting.
 * Each rank works out by itself what it should get.
 */
export async function mixture({ group, arg: { seed, count, large = 600 * KiB } }) {
  const { rank, size } = group;
  const shared = seeded(seed);
  const own = seeded(seed + 1000 * (rank + 1));
  const pick = (list, random = shared) => list[Math.floor(random() * list.length)];
  const ranks = range(size);
  /** Each rank chooses its memory by itself. */
  const memory = (bytes) => {
    const kind = pick(['plain', 'plain', 'shared', 'resizable'], own);
    if (kind === 'shared') return new SharedArrayBuffer(bytes);
    return new ArrayBuffer(bytes, kind === 'resizable' ? { maxByteLength: bytes + 8 } : undefined);
  };
  const bytesOf = (data) => Buffer.from(memory(data.length + 1), 1, data.length).fill(data.length ? data : 0);

  async function move() {
    const name = pick(['broadcast', 'gather', 'allgather', 'scatter', 'alltoall']);
    const root = pick(ranks);
    const lengths = range(pick([1, 1, 3])).map(() => pick([0, 1, 13, 5000, 40 * KiB, large + 3]));
    const dealt = name === 'scatter' || name === 'alltoall';
    const part = (from, to) =>
      pattern(lengths[(from + (dealt ? 2 * to : 0)) % lengths.length], dealt ? 50 * from + to : from);
    const lone = name === 'broadcast' || name === 'scatter';
    const wanted = (lone ? [root] : ranks).map((from) => part(from, rank));
    const whole = Buffer.concat(wanted);
    const options = name.startsWith('all') ? {} : { root };
    if (name === 'broadcast' || name === 'allgather')
      options.algorithm = pick(['auto', 'auto', 'auto', 'tree', 'ring']);
    const given = dealt ? ranks.map((to) => bytesOf(part(rank, to))) : [bytesOf(part(rank))];
    const target = pick(['none', 'none', 'exact', 'exact', 'roomy', 'overlapping', 'small'], own);
    const room = {
      exact: whole.length,
      roomy: whole.length + 9,
      small: whole.length >> 1,
      overlapping: whole.length + given[0].length,
    };
    if (target !== 'none') options.into = Buffer.from(memory(room[target]), 0, room[target]);
    if (target === 'overlapping') {
      const at = pick([0, Math.min(whole.length, rank * given[0].length)], own);
      given[0] = options.into.subarray(at, at + given[0].copy(options.into, at));
    }
    const result = await group[name](dealt ? given : given[0], options).catch((error) => error);
    const label = `${name} of ${lengths} into ${target}`;
    if (name === 'gather' && rank !== root) assert.equal(result, undefined);
    else if (target === 'small' && whole.length > 0) assert.equal(result.code, 'ERR_MESSAGE_TOO_LARGE', result.stack);
    else if (result instanceof Error) throw result;
    else if (options.into) assert.ok(result === options.into && whole.equals(result.subarray(0, whole.length)), label);
    else
      assert.deepEqual(
        (lone ? [result] : result).map((got, index) => wanted[index].equals(got)),
        wanted.map(() => true),
        label,
      );
  }

  async function reduce() {
    const name = pick(['allreduce', 'allreduce', 'reduce', 'reduceScatter', 'scan']);
    const Type = pick([Int8Array, Uint16Array, Int32Array, BigInt64Array, Float32Array, Float64Array]);
    const big = Type === BigInt64Array;
    const length = pick([0, 1, 5, 1000, 9000, 9000, Math.ceil(large / 4)]);
    const float = Type.name.startsWith('Float');
    const op = pick(['sum', 'max', 'avg', 'function', float ? 'min' : 'xor']);
    const root = pick(ranks);
    const options = name === 'reduce' ? { root } : name === 'scan' ? { exclusive: shared() < 0.5 } : {};
    if (name.endsWith('reduce')) options.algorithm = pick(['auto', 'auto', 'auto', 'tree', 'ring']);
    const cuts = [0, ...range(size - 1).map(() => Math.floor(shared() * (length + 1))), length].sort((a, b) => a - b);
    if (name === 'reduceScatter') options.counts = ranks.map((each) => cuts[each + 1] - cuts[each]);
    const [from, to] = name === 'reduceScatter' ? cuts.slice(rank) : [0, length];

    // The values repeat, so that working out the answer is quick.
    const PERIOD = 101;
    const cast = big ? BigInt : Number;
    const value = (each, index) => cast(((index * 7 + each * 31) % PERIOD) - (Type === Uint16Array ? 0 : 40));
    const terms = name === 'scan' ? rank + Number(!options.exclusive) : size;
    const step = {
      sum: (a, b) => a + b,
      avg: (a, b) => a + b,
      min: (a, b) => (a - b < 0 ? a : b),
      max: (a, b) => (a - b > 0 ? a : b),
      xor: (a, b) => a ^ b,
      // It is neither associative nor commutative.
      function: (a, b) => Type.of((b - a - a) % cast(50))[0],
    }[op];
    const least = float ? -Infinity : Type === Uint16Array ? 0 : -(cast(2) ** cast(8 * Type.BYTES_PER_ELEMENT - 1));
    const period = Type.from(range(PERIOD), (index) => {
      if (terms === 0) return { max: least, min: Infinity }[op] ?? cast(0);
      const folded = range(terms)
        .map((each) => value(each, index))
        .reduce(step);
      return op === 'avg' ? folded / cast(terms) : folded;
    });

    const room = new Type(memory((2 * length + 1) * Type.BYTES_PER_ELEMENT), 0, 2 * length + 1);
    const array = room.subarray(0, length);
    const values = range(PERIOD).map((index) => value(rank, index));
    for (let i = 0; i < length; i++) array[i] = values[i % PERIOD];
    const at = pick([undefined, 0, 1, length], own);
    if (at !== undefined) options.into = room.subarray(at, at + to - from);
    const inOrder = (accumulator, next) => {
      for (let i = 0; i < length; i++)
        accumulator[i] = i < PERIOD ? step(accumulator[i], next[i]) : accumulator[i - PERIOD];
    };
    const result = await group[name](array, op === 'function' ? inOrder : op, options);
    if (name === 'reduce' && rank !== root) return assert.equal(result, undefined);
    assert.ok(result instanceof Type && result.length === to - from && result === (options.into ?? result));
    const wrong = result.findIndex((each, i) => each !== period[(from + i) % PERIOD]);
    assert.equal(wrong, -1, `${name} of ${Type.name}(${length}) by ${op} at ${at}: ${result[wrong]}`);
  }

  /** Each takes what the one before it gives. */
  async function chain() {
    const [first, all] = [Float64Array.of(rank), new Float64Array(size)];
    const results = await Promise.all([
      group.allreduce(first, 'sum', { into: first }),
      group.allgather(first, { into: all }),
      group.scan(all, 'sum'),
      group.allreduce(BigInt(rank), 'or'),
      group.scan(1, 'sum', { exclusive: true }),
      group.reduce(rank, 'avg'),
    ]);
    const sum = (size * (size - 1)) / 2;
    const bits = BigInt(ranks.reduce((a, b) => a | b));
    assert.deepEqual(results.slice(2), [all.map(() => sum * (rank + 1)), bits, rank, rank ? undefined : sum / size]);
  }

  for (let done = 0; done < count; ) {
    const batch = range(pick([1, 2, 5])).map(() => pick([move, move, reduce, reduce, chain, () => group.barrier()])());
    done += (await Promise.all(batch)).length;
  }
  return group.stats?.().leaders;
}
