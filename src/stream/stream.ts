import { Duplex } from 'node:stream';
import { compact } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import type { Link } from '../connection/connection.js';
import type { Ticket } from '../connection/sender.js';
import { done } from '../driver/pump.js';
import { Channel, MESSAGE_OVERHEAD, Violation } from '../transport/frames.js';

export interface StreamHost {
  readonly link: Link;
  readonly window: number;
  tell(id: number, head: 'end' | 'reset', done?: (error?: unknown) => void): void;
  /** Returns false if the stream was not open. */
  remove(stream: Stream): boolean;
}

type Callback = (error?: Error | null) => void;

/** What may be sent before the other end first reads. After that, the stream has the runtime's whole window. */
const FIRST_WINDOW = 64 * 1024;
/** Streams take turns in pieces of this size. */
const PIECE_BYTES = 256 * 1024;

/** One stream. Its `on...` methods run no user code: they note what happened, and `#advance` acts on it later. */
export class Stream extends Duplex {
  readonly #host: StreamHost;
  readonly #task = { run: (): void => this.#advance() };
  #deferred = false;
  #accepted: boolean;
  /** What it now adds to the link's running count, and to the engine's holds. */
  #running = false;
  #holding = false;
  /** Why nothing more can pass: a reset, or the end of the link. */
  #cut: RinglaneError | undefined;

  readonly #arrived = new List<Buffer>();
  /** How much more the other end may send, and how much has been read since it was last told. */
  #allowance = FIRST_WINDOW;
  #consumed = 0;
  #everRead = false;
  #wantsData = false;
  #endArrived = false;
  #endPushed = false;

  #credit = FIRST_WINDOW;
  #write: { rest: Buffer; callback: Callback } | undefined;
  /** Set while a piece is queued on the channel. */
  #ticket: Ticket | undefined;
  #everWrote = false;
  #endSent = false;

