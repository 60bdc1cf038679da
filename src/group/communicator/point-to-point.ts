import { watchAbort } from '../../base/abort.js';
import { clone, EMPTY, resized } from '../../base/bytes.js';
import { RinglaneError } from '../../base/errors.js';
import { List } from '../../base/list.js';
import type { Settings } from '../../base/options.js';
import { Waiters } from '../../base/waiters.js';
import { canLend, type Done, type Ticket } from '../../connection/sender.js';
import { Window } from '../../connection/window.js';
import { done } from '../../driver/pump.js';
import { Mailbox } from '../../messaging/mailbox.js';
import { MESSAGE_OVERHEAD } from '../../transport/frames.js';
import { headOf, ignore, type Line } from '../router/control.js';
import type { Router } from '../router/router.js';

interface Parcel {
  readonly data: Uint8Array;
  readonly size: number;
  readonly tag: number;
  readonly lend: boolean;
  readonly done: Done;
  /** Set once it is with the link. */
  ticket?: Ticket;
}

interface Outgoing {
  readonly head: string;
  readonly queue: List<Parcel>;
  credit: number;
}

/** Point-to-point messages. Their credit runs from end to end, so the relay never holds more than a window. */
export class Post {
  readonly mailbox: Mailbox;
  private readonly outgoing = new Map<number, Outgoing>();
  private readonly windows = new Map<number, Window>();
  private readonly emptied = new Waiters<void>();
  private pending = 0;

  constructor(
    private readonly rank: number,
    private readonly router: Router,
    private readonly settings: Settings,
    private readonly hold: (change: number) => void,
  ) {
    this.mailbox = new Mailbox(settings.window, hold);
  }

  send(to: number, data: Uint8Array, tag: number, signal: AbortSignal | undefined): Promise<void> {
    const limit = Math.min(this.settings.maxMessageSize, this.router.table[to][2], this.router.table[0][2]);
    if (data.length > limit) {
      throw new RinglaneError(
        'ERR_MESSAGE_TOO_LARGE',
        `the message has ${data.length} bytes, and maxMessageSize is ${limit}`,
      );
    }
    if (to !== this.rank) return this.enqueue(to, data, tag, signal).then(done);
    const own = clone(data);
    if (!this.mailbox.offer(own, to, tag)) this.mailbox.backlog.add(own, to, tag, { free: ignore }, 0);
    return done();
  }

  /** Resolves once every send has been handed to a link, or has failed. */
  async drained(): Promise<void> {
    if (this.pending > 0) await this.emptied.wait();
  }

  onData(from: number, tag: number, data: Buffer): void {
    let window = this.windows.get(from);
    if (!window) {
      const grant = (credit: number): void =>
        this.router.send(from, headOf('credit', this.rank, from, credit), 0, EMPTY, ignore);
      window = new Window(this.settings.window, grant);
      this.windows.set(from, window);
    }
    const cost = data.length + MESSAGE_OVERHEAD;
    window.charge(cost);
    if (this.mailbox.offer(data, from, tag)) window.free(cost);
    else this.mailbox.backlog.add(data, from, tag, window, cost);
  }

  place(line: Line, from: number, tag: number, size: number): Uint8Array | undefined {
    const reader = this.mailbox.directReader(size, from, tag);
    if (!reader) return undefined;
    reader.evacuate = (): void => line.evacuate();
    line.abandoned = (): void => {
      reader.evacuate = undefined;
    };
    return reader.into;
  }

  onCredit(from: number, credit: number): void {
    this.outgoingTo(from).credit += credit;
    this.advance(from);
  }

  stop(error: unknown): void {
    this.mailbox.close(error);
    for (const { queue } of this.outgoing.values()) for (const parcel of queue.drain()) parcel.done(error);
  }

  private enqueue(to: number, data: Uint8Array, tag: number, signal: AbortSignal | undefined): Promise<void> {
    return new Promise((resolve, reject) => {
      const outgoing = this.outgoingTo(to);
      const settle = (error?: unknown): void => {
        unwatch?.();
        this.hold(-1);
        if (--this.pending === 0) this.emptied.resolveAll();
        if (error === undefined) resolve();
        else reject(error);
      };
      const abort = (reason: unknown): void => {
        if (parcel.ticket && !this.router.lineTo(to).sender.withdraw(parcel.ticket)) return;
        outgoing.queue.remove(node);
        settle(reason);
        if (parcel.ticket) this.onCredit(to, parcel.size + MESSAGE_OVERHEAD);
      };
      const parcel: Parcel = { data, size: data.length, tag, lend: !signal && canLend(data), done: settle };
      const node = outgoing.queue.push(parcel);
      const unwatch = signal && watchAbort(signal, abort);
      this.pending++;
      this.hold(1);
      this.advance(to);
    });
  }

  private outgoingTo(to: number): Outgoing {
    let outgoing = this.outgoing.get(to);
    if (outgoing) return outgoing;
    outgoing = { head: headOf('data', this.rank, to, null), queue: new List(), credit: this.router.table[to][1] };
    this.outgoing.set(to, outgoing);
    this.router.pair(to).whenSettled(() => this.advance(to));
    this.router.pair(to).open();
    return outgoing;
  }

  private advance(to: number): void {
    const outgoing = this.outgoingTo(to);
    while (outgoing.queue.size > 0 && outgoing.credit > 0 && this.router.pair(to).settled) {
      const parcel = outgoing.queue.shift() as Parcel;
      if (parcel.data.length === parcel.size) {
        outgoing.credit -= parcel.size + MESSAGE_OVERHEAD;
        parcel.ticket = this.router.lineTo(to).sender.send({ ...parcel, head: outgoing.head });
      } else {
        parcel.done(resized('data'));
      }
    }
  }
}
