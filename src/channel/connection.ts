import { trace } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Run } from '../link/run.js';
import { Evidence, type Scheduler, type Transport, type TransportSink } from '../link/transport.js';
import { wait } from '../loop/deadline.js';
import { now } from '../loop/timers.js';
import { Gauge } from '../protocol/counter-layout.js';
import { Frame, numberIn, Violation } from '../protocol/frames.js';
import type { Acknowledgements } from './acknowledgements.js';
import { Budget } from './budget.js';
import type { Channel } from './channel.js';
import { Goodbye } from './goodbye.js';
import type { Kind } from './kinds.js';
import { Multiplexer, type MultiplexerOwner } from './multiplexer.js';
import { CONNECTION } from './output.js';
import { checkSize, type Terms } from './terms.js';

/** Follows a connection's life. These must not run user code. */
export interface Observer {
  /** Whether the application is waiting for a message. */
  readonly receiving?: boolean;
  /** `connection.refusal` has been set. */
  onRefusing?(): void;
  /** The peer has begun to close, so `connection.workRefusal` is set. */
  onPeerClosing?(): void;
  onEnded?(error: RinglaneError): void;
}

/** Channels to one other process, over any transport, and how they all end. */
export class Connection<T extends Terms = Terms> implements TransportSink, MultiplexerOwner {
  readonly scheduler: Scheduler;
  readonly multiplexer: Multiplexer;
  readonly acknowledgements: Acknowledgements;
  readonly observers: Observer[] = [];
  /** Why new work is refused, once either end has begun to close or the connection has failed. */
  refusal: RinglaneError | undefined = undefined;
  /** Set at the end, unless that was a clean close. */
  failure: RinglaneError | undefined = undefined;
  /** What that failure says of the other process. */
  evidence: Evidence = Evidence.None;
  ended = false;
  /** By Gauge. They move to the runtime's counters before any call is made. */
  gauges: Int32Array = new Int32Array(Gauge.End);
  /** How many of the calls that this end has given up are still running there, by the peer's word. */
  abandonedCalls = 0;
  /** If it is set, it is called in place of failing for a peer that is lost. It must `destroy` this soon, with a better reason. */
  onLost: (() => void) | undefined = undefined;
  private readonly goodbye: Goodbye;
  private closing: Promise<void> | undefined = undefined;
  private running = 0;

  constructor(
    readonly transport: Transport,
    readonly terms: T,
    budget: Budget = new Budget(),
  ) {
    this.scheduler = transport.scheduler;
    this.multiplexer = new Multiplexer(transport, terms, this, budget);
    this.acknowledgements = this.multiplexer.acknowledgements;
    this.goodbye = new Goodbye(this.scheduler, {
      drained: (peerIsDone) => this.drained(peerIsDone),
      say: () => this.sayGoodbye(),
      disconnect: () => transport.disconnect(),
    });
    transport.start(this);
  }

  /** Why a new call or stream is refused. Messages are still welcome at a peer that is only closing. */
  get workRefusal(): RinglaneError | undefined {
    return this.refusal ?? (this.goodbye.peerIsClosing ? this.peerClosed() : undefined);
  }

  get borrows(): boolean {
    return this.multiplexer.borrows;
  }

  open(channel: Channel): Channel {
    return this.multiplexer.open(channel);
  }

  /** `onChannel` gets the channels of this kind that the peer opens. It sets a consumer, and calls `accept` in time. */
  serve(kind: Kind, onChannel: (channel: Channel) => void): void {
    this.multiplexer.services.set(kind, onChannel);
  }

  /** Counts the calls and streams that a close waits for. */
  countRunning(change: number): void {
    this.running += change;
    if (this.running === 0 && this.refusal) this.goodbye.check();
  }

  checkSize(size: number): void {
    checkSize(size, this.terms);
  }

  flush(signal?: AbortSignal): Promise<void> {
    if (this.ended || this.acknowledgements.lost) return Promise.reject(this.ended ? this.refusal : this.loss());
    return wait({ hold: this.scheduler.hold, signals: [signal] }, (done) => this.acknowledgements.flush(done));
  }

