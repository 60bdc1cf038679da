import { trace } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Settings } from '../base/options.js';
import type { Driver, Port } from '../driver/driver.js';
import { BulkEnd, Command, Completion, Ending } from '../ring/layout.js';
import type { RingReader } from '../ring/reader.js';
import { CHANNELS, Channel, Frame, PIECE_BYTES, Violation } from '../transport/frames.js';
import type { Wire } from '../transport/link.js';
import { FrameParser, type FrameSink } from '../transport/parser.js';
import { Flushes } from './acknowledgements.js';
import { Goodbye } from './goodbye.js';
import { Receiver } from './receiver.js';
import { Sender } from './sender.js';

/** How a peer's data travels. */
export type Transport = 'ucx-shm' | 'ucx-net' | 'tcp';

/** What the handshake settled. */
export interface PeerInfo {
  transport: Transport;
  /** UCX's transports and devices, such as `posix/memory`. Empty over TCP. */
  lanes: string[];
  /** Why each faster transport was not used. */
  passedOver: { transport: Transport; reason: string }[];
  localAddress: string;
  remoteAddress: string;
  /** The smaller of both ends' limits. */
  maxMessageSize: number;
  /** How much unread data this end may have at the other. */
  remoteWindow: number;
}

/** What is built on a link. These must not run user code. */
export interface Service {
  /** `link.refusal` has been set. */
  onRefusing?(): void;
  onEnded?(error: RinglaneError): void;
}

/** One connection: its channels, and how it ends. */
export class Link implements Port, FrameSink {
  readonly engine: Driver;
  readonly senders: readonly Sender[];
  readonly receivers: readonly Receiver[];
  readonly flushes: Flushes;
  readonly services: Service[] = [];
  /** Why new work is refused, once either end has begun to close or the link has failed. */
  refusal: RinglaneError | undefined;
  /** Set at the end, unless that was a clean close. */
  failure: RinglaneError | undefined;
  ended = false;
  /** When the frames now being parsed arrived, in milliseconds of `process.hrtime`. */
  arrival = 0.5;
  /** Memory that the engine reads while it attaches the socket. */
  attachment: Uint8Array | undefined;
  private readonly parser = new FrameParser(this);
  private readonly goodbye: Goodbye;
  private closing: Promise<void> | undefined;
  private running = 0;

  constructor(
    private readonly wire: Wire,
    readonly info: PeerInfo,
    private readonly settings: Settings,
  ) {
    this.engine = wire.engine;
    this.senders = CHANNELS.map((channel) => new Sender(wire, channel, info.remoteWindow));
    this.receivers = CHANNELS.map((channel) => {
      const maxSize = Math.max(info.maxMessageSize, channel >= Channel.Streams ? PIECE_BYTES : 0);
      return new Receiver(wire, channel, settings.window, maxSize);
    });
    this.flushes = new Flushes(wire, this.senders);
    this.goodbye = new Goodbye({
      drained: (peerIsDone) =>
        peerIsDone
          ? this.senders[Channel.Messages].queued === 0
          : this.running === 0 && this.senders.every((sender) => sender.queued === 0),
      say: () => this.sayGoodbye(),
      disconnect: () => this.disconnect(),
    });
    for (const sender of this.senders) sender.onIdle = (): void => this.goodbye.check();
  }

  /** Why a new call or stream is refused. Messages are still welcome at a peer that is only closing. */
  get workRefusal(): RinglaneError | undefined {
    return this.refusal ?? (this.goodbye.peerIsClosing ? this.peerClosed() : undefined);
  }

  /** Counts the calls and streams that a close waits for. */
  countRunning(change: number): void {
    this.running += change;
    if (this.running === 0 && this.refusal) this.goodbye.check();
  }

  checkSize(size: number): void {
    if (size > this.info.maxMessageSize) throw this.tooLarge(size);
  }

