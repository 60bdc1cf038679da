import type { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import type { Channel, Queue } from '../channel/channel.js';
import type { Connection } from '../channel/connection.js';
import { MESSAGE_OVERHEAD } from '../channel/kinds.js';
import { type Consumer, NO_CONSUMER } from '../channel/receiver.js';
import { type Done, ignore, Memory, type Sender } from '../channel/sender.js';
import { sum } from '../channel/stats.js';
import { Claim, discard } from '../memory/claim.js';
import type { PathCounts } from '../memory/paths.js';
import { mayMap } from '../memory/readers.js';
import { DroppingQueue } from './dropping-queue.js';
import type { ItemQueue } from './item-queue.js';
import { LosslessQueue } from './lossless-queue.js';
import { Pins } from './pins.js';
import { Published } from './published.js';
import { News, SubscriptionEnd, type SubscriptionTerms } from './terms.js';
import type { Feed } from './topic.js';

/** Waits until every item before `order` has left the queue. */
interface Mark {
  readonly order: number;
  readonly done: Done;
}

/** A publisher that never lets its event loop turn would otherwise see no credit come back. */
const ITEMS_PER_LOOK = 64;

/** One subscription, at the publisher. An item's tag counts those that were dropped before it, and its head is its key. */
export class SubscriptionWriter implements Consumer, Queue {
  readonly onMessage = NO_CONSUMER.onMessage;
  private readonly lossless: boolean;
  private readonly sender: Sender;
  private readonly queue: ItemQueue;
  private readonly pins: Pins;
  private readonly stopReading: () => void;
  private readonly flushes = new List<Mark>();
  private readonly drains = new List<Mark>();
  private ending: SubscriptionEnd | undefined = undefined;
  /** Of the latest item from the queue, which is the only one that may wait in the sender. */
  private lastTag = 0;
  /** The queue's `oldest` when `isCatchingUp` last looked. */
  private seen = 0;
  private advancing = false;
  private over = false;

  constructor(
    private readonly connection: Connection,
    private readonly channel: Channel,
    [, overflow, limit]: SubscriptionTerms,
    private readonly feed: Feed,
    private readonly onEnded: () => void,
  ) {
    this.lossless = overflow === 'error';
    this.sender = channel.sender;
    this.queue = this.lossless ? new LosslessQueue(limit, feed) : new DroppingQueue(overflow, limit, feed);
    this.pins = new Pins(connection.terms.maxLoanBytes);
    this.stopReading = feed.readers.add(connection.transport.exchange);
    this.sender.onReady = (): void => this.advance();
    channel.consumer = this;
    channel.upstream = this;
    feed.subscribers.add(this);
  }

  get queued(): number {
    return this.queue.size;
  }

  /** Whether items wait that it has been promised. */
  get isOwed(): boolean {
    return (
      this.lossless &&
      this.queue.size > 0 &&
      this.ending !== SubscriptionEnd.Overflow &&
      this.ending !== SubscriptionEnd.TooLarge
    );
  }

  get paths(): PathCounts {
    return this.connection.multiplexer.output.paths;
  }

  /** Whether it shares memory, and yet cannot map the memory of these bytes. */
  wouldCopy(bytes: Buffer): boolean {
    const { exchange } = this.connection.transport;
    return exchange !== undefined && !(bytes instanceof Claim && mayMap(exchange, bytes.lease.segment, true));
  }

  /** Whether it is owed items, and has taken some since this was last called. */
  isCatchingUp(): boolean {
    const { seen } = this;
    this.seen = this.queue.oldest;
    return this.isOwed && this.seen > seen;
  }

  /** The fast path. Returns false, having done nothing, unless the item can leave at once. */
  sendNow(data: Uint8Array, head: string): boolean {
    return (
      this.queue.size === 0 && data.length <= this.connection.terms.maxMessageSize && this.sender.sendNow(data, 0, head)
    );
  }

  enqueue(item: Published): void {
    const { queue, sender } = this;
    // A single frame can fill the window.
    if (item.data instanceof Claim ? !sender.ready : queue.added % ITEMS_PER_LOOK === 0)
      this.connection.scheduler.catchUp();
    this.add(item);
  }

  /** Gives a new subscriber what the topic has retained, which its queue has room for beside the rest. */
  replay(retained: ReadonlyMap<string, Uint8Array>): void {
    const item = new Published();
    this.queue.widen(
      retained.size,
      sum(retained, ([head, data]) => data.length + head.length + MESSAGE_OVERHEAD),
    );
    for (const [head, data] of retained) this.add(item.set(data, head, true));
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
  end(ending: SubscriptionEnd): void {
    if (this.ending || this.over) return;
    this.ending = ending;
    this.leaveFeed();
    this.connection.countRunning(1);
    this.advance();
  }

  /** Call after `end`, to end it now. One that may drop gets the newest item, whose tag counts the rest. */
  cutShort(): void {
    const { queue, sender } = this;
    if (queue.size > 0 && sender.queued === 0 && queue.skipToNewest()) {
      this.channel.signal(News.LastItem);
      sender.grant(Math.max(0, 1 - sender.credit));
    }
    // Markers wait in the sender only behind an item.
    this.reset(sender.queued > 0 ? this.lastTag + 1 : 0);
  }

  onCut(error: RinglaneError, reason: string | undefined): void {
    this.finish(reason === undefined ? error : undefined);
  }

  private add(item: Published): void {
    const { queue } = this;
    const { data } = item;
    if (this.ending || this.over) return;
    const frame = data instanceof Claim ? this.pins.pin(data) : undefined;
    const fits = data.length <= this.connection.terms.maxMessageSize;
    if (!fits || !queue.add(item, frame)) {
      discard(frame);
      this.end(fits ? SubscriptionEnd.Overflow : SubscriptionEnd.TooLarge);
    } else if (queue.size === 1) {
      // This puts the sender in line, if it is the connection's window that is full.
      this.sender.advance();
    }
    this.review();
  }

  private advance(): void {
    const { queue, sender } = this;
    if (this.advancing || this.over) return;
    this.advancing = true;
    while (queue.size > 0 && sender.ready) {
      const { data, head, dropped } = queue.take();
      const tag = Math.min(dropped, 0xffffffff);
      this.lastTag = tag;
      if (data instanceof Claim) {
        if (!sender.giveNow(data, tag, head)) sender.give(data, tag, head, false, ignore);
      } else if (!sender.sendNow(data, tag, head)) sender.send(data, tag, head, Memory.Lend, ignore);
    }
    if (queue.size > 0) sender.advance();
    this.advancing = false;
    this.review();
    if (this.ending && queue.size === 0) sender.afterQueued(() => this.reset(0));
  }

  private leaveFeed(): void {
    this.feed.subscribers.delete(this);
    this.feed.review();
  }

  private mark(marks: List<Mark>, done: Done): () => void {
    const node = marks.push({ order: this.queue.added, done });
    this.review();
    return (): void => marks.remove(node);
  }

  /** Settles the marks that have been reached. */
  private review(error?: unknown): void {
    const { flushes, drains } = this;
    if (flushes.size + drains.size === 0) return;
    const { oldest } = this.queue;
    while (flushes.first && flushes.first.order <= oldest) flushes.shift()?.done(error);
    while (drains.first && (drains.first.order <= oldest || !this.isOwed)) drains.shift()?.done(error);
  }

  /** `unsent` counts the items that are given up beside those of the queue. */
  private reset(unsent: number): void {
    if (this.channel.over) return;
    const missed = this.queue.clear() + unsent;
    if (missed > 0) this.channel.signal(News.Missed, missed);
    this.channel.reset(this.ending);
    this.finish(undefined);
  }

  private finish(error: unknown): void {
    if (this.over) return;
    this.over = true;
    this.stopReading();
    this.queue.clear();
    this.review(error);
    if (!this.ending) this.leaveFeed();
    this.onEnded();
    if (this.ending) this.connection.countRunning(-1);
  }
}
