// A module for the pool tests.
import { threadId } from 'node:worker_threads';

const cached = Buffer.alloc(100_000, 7);
const scratch = new Uint8Array(new SharedArrayBuffer(100_000));

export default (data) => data.reverse();
export const cache = () => cached;
export const fill = (data) => scratch.fill(data[0]);
export const context = (_, context) => JSON.stringify({ ...context, threadId });

export function misbehave(how) {
  if (String(how) === 'throw') throw Object.assign(new Error('bad input'), { code: 'E_INPUT' });
  if (String(how) === 'exit') process.exit(3);
  while (String(how) === 'spin');
  return 'fine';
}

const trap = () => {
  throw new Error('trap');
};

function chain(length, details, level = 0) {
  const cause = level + 1 < length ? chain(length, details, level + 1) : undefined;
  return Object.assign(new Error(`level ${level}`, { cause }), { details });
}

/** Things to throw, each with what the caller's message must match. */
export const ODDITIES = {
  getters: [
    () => Object.defineProperties(new Error('no such row'), { code: { get: trap }, details: { get: trap } }),
    /^no such row$/,
  ],
  message: [() => Object.defineProperty(new TypeError(), 'message', { get: trap }), /./],
  empty: [() => new RangeError(), /^RangeError$/],
  many: [() => new AggregateError([new Error('db1 refused'), 'db2 too']), /^AggregateError: db1 refused; db2 too$/],
  nested: [
    () => {
      const error = new AggregateError([], 'all failed');
      error.errors.push(...Array(20).fill(error));
      return error;
    },
    /^all failed: all failed.*and 12 more$/,
  ],
  proxy: [() => new Proxy({}, new Proxy({}, { get: () => trap })), /./],
  revoked: [
    () => {
      const { proxy, revoke } = Proxy.revocable({}, {});
      revoke();
      return proxy;
    },
    /./,
  ],
  nothing: [() => undefined, /^undefined$/],
  null: [() => null, /^null$/],
  symbol: [() => Symbol('odd'), /Symbol\(odd\)/],
  bare: [() => Object.assign(Object.create(null), { code: 7n, reason: 'quota' }), /quota/],
  long: [
    () => Object.assign(new Error('\0'.repeat(1e6)), { name: '\0'.repeat(1e6), details: '\0'.repeat(1e6) }),
    /^.{4096}$/,
  ],
  detailed: [
    () => Object.assign(new TypeError('bad field'), { code: 3, details: { field: 'age', allowed: [0, 150] } }),
    /^bad field$/,
  ],
  bigint: [() => Object.assign(new Error('too much'), { details: { most: 1n } }), /^too much$/],
  caused: [
    () => {
      const refused = Object.assign(new TypeError('refused', { cause: { status: 503 } }), { details: [1n] });
      const cause = new AggregateError([refused, new DOMException('too slow', 'TimeoutError'), null], 'no replica');
      const details = { tried: new Set(['a']), at: new Date(5), bytes: Buffer.from('b'), last: new RangeError('late') };
      return Object.assign(new Error('no user', { cause: Object.assign(cause, { code: 7 }) }), {
        code: 'NOT_FOUND',
        details,
      });
    },
    /^no user$/,
  ],
  cyclic: [
    () => {
      const outer = new Error('outer');
      return Object.assign(outer, { cause: new Error('inner', { cause: outer }) });
    },
    /^outer$/,
  ],
  deep: [() => chain(1000), /^level 0$/],
  heavy: [() => chain(20, 'x'.repeat(10_000)), /^level 0$/],
  uncloneable: [
    () => {
      const http = { toJSON: () => ({ stack: new Error().stack }) };
      return Object.assign(new Error('odd'), {
        details: { url: new URL('file:///a'), error: new Error('inner'), http },
      });
    },
    /^odd$/,
  ],
  wrapped: [() => ({ error: new Error('inside'), details: [new Error('large'), 'x'.repeat(1e5)] }), /inside/],
};

export function odd(which) {
  throw ODDITIES[which][0]();
}
