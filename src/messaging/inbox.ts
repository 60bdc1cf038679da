import { EMPTY } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import { slab } from '../base/slab.js';
import type { Channel } from '../connection/channel.js';
import type { Connection, Observer } from '../connection/connection.js';
import { Kind, MESSAGE_OVERHEAD } from '../connection/kinds.js';
import { doneWith, outOfBreath } from '../driver/pump.js';
import type { Task } from '../driver/tasks.js';
import { BorrowedMessage } from '../memory/loan.js';
import { Claim } from '../memory/segment.js';
import { INLINE_BYTES, Violation } from '../transport/frames.js';
import type { Unread } from './backlog.js';
import { Blockage } from './blockage.js';
import { ANY, keyOf } from './keys.js';
import { Mailbox, type Shape } from './mailbox.js';
import { Source } from './source.js';
import { deliver, type MessageHandler, type Subscription } from './subscription.js';

const MESSAGES_PER_CLOCK_CHECK = 64;

/** Gives each of a peer's messages to one reader: a receive, else its tag's handler, else the untagged handler. */
export class Inbox extends Source implements Observer, Task {
  private readonly blockage: Blockage;
  private readonly handlers = new Map<number, Subscription>();
  private untagged: Subscription | undefined = undefined;
  private channel: Channel | undefined = undefined;
  /** How many handlers borrow, and whether anything ever has. */
  private borrowers = 0;
  private everBorrowed = false;
  /** Whether the batch may hold the transport's own memory, which only a handler that borrows may see. */
  private lent = false;
  /** What has arrived and has not been routed, from `routed` to `arrived`. It is all younger than the backlog. */
  private readonly batch: Buffer[] = [];
  private readonly tags: number[] = [];
  private routed = 0;
  private arrived = 0;
  /** Those below this have already stayed for a turn. */
  private lingered = 0;
  /** The oldest message in the backlog that a handler may want. */
  private cursor: Unread | undefined;
  private deferred = false;

  constructor(private readonly connection: Connection) {
    super(new Mailbox(connection.terms.window, connection.scheduler.hold), ANY);
    this.blockage = new Blockage(connection, this);
    connection.serve(Kind.Messages, (channel) => this.attach(channel));
    connection.observers.push(this);
  }

  /** What the messages that have not been read cost. Each costs something. */
  get unreadCost(): number {
    return this.mailbox.backlog.size + this.arrived - this.routed > 0 ? (this.receiver?.window.unread ?? 0) + 1 : 0;
  }

  readonly asBorrowed = (data: Buffer, tag: number): BorrowedMessage =>
    new BorrowedMessage(data, tag, this.connection.multiplexer.loans.onForgotten);

  override attach(channel: Channel): void {
    super.attach(channel);
    this.channel = channel;
    if (this.everBorrowed) channel.signal(0);
  }

  /** Tells the sender, once, that this end borrows. */
  announceBorrowing(): void {
    if (!this.everBorrowed) this.channel?.signal(0);
    this.everBorrowed = true;
  }

  borrows(): boolean {
    this.lent ||= this.borrowers > 0;
    return this.borrowers > 0;
  }

  subscribe(tag: number, handler: MessageHandler, borrow: boolean): () => void {
    if (this.handlers.has(tag)) {
      const which = tag === ANY ? 'untagged messages' : `tag ${tag}`;
      throw new RinglaneError(
        'ERR_INVALID_ARGUMENT',
        `this peer already has a handler for ${which}; remove that first`,
      );
    }
    this.setHandler(tag, { handler, borrow });
    if (borrow) this.announceBorrowing();
    this.onKept();
    let active = true;
    return (): void => {
      if (active) this.setHandler(tag, undefined);
      active = false;
    };
  }

  /** Takes the oldest message, if it has not been routed and nobody else can want it. This skips the backlog. */
  takeUnrouted<T>(shape: Shape<T>): Promise<T> | undefined {
    if (this.routed === this.arrived || !this.unclaimed) return undefined;
    const tag = this.tags[this.routed];
    const data = this.keepable(this.takeNext());
    this.markRead(data);
    return doneWith(shape(data, tag, ANY));
  }

  /** Call when a receive has begun to wait. */
  checkBlockage(): void {
    if (this.full) this.blockage.watch();
  }

  override onMessage(data: Buffer, tag: number, head: string): void {
    if (head !== '') throw new Violation('sent a message with a head');
    this.batch[this.arrived] = data;
    this.tags[this.arrived++] = tag;
    if (this.direct) {
      // Now, because the bytes are in the reader's memory, and it could be aborted before the task runs.
      this.direct = undefined;
      this.settle();
    } else if (!this.deferred) {
      this.defer();
    }
  }

  override onPulled(data: Buffer, tag: number, order: number): void {
    super.onPulled(this.keepable(data), tag, order);
    if (this.lent && !this.deferred) this.defer();
  }

  /** Routes what has arrived without calling handlers. Their messages wait in the backlog. */
  override settle(): void {
    let handled = false;
    while (this.routed < this.arrived) {
      const tag = this.tags[this.routed];
      const data = this.takeNext();
      if (this.offer(data, tag)) continue;
      this.keep(data, tag);
      handled ||= this.handlerFor(tag) !== undefined;
    }
    if (handled) this.onKept();
  }

