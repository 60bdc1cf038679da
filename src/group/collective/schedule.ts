import { resized } from '../../base/bytes.js';
import { BoardLayout, ElementType, Operator, STEP_NUMBERS, StepKind } from '../../protocol/board-layout.js';

/** Data from this offset of a bank starts at a cache line. */
export const ALIGNED = 64 - BoardLayout.DataAt;
/** How much fits behind that. */
export const BANK_BYTES = BoardLayout.SignatureAt - 64;

/** No step is longer, so that an engine gets back to its links soon. */
const STEP_BYTES = 256 * 1024;
/** Making a typed array takes as long as a small collective, so schedules that fit take turns with this one. */
export const SHARED_STEPS: Float64Array = new Float64Array(1024 * STEP_NUMBERS);

export interface Arithmetic {
  readonly type: ElementType;
  readonly operator: Operator;
}

const NO_ARITHMETIC: Arithmetic = { type: ElementType.Uint8Array, operator: Operator.Sum };

/**
 * The steps of a collective at a board: see board-layout.ts. Memory is named by a space and an offset: the space is what
 * `use` returns, or `~seat` for a bank. A program must yield one schedule before any program starts another.
 */
export class Schedule {
  steps: Float64Array = SHARED_STEPS;
  count = 0;
  /** How many bytes its steps handle, and of those, how many go to the next leader and come from the previous one. */
  bytes = 0;
  sent = 0;
  received = 0;
  /** In an exchange, the lengths of the parts that it receives. */
  expected: readonly number[] | undefined = undefined;
  readonly buffers: Uint8Array[] = [];

  constructor(readonly arithmetic: Arithmetic = NO_ARITHMETIC) {}

  /** `bytes` must not belong to a resizable ArrayBuffer. */
  use(bytes: Uint8Array): number {
    return this.buffers.push(bytes) - 1;
  }

  copy(to: number, toAt: number, from: number, fromAt: number, length: number): void {
    this.check(to, toAt + length);
    this.check(from, fromAt + length);
    for (let at = 0; at < length; at += STEP_BYTES)
      this.add(StepKind.Copy, Math.min(STEP_BYTES, length - at), 0, to, toAt + at, from, fromAt + at);
  }

  combine(
    to: number,
    toAt: number,
    left: number,
    leftAt: number,
    right: number,
    rightAt: number,
    length: number,
  ): void {
    this.check(to, toAt + length);
    this.check(left, leftAt + length);
    this.check(right, rightAt + length);
    this.add(StepKind.Combine, length, 0, to, toAt, left, leftAt, right, rightAt);
  }

  accumulate(to: number, toAt: number, right: number, rightAt: number, length: number): void {
    this.check(to, toAt + length);
    this.check(right, rightAt + length);
    this.add(StepKind.Accumulate, length, 0, to, toAt, 0, 0, right, rightAt);
  }

  divide(to: number, toAt: number, divisor: number, length: number): void {
    this.check(to, toAt + length);
    this.add(StepKind.Divide, length, divisor, to, toAt);
  }

  put(seat: number, at: number, value: number): void {
    this.add(StepKind.Put, 0, value, ~seat, at);
  }

  expect(seat: number, at: number, value: number): void {
    this.add(StepKind.Expect, 0, value, 0, 0, ~seat, at);
  }

  meet(): this {
    this.add(StepKind.Meet, 0, 0, 0, 0);
    return this;
  }

  greet(): void {
    this.add(StepKind.Greet, 0, 0, 0, 0);
  }

  send(from: number, at: number, length: number): void {
    this.check(from, at + length);
    this.sent += length;
    this.add(StepKind.Send, length, 0, 0, 0, from, at);
  }

  /** With `left`, the piece is combined with what that has at the same offset. */
  receive(to: number, at: number, length: number, left: number | undefined): void {
    this.check(to, at + length);
    this.check(left ?? to, at + length);
    this.received += length;
    this.add(left === undefined ? StepKind.Receive : StepKind.ReceiveCombine, length, 0, to, at, left ?? to, at);
  }

  /** The engine trusts a schedule, and an array may have been transferred since the collective was called. */
  private check(space: number, end: number): void {
    if (end > (space >= 0 ? this.buffers[space].length : ALIGNED + BANK_BYTES)) throw resized('an array');
  }

  private add(
    kind: StepKind,
    length: number,
    value: number,
    to: number,
    toAt: number,
    left: number = 0,
    leftAt: number = 0,
    right: number = 0,
    rightAt: number = 0,
  ): void {
    const at = STEP_NUMBERS * this.count++;
    if (at === this.steps.length) this.grow();
    const { steps } = this;
    this.bytes += length;
    steps[at] = kind;
    steps[at + 1] = length;
    steps[at + 2] = value;
    steps[at + 3] = to;
    steps[at + 4] = toAt;
    steps[at + 5] = left;
    steps[at + 6] = leftAt;
    steps[at + 7] = right;
    steps[at + 8] = rightAt;
  }

  private grow(): void {
    const steps = new Float64Array(2 * this.steps.length);
    steps.set(this.steps);
    this.steps = steps;
  }
}
