import { Buffer } from 'node:buffer';
import { markAsUntransferable } from 'node:worker_threads';
import { BufferView, copy } from '../base/bytes.js';
import { padded } from '../ring/layout.js';
import { FRAME_HEADER_BYTES, INLINE_BYTES, Violation } from './frames.js';
import type { TransportSink } from './transport.js';

/** Bytes to parse, with two ways to read them. */
export interface Source {
  readonly bytes: Buffer;
  readonly view: DataView;
}

const SLAB_BYTES = 64 * 1024;

// Messages are views of a slab, which all the links of a thread fill in turn and which is never reused.
let slab: Buffer = Buffer.alloc(0);
let slabMemory: ArrayBufferLike = slab.buffer;
let slabUsed = 0;

/** Returns the offset of `bytes` fresh bytes in the current slab. */
function reserve(bytes: number): number {
  if (slabUsed + bytes > slab.length) {
    slab = Buffer.allocUnsafeSlow(Math.max(bytes, SLAB_BYTES));
    slabMemory = slab.buffer;
    slabUsed = 0;
    // Transferring one message's buffer must not empty its neighbours.
    markAsUntransferable(slabMemory);
  }
  slabUsed += bytes;
  return slabUsed - bytes;
}

function payloadLength(word: number): number {
  const length = word & 0xffffff;
  if (length > INLINE_BYTES) throw new Violation(`sent a frame of ${length} bytes`);
  return length;
}

/** Turns one link's bytes, cut anywhere, into frames whose payloads are aligned and outlive the ring. */
export class FrameParser {
  private readonly header = Buffer.alloc(FRAME_HEADER_BYTES);
  /** The padded payload of a frame that has not all arrived. */
  private partial: Buffer | undefined;
  /** How much of that frame, header included, has. */
  private filled = 0;

  constructor(private readonly sink: Pick<TransportSink, 'onFrame'>) {}

  parse({ bytes, view }: Source, from: number, end: number): void {
    const start = this.filled > 0 ? this.fillPartial(bytes, from, end) : from;
    let whole = start;
    while (end - whole >= FRAME_HEADER_BYTES) {
      const next = whole + FRAME_HEADER_BYTES + padded(payloadLength(view.getInt32(whole, true)));
      if (next > end) break;
      whole = next;
    }
    if (whole > start) {
      // One copy for all the whole frames.
      const shift = reserve(whole - start) - start;
      const memory = slabMemory;
      copy(slab, start + shift, bytes.subarray(start, whole));
      for (let at = start; at < whole; ) {
        const word = view.getInt32(at, true);
        const length = word & 0xffffff;
        const payload = new BufferView(memory, at + shift + FRAME_HEADER_BYTES, length);
        this.sink.onFrame(word >>> 24, view.getUint32(at + 4, true), payload);
        at += FRAME_HEADER_BYTES + padded(length);
      }
    }
    if (whole < end) this.fillPartial(bytes, whole, end);
  }

  /** Returns where it stopped. */
  private fillPartial(bytes: Buffer, from: number, end: number): number {
    let at = from;
    while (this.filled < FRAME_HEADER_BYTES) {
      if (at === end) return at;
      this.header[this.filled++] = bytes[at++];
    }
    const word = this.header.readInt32LE(0);
    const length = payloadLength(word);
    if (!this.partial) {
      const offset = reserve(padded(length));
      this.partial = new BufferView(slabMemory, offset, padded(length));
    }
    const { partial } = this;
    const have = this.filled - FRAME_HEADER_BYTES;
    const part = Math.min(partial.length - have, end - at);
    copy(partial, have, bytes.subarray(at, at + part));
    this.filled += part;
    if (have + part === partial.length) {
      this.partial = undefined;
      this.filled = 0;
      this.sink.onFrame(word >>> 24, this.header.readUInt32LE(4), partial.subarray(0, length));
    }
    return at + part;
  }
}