  run(): void {
    this.deferred = false;
    for (let count = 1; this.cursor || this.routed < this.arrived; count++) {
      if (count % MESSAGES_PER_CLOCK_CHECK === 0 && !this.connection.ended && outOfBreath()) {
        this.defer();
        break;
      }
      if (this.cursor) {
        this.sweep(this.cursor);
      } else if (this.unclaimed && this.routed >= this.lingered) {
        // A loop that reads one message at a time will have come back for these by the next turn.
        this.lingered = this.arrived;
        this.defer();
        break;
      } else {
        this.route(this.tags[this.routed], this.takeNext());
      }
    }
    if (this.routed * 2 > this.arrived) this.shiftBatch();
    if (this.lent && this.arrived === 0) this.giveBack();
    if (!this.deferred && (this.pulling || this.mailbox.early.size > 0)) this.pullForHandlers();
  }

  override pull(tag: number, wanted: boolean): void {
    super.pull(tag, wanted);
    // No receive wants the tag any more, but its handler may.
    if (!wanted && this.handlers.has(tag) && !this.deferred) this.defer();
  }

  onEnded(error: RinglaneError): void {
    this.settle();
    this.mailbox.close(error);
    this.connection.scheduler.hold(-this.handlers.size);
  }

  protected override onKept(): void {
    if (this.handlers.size === 0) return;
    this.cursor = this.mailbox.backlog.oldest(0);
    if (!this.deferred) this.defer();
  }

  /** A tag's handler waits like a receive does. All that arrived in order has been routed. */
  private pullForHandlers(): void {
    const { early } = this.mailbox;
    for (const [tag, subscription] of this.handlers) {
      if (tag === ANY) continue;
      const message = early.oldest(keyOf(ANY, tag));
      if (message) {
        early.remove(message);
        this.defer();
        deliver(subscription, message.data, tag);
        return;
      }
      if (this.pulling) this.pull(tag, true);
    }
  }

  private get unclaimed(): boolean {
    return !this.untagged && this.handlers.size === 0 && this.mailbox.waiting === 0 && this.mailbox.backlog.size === 0;
  }

  private route(tag: number, data: Buffer): void {
    if (this.offer(data, tag)) return;
    const subscription = this.handlerFor(tag);
    if (subscription) {
      this.markRead(data);
      deliver(subscription, subscription.borrow ? data : this.keepable(data), tag);
    } else {
      this.keep(data, tag);
    }
  }

  private sweep(message: Unread): void {
    const { backlog } = this.mailbox;
    if (message.removed) {
      this.cursor = backlog.oldest(0);
      return;
    }
    this.cursor = message.next;
    const subscription = this.handlerFor(message.tag);
    if (!subscription) return;
    backlog.remove(message);
    deliver(subscription, message.data, message.tag);
  }

  private offer(data: Buffer, tag: number): boolean {
    const { mailbox } = this;
    if (mailbox.waiting === 0 || (this.lent && !mailbox.wants(ANY, tag))) return false;
    const taken = mailbox.offer(this.keepable(data), ANY, tag);
    if (taken) this.markRead(data);
    return taken;
  }

  private keepable(data: Buffer): Buffer {
    return this.lent && data.length <= INLINE_BYTES && !(data instanceof Claim) ? slab.clone(data) : data;
  }

  private giveBack(): void {
    this.lent = false;
    this.connection.transport.giveBack?.();
  }

  private markRead(data: Buffer): void {
    this.free(data.length + MESSAGE_OVERHEAD);
  }

  private keep(data: Buffer, tag: number): void {
    this.store(this.keepable(data), tag, data.length + MESSAGE_OVERHEAD);
    if (this.mailbox.waiting > 0) this.checkBlockage();
  }

  private handlerFor(tag: number): Subscription | undefined {
    return this.untagged && this.handlers.size === 1 ? this.untagged : (this.handlers.get(tag) ?? this.untagged);
  }

  private setHandler(tag: number, handler: Subscription | undefined): void {
    if (handler?.borrow || this.handlers.get(tag)?.borrow) this.borrowers += handler ? 1 : -1;
    if (handler) this.handlers.set(tag, handler);
    else this.handlers.delete(tag);
    if (tag === ANY) this.untagged = handler;
    if (!this.connection.ended) this.connection.scheduler.hold(handler ? 1 : -1);
  }

  private takeNext(): Buffer {
    const data = this.batch[this.routed];
    this.batch[this.routed] = EMPTY;
    if (++this.routed === this.arrived) this.routed = this.arrived = this.lingered = 0;
    return data;
  }

  /** For a handler that never quite catches up. */
  private shiftBatch(): void {
    this.batch.splice(0, this.routed);
    this.tags.splice(0, this.routed);
    this.arrived -= this.routed;
    this.lingered -= this.routed;
    this.routed = 0;
  }

  private defer(): void {
    this.deferred = true;
    this.connection.scheduler.defer(this);
  }
}
