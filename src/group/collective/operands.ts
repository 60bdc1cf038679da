// The arguments of a reduction, and the program that they call for.
import { AsyncResource } from 'node:async_hooks';
import { Buffer } from 'node:buffer';
import { types } from 'node:util';
import { addon } from '../../addon/addon.js';
import { clone, copy, isResizable, resized, viewBytes } from '../../base/bytes.js';
import { invalidArgument, RinglaneError } from '../../base/errors.js';
import { ElementType, Operator } from '../../protocol/board-layout.js';
import { averageExactly } from './average.js';
import { reduceInOrder } from './chain.js';
import type { Algorithm } from './choice.js';
import { ELEMENT_TYPES, identityOf, type NumericArray, typeOf, viewLike } from './elements.js';
import { distance, overlap } from './overlap.js';
import type { Program, Site } from './program.js';
import { type Goal, type Operands, reduce } from './reduce.js';
import { Scalar } from './scalar.js';

const OPERATORS = {
  sum: Operator.Sum,
  prod: Operator.Product,
  min: Operator.Minimum,
  max: Operator.Maximum,
  avg: Operator.Sum,
  and: Operator.And,
  or: Operator.Or,
  xor: Operator.Xor,
};

/**
 * How a reduction combines elements. `'avg'` of integers is exact, however large their sum, and is then rounded as a
 * store to the array would be. On x86-64 the kernels use AVX-512, AVX2 or SSE2, whichever is the widest that the CPU
 * has, and the bits do not depend on that.
 */
export type Operation = keyof typeof OPERATORS;

/**
 * Folds the next rank's array into the accumulator, which starts as a copy of rank 0's.
 *
 * It must do so before it returns. It gets whole arrays in rank order, so it need not be associative, and the reduction
 * takes time in proportion to the group's size. It runs in the async context of the call.
 */
export type Reducer<T> = (accumulator: T, next: T) => void;

function operatorOf(op: unknown, type: ElementType, name: string): Operator {
  if (typeof op === 'function') return Operator.Sum;
  if (typeof op !== 'string' || !Object.hasOwn(OPERATORS, op)) {
    throw invalidArgument('op', op, `'${Object.keys(OPERATORS).join("', '")}', or a function`);
  }
  const operator = OPERATORS[op as Operation];
  if (operator >= Operator.And && type >= ElementType.Float16Array) {
    throw new RinglaneError(
      'ERR_INVALID_ARGUMENT',
      `op '${op}' needs integers or a bigint, and not a ${name} or a number`,
    );
  }
  return operator;
}

/** One rank's array in a reduction, and the operation. */
export class Contribution<T extends NumericArray = NumericArray> implements Operands {
  readonly input: Buffer;
  readonly length: number;
  readonly elementBytes: number;
  readonly averages: boolean;
  readonly type: ElementType;
  readonly operator: Operator;
  readonly name: string;
  readonly scalar: Scalar | undefined;
  private readonly array: T;
  private readonly op: Operation | Reducer<T>;

  constructor(
    given: T | Scalar,
    op: Operation | Reducer<T>,
    readonly algorithm: Algorithm,
  ) {
    const array = (given instanceof Scalar ? given.array : given) as T;
    this.array = array;
    this.scalar = given instanceof Scalar ? given : undefined;
    // A function runs when the previous rank's message comes, which is in no context of the user's.
    this.op = typeof op === 'function' ? AsyncResource.bind(op) : op;
    this.name = typeOf(array) ?? '';
    const type = ELEMENT_TYPES.get(this.name);
    if (type === undefined) throw invalidArgument('array', array, 'a numeric typed array, such as a Float64Array');
    this.type = type;
    this.operator = operatorOf(op, type, this.name);
    this.input = given instanceof Scalar ? given.bytes : viewBytes('array', array);
    this.length = this.input.length;
    this.elementBytes = array.BYTES_PER_ELEMENT;
    this.averages = op === 'avg';
  }

  /** The collective in words. `detail` is what else the ranks must agree on. */
  signature(collective: string, detail: string): string {
    const op = typeof this.op === 'function' ? 'a function' : `'${this.op}'`;
    return `${collective}(${this.name}(${this.length / this.elementBytes}), ${op}, ${detail})`;
  }

  readonly combine = (out: Uint8Array, left: Uint8Array, right: Uint8Array): void =>
    addon().combine(this.type, this.operator, out, left, right);

  /** Checks or makes the array for a result of `count` elements, and gives its bytes. */
  output(into: T | undefined, count: number = this.length / this.elementBytes): { array: T; out: Buffer } {
    if (into === undefined) {
      const out = Buffer.allocUnsafeSlow(count * this.elementBytes);
      return { array: viewLike(this.array, out), out };
    }
    if (into === this.array && into.length === count) return { array: into, out: this.input };
    if (typeOf(into) !== this.name || into.length !== count)
      throw invalidArgument('into', into, `a ${this.name} of length ${count}`);
    return { array: into, out: viewBytes('into', into) };
  }

  /** What an exclusive scan gives rank 0. */
  identity(): Uint8Array {
    const { array, out } = this.output(undefined);
    array.fill(identityOf(this.name, this.operator) as never);
    return out;
  }

  /**
   * Whether the kernels can work on the user's arrays as they are.
   *
   * If they cannot, the reduction waits for JavaScript: with a function as `op`, with `'avg'` of integers or Float16,
   * and with arrays that are resizable or that partly overlap `into`.
   */
  isPlain({ is, out }: Goal): boolean {
    const { input } = this;
    if (typeof this.op === 'function' || (this.averages && this.type < ElementType.Float32Array)) return false;
    if (isResizable(input)) return false;
    if (out === input) return is !== 'reduceScatter';
    // In place is safe, but any other overlap would overwrite elements before they are read.
    const clashes = out && overlap(input, out) && (is === 'reduceScatter' || distance(out, input) !== 0);
    return !out || !(clashes || isResizable(out));
  }

  /** The program for arrays that are not plain. It works on copies. */
  *reduceAside(site: Site, goal: Goal): Program<void> {
    const { op, name, type, operator, length, elementBytes, algorithm, averages, combine } = this;
    const input = clone(this.input);
    if (input.length !== length) throw resized('array');
    const aside = { ...goal, out: goal.out && clone(goal.out) } as Goal;
    const operands = { input, type, operator, length, elementBytes, algorithm, averages, combine };
    if (typeof op === 'function') yield* reduceInOrder(site, input, (...both) => this.apply(op, ...both), aside);
    else if (averages && type < ElementType.Float32Array) yield* averageExactly(site, name, operands, aside);
    else yield* reduce(site, operands, aside);
    if (goal.out) copy(goal.out, 0, aside.out as Buffer);
  }

  private apply(reducer: Reducer<T>, accumulator: Buffer, next: Buffer): void {
    const array = viewLike(this.array, accumulator);
    const result: unknown = reducer(array, viewLike(this.array, next));
    if (accumulator.length !== this.length) throw resized("op's first argument");
    if (types.isPromise(result) || (ArrayBuffer.isView(result) && result.buffer !== array.buffer)) {
      throw new Error('op must change its first argument before it returns, and not return a promise or a new array');
    }
  }
}