  /** Resolves only if all that was written is known to have arrived, or the user had destroyed the connection. */
  close(): Promise<void> {
    this.closing ??= new Promise((resolve, reject) => {
      if (this.failure?.code === 'ERR_CLOSED') return resolve();
      const settle = (): void => {
        const cutShort = this.failure?.code === 'ERR_TIMEOUT' || this.failure?.code === 'ERR_CLOSED';
        if (cutShort || this.acknowledgements.lost) reject(this.loss());
        else resolve();
      };
      if (this.ended) return settle();
      this.acknowledgements.closing = true;
      this.startCloseTimer();
      this.observers.push({ onEnded: settle });
      if (this.goodbye.said) return;
      this.multiplexer.output.note(CONNECTION, Frame.Closing, 0, 0, false);
      this.refuse(new RinglaneError('ERR_CLOSED', `the connection to ${this.terms.remoteAddress} was closed here`));
      this.goodbye.begin();
    });
    return this.closing;
  }

  /** For a thread that is about to exit. Call `awaitGoodbye` next. */
  leave(): void {
    if (!this.ended) this.goodbye.sayNow();
  }

  awaitGoodbye(timeoutMs: number): void {
    this.scheduler.block(() => this.ended || this.goodbye.clean, timeoutMs);
  }

  /** Ends the connection before it returns. What had arrived can still be read. */
  destroy(error?: RinglaneError): void {
    if (this.ended) return;
    this.failure ??=
      error ?? new RinglaneError('ERR_CLOSED', `the connection to ${this.terms.remoteAddress} was destroyed`);
    this.multiplexer.output.open = false;
    this.transport.abort();
    this.end();
  }

  loss(): RinglaneError {
    return this.failure ?? this.peerClosed();
  }

  onDrained(): void {
    this.goodbye.check();
  }

  onFrame(frame: Frame, tag: number, payload: Buffer): void {
    if (frame === Frame.Message) this.multiplexer.onMessage(payload, tag);
    else this.onNote(frame, tag, payload);
  }

  onMessages(run: Run, largest: number, last: number): void {
    this.multiplexer.onMessages(run, largest, last);
  }

  private onNote(frame: Frame, tag: number, payload: Buffer): void {
    if (frame === Frame.Taken) this.multiplexer.output.grant(numberIn(payload));
    else if (frame === Frame.Ping) this.multiplexer.output.note(CONNECTION, Frame.Pong, 0, 0);
    else if (frame === Frame.Pong) this.multiplexer.output.onPong();
    else if (frame === Frame.Abandoned) this.abandonedCalls = numberIn(payload);
    else if (frame === Frame.Closing) this.onPeerClosing();
    else if (frame === Frame.Farewell) this.acknowledgements.confirm(numberIn(payload));
    else if (frame === Frame.Return) this.multiplexer.loans.exports.onReturn(tag, numberIn(payload));
    else if (frame === Frame.Forget) this.multiplexer.loans.imports.onForget(tag);
    else this.multiplexer.onFrame(frame, tag, payload);
  }

  onChunk(slot: number, offset: number, bytes: Uint8Array): void {
    this.multiplexer.input.onChunk(slot, offset, bytes);
  }

  onArrived(slot: number, total: number, whole: boolean): void {
    this.multiplexer.input.onArrived(slot, total, whole);
  }

  onBriefTargetsEnded(): void {
    this.multiplexer.input.onBriefTargetsEnded();
  }

  onAcknowledged(count: number): void {
    this.acknowledgements.onAcknowledged(count);
  }

  onGoodbye(): void {
    this.goodbye.onHeard();
  }

  onMapped(segment: number, mapped: boolean): void {
    if (!this.ended) this.multiplexer.loans.exports.onMapped(segment, mapped);
  }

