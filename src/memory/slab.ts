// Small messages are views of a slab, which all the links of a thread fill in turn and which is never reused.
import { Buffer } from 'node:buffer';
import { BufferView, copy, slice } from '../base/bytes.js';
import { largeBuffer } from './large-buffer.js';
import { lock } from './lent.js';

export const SLAB_BYTES = 64 * 1024;
/** Up to this, a loop is quicker than making the view that `copy` needs. */
const LOOP_BYTES = 160;

class Slab {
  bytes: Buffer = Buffer.alloc(0);
  memory: ArrayBufferLike = this.bytes.buffer;
  view: DataView = new DataView(this.memory);
  private used = 0;

  /** How much `reserve` can give in one piece, of at least `least` bytes, without leaving this slab half empty. */
  room(least: number): number {
    const left = this.bytes.length - this.used;
    return left >= least ? left : Math.max(least, SLAB_BYTES);
  }

  /** Returns the offset of fresh bytes in `bytes`, which it may replace. `length` must be a multiple of 8. */
  reserve(length: number): number {
    if (this.used + length > this.bytes.length || this.bytes.length === 0) {
      this.bytes = largeBuffer(Math.max(length, SLAB_BYTES));
      this.memory = this.bytes.buffer;
      this.view = new DataView(this.memory);
      this.used = 0;
      // Detaching one message's buffer would empty its neighbours.
      lock(this.memory as ArrayBuffer);
    }
    this.used += length;
    return this.used - length;
  }

  /** Copies part of `source`, in whole words. Returns the offset of the copy. */
  append(source: { readonly bytes: Buffer; readonly view: DataView }, start: number, end: number): number {
    const offset = this.reserve(end - start);
    const from = source.view;
    const to = this.view;
    if (end - start > LOOP_BYTES) copy(this.bytes, offset, slice(source.bytes, start, end));
    else for (let at = start; at < end; at += 4) to.setInt32(offset + at - start, from.getInt32(at, true), true);
    return offset;
  }

  clone(source: Uint8Array): Buffer {
    const offset = this.reserve((source.length + 7) & ~7);
    copy(this.bytes, offset, source);
    return new BufferView(this.memory, offset, source.length);
  }
}

export const slab: Slab = new Slab();

/** A copy that user code may keep, and do anything to. `Buffer.from` would put a small one in Node's own pool. */
export function ownCopy(source: Uint8Array): Buffer {
  if (source.length <= SLAB_BYTES) return slab.clone(source);
  const data = largeBuffer(source.length);
  copy(data, 0, source);
  return data;
}
