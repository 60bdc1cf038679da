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
};

export function odd(which) {
  throw ODDITIES[which][0]();
}
