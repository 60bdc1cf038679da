import { Duplex } from 'node:stream';
import { clone } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import { Scope } from '../base/scope.js';
import type { Channel } from '../channel/channel.js';
import { STREAM_WINDOW } from '../channel/kinds.js';
import type { Consumer } from '../channel/receiver.js';
import type { Task } from '../loop/tasks.js';
import { compact } from '../memory/claim.js';
import { isLent } from '../memory/lent.js';
import type { Streams } from './streams.js';
import { type Callback, Writer } from './writer.js';

const MOST_IDLE = 1024;
const MOST_ORPHANS = 16_384;

const collected = new FinalizationRegistry<StreamState>((state) => state.onCollected());

/** A chunk may wait in the Duplex's buffer for longer than it has been lent. */
function lasting(chunk: unknown): unknown {
  return chunk instanceof Uint8Array && isLent(chunk) && chunk.length > 0 ? clone(chunk) : chunk;
}

/** What the application holds. */
export class Stream extends Duplex {
  readonly #state: StreamState;

  constructor(state: StreamState) {
    super({ highWaterMark: STREAM_WINDOW });
    this.#state = state;
    state.adopt(this);
  }

  /** Its events and callbacks run in the async context of now. */
  static handOut(stream: Stream): Stream {
    stream.#state.scope = new Scope();
    return stream;
  }

  override write(chunk: unknown, encoding?: unknown, callback?: Callback): boolean {
    return super.write(lasting(chunk), encoding as BufferEncoding, callback);
  }

  override end(chunk?: unknown, encoding?: unknown, callback?: () => void): this {
    return super.end(lasting(chunk), encoding as BufferEncoding, callback);
  }

  override _read(): void {
    this.#state.read();
  }

  override _write(chunk: Buffer, _encoding: string, callback: Callback): void {
    this.#state.writer.write(this, chunk, callback);
  }

  override _final(callback: Callback): void {
    this.#state.end(this, callback);
  }

  override _destroy(error: Error | null, callback: Callback): void {
    this.#state.destroy(this, error);
    callback(error);
  }
}

/**
 * What the connection holds of a stream. Its `on...` methods run no user code: they note what happened, and `run` acts.
 *
 * A stream that is piped one way leaves its other direction open, and nobody can tell whether that will be used. So
 * once one direction is done and neither end has touched the other, it stops running: it counts against no limit, no
 * close waits for it, and it is held only weakly. Using the other direction makes it run again.
 */
export class StreamState implements Consumer, Task {
  readonly writer: Writer;
  scope: Scope | undefined = undefined;
  private stream: WeakRef<Duplex> | undefined = undefined;
  /** Set while it is running. */
  private pinned: Duplex | undefined = undefined;
  private holding = false;
  private deferred = false;
  /** Keeps it alive from `defer` to `run`. */
  private due: Duplex | undefined = undefined;
  private readonly arrived = new List<{ data: Buffer; cost: number }>();
  private everRead = false;
  private peerReads = false;
  private wantsData = false;
  private endPushed = false;
  /** Why nothing more can pass: a reset, or the end of the connection. */
  private cut: RinglaneError | undefined = undefined;

  constructor(
    private readonly host: Streams,
    readonly channel: Channel,
    private readonly openedHere: boolean,
  ) {
    this.writer = new Writer(channel, this);
    channel.consumer = this;
  }

  adopt(stream: Duplex): void {
    this.stream = new WeakRef(stream);
    collected.register(stream, this, this);
    stream.on('newListener', (event) => event === 'error' && this.cut && this.defer());
    this.review();
  }

  read(): void {
    const { channel } = this;
    if (!this.everRead && !channel.over) channel.whenOpen(() => this.announceReading());
    this.everRead = this.wantsData = true;
    if (this.arrived.size > 0 || channel.endReceived || this.cut) this.defer();
    this.review();
  }

  end(stream: Duplex, callback: Callback): void {
    // Ending a direction that carried nothing loses nothing, if the other is whole.
    const finish: Callback = (error) => callback(this.writer.everWrote || !this.channel.endReceived ? error : null);
    if (this.cut) finish(this.cut);
    else this.writer.end(stream, finish);
  }

  destroy(stream: Duplex, error: Error | null): void {
    // `for await` destroys a stream that it has read to the end. With nothing written, that cuts nothing short.
    const whole = stream.readableEnded && !this.writer.everWrote && (!error || error.name === 'AbortError');
    collected.unregister(this);
    this.writer.stop(error ?? new RinglaneError('ERR_CLOSED', 'the stream was destroyed'), false);
    if (whole) this.channel.end();
    else this.channel.reset();
    this.stream = undefined;
    this.review();
  }

