// What a pool of workers must offer to be measured.
import type { User } from '../services/service.js';

export const TASK: Buffer = Buffer.alloc(64, 0x5a);
/** Bare threads get this many tasks' work as one, so that they wait for nothing. */
export const BATCH = 200;
export const FRAME_BYTES = 4 << 20;

/** Each task's answer is checked. A pool lacks those that it is not measured with. */
export interface Pool {
  /** 64 bytes there and back. */
  echo(): Promise<{ length: number }> | { length: number };
  user?(query: { id: number }): Promise<User>;
  /** FRAME_BYTES there and back, without a copy. Resolves to the first byte, to which the worker has added one. */
  frame?(first: number): Promise<number>;
  compute?(steps: number): Promise<unknown>;
}

export interface PoolSpec {
  readonly variant?: string;
  readonly count: number;
  /** How many tasks will be under way at once. */
  readonly inFlight: number;
}

/** Loads the library, and resolves to the function that starts a pool. */
export type PoolContender = (spec: PoolSpec) => Promise<() => Pool>;