  flush(): Promise<void> {
    if (this.ended) return Promise.reject(this.refusal);
    this.engine.hold(1);
    return new Promise((resolve, reject) => {
      this.flushes.flush((error) => {
        this.engine.hold(-1);
        if (error) reject(error);
        else resolve();
      });
    });
  }

  /** Resolves only if every accepted message is known to have arrived, or the user had destroyed the link. */
  close(): Promise<void> {
    this.closing ??= new Promise((resolve, reject) => {
      if (this.failure?.code === 'ERR_CLOSED') return resolve();
      const settle = (): void => {
        const cutShort = this.failure?.code === 'ERR_TIMEOUT' || this.failure?.code === 'ERR_CLOSED';
        if (cutShort || this.flushes.unconfirmed > 0) reject(this.failure ?? this.peerClosed());
        else resolve();
      };
      if (this.ended) return settle();
      const timer = setTimeout(() => this.onCloseTimeout(), this.settings.closeTimeout);
      this.services.push({
        onEnded(): void {
          clearTimeout(timer);
          settle();
        },
      });
      if (this.goodbye.said) return;
      this.wire.note(Frame.Closing, 0, 0, 0);
      this.engine.commit(0);
      this.refuse(new RinglaneError('ERR_CLOSED', `the connection to ${this.info.remoteAddress} was closed here`));
      this.goodbye.begin();
    });
    return this.closing;
  }

  /** For a thread that is about to exit. Call `awaitGoodbye` next. */
  leave(): void {
    if (!this.ended) this.goodbye.sayNow();
  }

  awaitGoodbye(timeoutMs: number): void {
    this.engine.block(() => this.ended || this.goodbye.clean, timeoutMs);
  }

  /** Ends the link before it returns. What had arrived can still be read. */
  destroy(error?: RinglaneError): void {
    if (this.ended) return;
    this.failure ??=
      error ?? new RinglaneError('ERR_CLOSED', `the connection to ${this.info.remoteAddress} was destroyed`);
    this.disconnect();
    if (this.engine.ingesting) this.engine.handoff.settle();
    else this.engine.block(() => this.ended, Infinity);
    this.end(undefined);
  }

  /** Call once the engine has dropped the link. */
  end(failure: RinglaneError | undefined): void {
    if (this.ended) return;
    this.ended = true;
    this.failure ??= failure;
    this.engine.ports.delete(this.wire.id);
    this.goodbye.onEnded();
    const undelivered = this.failure ?? this.peerClosed();
    trace('%s ended: %s', this.info.remoteAddress, this.failure?.message ?? 'closed cleanly');
    this.refuse(this.failure ?? this.refusal ?? undelivered);
    for (const receiver of this.receivers) receiver.close();
    for (const sender of this.senders) sender.stop(undelivered);
    this.wire.reclaim();
    this.flushes.onEnded(undelivered, !this.failure);
    for (const service of this.services.splice(0)) service.onEnded?.(this.refusal as RinglaneError);
  }

  onCompletion(record: RingReader): void {
    try {
      this.dispatch(record);
    } catch (cause) {
      const { remoteAddress } = this.info;
      this.destroy(
        cause instanceof Violation
          ? this.violated(`it ${cause.message}`)
          : new RinglaneError('ERR_PEER_LOST', `could not receive from ${remoteAddress}: ${messageOf(cause)}`, {
              cause,
            }),
      );
    }
  }

  onFrame(type: number, tag: number, payload: Buffer): void {
    const kind = type >> 4;
    const channel = type & 15;
    if (channel >= CHANNELS.length) throw new Violation(`used channel ${channel}`);
    if (kind === Frame.Message) this.receivers[channel].onMessage(payload, tag);
    else if (kind === Frame.Head && channel !== Channel.Messages) this.receivers[channel].head = payload.toString();
    else this.onNote(kind, channel, tag, payload.length === 8 ? payload.readDoubleLE(0) : -1);
  }

