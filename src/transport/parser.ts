import { Buffer } from 'node:buffer';
import { BufferView, copy, slice } from '../base/bytes.js';
import { slab } from '../base/slab.js';
import { padded } from '../ring/layout.js';
import { FRAME_HEADER_BYTES, Frame, INLINE_BYTES, Violation } from './frames.js';
import type { TransportSink } from './transport.js';

/** Bytes to parse, with two ways to read them. Another process may be changing them. */
export interface Source {
  readonly bytes: Buffer;
  readonly view: DataView;
  /** Gives the same bytes, from `lentFrom` on, as memory that stays put until the sink gives it back. */
  lend?(): ArrayBuffer | undefined;
  readonly lentFrom?: number;
}

/** Takes the frames that are about the link itself. `payload` is valid only during the call. */
export interface LinkFrames {
  onLinkFrame(kind: number, tag: number, payload: Buffer): void;
}

/** One copy takes up to this many messages, on the guess that they are alike. */
const MESSAGES_PER_COPY = 256;

function payloadLength(word: number): number {
  const length = word & 0xffffff;
  if (length > INLINE_BYTES) throw new Violation(`sent a frame of ${length} bytes`);
  return length;
}

/** Turns one link's bytes, cut anywhere, into frames whose payloads are aligned. It reads each header once. */
export class FrameParser {
  private readonly header = Buffer.alloc(FRAME_HEADER_BYTES);
  /** The padded payload of a frame that has not all arrived. */
  private partial: Buffer | undefined;
  /** How much of that frame, header included, has. */
  private filled = 0;

  constructor(
    private readonly sink: Pick<TransportSink, 'onFrame' | 'borrows'>,
    private readonly link?: LinkFrames,
  ) {}

  parse(source: Source, from: number, end: number): void {
    const { bytes, view } = source;
    const { sink } = this;
    let at = this.filled > 0 ? this.fillPartial(bytes, from, end) : from;
    // The source's bytes below `covered` are also in `memory`, `shift` further on.
    let memory = slab.memory;
    let covered = 0;
    let shift = 0;
    let lent = false;
    while (end - at >= FRAME_HEADER_BYTES) {
      const word = view.getInt32(at, true);
      const tag = view.getUint32(at + 4, true);
      const kind = word >>> 24;
      const length = payloadLength(word);
      const start = at + FRAME_HEADER_BYTES;
      const next = start + padded(length);
      if (next > end) break;
      // Any other frame may select another channel.
      if (lent && kind !== Frame.Message) covered = 0;
      if (kind >= Frame.Bulk && this.link) {
        this.link.onLinkFrame(kind, tag, slice(bytes, start, start + length));
      } else {
        if (next > covered) {
          const block = kind === Frame.Message && sink.borrows ? source.lend?.() : undefined;
          lent = block !== undefined;
          covered = lent ? end : kind === Frame.Message ? guessRun(at, next, end) : next;
          shift = lent ? -(source.lentFrom as number) : copyToSlab(bytes, start, covered);
          memory = block ?? slab.memory;
        }
        sink.onFrame(kind, tag, new BufferView(memory, start + shift, length));
      }
      at = next;
    }
    if (at < end) this.fillPartial(bytes, at, end);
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

/** Where a run of frames like the one from `at` to `next` would end, within the source and within one slab. */
function guessRun(at: number, next: number, end: number): number {
  if (next === end) return end;
  const each = next - at;
  const most = Math.min(end - at, slab.room(each - FRAME_HEADER_BYTES) + FRAME_HEADER_BYTES, MESSAGES_PER_COPY * each);
  return at + most - (most % each);
}

/** Returns what to add to an offset in `bytes` to get that of its copy. */
function copyToSlab(bytes: Buffer, start: number, end: number): number {
  const offset = slab.reserve(end - start);
  copy(slab.bytes, offset, slice(bytes, start, end));
  return offset - start;
}
