// What a collective tells of itself, so that later calls of the same shape can run its schedule again. A recipe holds none of
// the user's memory.
import type { Buffer } from 'node:buffer';
import { slice } from '../../base/bytes.js';
import { type NumericArray, newLike } from './elements.js';
import { type Destination, layOut } from './exchange.js';
import type { Program } from './program.js';

export interface Recipe {
  /** How many of the schedule's buffers are the call's data. The rest are its output. */
  readonly inputs: number;
  /** Whether that data is an array of parts. */
  readonly dealt: boolean;
  /** Whether the type of the elements matters. */
  readonly typed: boolean;
  /** Whether this rank gets a result. */
  readonly receives: boolean;
  /** For a number or a bigint: the array that is both input and output. */
  readonly scalar: NumericArray | undefined;
  /** For a call without `into`: makes its output, and its result from that. */
  readonly maker: Maker | undefined;
  /** The call's own program, for a schedule that can be given up. */
  readonly restart: ((parts: ArrayBufferView[], into: unknown) => Program<unknown>) | undefined;
}

export interface Maker {
  make(data: unknown): ArrayBufferView | ArrayBufferView[];
  result(output: unknown): unknown;
}

export const BARE_RECIPE: Recipe = {
  inputs: 0,
  dealt: false,
  typed: false,
  receives: false,
  scalar: undefined,
  maker: undefined,
  restart: undefined,
};

export function arrayMaker(length: number): Maker {
  return { make: (data) => newLike(data as NumericArray, length), result: (array) => array };
}

/** The result is the first of the parts, if there is `one`. */
export function partsMaker(lengths: readonly number[], one: boolean): Maker {
  let places: Omit<Destination, 'memory'>[] = [];
  return {
    make(): Uint8Array[] {
      const buffers: Uint8Array[] = [];
      const destinations = layOut(buffers, lengths, undefined);
      if (places.length === 0) places = destinations.map(({ space, at }) => ({ space, at }));
      return buffers;
    },
    result(buffers: Buffer[]): unknown {
      const parts = places.map(({ space, at }, index) => slice(buffers[space], at, at + lengths[index]));
      return one ? parts[0] : parts;
    },
  };
}
