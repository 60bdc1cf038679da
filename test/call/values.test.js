import { createSecretKey } from 'node:crypto';
import { types } from 'node:util';
import { runInNewContext } from 'node:vm';
import fc from 'fast-check';
import { decodeClone } from '../../dist/src/base/clone-reader.js';
import { encodeClone } from '../../dist/src/base/clone-writer.js';
import { assert, defineService, MiB, range, rejects } from '../support/kit.js';
import { run, SOAK, test } from '../support/suite.js';

const numRuns = SOAK ? 100_000 : 1500;
const echoed = (value) => decodeClone(encodeClone(value));

/** What an object holds outside its properties. */
function slotsOf(value) {
  if (types.isMap(value) || types.isSet(value))
    return [...value].flatMap((each) => (types.isMap(value) ? each : [each]));
  if (types.isDate(value) || types.isBoxedPrimitive(value)) return [value.valueOf()];
  if (types.isRegExp(value) || value instanceof DOMException) return [String(value)];
  if (types.isArrayBuffer(value)) return [value.resizable, value.maxByteLength, Buffer.from(value).toString('hex')];
  return ArrayBuffer.isView(value) ? [value.buffer, value.byteOffset, value.byteLength] : [];
}

/** Stricter than deepEqual: the order of keys and entries counts, and so does which objects are one and the same. */
function assertSame(actual, expected, pairs = new Map(), seen = new Set()) {
  if (Object(expected) !== expected) return assert.equal(actual, expected);
  if (pairs.has(expected) || seen.has(actual)) return assert.ok(pairs.get(expected) === actual, 'sharing differs');
  pairs.set(expected, actual);
  seen.add(actual);
  assert.equal(Object.getPrototypeOf(actual), Object.getPrototypeOf(expected));
  const [given, wanted] = [actual, expected].map((object) => [
    ...slotsOf(object),
    ...Reflect.ownKeys(object)
      .filter((key) => typeof key === 'string' && !(key === 'stack' && object instanceof Error))
      .flatMap((key) => [key, Object.getOwnPropertyDescriptor(object, key).enumerable, object[key]]),
  ]);
  assert.equal(given.length, wanted.length);
  for (const [index, each] of wanted.entries()) assertSame(given[index], each, pairs, seen);
  return undefined;
}

class Point {
  x = 1;
  get ignored() {
    return 2;
  }
}

