import type { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import type { Channel, Queue } from '../channel/channel.js';
import type { Connection } from '../channel/connection.js';
import { type Consumer, NO_CONSUMER } from '../channel/receiver.js';
import { type Done, ignore, Memory, type Sender } from '../channel/sender.js';
import type { Backlog } from './backlog.js';
import { DroppingBacklog } from './dropping-backlog.js';
import { LosslessBacklog } from './lossless-backlog.js';
import type { Published } from './published.js';
import { Ending, News, type Terms } from './terms.js';

export interface SubscriberOwner {
  onDropped(count: number): void;
  /** It takes no more items. */
  onEnding(): void;
  /** Its channel is over. */
  onEnded(): void;
}

/** Waits until every item before `order` has left the backlog. */
interface Mark {
  readonly order: number;
  readonly done: Done;
}

/** A publisher that never lets its event loop turn would otherwise see no credit come back. */
const ITEMS_PER_LOOK = 64;

/** One subscription, at the publisher. An item's tag counts those that were dropped before it, and its head is its key. */
export class Subscriber implements Consumer, Queue {
  readonly onMessage = NO_CONSUMER.onMessage;
  private readonly lossless: boolean;
  private readonly sender: Sender;
  private readonly backlog: Backlog;
  private readonly flushes = new List<Mark>();
  private readonly drains = new List<Mark>();
  private ending: Ending | undefined = undefined;
  /** Of the latest item from the backlog, which is the only one that may wait in the sender. */
  private lastTag = 0;
  /** The backlog's `oldest` when `isCatchingUp` last looked. */
  private seen = 0;
  private advancing = false;
  private over = false;

  constructor(
    private readonly connection: Connection,
    private readonly channel: Channel,
    [, overflow, limit]: Terms,
    private readonly owner: SubscriberOwner,
  ) {
    this.lossless = overflow === 'error';
    this.sender = channel.sender;
    this.backlog = this.lossless
      ? new LosslessBacklog(limit, owner.onDropped)
      : new DroppingBacklog(overflow, limit, owner.onDropped);
    this.sender.onReady = (): void => this.advance();
    channel.consumer = this;
    channel.upstream = this;
  }

  get queued(): number {
    return this.backlog.size;
  }

  /** Whether items wait that it has been promised. */
  get isOwed(): boolean {
    return this.lossless && this.backlog.size > 0 && this.ending !== Ending.Overflow && this.ending !== Ending.TooLarge;
  }

  /** Whether it is owed items, and has taken some since this was last called. */
  isCatchingUp(): boolean {
    const { seen } = this;
    this.seen = this.backlog.oldest;
    return this.isOwed && this.seen > seen;
  }

  /** The fast path. Returns false, having done nothing, unless the item can leave at once. */
  sendNow(data: Uint8Array, head: string): boolean {
    return (
      this.backlog.size === 0 &&
      data.length <= this.connection.terms.maxMessageSize &&
      this.sender.sendNow(data, 0, head)
    );
  }

  enqueue(item: Published): void {
    const { backlog, connection } = this;
    if (backlog.added % ITEMS_PER_LOOK === 0) connection.scheduler.catchUp();
    if (this.ending || this.over) return;
    if (item.data.length > connection.terms.maxMessageSize) this.end(Ending.TooLarge);
    else if (!backlog.add(item)) this.end(Ending.Overflow);
    // This puts the sender in line, if it is the connection's window that is full.
    else if (backlog.size === 1) this.sender.advance();
    this.review();
  }

  afterQueued(done: Done): () => void {
    return this.mark(this.flushes, (error) => (this.over ? done(error) : void this.sender.afterQueued(done)));
  }

  /** Calls `done` once it is no longer owed what it is owed now. The process lives until the result is called. */
  afterOwed(done: Done): () => void {
    const { hold } = this.connection.scheduler;
    const cancel = this.mark(this.drains, done);
    hold(1);
    return (): void => {
      cancel();
      hold(-1);
    };
  }

  /** Tells the subscriber why, after the items that it is still owed. */
  end(ending: Ending): void {
    if (this.ending || this.over) return;
    this.ending = ending;
    this.owner.onEnding();
    this.connection.countRunning(1);
    this.advance();
  }

  /** Call after `end`, to end it now. One that may drop gets the newest item, whose tag counts the rest. */
  cutShort(): void {
    const { backlog, sender } = this;
    if (backlog.size > 0 && sender.queued === 0 && backlog.skipToNewest()) {
      this.channel.signal(News.LastItem);
      sender.grant(Math.max(0, 1 - sender.credit));
    }
    // Markers wait in the sender only behind an item.
    this.reset(sender.queued > 0 ? this.lastTag + 1 : 0);
  }

  onCut(error: RinglaneError, reason: string | undefined): void {
    this.finish(reason === undefined ? error : undefined);
  }

  private advance(): void {
    const { backlog, sender } = this;
    if (this.advancing || this.over) return;
    this.advancing = true;
    while (backlog.size > 0 && sender.ready) {
      const { data, head, dropped } = backlog.take();
      const tag = Math.min(dropped, 0xffffffff);
      this.lastTag = tag;
      if (!sender.sendNow(data, tag, head)) sender.send(data, tag, head, Memory.Lend, ignore);
    }
    if (backlog.size > 0) sender.advance();
    this.advancing = false;
    this.review();
    if (this.ending && backlog.size === 0) sender.afterQueued(() => this.reset(0));
  }

  private mark(marks: List<Mark>, done: Done): () => void {
    const node = marks.push({ order: this.backlog.added, done });
    this.review();
    return (): void => marks.remove(node);
  }

  /** Settles the marks that have been reached. */
  private review(error?: unknown): void {
    const { flushes, drains } = this;
    if (flushes.size + drains.size === 0) return;
    const { oldest } = this.backlog;
    while (flushes.first && flushes.first.order <= oldest) flushes.shift()?.done(error);
    while (drains.first && (drains.first.order <= oldest || !this.isOwed)) drains.shift()?.done(error);
  }

  /** `unsent` counts the items that are given up beside those of the backlog. */
  private reset(unsent: number): void {
    if (this.channel.over) return;
    const missed = this.backlog.clear() + unsent;
    if (missed > 0) this.channel.signal(News.Missed, missed);
    this.channel.reset(this.ending);
    this.finish(undefined);
  }

  private finish(error: unknown): void {
    if (this.over) return;
    this.over = true;
    this.backlog.clear();
    this.review(error);
    if (!this.ending) this.owner.onEnding();
    this.owner.onEnded();
    if (this.ending) this.connection.countRunning(-1);
  }
}
