import { addon } from '../addon/addon.js';
import { copy, EMPTY } from '../base/bytes.js';
import type { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import type { Driver, Port } from '../engine/driver.js';
import type { Handoff } from '../engine/handoff.js';
import type { RingReader } from '../engine/ring-reader.js';
import { Stops } from '../engine/stops.js';
import { now } from '../loop/timers.js';
import { PathCounts } from '../memory/paths.js';
import { onUnregistered } from '../net/ucx/fabric.js';
import { BulkEnd, Command, Completion, Ending, type FieldsOf, padded, SLOTS } from '../protocol/engine-layout.js';
import { FRAME_HEADER_BYTES, Frame, numberIn, Violation } from '../protocol/frames.js';
import { Accessor } from './accessor.js';
import { FrameParser, type LinkFrames } from './parser.js';
import { Evidence, type Transport, type TransportSink } from './transport.js';

export type LinkSettings = Omit<FieldsOf<Command.Attach>, 'address' | 'length'> & { readonly oneSided: boolean };

/** Calls that are made within this long share a Time frame. */
const STAMP_MICROS = 250;

const stamp = new Float64Array(1);
const stampBytes = new Uint8Array(stamp.buffer);

/** The transport that an engine provides, over UCX or TCP: commands go into one ring, and completions leave the other. */
export class Link implements Transport, Port, LinkFrames {
  arrival = 0.5;
  readonly paths = new PathCounts();
  readonly accessor: Accessor;
  readonly stops: Stops;
  private readonly handoff: Handoff;
  protected sink!: TransportSink;
  protected parser!: FrameParser;
  /** The Bulk commands that the engine has not finished. This keeps their memory alive. */
  private readonly lent = new List<{ bytes: Uint8Array; done: (sent: boolean) => void }>();
  /** How many large messages have ended in each slot. The engine ignores a target for one that has. */
  private readonly sequences = new Uint32Array(SLOTS);
  /** By slot, what waits for the device to finish with a target that has been withdrawn. */
  private readonly withdrawals = new Map<number, () => void>();
  protected ended = false;
  /** How many Data and Bulk commands the engine has been given, modulo 2^32. */
  protected submitted = 0;
  private released = false;
  /** What to add to a time of the peer's. Two ends that share memory share a clock, and leave it at 0. */
  private clockOffset = 0;
  private stamped = 0.5;

  /** `unread` is what was read from the socket beyond the handshake. */
  constructor(
    readonly scheduler: Driver,
    readonly id: number,
    private readonly settings: LinkSettings,
    private unread: Uint8Array,
  ) {
    this.handoff = scheduler.handoff;
    this.accessor = new Accessor(scheduler, id);
    this.stops = new Stops(this.handoff.memory);
  }

  start(sink: TransportSink): void {
    const { id, unread } = this;
    this.sink = sink;
    this.parser = new FrameParser(sink, this);
    this.scheduler.ports.set(id, this);
    const memory = { address: addon().addressOf(unread), length: unread.length };
    this.scheduler.command(Command.Attach, id, { ...this.settings, ...memory });
    this.scheduler.commit(1);
  }

  frame(kind: number, tag: number, payload: Uint8Array): void {
    const { writer } = this.handoff;
    const total = FRAME_HEADER_BYTES + padded(payload.length);
    if (total > writer.maxPayload) {
      this.frameInParts(kind, tag, payload);
      return;
    }
    const at = this.appendData(total);
    // The padding must not carry what the ring held before, which may be another peer's.
    writer.numbers[((at + total) >> 3) - 1] = 0;
    writer.words[at >> 2] = (kind << 24) | payload.length;
    writer.words[(at >> 2) + 1] = tag;
    copy(writer.bytes, at + FRAME_HEADER_BYTES, payload);
  }

  message(tag: number, data: Uint8Array, size: number): void {
    this.frame(Frame.Message, tag, data);
    this.commit(size + 16);
  }

  bulk(slot: number, bytes: Uint8Array, end: BulkEnd, done: (sent: boolean) => void): void {
    const address = addon().addressOf(bytes);
    this.scheduler.command(Command.Bulk, this.id, { address, length: bytes.length, slot, end });
    this.submitted = (this.submitted + 1) | 0;
    this.lent.push({ bytes, done });
  }

  /** Frames may wait at either end, and in between, so only the writer knows how old they are. */
  stampTime(): void {
    const time = Math.ceil((now() * 1e3) / STAMP_MICROS) * STAMP_MICROS;
    if (time === this.stamped) return;
    this.stamped = stamp[0] = time;
    this.frame(Frame.Time, 0, stampBytes);
  }

  onLinkFrame(kind: number, _tag: number, payload: Buffer): boolean {
    if (kind !== Frame.Time) throw new Violation(`sent a frame of kind ${kind}`);
    this.arrival = Math.min(numberIn(payload) / 1e3 + this.clockOffset, now());
    return false;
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

  target(slot: number, memory: Uint8Array): void {
    this.setTarget(slot, addon().addressOf(memory), memory.length);
  }

  withdraw(slot: number, done: () => void): boolean {
    this.setTarget(slot, 0, 0);
    const waits = this.settings.oneSided && !this.ended;
    if (waits) this.withdrawals.set(slot, done);
    else this.settle();
    return !waits;
  }

  mark(goodbye: boolean): void {
    this.scheduler.command(Command.Flush, this.id, { goodbye: Number(goodbye) });
    this.scheduler.commit(1);
  }

  disconnect(): void {
    this.scheduler.command(Command.Close, this.id, {});
    this.scheduler.commit(1);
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

  /** The engine no longer touches the link's memory. */
  protected onReleased(): void {}

  protected dispatch(record: RingReader): void {
    const { sink } = this;
    switch (record.kind) {
      case Completion.Data:
        this.clockOffset = record.number(0);
        this.parser.parseAll(record, record.start + 8, record.end);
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
      case Completion.Accessed:
        this.accessor.onAccessed(record);
        break;
      case Completion.Unregistered:
        onUnregistered(record.bytes.toString('utf8', record.start, record.end));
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

  private setTarget(slot: number, address: number, length: number): void {
    this.scheduler.command(Command.Target, this.id, { address, length, slot, sequence: this.sequences[slot] });
    this.scheduler.commit(0);
  }

  private onWithdrawn(slot: number): void {
    const done = this.withdrawals.get(slot);
    this.withdrawals.delete(slot);
    done?.();
  }

  private onEnded(ending: number, detail: string): void {
    const { sink } = this;
    const { timeoutMs, peerTimeoutMs } = this.settings;
    const gone = `it went away without a goodbye (${detail})`;
    const stopped = `this process was stopped, and the peer waits only ${peerTimeoutMs} ms for it (peerTimeout)`;
    this.ended = true;
    if (ending === Ending.Protocol) sink.onError(new Violation(detail.replace(/^it /, '')));
    else if (ending === Ending.Silent) sink.onDisconnected(`it was silent for ${timeoutMs} ms (peerTimeout)`);
    else if (ending === Ending.Disconnected) sink.onDisconnected(gone, Evidence.Death);
    else if (ending === Ending.Dropped)
      sink.onDisconnected(this.stops.within(peerTimeoutMs) ? stopped : gone, Evidence.Dropped);
    else sink.onDisconnected(gone);
    this.release();
  }

  /** Call once the engine has dropped the link. */
  private release(): void {
    if (this.released) return;
    this.ended = this.released = true;
    this.scheduler.ports.delete(this.id);
    this.onReleased();
    for (const { done } of this.lent.drain()) done(false);
    for (const slot of this.withdrawals.keys()) this.onWithdrawn(slot);
    this.accessor.onReleased();
  }

  private appendData(length: number): number {
    this.submitted = (this.submitted + 1) | 0;
    return this.handoff.append(Command.Data, this.id, length);
  }

  /** Each part is a multiple of 8 bytes, as a peer's ring needs. */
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