const text = fc.oneof(fc.string(), fc.string16bits({ maxLength: 300 }), fc.string({ minLength: 30, maxLength: 700 }));
const key = fc.oneof(text, fc.constantFrom('a', 'b', '0', '7', '__proto__', 'constructor', 'toJSON', 'stack', 'ż'));
const primitive = fc.oneof(
  text,
  fc.double(),
  fc.maxSafeInteger(),
  fc.nat(300),
  fc.bigIntN(200),
  fc.constantFrom(undefined, null, true, false, -0, Number.NaN, Infinity, 2 ** 31, 2 ** 32 - 1, 2 ** 32),
);
const { value: nested } = fc.letrec((tie) => {
  const [value, entries] = [tie('value'), fc.array(fc.tuple(key, tie('value')), { maxLength: 5 })];
  const onto = (object, pairs) =>
    Object.defineProperties(object, Object.getOwnPropertyDescriptors(Object.fromEntries(pairs)));
  const View = fc.constantFrom(DataView, Uint8Array, Uint8ClampedArray, Int16Array, Float32Array, BigUint64Array);
  return {
    value: fc.oneof(
      { maxDepth: 4 },
      primitive,
      primitive.map(Object),
      fc.array(value, { maxLength: 6 }),
      entries.map(Object.fromEntries),
      fc.array(fc.record({ a: value, b: primitive }), { maxLength: 4 }),
      fc
        .tuple(fc.nat(200), primitive)
        .map(([size, each]) => onto({}, [...range(size).map((i) => [`k${i}`, i]), ['__proto__', each]])),
      entries.map((pairs) => onto(Object.create(null), pairs)),
      entries.map((pairs) => onto(new Point(), pairs)),
      fc.tuple(fc.sparseArray(value, { maxNumElements: 3 }), entries).map(([array, pairs]) =>
        onto(
          array,
          pairs.filter(([name]) => name !== 'length'),
        ),
      ),
      fc.array(fc.tuple(value, value), { maxLength: 4 }).map((pairs) => new Map(pairs)),
      fc.array(value, { maxLength: 4 }).map((members) => new Set(members)),
      fc.date({ noInvalidDate: false }),
      fc.constantFrom(/a+\//dgiy, /\p{L}/msu, /(?:)/),
      fc
        .tuple(fc.constantFrom(Error, TypeError, URIError), text, primitive)
        .map(([Kind, message, cause]) => new Kind(message, { cause })),
      fc
        .tuple(fc.uint8Array({ minLength: 16, maxLength: 16 }), View)
        .map(([{ buffer }, Kind]) => [new Kind(buffer, 8), buffer, new Kind(buffer)]),
    ),
  };
});

/** Adds references to the value's own objects, which makes cycles and shared parts. */
const graph = fc.tuple(nested, fc.array(fc.tuple(fc.nat(), fc.nat()), { maxLength: 4 })).map(([value, links]) => {
  const objects = [{ value }];
  for (const object of objects) {
    if (!ArrayBuffer.isView(object)) objects.push(...Object.values(object).filter((each) => Object(each) === each));
  }
  const open = objects.filter((each) => Array.isArray(each) || Object.getPrototypeOf(each) === Object.prototype);
  for (const [from, to] of links) open[from % open.length][`link${to % 3}`] = objects[to % objects.length];
  return objects[0];
});

test('the default codec gives what structuredClone gives', () => {
  fc.assert(
    fc.property(graph, (value) => assertSame(echoed(value), structuredClone(value))),
    { seed: 23, numRuns },
  );
  const resizable = new ArrayBuffer(8, { maxByteLength: 32 });
  for (const value of [
    runInNewContext('({ map: new Map([[new Date(1), [/a/]]]), bytes: new Int8Array(2), error: new RangeError("r") })'),
    [resizable, new Uint8Array(resizable), new Uint8Array(resizable, 0, 8)],
    [new AggregateError([1], 'many'), new (class extends Map {})([[1, 2]]), new (class {})(), new Error()],
    Object.assign([], { 4000000000: 1 }),
    range(1500).reduce((inner) => ({ inner }), {}),
    ['ż'.repeat(MiB), 'é'.repeat(2 * MiB)],
  ])
    assertSame(echoed(value), structuredClone(value));
  const [buffer, tracking, fixed] = echoed([resizable, new Uint8Array(resizable), new Uint8Array(resizable, 0, 8)]);
  buffer.resize(16);
  assert.deepEqual([tracking.length, fixed.length], [16, 8]);
  const changing = {
    get first() {
      delete this.second;
      return echoed('inside');
    },
    second: 2,
  };
  assert.deepEqual(echoed(changing), { first: 'inside' });
});

test('it refuses the rest, wherever that is, and the call alone fails', async (t) => {
  const { runtime, peer } = await t.local();
  const service = defineService('values');
  runtime.serve(service, { echo: (value) => value });
  const detached = new Uint8Array(4);
  structuredClone(detached, { transfer: [detached.buffer] });
  const endless = () => ({
    get next() {
      return endless();
    },
  });
  for (const value of [
    ...[() => {}, Symbol('s'), Object(Symbol('s')), new Proxy({}, {}), new Proxy([], {}), endless()],
    ...[
      new WeakMap(),
      new WeakRef({}),
      Object.assign(Promise.resolve(), { a: 1 }),
      [].values(),
      await import('node:os'),
    ],
    ...[detached, detached.buffer, new SharedArrayBuffer(4)],
    ...[new URL('file:///a'), new Blob(['a']), createSecretKey('a'), new ReadableStream()],
  ])
    await rejects(peer.use(service).echo([new Map([[1, { value }]])]), 'ERR_CODEC', /cannot encode the argument/);
  assert.deepEqual(await peer.use(service).echo(new Set([Buffer.from('a')])), new Set([Buffer.from('a')]));
});

test('only the bytes that a value shows travel, and no stack, and what arrives has memory of its own', () => {
  const secret = Buffer.from('secret--shown---secret--');
  const { buffer, byteOffset } = secret;
  const shared = new Uint8Array(new SharedArrayBuffer(4 * MiB), 3 * MiB, 2).fill(7);
  const error = Object.assign(new Error('outer', { cause: new DOMException('inner', 'AbortError') }), { code: 'E' });
  const old = Object.assign(Object.create(Error.prototype), { message: 'old', stack: error.stack });
  const message = encodeClone([secret.subarray(8, 13), new Uint8Array(buffer, byteOffset + 8, 5), shared, error, old]);
  assert.doesNotMatch(message.toString('latin1'), /secret|values\.test/);
  assert.ok(message.length < 200);
  const [bytes, view, copied, thrown] = decodeClone(message);
  message.fill(0);
  assert.deepEqual([bytes, bytes.buffer.byteLength], [Buffer.from('shown'), 5]);
  assert.equal(Buffer.from(view.buffer).toString().replaceAll('\0', ''), 'shown');
  assert.deepEqual([copied, types.isArrayBuffer(copied.buffer)], [Uint8Array.of(7, 7), true]);
  assert.deepEqual([thrown.code, thrown.stack, thrown.cause.name], ['E', 'Error: outer', 'AbortError']);
});

test('damaged bytes give a value or an error, and a part of a message is never a value', () => {
  const damage = fc.array(fc.tuple(fc.nat(), fc.oneof(fc.nat(24), fc.nat(255))), { minLength: 1, maxLength: 3 });
  const property = fc.property(graph, damage, (value, changes) => {
    const message = encodeClone(value);
    assert.throws(() => decodeClone(message.subarray(0, changes[0][0] % message.length)), Error);
    for (const [at, byte] of changes) message[4 + (at % (message.length - 4))] = byte;
    try {
      decodeClone(message);
    } catch (error) {
      assert.match(error.name, /^(Range|Type|Syntax)Error$/);
    }
  });
  fc.assert(property, { seed: 24, numRuns });
  assert.deepEqual([Object.keys(Object.prototype), Object.keys(Array.prototype)], [[], []]);
});

test('every version of Node writes and reads the same bytes', () => {
  const value = [{ a: 300, ż: -1.5 }, new Map([[1n, new Date(2)]]), Buffer.from('b'), Int16Array.of(3), /c/g];
  const bytes =
    'c1726c010c0509020261037c0104ac0205000000000000f8bf0e01060231100000000000000040150162170400000311026302670200000002030034000000';
  assert.equal(encodeClone(value).toString('hex'), bytes);
  assert.deepEqual(decodeClone(Buffer.from(bytes, 'hex')), value);
});

run();