  constructor(
    host: StreamHost,
    readonly id: number,
  ) {
    super({ highWaterMark: FIRST_WINDOW });
    this.#host = host;
    this.#accepted = id % 2 === 0;
    this.on('newListener', (event) => event === 'error' && this.#cut && this.#defer());
  }

  accepted(): this {
    this.#accepted = true;
    this.review();
    return this;
  }

  onData(data: Buffer): void {
    if (this.#allowance <= 0 || this.#endArrived) throw new Violation("ignored a stream's window or its end");
    this.#allowance -= data.length + MESSAGE_OVERHEAD;
    this.#arrived.push(this.#wantsData && this.readableFlowing ? data : compact(data));
    if (this.#wantsData) this.#defer();
  }

  onEnd(): void {
    this.#endArrived = true;
    this.#defer();
  }

  onCredit(credit: number): void {
    this.#credit += credit;
    if (this.#write) this.#defer();
  }

  onReset(): void {
    const { remoteAddress } = this.#host.link.info;
    this.onCut(new RinglaneError('ERR_PEER_CLOSED', `the peer at ${remoteAddress} destroyed or refused the stream`));
  }

  onCut(error: RinglaneError): void {
    this.#cut ??= error;
    this.#host.remove(this);
    this.review();
    this.#defer();
  }

  /** Brings the link's and the engine's counts up to date. */
  review(): void {
    const { link } = this.#host;
    const open = !this.#cut && !this.destroyed;
    // A close does not wait for a stream that nobody has accepted, or for an answer that nobody reads.
    const running = open && this.#accepted && (!this.#endSent || (this.#everRead && !this.#endArrived));
    const holding = open && (this.#write !== undefined || (this.#wantsData && !this.#endArrived));
    const [holds, runs] = [Number(holding) - Number(this.#holding), Number(running) - Number(this.#running)];
    this.#holding = holding;
    this.#running = running;
    if (holds !== 0) link.engine.hold(holds);
    if (runs !== 0) link.countRunning(runs);
  }

  override _read(): void {
    if (!this.#everRead) this.#grant(Math.max(0, this.#host.window - FIRST_WINDOW));
    this.#everRead = this.#wantsData = true;
    if (this.#arrived.size > 0 || this.#endArrived || this.#cut) this.#defer();
    this.review();
  }

  override _write(chunk: Buffer, _encoding: string, callback: Callback): void {
    this.#everWrote = true;
    this.#write = { rest: chunk, callback };
    this.#send();
    this.review();
  }

  override _final(callback: Callback): void {
    if (this.#cut) {
      callback(this.#everWrote || !this.#endArrived ? this.#cut : null);
      return;
    }
    // Its data has all been submitted, so the link's close or flush covers the rest.
    this.#host.tell(this.id, 'end');
    this.#endSent = true;
    if (this.#endArrived) this.#host.remove(this);
    this.review();
    callback();
  }

  override _destroy(error: Error | null, callback: Callback): void {
    if (this.#ticket) this.#host.link.senders[Channel.Streams].withdraw(this.#ticket);
    if (this.#host.remove(this)) {
      // `for await` destroys a stream that it has read to the end. With nothing written, that cuts nothing short.
      const whole = this.readableEnded && !this.#everWrote && (!error || error.name === 'AbortError');
      this.#host.tell(this.id, whole ? 'end' : 'reset');
    }
    this.review();
    this.#finishWrite(error ?? new RinglaneError('ERR_CLOSED', 'the stream was destroyed'));
    callback(error);
  }

  #advance(): void {
    this.#deferred = false;
    while (this.#wantsData && this.#arrived.size > 0 && !this.destroyed) {
      const data = this.#arrived.shift() as Buffer;
      this.#consumed += data.length + MESSAGE_OVERHEAD;
      this.#wantsData = false;
      if (this.push(data)) this.#wantsData = true;
    }
    if (this.destroyed) return;
    if (
      this.#consumed * 4 >= Math.max(this.#host.window, FIRST_WINDOW) ||
      (this.#consumed > 0 && this.#allowance <= 0)
    ) {
      this.#grant(this.#consumed);
      this.#consumed = 0;
    }
    if (this.#endArrived && this.#endSent) this.#host.remove(this);
    if (this.#endArrived && this.#arrived.size === 0 && !this.#endPushed) {
      this.#endPushed = true;
      this.push(null);
    }
    this.#send();
    this.review();
    // An error waits until the application has had the chance to listen for it.
    const used = this.#everRead || this.#everWrote || this.listenerCount('error') > 0;
    if (this.#cut && used) this.#onCutShort(this.#cut);
  }

  #onCutShort(error: RinglaneError): void {
    const clean = !this.#host.link.failure;
    if (!this.#endArrived) {
      // One who only wrote, and has finished, hears of it only on reading if a clean close lost nothing, or if it has
      // stopped listening, as `pipeline` does: a peer's later death must not become an uncaught exception.
      const unconcerned = (clean && this.#host.link.ended) || this.listenerCount('error') === 0;
      if (this.#everRead || !this.#endSent || !unconcerned) this.destroy(error);
    } else if (!this.#endSent) {
      // What arrived whole can still be read.
      const finish = (): unknown => this.destroy(clean && !this.#everWrote ? undefined : error);
      if (this.readableEnded) finish();
      else this.once('end', finish);
    }
  }

  #send(): void {
    const sender = this.#host.link.senders[Channel.Streams];
    while (this.#write && !this.#ticket) {
      const write = this.#write;
      if (this.#cut || write.rest.length === 0) {
        this.#finishWrite(this.#cut);
        return;
      }
      if (this.#credit <= 0) return;
      const data = write.rest.subarray(0, Math.min(PIECE_BYTES, this.#credit));
      write.rest = write.rest.subarray(data.length);
      this.#credit -= data.length + MESSAGE_OVERHEAD;
      if (sender.sendNow(data, this.id, '')) continue;
      let queued = true;
      const sent = (error?: unknown): void => {
        queued = false;
        if (error) this.#cut ??= error as RinglaneError;
        if (this.#ticket) this.#defer();
        this.#ticket = undefined;
      };
      const ticket = sender.send({ data, tag: this.id, head: '', lend: false, done: sent });
      if (queued) this.#ticket = ticket;
    }
  }

  #finishWrite(error: Error | undefined): void {
    const callback = this.#write?.callback;
    this.#write = undefined;
    // A writer that is never told to wait would starve the event loop.
    if (callback) void done().then(() => callback(error));
  }

  #grant(credit: number): void {
    this.#allowance += credit;
    if (credit > 0 && !this.#cut && !this.#endArrived) this.#host.link.senders[Channel.Streams].signal(this.id, credit);
  }

  #defer(): void {
    if (this.#deferred) return;
    this.#deferred = true;
    this.#host.link.engine.defer(this.#task);
  }
}
