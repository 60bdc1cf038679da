import { BufferView, clone } from '../base/bytes.js';
import type { RinglaneError } from '../base/errors.js';
import type { Reader } from '../engine/readers.js';
import type { RingReader } from '../engine/ring-reader.js';
import { BulkEnd, Completion, padded } from '../protocol/engine-layout.js';
import { FRAME_HEADER_BYTES, Frame, Violation } from '../protocol/frames.js';
import { PeerRing } from '../protocol/peer-layout.js';
import { Chunks } from './chunks.js';
import { Copier } from './copier.js';
import { PeerReader } from './peer-reader.js';
import { PeerWriter } from './peer-writer.js';
import { ShmLink } from './shm-link.js';
import type { Fill, TransportSink } from './transport.js';

/** Who writes the next frame. */
const enum Turn {
  Application = 0,
  /** The ring was full, so frames go to the engine until it has caught up. */
  Engine = 1,
  /** The application, but user code is filling the latest frame. */
  Filling = 2,
}

/** A link over shared memory whose application thread writes and reads the rings itself. */
export class DirectLink extends ShmLink implements Reader {
  awake = false;
  active = false;
  private readonly writer = new PeerWriter(this.rings);
  private readonly reader = new PeerReader(this.rings);
  private readonly copier = new Copier(this.rings.outbound.bytes);
  private readonly chunks = new Chunks();
  /** Frames that go by way of the engine are copied twice, so a full ring is worth a short wait. */
  private readonly patienceMs = Math.min(10 * this.scheduler.sliceMs, 1);
  private turn = Turn.Application;
  /** Set while user code fills a frame that other frames have followed. It frees that frame's block. */
  private endReservation: (() => void) | undefined = undefined;
  /** What `bulkNow` has promised to call. */
  private copied: (() => void)[] = [];
  private reading = false;

  override start(sink: TransportSink): void {
    super.start(sink);
    this.scheduler.readers.add(this);
  }

  override frame(kind: number, tag: number, payload: Uint8Array): void {
    if (!this.write(kind, tag, payload)) this.frameByEngine(kind, tag, payload);
  }

  override message(tag: number, data: Uint8Array, size: number): void {
    const { writer } = this;
    const at = writer.claim((size + 15) & ~7);
    if (at < 0) {
      super.message(tag, data, size);
      return;
    }
    const { words } = writer;
    words[at >> 2] = size;
    words[(at >> 2) + 1] = tag;
    this.copier.copy(at + 8, data, size);
    writer.publish();
    this.scheduler.expectReply(this);
  }

  override bulk(slot: number, bytes: Uint8Array, end: BulkEnd, done: (sent: boolean) => void): void {
    this.handOver();
    super.bulk(slot, bytes, end, done);
  }

  bulkNow(slot: number, bytes: Uint8Array, end: BulkEnd, done: () => void): boolean {
    if (!this.write(Frame.Bulk, slot | (end << 8), bytes)) return false;
    this.copied.push(done);
    this.paths.eager += bytes.length;
    this.paths.copied += bytes.length;
    return true;
  }

  fillMessage(size: number, tag: number, fill: Fill): boolean | Uint8Array {
    // One frame at a time is filled in place, so a `fill` that sends gets none.
    const at = this.turn === Turn.Filling || this.endReservation ? -1 : this.claim(size);
    if (at < 0) return false;
    const { writer } = this;
    const data = new BufferView(writer.blockView(), writer.offsetOf(at) + FRAME_HEADER_BYTES, size);
    // What the peer finds here, if `fill` makes this link write other frames.
    writer.words[at >> 2] = (Frame.Skip << 24) | size;
    writer.lock();
    this.turn = Turn.Filling;
    try {
      fill(data);
    } catch (error) {
      // The next frame takes its place.
      writer.revokeView();
      if (this.endFilling()) writer.at = at;
      throw error;
    }
    const overtaken = this.endReservation && clone(data);
    this.endFilling();
    if (overtaken) return overtaken;
    writer.words[at >> 2] = (Frame.Message << 24) | size;
    writer.words[(at >> 2) + 1] = tag;
    return true;
  }

  override commit(bytes: number): void {
    if (this.turn === Turn.Engine) this.scheduler.commit(bytes);
    else this.writer.publish();
    this.scheduler.expectReply(this);
  }

  /** Large messages come as frames, which this thread copies out. */
  override target(): void {}

  override withdraw(): boolean {
    return true;
  }

  get roused(): boolean {
    return this.reader.roused;
  }

