import { addon } from '../addon/addon.js';
import { BufferView, clone, slice } from '../base/bytes.js';
import type { RinglaneError } from '../base/errors.js';
import type { Driver } from '../engine/driver.js';
import type { Reader } from '../engine/readers.js';
import type { RingReader } from '../engine/ring-reader.js';
import { now } from '../loop/timers.js';
import { BulkEnd, Completion, Ending, padded } from '../protocol/engine-layout.js';
import { FRAME_HEADER_BYTES, Frame, INLINE_BYTES, Violation } from '../protocol/frames.js';
import { Chunks } from './chunks.js';
import { Copier } from './copier.js';
import { Link, type LinkSettings, type Remains } from './link.js';
import { RingOverflow } from './overflow.js';
import { PeerReader } from './peer-reader.js';
import { LINE_BYTES, PeerWriter } from './peer-writer.js';
import type { RingPair } from './ring-pair.js';
import { BRIEF_BYTES, type Fill, type Transport, type TransportSink } from './transport.js';

/** How many pieces of a large message are copied before others get a turn. */
const PIECES_PER_TURN = 64;
/** Enough for the largest brief target, piece by piece. */
const BRIEF_READS = BRIEF_BYTES / INLINE_BYTES + 2;

/**
 * The link whose frames the two application threads write and read themselves, in shared memory.
 *
 * src/protocol/peer-layout.ts has the layout of its rings. Marks and the goodbye take the socket, and must not pass the
 * frames. So a mark is sent only once all before it is in the ring, and the peer's engine can then acknowledge it,
 * since its process has the ring mapped. When a goodbye or the end of the socket arrives, the reader empties the ring
 * first.
 */
export class RingLink extends Link implements Transport, Reader {
  readonly pieceBytes = INLINE_BYTES;
  readonly takesWhole = true;
  awake = false;
  active = false;
  private readonly writer: PeerWriter;
  private readonly reader: PeerReader;
  private readonly copier: Copier;
  private readonly overflow: RingOverflow;
  private readonly chunks = new Chunks();
  private readonly unwatch: () => void;
  /** Whether user code is filling the latest frame. */
  private filling = false;
  /** Set while user code fills a frame that other frames have followed. It frees that frame's block. */
  private endReservation: (() => void) | undefined = undefined;
  private reading = false;
  /** A bit for each slot that has a brief target. */
  private briefSlots = 0;

  constructor(
    driver: Driver,
    settings: LinkSettings,
    remains: Remains,
    private readonly rings: RingPair,
  ) {
    super(driver, driver.newId(), settings, remains);
    this.writer = new PeerWriter(rings, Math.min(10 * driver.sliceMs, 1));
    this.reader = new PeerReader(rings);
    this.copier = new Copier(rings.outbound.bytes);
    this.overflow = new RingOverflow(settings.outboundLimit);
    this.unwatch = this.handoff.sockets.add(rings.bell, true, () => this.awake || driver.readers.wake(this));
  }

  override start(sink: TransportSink): void {
    super.start(sink);
    this.scheduler.readers.add(this);
  }

  frame(kind: number, tag: number, payload: Uint8Array): void {
    if (!this.write(this.claim(payload.length), kind, tag, payload)) this.keep(kind, tag, clone(payload));
  }

  message(tag: number, data: Uint8Array, size: number): void {
    const { writer } = this;
    const at = writer.claim((size + 15) & ~7);
    if (at < 0) {
      this.frame(Frame.Message, tag, data);
    } else {
      const { words } = writer;
      words[at >> 2] = size;
      words[(at >> 2) + 1] = tag;
      this.copier.copy(at + 8, data, size);
    }
    writer.publish();
    this.scheduler.expectReply(this);
  }

  bulk(slot: number, bytes: Uint8Array, end: BulkEnd, done: (sent: boolean) => void): void {
    let from = 0;
    const writeSome = (): boolean => {
      for (let pieces = PIECES_PER_TURN; pieces > 0; pieces--) {
        const piece = slice(bytes, from, Math.min(from + INLINE_BYTES, bytes.length));
        const last = from + piece.length === bytes.length;
        if (!this.writePiece(this.extend(piece.length + LINE_BYTES), slot, piece, last ? end : BulkEnd.More))
          return false;
        this.writer.publish();
        if (last) return true;
        from += piece.length;
      }
      return false;
    };
    if (this.filling) this.overtakeFilling();
    if (this.overflow.empty && writeSome()) this.overflow.finished.push(done);
    else this.postpone(writeSome, 0, done);
  }

