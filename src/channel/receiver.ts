import { clone } from '../base/bytes.js';
import type { RinglaneError } from '../base/errors.js';
import type { Run } from '../link/run.js';
import { Frame, Violation } from '../protocol/frames.js';
import type { Account } from './account.js';
import type { Channel } from './channel.js';
import { MESSAGE_OVERHEAD, MOST_PULLS } from './kinds.js';
import { Window } from './window.js';

/** What takes a channel's messages. None of these may run user code, and all may throw a Violation. */
export interface Consumer {
  /** The consumer owes the receiver's window `free(cost)`. */
  onMessage(data: Buffer, tag: number, head: string, cost: number): void;
  /** Takes several at once, in place of `onMessage`, while the head is empty. */
  onMessages?(run: Run): void;
  /** While it is true, runs may be lent, and the consumer must then call the transport's `giveBack`. */
  readonly borrows?: boolean;
  /** Set if `place` names users' memory. That must be shared, unless `mayMove` says that it is given up before user code runs. */
  readonly placesUsersMemory?: boolean;
  /** May name memory for a large message, which it can have back through `evacuate`. */
  place?(size: number, tag: number, mayMove: boolean): Uint8Array | undefined;
  /** The message that it placed will not come, or not to that place. */
  onAbandoned?(): void;
  onSignal?(tag: number, value: number): void;
  /** A message that it pulled. It costs nothing, and is ahead of its turn until `onDue` is above its order. */
  onPulled?(data: Buffer, tag: number, order: number): void;
  onDue?(order: number): void;
  /** The other end will send no more. */
  onEnd?(): void;
  /** The channel is over without having ended. `reason` is set if the other end reset it. */
  onCut?(error: RinglaneError, reason: string | undefined): void;
}

export const NO_CONSUMER: Consumer = {
  onMessage(): void {
    throw new Violation('sent a message against the direction of a channel');
  },
};

/** A large message that is on its way. */
export interface Transfer {
  readonly slot: number;
  readonly size: number;
  readonly tag: number;
  /** Both are undefined if its channel is over, and its bytes are dropped. */
  readonly receiver: Receiver | undefined;
  data: Buffer | undefined;
  /** While `data` is memory that user code could take away: how much of it has been written. Else -1. */
  brief: number;
}

/** The receiving side of one channel: its window, and the tags that it pulls past that. */
export class Receiver {
  head = '';
  window!: Window;
  transfer: Transfer | undefined = undefined;
  /** The order of the message that is arriving, if it was pulled, and else 0. */
  private order = 0;
  private maxSize = 0;
  private pulls: Set<number> | undefined = undefined;
  /** An answer may cross the withdrawal of its pull, so any pull that was ever made permits one. */
  private permits = 0;
  private announced = false;

  constructor(readonly channel: Channel) {}

  /** The window is open as far as `first` for now. */
  start(window: number, first: number, maxSize: number, account: Account): void {
    const grant = (credit: number, awaited: boolean): void => this.channel.note(Frame.Credit, 0, credit, awaited);
    this.maxSize = maxSize;
    this.window = new Window(window, first, account, grant);
  }

  /** Whether the next run may be lent. */
  get borrows(): boolean {
    return this.channel.consumer.borrows === true && this.order === 0 && this.head === '';
  }

  /** Tells the sender, once, that large messages are borrowed here. It is only a hint, which needs an open channel. */
  announceBorrowing(): void {
    const { channel } = this;
    if (this.announced || channel.id < 0) return;
    this.announced = true;
    if (channel.multiplexer?.output.transport.exchange) channel.note(Frame.Borrow, 0, 0, false);
  }

  /** Asks for the sender's messages with this tag, one at a time, whatever waits before them; or stops asking. */
  pull(tag: number, wanted: boolean): void {
    this.pulls ??= new Set();
    if (this.pulls.has(tag) === wanted || (wanted && this.pulls.size === MOST_PULLS)) return;
    if (wanted) this.pulls.add(tag);
    else this.pulls.delete(tag);
    this.permits += Number(wanted);
    this.channel.note(Frame.Pull, tag, Number(wanted));
  }