  poll(): boolean {
    if (this.ended) return false;
    if (this.copied.length > 0) return this.reportCopied();
    try {
      return (this.paused || this.reader.claim()) && this.read();
    } catch (cause) {
      this.sink.onError(cause);
      return true;
    }
  }

  pollAll(): void {
    for (let blocks = 0; blocks <= PeerRing.Blocks && this.poll(); blocks++) while (this.paused && this.poll());
  }

  announceSleep(): boolean {
    return this.copied.length === 0 && !this.paused && this.reader.announceSleep();
  }

  withdrawSleep(): void {
    this.reader.withdrawSleep();
  }

  giveBack(): void {
    if (!this.reader.lending) return;
    this.reader.giveBack();
    if (this.ended) this.closeInbound();
  }

  /** It pauses after a large message, whose reader then has the chance to name a buffer for the next one. */
  override onLinkFrame(kind: number, tag: number, payload: Buffer): boolean {
    if (kind !== Frame.Bulk) return super.onLinkFrame(kind, tag, payload);
    if (tag >>> 8 > BulkEnd.Abandoned) throw new Violation('sent a malformed frame');
    this.paths.eager += payload.length;
    this.chunks.deliver(this.sink, tag & 0xff, payload, tag >>> 8);
    return tag >>> 8 === BulkEnd.Last;
  }

  /** No engine is left to empty the ring. */
  override onStopped(reason: RinglaneError): void {
    this.pollAll();
    super.onStopped(reason);
  }

  protected override dispatch(record: RingReader): void {
    // Whatever the engine has taken comes after what this thread had claimed.
    while (this.paused && !this.ended) this.read();
    if (record.kind === Completion.Moved) this.onMoved(record.number(0));
    else super.dispatch(record);
  }

  protected override onReleased(): void {
    this.scheduler.readers.remove(this);
    this.writer.revokeView();
    super.onReleased();
  }

  protected override closeInbound(): void {
    if (!this.reading && !this.reader.lending) this.reader.close();
  }

  private get paused(): boolean {
    return this.reader.start < this.reader.end;
  }

  private onMoved(cursor: number): void {
    this.reader.onMoved(cursor);
    // A sleep that was announced at the old cursor says nothing about the new one.
    if (!this.awake) this.scheduler.readers.wake(this);
  }

  private read(): true {
    const { reader } = this;
    this.reading = true;
    try {
      reader.start = this.parser.parse(reader, reader.start, reader.end);
      if (!this.paused) reader.finish();
    } finally {
      this.reading = false;
      if (this.ended) this.closeInbound();
    }
    return true;
  }

  private reportCopied(): true {
    const { copied } = this;
    this.copied = [];
    this.poll();
    for (const done of copied) done();
    return true;
  }

  /** Returns false if the frame must go by way of the engine. */
  private write(kind: number, tag: number, payload: Uint8Array): boolean {
    const at = this.claim(payload.length);
    if (at < 0) return false;
    const { words } = this.writer;
    words[at >> 2] = (kind << 24) | payload.length;
    words[(at >> 2) + 1] = tag;
    this.copier.copy(at + FRAME_HEADER_BYTES, payload, payload.length);
    return true;
  }

  /** Returns the offset of a new frame, or -1. */
  private claim(length: number): number {
    const bytes = FRAME_HEADER_BYTES + padded(length);
    const at = this.writer.claim(bytes);
    return at >= 0 ? at : this.claimElsewhere(bytes);
  }

  private claimElsewhere(bytes: number): number {
    const { writer } = this;
    if (this.turn === Turn.Filling) this.overtakeFilling();
    if (this.turn === Turn.Engine && !writer.takeBack(this.submitted)) return -1;
    this.turn = Turn.Application;
    const at = writer.extend(bytes);
    return at >= 0 || !writer.nextBlock(this.patienceMs) ? at : writer.extend(bytes);
  }

  private frameByEngine(kind: number, tag: number, payload: Uint8Array): void {
    this.handOver();
    super.frame(kind, tag, payload);
  }

  private handOver(): void {
    if (this.turn === Turn.Filling) this.overtakeFilling();
    if (this.turn === Turn.Application) this.writer.handOver();
    this.turn = Turn.Engine;
  }

  private overtakeFilling(): void {
    this.endReservation = this.writer.reserveBlock();
    this.writer.unlock();
    this.turn = Turn.Application;
  }

  /** Returns false if other frames have followed the one that was being filled. */
  private endFilling(): boolean {
    const { endReservation } = this;
    this.endReservation = undefined;
    endReservation?.();
    if (endReservation) return false;
    this.writer.unlock();
    this.turn = Turn.Application;
    return true;
  }
}
