import { addon } from '../addon/addon.js';
import { copy, EMPTY } from '../base/bytes.js';
import { List } from '../base/list.js';
import type { RingReader } from '../engine/ring-reader.js';
import { BulkEnd, Command, Completion, PACKET_BYTES, padded, SLOTS } from '../protocol/engine-layout.js';
import { FRAME_HEADER_BYTES, Frame } from '../protocol/frames.js';
import { Link } from './link.js';
import type { Transport } from './transport.js';

/**
 * The link whose bytes an engine moves, over UCX or the socket: commands go into one thread ring, and completions leave
 * the other.
 *
 * For a large message, the rings carry only where its bytes lie and where they go.
 */
export class EngineLink extends Link implements Transport {
  /** Set if an RDMA device moves its large messages. It is told when some memory cannot be registered. */
  device: { onUnregistered(problem: string): void } | undefined = undefined;
  /** The Bulk commands that the engine has not finished. This keeps their memory alive. */
  private readonly lent = new List<{ bytes: Uint8Array; done: (sent: boolean) => void }>();
  /** How many large messages have ended in each slot. The engine ignores a target for one that has. */
  private readonly sequences = new Uint32Array(SLOTS);
  /** By slot, what waits for the device to finish with a target that has been withdrawn. */
  private readonly withdrawals = new Map<number, () => void>();

  frame(kind: number, tag: number, payload: Uint8Array): void {
    const { writer } = this.handoff;
    const total = FRAME_HEADER_BYTES + padded(payload.length);
    if (total > writer.maxPayload) {
      this.frameInParts(kind, tag, payload);
      return;
    }
    writer.writeFrame(this.appendData(total), (kind << 24) | payload.length, tag, payload, payload.length);
  }

  message(tag: number, data: Uint8Array, size: number): void {
    const { writer } = this.handoff;
    const total = (size + 15) & ~7;
    const at = total > writer.maxPayload ? -1 : writer.append(Command.Data, this.id, total);
    if (at < 0) this.frame(Frame.Message, tag, data);
    else writer.writeFrame(at, size, tag, data, size);
    this.scheduler.commit(size + 16);
  }

  bulk(slot: number, bytes: Uint8Array, end: BulkEnd, done: (sent: boolean) => void): void {
    const address = addon().addressOf(bytes);
    this.scheduler.command(Command.Bulk, this.id, { address, length: bytes.length, slot, end });
    this.lent.push({ bytes, done });
  }

  get pieceBytes(): number {
    return this.settings.overUcx ? 0 : PACKET_BYTES;
  }

  bulkNow(slot: number, bytes: Uint8Array, end: BulkEnd, done: () => void): boolean {
    if (!this.handoff.writeThrough(this.id, bytes, slot, end)) return false;
    this.lent.push({ bytes: EMPTY, done });
    return true;
  }

  commit(bytes: number): void {
    this.scheduler.commit(bytes);
  }

  target(slot: number, memory: Uint8Array): void {
    this.setTarget(slot, addon().addressOf(memory), memory.length);
  }

  withdraw(slot: number, done: () => void): boolean {
    this.setTarget(slot, 0, 0);
    const waits = this.device !== undefined && !this.ended;
    if (waits) this.withdrawals.set(slot, done);
    else this.settle();
    return !waits;
  }

  protected onReleased(): void {
    for (const { done } of this.lent.drain()) done(false);
    for (const slot of this.withdrawals.keys()) this.onWithdrawn(slot);
  }

  protected override dispatch(record: RingReader): void {
    const { sink } = this;
    switch (record.kind) {
      case Completion.Data:
        this.parser.parseAll(record, record.start, record.end);
        break;
      case Completion.Chunk:
        sink.onChunk(record.number(0), record.number(1), record.bytes.subarray(record.start + 16, record.end));
        break;
      case Completion.Arrived:
        this.onWithdrawn(record.number(0));
        this.sequences[record.number(0)]++;
        sink.onArrived(record.number(0), record.number(1), record.number(2) === BulkEnd.Last);
        break;
      case Completion.Sent:
        for (let left = record.number(0); left > 0; left--) this.lent.shift()?.done(true);
        break;
      case Completion.Counted:
        this.paths.eager += record.number(0);
        this.paths.rendezvous += record.number(1);
        this.paths.copied += record.number(2);
        this.paths.registrations += record.number(3);
        break;
      case Completion.Withdrawn:
        if (record.number(1) === this.sequences[record.number(0)]) this.onWithdrawn(record.number(0));
        break;
      case Completion.Unregistered:
        this.device?.onUnregistered(record.text());
        break;
      default:
        super.dispatch(record);
    }
  }

  private setTarget(slot: number, address: number, length: number): void {
    this.scheduler.command(Command.Target, this.id, { address, length, slot, sequence: this.sequences[slot] });
    this.scheduler.commit(0);
  }

  private onWithdrawn(slot: number): void {
    const done = this.withdrawals.get(slot);
    this.withdrawals.delete(slot);
    done?.();
  }

  private appendData(length: number): number {
    return this.handoff.append(Command.Data, this.id, length);
  }

  private frameInParts(kind: number, tag: number, payload: Uint8Array): void {
    const { writer } = this.handoff;
    const header = this.appendData(FRAME_HEADER_BYTES) >> 2;
    writer.words[header] = (kind << 24) | payload.length;
    writer.words[header + 1] = tag;
    for (let from = 0; from < payload.length; from += writer.maxPayload) {
      const part = payload.subarray(from, from + writer.maxPayload);
      const at = this.appendData(padded(part.length));
      writer.numbers[((at + padded(part.length)) >> 3) - 1] = 0;
      copy(writer.bytes, at, part);
    }
  }
}
