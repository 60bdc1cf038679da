// The tasks, as a module that knows nothing of any pool.
import { userOf } from '../services/service.js';

export default function echo<T>(data: T): T {
  return data;
}

export function user({ id }: { id: number }): unknown {
  return userOf(id);
}

export function compute(steps: number): number {
  let state = 1;
  for (let step = 0; step < steps; step++) state = Math.imul(state ^ (state >>> 15), 0x2c1b3c6d) ^ step;
  return state;
}