  private dispatch(record: RingReader): void {
    switch (record.kind) {
      case Completion.Data:
        this.arrival = record.number(0);
        this.parser.parse(record, record.start + 8, record.end);
        break;
      case Completion.Chunk:
        this.receivers[record.number(0)].onChunk(
          record.number(1),
          record.bytes.subarray(record.start + 16, record.end),
        );
        break;
      case Completion.Arrived:
        this.receivers[record.number(0)].onArrived(record.number(1), record.number(2) === BulkEnd.Last);
        break;
      case Completion.Sent:
        this.wire.onSent(record.number(0));
        break;
      case Completion.Acked:
        this.flushes.onAcknowledged(record.number(0));
        break;
      case Completion.Goodbye:
        this.goodbye.onHeard();
        break;
      case Completion.Reply:
        this.attachment = undefined;
        break;
      case Completion.Ended:
        this.onEnded(record.number(0), record.bytes.toString('utf8', record.start + 8, record.end));
    }
  }

  private onNote(kind: number, channel: number, tag: number, value: number): void {
    if (!Number.isSafeInteger(value) || value < 0) throw new Violation('sent a malformed frame');
    if (kind === Frame.Begin) this.receivers[channel].onBegin(value, tag);
    else if (kind === Frame.Credit) this.senders[channel].grant(value);
    else if (kind === Frame.Signal) this.receivers[channel].consumer.signal?.(tag, value);
    else if (kind === Frame.Closing) this.goodbye.peerIsClosing = true;
    else if (kind === Frame.Farewell) this.flushes.confirm(value);
    else throw new Violation(`sent a frame of kind ${kind}`);
  }

  private onEnded(ending: number, detail: string): void {
    const { remoteAddress } = this.info;
    const why =
      ending === Ending.Silent
        ? `it was silent for ${this.settings.peerTimeout} ms (peerTimeout)`
        : `it went away without a goodbye (${detail})`;
    if (ending === Ending.Protocol) this.end(this.violated(detail));
    else if (this.goodbye.clean || this.failure) this.end(undefined);
    else this.end(new RinglaneError('ERR_PEER_LOST', `lost the peer at ${remoteAddress}: ${why}`));
  }

  private sayGoodbye(): void {
    const error = this.refusal ?? this.peerClosed();
    this.refuse(error);
    for (const sender of this.senders) sender.stop(error);
    this.wire.note(Frame.Farewell, 0, 0, this.receivers[Channel.Messages].messages);
    this.flushes.mark(true, () => this.ended || this.goodbye.onAcknowledged());
  }

  private onCloseTimeout(): void {
    // This thread may have been too busy to notice the answer.
    this.engine.catchUp();
    if (this.goodbye.giveUpWaiting()) return;
    const queued = this.senders.reduce((sum, sender) => sum + sender.queued, 0);
    this.destroy(
      new RinglaneError(
        'ERR_TIMEOUT',
        `closing ${this.info.remoteAddress} took over ${this.settings.closeTimeout} ms (closeTimeout), with ` +
          `${queued} sends waiting for it to read and ${this.running} calls or streams running; data may be lost`,
      ),
    );
  }

  private disconnect(): void {
    this.engine.command(Command.Close, this.wire.id, {});
    this.engine.commit(1);
  }

  private refuse(error: RinglaneError): void {
    const first = !this.refusal;
    this.refusal = error;
    if (first) for (const service of this.services) service.onRefusing?.();
  }

  private tooLarge(size: number): RinglaneError {
    const end = this.settings.maxMessageSize === this.info.maxMessageSize ? 'this end' : 'the peer';
    return new RinglaneError(
      'ERR_MESSAGE_TOO_LARGE',
      `the message has ${size} bytes, and maxMessageSize at ${end} is ${this.info.maxMessageSize}; raise it, or use a stream`,
    );
  }

  private peerClosed(): RinglaneError {
    return new RinglaneError('ERR_PEER_CLOSED', `the peer at ${this.info.remoteAddress} closed the connection`);
  }

  private violated(what: string): RinglaneError {
    return new RinglaneError('ERR_PROTOCOL', `dropped the peer at ${this.info.remoteAddress}: ${what}`);
  }
}
