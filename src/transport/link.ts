import { Buffer } from 'node:buffer';
import { copy } from '../base/bytes.js';
import { List } from '../base/list.js';
import type { Driver } from '../driver/driver.js';
import type { Handoff } from '../driver/handoff.js';
import { addon } from '../ring/addon.js';
import { Command, padded } from '../ring/layout.js';
import { FRAME_HEADER_BYTES, frameType } from './frames.js';

const number = new Float64Array(1);
const numberBytes = new Uint8Array(number.buffer);

/** Writes one link's commands into the submission ring. Nothing is published until `commit`. */
export class Wire {
  private readonly handoff: Handoff;
  /** For each Bulk command that the engine has not finished, what to do then. This keeps its memory alive. */
  private readonly lent = new List<(sent: boolean) => void>();

  constructor(
    readonly engine: Driver,
    readonly id: number,
  ) {
    this.handoff = engine.handoff;
  }

  frame(type: number, tag: number, payload: Uint8Array): void {
    const { writer } = this.handoff;
    const total = FRAME_HEADER_BYTES + padded(payload.length);
    if (total > writer.maxPayload) {
      this.frameInParts(type, tag, payload);
      return;
    }
    const at = this.handoff.append(Command.Data, this.id, total);
    // The padding must not carry what the ring held before, which may be another peer's.
    writer.numbers[((at + total) >> 3) - 1] = 0;
    writer.words[at >> 2] = (type << 24) | payload.length;
    writer.words[(at >> 2) + 1] = tag;
    copy(writer.bytes, at + FRAME_HEADER_BYTES, payload);
  }

  /** A frame that carries one number. */
  note(kind: number, channel: number, tag: number, value: number): void {
    number[0] = value;
    this.frame(frameType(kind, channel), tag, numberBytes);
  }

  /** Lends the engine memory that cannot move or shrink, until it calls `done`. */
  bulk(address: number, length: number, slot: number, end: number, done: (sent: boolean) => void): void {
    this.engine.command(Command.Bulk, this.id, { address, length, slot, end });
    this.lent.push(done);
  }

  onSent(count: number): void {
    for (let left = count; left > 0; left--) this.lent.shift()?.(true);
  }

  /** Call once the engine has dropped the link. */
  reclaim(): void {
    for (const done of this.lent.drain()) done(false);
  }

  /** Names the memory for a slot's `sequence`th large message, or takes it back. */
  target(slot: number, sequence: number, memory: Uint8Array | undefined): void {
    const address = memory ? addon().addressOf(memory) : 0;
    this.engine.command(Command.Target, this.id, { address, length: memory?.length ?? 0, slot, sequence });
    this.engine.commit(0);
  }

  private frameInParts(type: number, tag: number, payload: Uint8Array): void {
    const { writer } = this.handoff;
    const header = Buffer.allocUnsafe(FRAME_HEADER_BYTES);
    header.writeUInt32LE(((type << 24) | payload.length) >>> 0, 0);
    header.writeUInt32LE(tag, 4);
    for (const part of [header, payload, new Uint8Array(padded(payload.length) - payload.length)]) {
      for (let at = 0; at < part.length; at += writer.maxPayload) {
        const piece = part.subarray(at, at + writer.maxPayload);
        copy(writer.bytes, this.handoff.append(Command.Data, this.id, piece.length), piece);
      }
    }
  }
}
