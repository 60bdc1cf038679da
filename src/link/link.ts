import { addon, type Handle } from '../addon/addon.js';
import { EMPTY } from '../base/bytes.js';
import type { RinglaneError } from '../base/errors.js';
import type { Driver, Port } from '../engine/driver.js';
import type { Handoff } from '../engine/handoff.js';
import type { RingReader } from '../engine/ring-reader.js';
import { Stops } from '../engine/stops.js';
import { now } from '../loop/timers.js';
import { PathCounts } from '../memory/paths.js';
import { BLOCKED_MS, Command, Completion, Ending, type FieldsOf, Parcel, Sharing } from '../protocol/engine-layout.js';
import { Frame, numberIn, Violation } from '../protocol/frames.js';
import { Accessor } from './accessor.js';
import { FrameParser, type LinkFrames } from './parser.js';
import { SegmentExchange } from './segment-exchange.js';
import { Evidence, type TransportSink } from './transport.js';

/** What the handshake hands over. */
export interface Remains {
  readonly socket: Handle;
  readonly session: Handle | undefined;
  /** What was read from the socket beyond the handshake. */
  readonly unread: Uint8Array;
}

export type LinkSettings = Omit<FieldsOf<Command.Attach>, 'address' | 'length' | 'clock'>;

/** Calls that are made within this long share a Time frame. */
const STAMP_MICROS = 250;

const stamp = new Float64Array(1);
const stampBytes = new Uint8Array(stamp.buffer);

/**
 * What the two kinds of link have in common: a socket that an engine keeps. Through it go heartbeats, marks, descriptors
 * and accesses to regions, whether or not JavaScript is running.
 */
export abstract class Link implements Port, LinkFrames {
  arrival = 0.5;
  blockedSince = 0;
  readonly paths = new PathCounts();
  readonly accessor: Accessor;
  readonly stops: Stops;
  readonly exchange: SegmentExchange | undefined;
  protected readonly handoff: Handoff;
  protected sink!: TransportSink;
  protected parser!: FrameParser;
  protected ended = false;
  /** What to add to a time of the peer's. The engine keeps it up to date. */
  protected readonly clockOffset = new Float64Array(new SharedArrayBuffer(8));
  private released = false;
  private stamped = 0.5;
  private unread: Uint8Array;

  constructor(
    readonly scheduler: Driver,
    readonly id: number,
    protected readonly settings: LinkSettings,
    { socket, session, unread }: Remains,
  ) {
    const { sharing } = settings;
    this.handoff = scheduler.handoff;
    this.accessor = new Accessor(scheduler, id);
    this.stops = new Stops(this.handoff.memory);
    this.exchange =
      sharing === Sharing.Nobody ? undefined : new SegmentExchange(scheduler, id, sharing === Sharing.OwnUser);
    this.clockOffset[0] = settings.clockOffset;
    this.unread = unread;
    this.handoff.native.give(id, Parcel.Socket, socket);
    if (session) this.handoff.native.give(id, Parcel.TlsSession, session);
  }

  abstract frame(kind: number, tag: number, payload: Uint8Array): void;

  start(sink: TransportSink): void {
    const { id, unread } = this;
    const { addressOf } = addon();
    this.sink = sink;
    this.parser = new FrameParser(sink, this);
    this.scheduler.ports.set(id, this);
    const clock = addressOf(new Uint8Array(this.clockOffset.buffer));
    this.scheduler.command(Command.Attach, id, {
      ...this.settings,
      address: addressOf(unread),
      length: unread.length,
      clock,
    });
    this.scheduler.commit(1);
  }

  /** Frames may wait at either end, and in between, so only the writer knows how old they are. */
  stampTime(milliseconds: number): void {
    const time = Math.ceil((milliseconds * 1e3) / STAMP_MICROS) * STAMP_MICROS;
    if (time === this.stamped) return;
    this.stamped = stamp[0] = time;
    this.frame(Frame.Time, 0, stampBytes);
  }

  onLinkFrame(kind: number, _tag: number, payload: Buffer): boolean {
    if (kind !== Frame.Time) throw new Violation(`sent a frame of kind ${kind}`);
    this.arrival = Math.min(numberIn(payload) / 1e3 + this.clockOffset[0], now());
    return false;
  }

  hurry(): void {
    this.handoff.hurry();
  }

  settle(): void {
    this.handoff.settle();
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
  protected abstract onReleased(): void;

  protected dispatch(record: RingReader): void {
    const { sink } = this;
    switch (record.kind) {
      case Completion.Accessed:
        this.accessor.onAccessed(record);
        break;
      case Completion.Mapped:
        this.exchange?.onAnswered(record.number(0));
        sink.onMapped(record.number(0), record.number(1) > 0);
        break;
      case Completion.Acked:
        sink.onAcknowledged(record.number(0));
        break;
      case Completion.Blocked:
        this.blockedSince = record.number(0) ? now() - BLOCKED_MS : 0;
        break;
      case Completion.Goodbye:
        sink.onGoodbye();
        break;
      case Completion.Reply:
        this.unread = EMPTY;
        break;
      case Completion.Ended:
        this.onEnded(record.number(0), record.text(8));
        break;
      default:
        throw new Violation('sent data over the socket, beside its rings');
    }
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
    this.handoff.native.dropMapped(this.id);
    this.onReleased();
    this.accessor.onReleased();
  }
}