  onDisconnected(why: string, evidence: Evidence = Evidence.None): void {
    if (!this.goodbye.clean && !this.failure) {
      if (this.onLost) {
        this.multiplexer.output.suspend();
        this.onLost();
        return;
      }
      this.evidence = evidence;
      this.failure = new RinglaneError('ERR_PEER_LOST', `lost the peer at ${this.terms.remoteAddress}: ${why}`);
    }
    this.end();
  }

  onError(cause: unknown): void {
    const { remoteAddress } = this.terms;
    const problem = messageOf(cause);
    if (cause instanceof RinglaneError) this.destroy(cause);
    else if (cause instanceof Violation) {
      this.destroy(new RinglaneError('ERR_PROTOCOL', `dropped the peer at ${remoteAddress}: it ${problem}`));
    } else {
      this.destroy(
        new RinglaneError('ERR_PEER_LOST', `could not receive from ${remoteAddress}: ${problem}`, { cause }),
      );
    }
  }

  private onPeerClosing(): void {
    if (this.goodbye.peerIsClosing) return;
    this.goodbye.peerIsClosing = true;
    for (const observer of this.observers) observer.onPeerClosing?.();
  }

  private end(): void {
    if (this.ended) return;
    const { multiplexer, acknowledgements } = this;
    const undelivered = this.loss();
    this.ended = true;
    multiplexer.output.open = false;
    this.goodbye.onEnded();
    trace('%s ended: %s', this.terms.remoteAddress, this.failure?.message ?? 'closed cleanly');
    this.stopSending(undelivered);
    acknowledgements.onEnded(multiplexer.channels.values(), !this.failure, undelivered);
    this.refuse(this.failure ?? this.refusal ?? undelivered);
    multiplexer.close(this.refusal as RinglaneError);
    for (const observer of this.observers.splice(0)) observer.onEnded?.(this.refusal as RinglaneError);
  }

  private drained(peerIsDone: boolean): boolean {
    const { unsent } = this.acknowledgements;
    if (peerIsDone) return ![...unsent].some(({ traits }) => traits.outlastsGoodbye);
    return this.running === 0 && unsent.size === 0;
  }

  private sayGoodbye(): void {
    const error = (this.goodbye.clean ? undefined : this.refusal) ?? this.peerClosed();
    this.stopSending(error);
    this.refuse(this.refusal ?? error);
    this.multiplexer.output.note(CONNECTION, Frame.Farewell, 0, this.multiplexer.input.serial);
    this.acknowledgements.mark(true, () => this.ended || this.goodbye.onAcknowledged());
  }

  private stopSending(error: RinglaneError): void {
    for (const channel of this.acknowledgements.unsent) this.acknowledgements.onDropping(channel);
    this.multiplexer.stopSending(error);
  }

  private startCloseTimer(): void {
    const { closeTimeout } = this.terms;
    const start = now();
    // The peer is not late for the time in which this process was stopped.
    const expire = (): void =>
      (this.transport.stops?.thawedAt ?? 0) > start ? this.startCloseTimer() : this.onCloseTimeout();
    this.observers.push({ onEnded: this.scheduler.after(closeTimeout, expire) });
  }

  private onCloseTimeout(): void {
    // This thread may have been too busy to notice the answer.
    this.scheduler.catchUp();
    if (this.goodbye.giveUpWaiting()) return;
    const { remoteAddress, closeTimeout } = this.terms;
    this.destroy(
      new RinglaneError(
        'ERR_TIMEOUT',
        `closing ${remoteAddress} took over ${closeTimeout} ms (closeTimeout), with ${this.acknowledgements.queued} ` +
          `sends waiting for it to read and ${this.running} calls or streams running; data may be lost`,
      ),
    );
  }

  private refuse(error: RinglaneError): void {
    const first = !this.refusal;
    this.refusal = error;
    if (!first) return;
    this.multiplexer.loans.pool.close(error);
    for (const observer of this.observers) observer.onRefusing?.();
  }

  private peerClosed(): RinglaneError {
    return new RinglaneError('ERR_PEER_CLOSED', `the peer at ${this.terms.remoteAddress} closed the connection`);
  }
}
