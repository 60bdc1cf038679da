import { Buffer } from 'node:buffer';
import { BufferView } from './bytes.js';
import type { TextBuffer } from './clone-format.js';

const CHUNK_BYTES = 16 * 1024;
/** Below this, a loop is quicker than a call into C++. */
const LOOP_LENGTH = 40;
/** The most that a tag and a number take. */
const NUMBER_BYTES = 9;
const WIDE = /[\u0100-\uffff]/;

/** The numbers and texts of structured clones. Small ones lie end to end in a chunk, which is never reused. */
export class CloneOutput {
  bytes = Buffer.allocUnsafeSlow(0) as TextBuffer;
  /** Where the present one starts, and how far it has come. */
  start = 0;
  at = 0;
  private memory = this.bytes.buffer;
  private view = new DataView(this.memory);
  private locked = false;

  reserve(length: number): void {
    if (this.at + length > this.bytes.length) this.grow(length);
  }

  byte(value: number): void {
    this.reserve(1);
    this.bytes[this.at++] = value;
  }

  word(value: number): void {
    this.reserve(4);
    this.view.setUint32(this.at, value, true);
    this.at += 4;
  }

  /** Seven bits to a byte, the lowest first. */
  count(value: number): void {
    this.reserve(NUMBER_BYTES);
    this.countAt(this.at, value);
  }

  tagged(tag: number, count: number): void {
    this.reserve(NUMBER_BYTES);
    this.bytes[this.at] = tag;
    this.countAt(this.at + 1, count);
  }

  double(value: number): void {
    this.reserve(8);
    this.view.setFloat64(this.at, value, true);
    this.at += 8;
  }

  /** As Latin-1 if it fits, and else as UTF-16, which keeps lone surrogates. */
  text(text: string): void {
    const { length } = text;
    const header = this.at - this.start;
    this.count(2 * length);
    if (length < LOOP_LENGTH ? this.shortLatin1(text) : this.longLatin1(text)) return;
    this.bytes[this.start + header] |= 1;
    this.reserve(2 * length);
    this.at += this.bytes.ucs2Write(text, this.at, 2 * length);
  }

  /** Ends the present one. It gives its chunk to `lock`, unless it has before. */
  take(lock: ((chunk: ArrayBuffer) => void) | undefined): Buffer {
    const { start, at } = this;
    if (lock && !this.locked) {
      lock(this.memory as ArrayBuffer);
      this.locked = true;
    }
    this.start = at;
    return new BufferView(this.memory, start, at - start);
  }

  private countAt(start: number, value: number): void {
    const { bytes } = this;
    let at = start;
    let rest = value;
    for (; rest > 0x7fffffff; rest = Math.floor(rest / 128)) bytes[at++] = rest | 128;
    for (; rest > 127; rest >>= 7) bytes[at++] = rest | 128;
    bytes[at] = rest;
    this.at = at + 1;
  }

  private shortLatin1(text: string): boolean {
    const { length } = text;
    this.reserve(length);
    const { bytes, at } = this;
    for (let i = 0; i < length; i++) {
      const code = text.charCodeAt(i);
      if (code > 255) return false;
      bytes[at + i] = code;
    }
    this.at = at + length;
    return true;
  }

  private longLatin1(text: string): boolean {
    if (WIDE.test(text)) return false;
    this.reserve(text.length);
    this.at += this.bytes.latin1Write(text, this.at, text.length);
    return true;
  }

  private grow(length: number): void {
    const used = this.at - this.start;
    const larger = Buffer.allocUnsafeSlow(Math.max(2 * used, used + length + CHUNK_BYTES));
    this.bytes.copy(larger, 0, this.start, this.at);
    this.bytes = larger as TextBuffer;
    this.memory = larger.buffer;
    this.view = new DataView(this.memory);
    this.start = 0;
    this.at = used;
    this.locked = false;
  }
}
