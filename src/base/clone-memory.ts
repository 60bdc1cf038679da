// The ArrayBuffers of a structured clone, which follow the value. Only the bytes that the value shows are sent: the rest
// of a view's buffer may be Node's pool, or other messages.
import { copy } from './bytes.js';
import { MOST_PADDING, type Resizable } from './clone-format.js';
import { CloneInput } from './clone-input.js';
import type { CloneOutput } from './clone-output.js';

interface Shown {
  readonly index: number;
  readonly ranges: { readonly start: number; readonly end: number }[];
}

export interface ClonedBuffer {
  readonly buffer: ArrayBuffer;
  /** How many bytes were cut from its start, and so from the offsets of its views. */
  readonly cut: number;
}

const ALIGNMENT = 8;

/** Collects the parts of ArrayBuffers that a value shows. */
export class ShownMemory {
  private readonly buffers = new Map<ArrayBufferLike, Shown>();

  /** Returns the buffer's index. */
  add(buffer: ArrayBufferLike, start: number, length: number): number {
    const shown = this.buffers.get(buffer) ?? { index: this.buffers.size, ranges: [] };
    this.buffers.set(buffer, shown);
    shown.ranges.push({ start, end: start + length });
    return shown.index;
  }

  write(output: CloneOutput): void {
    const position = output.at - output.start;
    let padding = 0;
    for (const [buffer, { ranges }] of this.buffers) {
      ranges.sort((a, b) => a.start - b.start);
      const start = ranges[0].start - (ranges[0].start % ALIGNMENT);
      const length = ranges.reduce((most, { end }) => Math.max(most, end), 0) - start;
      const { byteLength, resizable, maxByteLength } = buffer as Resizable;
      const whole = padding + byteLength - length <= MOST_PADDING;
      if (whole) padding += byteLength - length;
      output.count(whole ? byteLength : length);
      output.count(resizable ? maxByteLength + 1 : 0);
      output.count(whole ? 0 : start);
      output.count(whole ? start : 0);
      output.count(length);
      output.reserve(length);
      const base = output.at - start;
      let done = start;
      for (const range of ranges) {
        const from = Math.max(done, range.start);
        output.bytes.fill(0, base + done, base + from);
        done = Math.max(from, range.end);
        copy(output.bytes, base + from, new Uint8Array(buffer, from, done - from));
      }
      output.at += length;
    }
    output.word(position);
  }
}

/** Reads the buffers at the end of `value`'s message, and leaves it only what is before them. */
export function readMemory(value: CloneInput): ClonedBuffer[] {
  const { bytes } = value;
  const input = new CloneInput(bytes, bytes.readUInt32LE(value.end - 4), value.end - 4);
  const memory: ClonedBuffer[] = [];
  value.end = Math.min(input.at, input.end);
  for (let padding = 0; input.at < input.end; ) {
    const [byteLength, most, cut, offset, length] = Array.from({ length: 5 }, () => input.count());
    const start = input.skip(length);
    padding += byteLength - length;
    if (padding > MOST_PADDING) throw new RangeError('an ArrayBuffer is far larger than its message');
    const buffer = Reflect.construct(ArrayBuffer, [byteLength, most > 0 ? { maxByteLength: most - 1 } : undefined]);
    new Uint8Array(buffer).set(bytes.subarray(start, start + length), offset);
    memory.push({ buffer, cut });
  }
  return memory;
}

/** Whether a view's length follows that of its buffer. Only resizing tells, so this resizes a copy. */
export function tracksLength(view: ArrayBufferView): boolean {
  if (!(view.buffer as Resizable).resizable) return false;
  const probe = structuredClone(view);
  const buffer = probe.buffer as Resizable;
  buffer.resize(buffer.maxByteLength);
  if (probe.byteLength !== view.byteLength) return true;
  if (view.byteLength === 0) return false;
  buffer.resize(view.byteOffset);
  try {
    // A view of a fixed length is now out of bounds.
    structuredClone(probe);
    return true;
  } catch {
    return false;
  }
}
