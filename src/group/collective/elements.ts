// The typed arrays that can be reduced.
import { Buffer } from 'node:buffer';
import { ElementType, Operator } from '../../protocol/board-layout.js';

/** Written so that it compiles whether or not the user's `lib` has it. */
type Float16 = typeof globalThis extends { Float16Array: { prototype: infer T } } ? T : never;

/** What can be reduced. Integers wrap, and NaN wins `'min'` and `'max'`. */
export type NumericArray =
  | Int8Array
  | Uint8Array
  | Uint8ClampedArray
  | Int16Array
  | Uint16Array
  | Int32Array
  | Uint32Array
  | Float16
  | Float32Array
  | Float64Array
  | BigInt64Array
  | BigUint64Array;

interface Constructor {
  readonly BYTES_PER_ELEMENT: number;
  new (memory: ArrayBufferLike, offset: number, length: number): NumericArray;
}

export const ELEMENT_TYPES: ReadonlyMap<string, ElementType> = new Map([
  ['Int8Array', ElementType.Int8Array],
  ['Uint8Array', ElementType.Uint8Array],
  ['Uint8ClampedArray', ElementType.Uint8ClampedArray],
  ['Int16Array', ElementType.Int16Array],
  ['Uint16Array', ElementType.Uint16Array],
  ['Int32Array', ElementType.Int32Array],
  ['Uint32Array', ElementType.Uint32Array],
  ['BigInt64Array', ElementType.BigInt64Array],
  ['BigUint64Array', ElementType.BigUint64Array],
  ['Float16Array', ElementType.Float16Array],
  ['Float32Array', ElementType.Float32Array],
  ['Float64Array', ElementType.Float64Array],
]);

export function typeOf(array: unknown): string | undefined {
  return ArrayBuffer.isView(array) ? (array as Uint8Array)[Symbol.toStringTag] : undefined;
}

function constructorOf(name: string): Constructor {
  return (globalThis as unknown as Record<string, Constructor>)[name];
}

export function viewAs(name: string, bytes: Uint8Array): NumericArray {
  const Type = constructorOf(name);
  return new Type(bytes.buffer, bytes.byteOffset, bytes.length / Type.BYTES_PER_ELEMENT);
}

/** `bytes`, as an array of the same class as `array`. */
export function viewLike<T extends NumericArray>(array: T, bytes: Buffer): T {
  return (Buffer.isBuffer(array) ? bytes : viewAs(typeOf(array) as string, bytes)) as T;
}

/** Its elements are not cleared. */
export function newLike<T extends NumericArray>(array: T, length: number): T {
  return viewLike(array, Buffer.allocUnsafeSlow(length * array.BYTES_PER_ELEMENT));
}

/** The elements are Float32 or Float64, unless `divisor` is 1 or less and so changes nothing. */
export function divide(type: ElementType, bytes: Uint8Array, divisor: number): void {
  if (divisor <= 1) return;
  const values = viewAs(type === ElementType.Float32Array ? 'Float32Array' : 'Float64Array', bytes) as Float64Array;
  for (let i = 0; i < values.length; i++) values[i] /= divisor;
}

/** The element that changes nothing when another is combined with it. */
export function identityOf(name: string, operator: Operator): number | bigint {
  const float = name.startsWith('Float');
  const signed = name.includes('Int');
  const most = 2n ** BigInt(8 * constructorOf(name).BYTES_PER_ELEMENT - Number(signed)) - 1n;
  let value: number | bigint = operator === Operator.Product ? 1n : 0n;
  if (operator === Operator.Minimum) value = float ? Infinity : most;
  if (operator === Operator.Maximum) value = float ? -Infinity : signed ? -most - 1n : 0n;
  if (operator === Operator.And) value = signed ? -1n : most;
  return name.startsWith('Big') ? value : Number(value);
}
