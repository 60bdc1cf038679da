import { Buffer } from 'node:buffer';
import { BufferView, copy, slice } from '../base/bytes.js';
import { slab } from '../memory/slab.js';
import { padded } from '../protocol/engine-layout.js';
import { FRAME_HEADER_BYTES, Frame, INLINE_BYTES, Violation } from '../protocol/frames.js';
import { Run } from './run.js';
import type { TransportSink } from './transport.js';

/** Bytes to parse, with two ways to read them. Another process may be changing them. */
export interface FrameBytes {
  readonly bytes: Buffer;
  readonly view: DataView;
  /** Gives the same bytes, from `lentFrom` on, as memory that stays put until the sink gives it back. */
  lend?(): DataView | undefined;
  readonly lentFrom?: number;
}

/** Takes the frames that are about the link itself. `payload` is valid only during the call. */
export interface LinkFrames {
  /** Returns true if the parser should pause. */
  onLinkFrame(kind: number, tag: number, payload: Buffer): boolean;
}

function payloadLength(word: number): number {
  const length = word & 0xffffff;
  if (length > INLINE_BYTES) throw new Violation(`sent a frame of ${length} bytes`);
  return length;
}

/** Most frames that are no messages have up to three numbers. There is a Buffer here for each of those sizes. */
const numbers = new DataView(new ArrayBuffer(24));
const NUMBERS = [0, 8, 16, 24].map((length) => Buffer.from(numbers.buffer, 0, length));

/** It lasts until the next frame. */
function copyOfPayload(source: FrameBytes, start: number, length: number): Buffer {
  if (length > numbers.byteLength || (length & 7) !== 0) {
    const offset = slab.append(source, start, start + padded(length));
    return new BufferView(slab.memory, offset, length);
  }
  for (let at = 0; at < length; at += 4) numbers.setInt32(at, source.view.getInt32(start + at, true), true);
  return NUMBERS[length >> 3];
}

/** Turns one link's bytes, cut anywhere, into frames whose payloads are aligned. */
export class FrameParser {
  private readonly header = Buffer.alloc(FRAME_HEADER_BYTES);
  /** The padded payload of a frame that has not all arrived. */
  private partial: Buffer | undefined;
  /** How much of that frame, header included, has. */
  private filled = 0;

  constructor(
    private readonly sink: Pick<TransportSink, 'onFrame' | 'onMessages' | 'borrows'>,
    private readonly link?: LinkFrames,
  ) {}

  /** Returns `end`, unless it has paused. */
  parse(source: FrameBytes, from: number, end: number): number {
    const { bytes, view } = source;
    let at = this.filled > 0 ? this.fillPartial(bytes, from, end) : from;
    while (end - at >= FRAME_HEADER_BYTES) {
      const word = view.getInt32(at, true);
      const length = payloadLength(word);
      const next = at + FRAME_HEADER_BYTES + padded(length);
      if (next > end) break;
      if (word === length) at = this.parseMessages(source, at, next, end, length);
      else if (this.parseOther(source, at, word >>> 24, length)) return next;
      else at = next;
    }
    if (at < end) this.fillPartial(bytes, at, end);
    return end;
  }

  parseAll(source: FrameBytes, from: number, end: number): void {
    for (let at = from; at < end; ) at = this.parse(source, at, end);
  }

  /** Delivers the Message frames from `start` on, of which the first ends at `second`. Returns where they end. */
  private parseMessages(source: FrameBytes, start: number, second: number, end: number, firstLength: number): number {
    const { view } = source;
    const lent = this.sink.borrows ? source.lend?.() : undefined;
    const limit = lent ? end : Math.min(end, start + slab.room(second - start));
    let stop = second;
    let count = 1;
    let length = firstLength;
    let bytes = length;
    let largest = length;
    while (limit - stop >= FRAME_HEADER_BYTES) {
      // Only a Message has kind 0, so only its first word is a length.
      const word = view.getUint32(stop, true);
      const next = stop + FRAME_HEADER_BYTES + ((word + 7) & ~7);
      if (word > INLINE_BYTES || next > limit) break;
      length = word | 0;
      if (length > largest) largest = length;
      bytes += length;
      count++;
      stop = next;
    }
    const at = lent ? start - (source.lentFrom as number) : slab.append(source, start, stop);
    const run = new Run(
      lent ? lent.buffer : slab.memory,
      lent ?? slab.view,
      at,
      at + stop - start,
      count,
      bytes,
      lent !== undefined,
    );
    this.sink.onMessages(run, largest, length);
    return stop;
  }

  /** Returns true if the parser should pause. */
  private parseOther(source: FrameBytes, at: number, kind: number, length: number): boolean {
    const tag = source.view.getUint32(at + 4, true);
    const start = at + FRAME_HEADER_BYTES;
    if (kind >= Frame.Bulk && this.link)
      return this.link.onLinkFrame(kind, tag, slice(source.bytes, start, start + length));
    this.sink.onFrame(kind, tag, copyOfPayload(source, start, length));
    return false;
  }

  /** Takes bytes up to the end of one frame. Returns where it stopped. */
  private fillPartial(bytes: Buffer, from: number, end: number): number {
    let at = from;
    while (this.filled < FRAME_HEADER_BYTES) {
      if (at === end) return at;
      this.header[this.filled++] = bytes[at++];
    }
    const word = this.header.readInt32LE(0);
    const length = payloadLength(word);
    if (!this.partial) {
      const offset = slab.reserve(padded(length));
      this.partial = new BufferView(slab.memory, offset, padded(length));
    }
    const { partial } = this;
    const have = this.filled - FRAME_HEADER_BYTES;
    const part = Math.min(partial.length - have, end - at);
    copy(partial, have, bytes.subarray(at, at + part));
    this.filled += part;
    if (have + part === partial.length) {
      this.partial = undefined;
      this.filled = 0;
      const [kind, tag, payload] = [word >>> 24, this.header.readUInt32LE(4), partial.subarray(0, length)];
      if (kind >= Frame.Bulk && this.link) this.link.onLinkFrame(kind, tag, payload);
      else this.sink.onFrame(kind, tag, payload);
    }
    return at + part;
  }
}
