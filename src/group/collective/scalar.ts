// A number or a bigint in a reduction, as an array of one element.
import { Buffer } from 'node:buffer';
import { invalidArgument } from '../../base/errors.js';
import type { NumericArray } from './elements.js';

/** Making the two views takes as long as a small collective, so the latest of each type is used again. */
const spare: Record<string, Scalar | undefined> = { number: undefined, bigint: undefined };

export class Scalar {
  readonly array: NumericArray;
  readonly bytes: Buffer;

  private constructor(private readonly type: string) {
    const { buffer, byteOffset } = Buffer.allocUnsafeSlow(8);
    this.array = new (type === 'number' ? Float64Array : BigInt64Array)(buffer, byteOffset, 1);
    this.bytes = Buffer.from(buffer, byteOffset, 8);
  }

  /** Undefined for anything but a number or a bigint. */
  static of(value: unknown, op: unknown, into: unknown): Scalar | undefined {
    if (typeof value !== 'number' && typeof value !== 'bigint') return undefined;
    if (typeof op === 'function')
      throw invalidArgument('op', op, "a name such as 'sum', since a function cannot change a scalar");
    if (into !== undefined) throw invalidArgument('into', into, 'left out for a number or a bigint');
    if (typeof value === 'bigint' && BigInt.asIntN(64, value) !== value)
      throw invalidArgument('the value', value, 'from -(2n ** 63n) to 2n ** 63n - 1n');
    const type = typeof value;
    const scalar = spare[type] ?? new Scalar(type);
    spare[type] = undefined;
    scalar.array[0] = value;
    return scalar;
  }

  /** Call once the collective has finished with it. */
  take(): number | bigint {
    spare[this.type] = this;
    return this.array[0];
  }
}
