import type { Channel } from '../channel/channel.js';
import type { Consumer, Receiver } from '../channel/receiver.js';
import { Violation } from '../protocol/frames.js';
import { type Creditor, NO_CREDITOR, type Unread } from './backlog.js';
import type { Mailbox } from './mailbox.js';
import type { Receive } from './receive.js';

/**
 * Feeds a mailbox from one sender's channel. Once unread messages fill the window, nothing more would come, so it pulls
 * the tags that receives wait for. A pulled message that finds its receive gone is held apart until its turn.
 */
export class MessageSource implements Consumer, Creditor {
  /** How many messages it has pulled. */
  pulled = 0;
  readonly placesUsersMemory = true;
  protected receiver: Receiver | undefined = undefined;
  protected pulling = false;
  /** The receive whose memory a large message is going straight into. */
  protected direct: Receive | undefined = undefined;
  /** Those of the mailbox's early messages that came from here, by their order. */
  private readonly early = new Map<number, Unread>();

  constructor(
    readonly mailbox: Mailbox,
    readonly from: number,
  ) {}

  /** Whether unread messages stop the sender. */
  get full(): boolean {
    return this.receiver?.window.full === true;
  }

  attach(channel: Channel): void {
    if (this.receiver) throw new Violation('opened a second channel for its messages');
    this.receiver = channel.receiver;
    channel.multiplexer?.watchUnread(channel);
    channel.consumer = this;
    channel.accept();
  }

  onMessage(data: Buffer, tag: number, _head: string, cost: number): void {
    this.direct = undefined;
    if (this.mailbox.offer(data, this.from, tag)) this.free(cost);
    else this.store(data, tag, cost);
  }

  place(size: number, tag: number, mayMove: boolean): Uint8Array | undefined {
    if (this.mailbox.waiting === 0) return undefined;
    this.settle();
    this.direct = this.mailbox.directReceive(size, this.from, tag, mayMove);
    if (this.direct) this.direct.evacuate = (done): void => (this.receiver as Receiver).evacuate(done);
    return this.direct?.into;
  }

  onAbandoned(): void {
    if (this.direct) this.direct.evacuate = undefined;
    this.direct = undefined;
  }

  onPulled(data: Buffer, tag: number, order: number): void {
    this.pulled++;
    this.settle();
    if (this.mailbox.offerEarly(data, this.from, tag)) return;
    const creditor = { free: (): unknown => this.early.delete(order) };
    this.early.set(order, this.mailbox.early.add(data, this.from, tag, creditor, 0));
    this.pull(tag, false);
  }

  onDue(order: number): void {
    if (this.early.size === 0) return;
    this.settle();
    for (const [, message] of [...this.early].filter(([each]) => each < order).sort(([a], [b]) => a - b)) {
      const { data, from, tag } = message;
      this.mailbox.early.remove(message);
      if (!this.mailbox.offer(data, from, tag)) this.mailbox.backlog.add(data, from, tag, NO_CREDITOR, 0);
    }
    this.onKept();
  }

  onCut(): void {
    this.onDue(Infinity);
  }

  pull(tag: number, wanted: boolean): void {
    this.receiver?.pull(tag, wanted);
  }

  free(cost: number): void {
    const { window } = this.receiver as Receiver;
    window.free(cost);
    // Not as soon as there is room: starting to pull costs as much as there are receives.
    if (this.pulling && window.unread * 2 < window.limit) this.stopPulling();
  }

  protected store(data: Buffer, tag: number, cost: number): void {
    this.mailbox.backlog.add(data, this.from, tag, this, cost);
    if (this.pulling || !this.full) return;
    this.pulling = true;
    this.mailbox.addPuller(this);
    this.onPulling();
  }

  /** Passes on whatever has arrived and is not yet in the mailbox. */
  protected settle(): void {}

  /** The mailbox has kept a message that did not come in the usual way. */
  protected onKept(): void {}

  /** Pulling has begun. */
  protected onPulling(): void {}

  private stopPulling(): void {
    this.pulling = false;
    this.mailbox.pullers.delete(this);
    this.receiver?.stopPulling();
  }
}