  stopPulling(): void {
    for (const tag of this.pulls ?? []) this.pull(tag, false);
  }

  /** Moves the message that is on its way out of the memory that the consumer named. It may call `done` later. */
  evacuate(done: () => void): void {
    const { transfer } = this;
    const output = this.channel.multiplexer?.output;
    const move = (): void => {
      if (transfer?.data && output && this.transfer) {
        transfer.data = clone(transfer.data);
        output.paths.copied += transfer.size;
        output.transport.target(transfer.slot, transfer.data);
      }
      done();
    };
    if (!transfer?.data || !output || output.transport.withdraw(transfer.slot, move)) move();
  }

  onPulled(order: number): void {
    if (this.permits-- <= 0 || order === 0 || this.transfer) throw new Violation('sent a message that nobody pulled');
    this.order = order;
  }

  onMessage(data: Buffer, tag: number, counted: number = data.length): void {
    const cost = this.admit(data.length, counted);
    if (cost > 0) this.channel.consumer.onMessage(data, tag, this.head, cost);
    else this.deliverPulled(data, tag);
  }

  onMessages(run: Run, largest: number, last: number): void {
    const { consumer } = this.channel;
    if (this.order > 0) {
      this.onEach(run);
      return;
    }
    if (this.transfer || this.channel.endReceived || largest > this.maxSize) throw this.refusal(largest);
    const { head } = this;
    const overhead = head.length + MESSAGE_OVERHEAD;
    this.window.charge(run.bytes + run.count * overhead, last + overhead);
    if (consumer.onMessages && head === '') consumer.onMessages(run);
    else this.deliverEach(run, head, overhead);
  }

  /** Returns the consumer's memory for a large message, if it has some. */
  onBegin(size: number, tag: number, mayMove: boolean): Uint8Array | undefined {
    this.admit(size);
    return this.order === 0 ? this.channel.consumer.place?.(size, tag, mayMove) : undefined;
  }

  onArrived({ data, size, tag }: Transfer, whole: boolean): void {
    this.transfer = undefined;
    const arrived = whole && !this.channel.over;
    if (this.order > 0) {
      if (arrived) this.deliverPulled(data as Buffer, tag);
      else this.pullNext(tag);
    } else if (arrived) {
      this.channel.consumer.onMessage(data as Buffer, tag, this.head, this.costOf(size));
    } else {
      this.channel.consumer.onAbandoned?.();
      this.window.free(this.costOf(size));
    }
  }

  private deliverEach(run: Run, head: string, overhead: number): void {
    while (run.count > 0) {
      const { tag } = run;
      const data = run.take();
      this.channel.consumer.onMessage(data, tag, head, data.length + overhead);
    }
  }

  private onEach(run: Run): void {
    while (run.count > 0) {
      const { tag } = run;
      this.onMessage(run.take(), tag);
    }
  }

  /** Returns what the message costs, which is nothing if it was pulled. */
  private admit(size: number, counted: number = size): number {
    if (this.transfer || this.channel.endReceived || size > this.maxSize) throw this.refusal(size);
    if (this.order > 0) return 0;
    const cost = this.costOf(counted);
    this.window.charge(cost);
    return cost;
  }

  private deliverPulled(data: Buffer, tag: number): void {
    this.channel.consumer.onPulled?.(data, tag, this.order);
    this.pullNext(tag);
  }

  private pullNext(tag: number): void {
    this.order = 0;
    if (this.pulls?.delete(tag)) this.pull(tag, true);
  }

  private costOf(size: number): number {
    return size + this.head.length + MESSAGE_OVERHEAD;
  }

  private refusal(size: number): Violation {
    if (size > this.maxSize)
      return new Violation(`sent a message of ${size} bytes, above the limit of ${this.maxSize}`);
    return new Violation(this.transfer ? 'began a message inside another' : 'sent a message after its end');
  }
}
