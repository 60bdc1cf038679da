import type { TextBuffer } from './clone-format.js';

/** Short texts are cut from a longer one, which saves a call into C++ for each. One that is kept keeps this much alive. */
const STRETCH_BYTES = 512;
const MOST_CUT_BYTES = 128;
const MOST_CACHED_KEY_BYTES = 32;

/** A key that V8 has seen before need not be looked up in its table of names. */
const keys: string[] = Array(1024).fill('');
const double = new Float64Array(1);
const doubleBytes = new Uint8Array(double.buffer);

function cutShort(): RangeError {
  return new RangeError('the value is cut short');
}

/** Reads what a CloneOutput wrote. It throws rather than read past the end. */
export class CloneInput {
  private stretch = '';
  private stretchStart = 0;

  constructor(
    readonly bytes: TextBuffer,
    public at: number,
    public end: number,
  ) {}

  /** Returns where those bytes start. */
  skip(length: number): number {
    const { at } = this;
    if (length > this.end - at) throw cutShort();
    this.at = at + length;
    return at;
  }

  skipIfNext(expected: readonly number[]): boolean {
    const { bytes, at } = this;
    if (expected.length > this.end - at) return false;
    for (let i = 0; i < expected.length; i++) if (bytes[at + i] !== expected[i]) return false;
    this.at = at + expected.length;
    return true;
  }

  byte(): number {
    if (this.at >= this.end) throw cutShort();
    return this.bytes[this.at++];
  }

  count(): number {
    const first = this.byte();
    return first < 128 ? first : this.longCount(first & 127);
  }

  private longCount(lowest: number): number {
    let value = lowest;
    for (let shift = 7; shift < 28; shift += 7) {
      const byte = this.byte();
      value |= (byte & 127) << shift;
      if (byte < 128) return value;
    }
    for (let scale = 2 ** 28; scale < 2 ** 53; scale *= 128) {
      const byte = this.byte();
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
    throw new RangeError('a count has no end');
  }

  /** A count of things that follow, each of a byte or more. So it is safe to make room for them. */
  size(): number {
    const size = this.count();
    this.at = this.skip(size);
    return size;
  }

  double(): number {
    const at = this.skip(8);
    const { bytes } = this;
    for (let i = 0; i < 8; i++) doubleBytes[i] = bytes[at + i];
    return double[0];
  }

  text(): string {
    return this.textOf(this.count());
  }

  key(): string {
    const header = this.count();
    if (header & 1 || header > 2 * MOST_CACHED_KEY_BYTES) return this.textOf(header);
    const { bytes } = this;
    const length = header >> 1;
    const start = this.skip(length);
    let hash = length;
    for (let i = 0; i < length; i++) hash = (hash * 31 + bytes[start + i]) & 1023;
    const known = keys[hash];
    let same = known.length === length;
    for (let i = 0; same && i < length; i++) same = known.charCodeAt(i) === bytes[start + i];
    if (same) return known;
    keys[hash] = this.cut(start, length);
    return keys[hash];
  }

  private textOf(header: number): string {
    if (header & 1) return this.bytes.ucs2Slice(this.skip(header - 1), this.at);
    const length = header / 2;
    const start = this.skip(length);
    return length > MOST_CUT_BYTES ? this.bytes.latin1Slice(start, this.at) : this.cut(start, length);
  }

  private cut(start: number, length: number): string {
    if (start + length > this.stretchStart + this.stretch.length) {
      this.stretchStart = start;
      this.stretch = this.bytes.latin1Slice(start, Math.min(start + STRETCH_BYTES, this.end));
    }
    const from = start - this.stretchStart;
    return this.stretch.slice(from, from + length);
  }
}
