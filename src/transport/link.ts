import { Buffer } from 'node:buffer';
import { copy, EMPTY } from '../base/bytes.js';
import type { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import type { Driver, Port } from '../driver/driver.js';
import type { Handoff } from '../driver/handoff.js';
import { addon } from '../ring/addon.js';
import { BulkEnd, Command, Completion, Ending, type FieldsOf, padded, SLOTS } from '../ring/layout.js';
import type { RingReader } from '../ring/reader.js';
import { FRAME_HEADER_BYTES, Violation } from './frames.js';
import { FrameParser } from './parser.js';
import type { Transport, TransportSink } from './transport.js';

type LinkSettings = Omit<FieldsOf<Command.Attach>, 'address' | 'length'>;

/** The transport that an engine provides, over UCX or TCP: commands go into one ring, and completions leave the other. */
export class Link implements Transport, Port {
  arrival = 0.5;
  private readonly handoff: Handoff;
  private sink!: TransportSink;
  private parser!: FrameParser;
  /** The Bulk commands that the engine has not finished. This keeps their memory alive. */
  private readonly lent = new List<{ bytes: Uint8Array; done: (sent: boolean) => void }>();
  /** How many large messages have ended in each slot. The engine ignores a target for one that has. */
  private readonly sequences = new Uint32Array(SLOTS);
  private ended = false;

  /** `unread` is what was read from the socket beyond the handshake. */
  constructor(
    readonly scheduler: Driver,
    private readonly id: number,
    private readonly settings: LinkSettings,
    private unread: Uint8Array,
  ) {
    this.handoff = scheduler.handoff;
  }

  start(sink: TransportSink): void {
    const { id, unread } = this;
    this.sink = sink;
    this.parser = new FrameParser(sink);
    this.scheduler.ports.set(id, this);
    const memory = { address: addon().addressOf(unread), length: unread.length };
    this.scheduler.command(Command.Attach, id, { ...this.settings, ...memory });
    this.commit(1);
  }

  frame(kind: number, tag: number, payload: Uint8Array): void {
    const { writer } = this.handoff;
    const total = FRAME_HEADER_BYTES + padded(payload.length);
    if (total > writer.maxPayload) {
      this.frameInParts(kind, tag, payload);
      return;
    }
    const at = this.handoff.append(Command.Data, this.id, total);
    // The padding must not carry what the ring held before, which may be another peer's.
    writer.numbers[((at + total) >> 3) - 1] = 0;
    writer.words[at >> 2] = (kind << 24) | payload.length;
    writer.words[(at >> 2) + 1] = tag;
    copy(writer.bytes, at + FRAME_HEADER_BYTES, payload);
  }

  bulk(slot: number, bytes: Uint8Array, end: BulkEnd, done: (sent: boolean) => void): void {
    const address = addon().addressOf(bytes);
    this.scheduler.command(Command.Bulk, this.id, { address, length: bytes.length, slot, end });
    this.lent.push({ bytes, done });
  }

  commit(bytes: number): void {
    this.scheduler.commit(bytes);
  }

  hurry(): void {
    this.handoff.hurry();
  }

  settle(): void {
    this.handoff.settle();
  }

  target(slot: number, memory: Uint8Array | undefined): void {
    const address = memory ? addon().addressOf(memory) : 0;
    const sequence = this.sequences[slot];
    this.scheduler.command(Command.Target, this.id, { address, length: memory?.length ?? 0, slot, sequence });
    this.commit(0);
    if (!memory) this.settle();
  }

  mark(goodbye: boolean): void {
    this.scheduler.command(Command.Flush, this.id, { goodbye: Number(goodbye) });
    this.commit(1);
  }

  disconnect(): void {
    this.scheduler.command(Command.Close, this.id, {});
    this.commit(1);
  }

  abort(): void {
    if (this.ended) return;
    this.disconnect();
    if (this.scheduler.ingesting) this.settle();
    else this.scheduler.block(() => this.ended, Infinity);
    this.release();
  }

  onStopped(reason: RinglaneError): void {
    this.ended = true;
    this.sink.onError(reason);
    this.release();
  }

  onCompletion(record: RingReader): void {
    try {
      this.dispatch(record);
    } catch (cause) {
      this.sink.onError(cause);
    }
  }

  private dispatch(record: RingReader): void {
    const { sink } = this;
    switch (record.kind) {
      case Completion.Data:
        this.arrival = record.number(0);
        this.parser.parse(record, record.start + 8, record.end);
        break;
      case Completion.Chunk:
        sink.onChunk(record.number(0), record.number(1), record.bytes.subarray(record.start + 16, record.end));
        break;
      case Completion.Arrived:
        this.sequences[record.number(0)]++;
        sink.onArrived(record.number(0), record.number(1), record.number(2) === BulkEnd.Last);
        break;
      case Completion.Sent:
        for (let left = record.number(0); left > 0; left--) this.lent.shift()?.done(true);
        break;
      case Completion.Acked:
        sink.onAcknowledged(record.number(0));
        break;
      case Completion.Goodbye:
        sink.onGoodbye();
        break;
      case Completion.Reply:
        this.unread = EMPTY;
        break;
      case Completion.Ended:
        this.onEnded(record.number(0), record.bytes.toString('utf8', record.start + 8, record.end));
    }
  }

  private onEnded(ending: number, detail: string): void {
    const silent = `it was silent for ${this.settings.timeoutMs} ms (peerTimeout)`;
    this.ended = true;
    if (ending === Ending.Protocol) this.sink.onError(new Violation(detail.replace(/^it /, '')));
    else this.sink.onDisconnected(ending === Ending.Silent ? silent : `it went away without a goodbye (${detail})`);
    this.release();
  }

  /** Call once the engine has dropped the link. */
  private release(): void {
    this.ended = true;
    this.scheduler.ports.delete(this.id);
    for (const { done } of this.lent.drain()) done(false);
  }

  private frameInParts(kind: number, tag: number, payload: Uint8Array): void {
    const { writer } = this.handoff;
    const header = Buffer.allocUnsafe(FRAME_HEADER_BYTES);
    header.writeUInt32LE((kind << 24) | payload.length, 0);
    header.writeUInt32LE(tag, 4);
    for (const part of [header, payload, new Uint8Array(padded(payload.length) - payload.length)]) {
      for (let at = 0; at < part.length; at += writer.maxPayload) {
        const piece = part.subarray(at, at + writer.maxPayload);
        copy(writer.bytes, this.handoff.append(Command.Data, this.id, piece.length), piece);
      }
    }
  }
}
