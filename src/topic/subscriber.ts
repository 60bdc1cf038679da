import type { RinglaneError } from '../base/errors.js';
import type { Channel, Queue } from '../connection/channel.js';
import type { Connection } from '../connection/connection.js';
import { type Consumer, NO_CONSUMER } from '../connection/receiver.js';
import { type Done, ignore, Memory, type Sender } from '../connection/sender.js';
import { Backlog } from './backlog.js';
import { Ending, type Terms } from './terms.js';

export interface SubscriberOwner {
  onDropped(count: number): void;
  /** It takes no more items. */
  onEnding(): void;
  /** Its channel is over. */
  onEnded(): void;
}

/** A publisher that never lets its event loop turn would otherwise see no credit come back. */
const ITEMS_PER_LOOK = 64;

/** One subscription, at the publisher. An item's tag counts those that were dropped before it, and its head is its key. */
export class Subscriber implements Consumer, Queue {
  readonly onMessage = NO_CONSUMER.onMessage;
  private readonly sender: Sender;
  private readonly backlog: Backlog;
  /** For each flush, the order before which every item must have been sent or dropped. */
  private readonly flushes = new Map<{ done: Done }, number>();
  private ending: Ending | undefined = undefined;
  private advancing = false;
  private over = false;

  constructor(
    private readonly connection: Connection,
    private readonly channel: Channel,
    [, overflow, limit]: Terms,
    private readonly owner: SubscriberOwner,
  ) {
    this.sender = channel.sender;
    this.backlog = new Backlog(overflow, limit, owner.onDropped);
    this.sender.onReady = (): void => this.advance();
    channel.consumer = this;
    channel.upstream = this;
  }

  get queued(): number {
    return this.backlog.size;
  }

  /** The fast path. Returns false, having done nothing, unless the item can leave at once. */
  sendNow(data: Uint8Array, head: string): boolean {
    return (
      this.backlog.size === 0 &&
      data.length <= this.connection.terms.maxMessageSize &&
      this.sender.sendNow(data, 0, head)
    );
  }

  /** Nothing may change `data` from now on. */
  enqueue(data: Uint8Array, head: string): void {
    const { backlog, connection } = this;
    if (backlog.added % ITEMS_PER_LOOK === 0) connection.scheduler.catchUp();
    if (this.ending || this.over) return;
    if (data.length > connection.terms.maxMessageSize) this.end(Ending.TooLarge);
    else if (!backlog.add(data, head)) this.end(Ending.Overflow);
    // This puts the sender in line, if it is the connection's window that is full.
    else if (backlog.size === 1) this.sender.advance();
    else this.settleFlushes();
  }

  afterQueued(done: Done): () => void {
    const flush = { done };
    this.flushes.set(flush, this.backlog.added);
    this.settleFlushes();
    return (): void => void this.flushes.delete(flush);
  }

  /** Tells the subscriber why, after the items that it is still owed. */
  end(ending: Ending): void {
    if (this.ending || this.over) return;
    this.ending = ending;
    this.owner.onEnding();
    this.connection.countRunning(1);
    this.advance();
  }

  /** The same, but now. */
  cutShort(): void {
    const silent = this.ending === Ending.PeerClosing || this.ending === Ending.TopicClosed;
    this.reset(silent && this.backlog.overflow === 'error' ? Ending.Overflow : this.ending);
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
      if (!sender.sendNow(data, tag, head)) sender.send(data, tag, head, Memory.Lend, ignore);
    }
    if (backlog.size > 0) sender.advance();
    this.advancing = false;
    this.settleFlushes();
    if (this.ending && backlog.size === 0) sender.afterQueued(() => this.reset(this.ending));
  }

  private settleFlushes(error?: unknown): void {
    if (this.flushes.size === 0) return;
    for (const [flush, order] of this.flushes) {
      if (this.backlog.oldest < order || !this.flushes.delete(flush)) continue;
      if (this.over) flush.done(error);
      else this.sender.afterQueued(flush.done);
    }
  }

  private reset(ending: Ending | undefined): void {
    this.channel.reset(ending);
    this.finish(undefined);
  }

  private finish(error: unknown): void {
    if (this.over) return;
    this.over = true;
    this.backlog.clear();
    this.settleFlushes(error);
    if (!this.ending) this.owner.onEnding();
    this.owner.onEnded();
    if (this.ending) this.connection.countRunning(-1);
  }
}