  bulkNow(slot: number, bytes: Uint8Array, end: BulkEnd, done: () => void): boolean {
    if (!this.writePiece(this.claim(bytes.length + LINE_BYTES), slot, bytes, end)) return false;
    this.overflow.finished.push(done);
    return true;
  }

  fillMessage(size: number, tag: number, fill: Fill): boolean | Uint8Array {
    // One frame at a time is filled in place, so a `fill` that sends gets none.
    const at = this.filling || this.endReservation ? -1 : this.claim(size);
    if (at < 0) return false;
    const { writer } = this;
    const data = new BufferView(writer.blockView(), writer.offsetOf(at) + FRAME_HEADER_BYTES, size);
    // What the peer finds here, if `fill` makes this link write other frames.
    writer.words[at >> 2] = (Frame.Skip << 24) | size;
    writer.lock();
    this.filling = true;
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

  commit(): void {
    this.writer.publish();
    this.scheduler.expectReply(this);
  }

  /** The peer's engine acknowledges it, and so vouches for what is in the ring. */
  override mark(goodbye: boolean): void {
    const send = (): true => {
      if (!this.filling) this.writer.publish();
      super.mark(goodbye);
      return true;
    };
    if (this.overflow.empty) send();
    else this.postpone(send, 0);
  }

  /** Large messages come as frames, which this thread copies out. */
  target(): void {}

  briefTarget(slot: number): void {
    this.briefSlots |= 1 << slot;
  }

  withdraw(): boolean {
    return true;
  }

  get roused(): boolean {
    return this.reader.roused || (!this.overflow.empty && this.writer.hasFreeBlock);
  }

  poll(): boolean {
    if (this.ended) return false;
    try {
      return this.overflow.idle ? this.readSome() : this.catchUp();
    } catch (cause) {
      this.sink.onError(cause);
      return true;
    }
  }

  pollAll(): void {
    const { reader } = this;
    const { lastBlock } = reader;
    while (this.paused && this.poll());
    for (let blocks = this.rings.inbound.blocks; blocks >= 0 && this.poll(); blocks--) {
      while (this.paused && this.poll());
      if (reader.block === lastBlock) break;
    }
  }

  announceSleep(): boolean {
    const { overflow } = this;
    if (overflow.finished.length > 0 || this.paused) return false;
    return (overflow.empty || this.writer.announceStarving()) && this.reader.announceSleep();
  }

  withdrawSleep(): void {
    this.reader.withdrawSleep();
  }

  shed(allowed: number): void {
    this.writer.shed(allowed);
  }

  giveBack(): void {
    if (!this.reader.lending) return;
    this.reader.giveBack();
    if (this.ended) this.closeIfUnused();
  }

  /** It pauses after a large message, whose reader then has the chance to name a buffer for the next one. */
  override onLinkFrame(kind: number, tag: number, payload: Buffer): boolean {
    if (kind !== Frame.Bulk) return kind !== Frame.Skip && super.onLinkFrame(kind, tag, payload);
    if (tag >>> 8 > BulkEnd.Abandoned) throw new Violation('sent a malformed frame');
    if (tag >>> 8 !== BulkEnd.More) this.briefSlots &= ~(1 << (tag & 0xff));
    this.paths.eager += payload.length;
    this.chunks.deliver(this.sink, tag & 0xff, payload, tag >>> 8);
    return tag >>> 8 === BulkEnd.Last;
  }

  override onStopped(reason: RinglaneError): void {
    this.pollAll();
    super.onStopped(reason);
  }

  /** A goodbye and an end come by the socket, and must not pass what is in the ring. */
  protected override dispatch(record: RingReader): void {
    const { kind } = record;
    if (kind === Completion.Goodbye || (kind === Completion.Ended && record.number(0) !== Ending.Protocol))
      this.pollAll();
    if (!this.ended) super.dispatch(record);
  }

  protected onReleased(): void {
    this.scheduler.readers.remove(this);
    this.unwatch();
    this.writer.close();
    this.rings.closeBell();
    this.closeIfUnused();
    this.overflow.close();
  }

  private closeIfUnused(): void {
    if (this.reading || this.reader.lending) return;
    this.reader.close();
    this.rings.close();
  }

  private get paused(): boolean {
    return this.reader.start < this.reader.end;
  }

  private readSome(): boolean {
    return (this.paused || this.reader.claim()) && this.read();
  }

  private read(): true {
    this.reading = true;
    try {
      this.parse();
      if (this.briefSlots !== 0) this.fillBriefTargets();
    } finally {
      this.reading = false;
      if (this.ended) this.closeIfUnused();
    }
    return true;
  }

  private parse(): void {
    const { reader } = this;
    reader.start = this.parser.parse(reader, reader.start, reader.end);
    if (!this.paused) reader.finish();
  }

  /** It reads on for as long as the pieces keep coming. */
  private fillBriefTargets(): void {
    const { sliceMs } = this.scheduler;
    for (let left = BRIEF_READS, due = now() + sliceMs; this.briefSlots !== 0 && left > 0 && !this.ended; ) {
      if (this.paused || this.reader.claim()) {
        this.parse();
        left--;
        due = now() + sliceMs;
      } else if (now() < due) addon().yieldCpu();
      else break;
    }
    if (this.briefSlots !== 0) this.sink.onBriefTargetsEnded();
    this.briefSlots = 0;
  }

  /** A poll of a link that has something to write or to report. */
  private catchUp(): boolean {
    const { overflow, writer } = this;
    const before = writer.at;
    overflow.drain();
    if (!this.filling) writer.publish();
    if (!overflow.empty) writer.lock();
    const wrote = writer.at !== before;
    const read = this.readSome();
    return overflow.report() || wrote || read;
  }

  /** Returns the offset of a new frame, or -1 if that must wait in the overflow. */
  private claim(length: number): number {
    const at = this.writer.claim(FRAME_HEADER_BYTES + padded(length));
    if (at >= 0) return at;
    if (this.filling) this.overtakeFilling();
    return this.overflow.empty ? this.extend(length) : -1;
  }

  private extend(length: number): number {
    return this.writer.extend(FRAME_HEADER_BYTES + padded(length));
  }

  /** Returns false if `at` is -1. */
  private write(at: number, kind: number, tag: number, payload: Uint8Array): boolean {
    if (at < 0) return false;
    const { words } = this.writer;
    words[at >> 2] = (kind << 24) | payload.length;
    words[(at >> 2) + 1] = tag;
    this.copier.copy(at + FRAME_HEADER_BYTES, payload, payload.length);
    return true;
  }

  /**
   * The claim at `at` has a cache line to spare, so that the bytes can start one. Just behind a header they would lie a few
   * bytes further into their page than most buffers do, and AMD's processors copy between such places several times slower.
   */
  private writePiece(at: number, slot: number, bytes: Uint8Array, end: BulkEnd): boolean {
    if (at < 0) return false;
    const gap = -(at + FRAME_HEADER_BYTES) & (LINE_BYTES - 1);
    if (gap > 0) this.writer.words[at >> 2] = (Frame.Skip << 24) | (gap - FRAME_HEADER_BYTES);
    this.write(at + gap, Frame.Bulk, slot | (end << 8), bytes);
    this.writer.at -= LINE_BYTES - gap;
    this.paths.eager += bytes.length;
    this.paths.copied += bytes.length;
    return true;
  }

  private keep(kind: number, tag: number, copy: Uint8Array): void {
    this.postpone(() => this.write(this.extend(copy.length), kind, tag, copy), copy.length);
  }

  private postpone(write: () => boolean, bytes: number, done?: (sent: boolean) => void): void {
    this.writer.lock();
    this.overflow.add(write, bytes, done);
    this.scheduler.expectReply(this);
  }

  private overtakeFilling(): void {
    this.endReservation = this.writer.reserveBlock();
    this.writer.unlock();
    this.filling = false;
  }

  /** Returns false if other frames have followed the one that was being filled. */
  private endFilling(): boolean {
    const { endReservation } = this;
    this.endReservation = undefined;
    endReservation?.();
    if (endReservation) return false;
    this.writer.unlock();
    this.filling = false;
    return true;
  }
}
