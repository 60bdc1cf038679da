import { Buffer } from 'node:buffer';
import { copy, type Data, isPlainBytes, slice, toBytes } from './bytes.js';

/** Data, or several pieces of it that are sent as one message. */
export type Parts = Data | readonly Data[];

/** Smaller parts than this cost less to copy together than to send one by one. */
const LEAST_PIECE_BYTES = 16 * 1024;

/** The parts of one message. */
export class Gather {
  /** The part that `piece` gave last, and its offset in the message. */
  private index = 0;
  private offset = 0;

  constructor(readonly parts: readonly Uint8Array[]) {}

  /** It changes if a part is transferred or resized. */
  get length(): number {
    let length = 0;
    for (const part of this.parts) length += part.length;
    return length;
  }

  copyTo(target: Buffer): void {
    let at = 0;
    for (const part of this.parts) {
      copy(target, at, part);
      at += part.length;
    }
  }

  /** Up to `most` bytes from `offset` on, which must not be less than it was the last time. */
  piece(offset: number, most: number): Uint8Array {
    while (offset >= this.offset + this.parts[this.index].length) this.offset += this.parts[this.index++].length;
    const part = this.parts[this.index];
    const start = offset - this.offset;
    return slice(part, start, Math.min(start + most, part.length));
  }

  join(): Buffer {
    return Buffer.concat(this.parts);
  }

  /** The same bytes, with each run of small parts made one. */
  coalesce(): Gather {
    const runs: Uint8Array[][] = [];
    for (const part of this.parts) {
      const run = runs.at(-1);
      if (run && Math.max(run[0].length, part.length) < LEAST_PIECE_BYTES) run.push(part);
      else runs.push([part]);
    }
    return new Gather(runs.map((run) => (run.length === 1 ? run[0] : Buffer.concat(run))));
  }
}

export type Payload = Uint8Array | Gather;

export function gather(parts: readonly unknown[]): Gather {
  const views: Uint8Array[] = [];
  for (let i = 0; i < parts.length; i++) {
    const part = parts[i];
    const view = isPlainBytes(part) ? part : toBytes(part, `data[${i}]`);
    if (view.length > 0) views.push(view);
  }
  return new Gather(views);
}

export function copyPayload(target: Buffer, payload: Payload): void {
  if (payload instanceof Gather) payload.copyTo(target);
  else copy(target, 0, payload);
}

export function pieceOf(payload: Payload, offset: number, most: number): Uint8Array {
  if (payload instanceof Gather) return payload.piece(offset, most);
  return slice(payload, offset, Math.min(offset + most, payload.length));
}