  onMessage(data: Buffer, _tag: number, _head: string, cost: number): void {
    if (this.host.orphans.has(this.channel)) {
      // Nobody can read it, and the writer must not wait for ever.
      if (this.channel.receiver.window.full) this.abandon(this.channel);
      return;
    }
    this.arrived.push({ data: this.wantsData && this.pinned?.readableFlowing ? data : compact(data), cost });
    if (this.wantsData) this.defer();
  }

  /** The other end has begun to read. */
  onSignal(): void {
    this.peerReads = true;
    this.review();
  }

  onEnd(): void {
    this.host.orphans.delete(this.channel);
    this.defer();
  }

  onCut(error: RinglaneError): void {
    this.cut ??= error;
    this.host.orphans.delete(this.channel);
    this.writer.stop(error, true);
    this.defer();
  }

  /** The application can no longer use the direction that was left open. */
  onCollected(): void {
    const { channel } = this;
    const { orphans } = this.host;
    if (channel.over) return;
    if (!channel.endSent) channel.end();
    else if (channel.receiver.window.full) channel.reset();
    else if (orphans.add(channel).size > MOST_ORPHANS) this.abandon(orphans.values().next().value as Channel);
    for (const _ of this.arrived.drain());
  }

  run(): void {
    const stream = this.due ?? this.stream?.deref();
    this.due = undefined;
    this.deferred = false;
    if (stream) this.runInScope(() => this.deliver(stream));
  }

  /** For an action that runs user code. */
  runInScope(action: () => void): void {
    if (this.scope) this.scope.run(action, undefined, undefined);
    else action();
  }

  private deliver(stream: Duplex): void {
    while (this.wantsData && this.arrived.size > 0 && !stream.destroyed) {
      const { data, cost } = this.arrived.shift() as { data: Buffer; cost: number };
      this.channel.receiver.window.free(cost);
      this.wantsData = false;
      if (stream.push(data)) this.wantsData = true;
    }
    if (stream.destroyed) return;
    if (this.channel.endReceived && this.arrived.size === 0 && !this.endPushed) {
      this.endPushed = true;
      stream.push(null);
    }
    this.review();
    if (this.cut) this.reportCut(stream, this.cut);
  }

  private reportCut(stream: Duplex, error: RinglaneError): void {
    const { connection } = this.host;
    const { endSent, endReceived } = this.channel;
    const { everWrote } = this.writer;
    const listening = (): boolean => stream.listenerCount('error') > 0;
    if (!endReceived) {
      // An error must not be an uncaught exception for an application that has yet to touch the stream, or that has
      // finished writing and stopped listening, as `pipeline` does. Reading brings it out.
      const awaited = endSent ? listening() && (connection.failure || !connection.ended) : everWrote || listening();
      if (this.everRead || awaited) stream.destroy(error);
    } else if (!endSent && !stream.writableFinished) {
      // What arrived whole can still be read.
      const finish = (): unknown =>
        stream.destroy(everWrote || (connection.failure && listening()) ? error : undefined);
      if (stream.readableEnded) finish();
      else stream.once('end', finish);
    }
  }

  private announceReading(): void {
    this.channel.receiver.window.widen(this.host.connection.terms.window);
    this.channel.signal(0);
  }

  private abandon(orphan: Channel): void {
    this.host.orphans.delete(orphan);
    orphan.reset();
  }

  /** Brings the connection's counts up to date. */
  review(): void {
    const { connection, running } = this.host;
    const { endSent, endReceived, over } = this.channel;
    const open = this.stream !== undefined && !this.cut && !over;
    const writing = !endSent && (this.writer.everWrote || this.peerReads || !endReceived);
    const pinned =
      open && (writing || (this.everRead && !endReceived)) ? (this.pinned ?? this.stream?.deref()) : undefined;
    const holding = open && (this.writer.queued > 0 || (this.wantsData && !endReceived));
    const [holds, runs] = [Number(holding) - Number(this.holding), Number(!!pinned) - Number(!!this.pinned)];
    this.holding = holding;
    this.keepIdle(open && !pinned ? (this.pinned ?? this.stream?.deref()) : undefined);
    this.pinned = pinned;
    running[Number(this.openedHere)] += runs;
    if (holds !== 0) connection.scheduler.hold(holds);
    if (runs !== 0) connection.countRunning(runs);
  }

  /** The latest idle streams are held all the same, so that whoever only listens for 'close' still hears it. */
  private keepIdle(stream: Duplex | undefined): void {
    const { idle } = this.host;
    if (!stream) idle.delete(this);
    else if (idle.set(this, stream).size > MOST_IDLE) idle.delete(idle.keys().next().value as StreamState);
  }

  private defer(): void {
    if (this.deferred) return;
    this.deferred = true;
    this.due = this.pinned ?? this.stream?.deref();
    this.host.connection.scheduler.defer(this);
  }
}
