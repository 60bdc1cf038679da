// The typed arrays of a reduction.
import { Buffer } from 'node:buffer';
import { clone, viewBytes } from '../../base/bytes.js';
import { invalidArgument } from '../../base/errors.js';
import { addon, ELEMENT_TYPES, OPERATIONS } from '../../ring/addon.js';
import type { Algorithm } from './choice.js';
import type { Reduction } from './reduction.js';

/** What can be reduced. Integers wrap, and NaN wins `'min'` and `'max'`. */
export type NumericArray =
  | Int8Array
  | Uint8Array
  | Uint8ClampedArray
  | Int16Array
  | Uint16Array
  | Int32Array
  | Uint32Array
  | Float32Array
  | Float64Array
  | BigInt64Array
  | BigUint64Array;

/** How a reduction combines elements. */
export type Operation = (typeof OPERATIONS)[number];

type Constructor = new (memory: ArrayBufferLike, offset: number, length: number) => NumericArray;

/** Types that the addon has no kernel for, because they round or clamp as only JavaScript's own stores do. */
const PORTABLE = ['Uint8ClampedArray', 'Float16Array'];
const IN_JAVASCRIPT: Record<Operation, (a: number, b: number) => number> = {
  sum: (a, b) => a + b,
  prod: (a, b) => a * b,
  min: Math.min,
  max: Math.max,
};

function typeOf(array: unknown): string | undefined {
  return ArrayBuffer.isView(array) ? (array as Uint8Array)[Symbol.toStringTag] : undefined;
}

function viewAs(type: string, bytes: Uint8Array, elementBytes: number): NumericArray {
  const Type = (globalThis as unknown as Record<string, Constructor>)[type];
  return new Type(bytes.buffer, bytes.byteOffset, bytes.length / elementBytes);
}

function kernel(type: string, operation: Operation, elementBytes: number): Reduction['combine'] {
  const index = (ELEMENT_TYPES as readonly string[]).indexOf(type);
  const code = OPERATIONS.indexOf(operation);
  if (index >= 0) return (out, left, right) => addon().reduce(index, code, out, left, right);
  return (...bytes) => {
    const [out, left, right] = bytes.map((each) => viewAs(type, each, elementBytes) as Uint8ClampedArray);
    for (let i = 0; i < out.length; i++) out[i] = IN_JAVASCRIPT[operation](left[i], right[i]);
  };
}

export interface Operands<T> extends Reduction {
  /** The type, length and operation, in words. */
  readonly description: string;
  /** Makes or checks the array for the result, and gives its bytes. */
  output(): { array: T; bytes: Buffer };
}

export function readOperands<T extends NumericArray>(
  array: T,
  operation: Operation,
  into: T | undefined,
  algorithm: Algorithm,
): Operands<T> {
  const type = typeOf(array) ?? '';
  if (!(ELEMENT_TYPES as readonly string[]).includes(type) && !PORTABLE.includes(type)) {
    throw invalidArgument('array', array, 'a numeric typed array, such as a Float64Array');
  }
  if (!OPERATIONS.includes(operation)) throw invalidArgument('op', operation, "'sum', 'prod', 'min' or 'max'");
  if (into !== undefined && (typeOf(into) !== type || into.length !== array.length)) {
    throw invalidArgument('into', into, `a ${type} of length ${array.length}, like the input`);
  }
  const elementBytes = array.BYTES_PER_ELEMENT;
  const given = viewBytes('array', array);
  // In place is safe, but a shifted overlap would overwrite elements before they are read.
  const shifted = into?.buffer === array.buffer && into.byteOffset !== array.byteOffset;
  return {
    input: shifted && Math.abs(into.byteOffset - array.byteOffset) < given.length ? clone(given) : given,
    elementBytes,
    algorithm,
    combine: kernel(type, operation, elementBytes),
    description: `${type}(${array.length}), '${operation}'`,
    output(): { array: T; bytes: Buffer } {
      if (into) return { array: into, bytes: viewBytes('into', into) };
      const bytes = Buffer.allocUnsafeSlow(given.length);
      return { array: (Buffer.isBuffer(array) ? bytes : viewAs(type, bytes, elementBytes)) as T, bytes };
    },
  };
}
