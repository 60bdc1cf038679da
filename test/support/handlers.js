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
