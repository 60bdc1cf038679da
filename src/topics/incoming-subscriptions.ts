import type { Channel } from '../channel/channel.js';
import type { Connection, Observer } from '../channel/connection.js';
import { Kind } from '../channel/kinds.js';
import { Violation } from '../protocol/frames.js';
import { SubscriptionWriter } from './subscription-writer.js';
import { MOST_SUBSCRIPTIONS, News, parseTerms, SubscriptionEnd } from './terms.js';
import type { Topics } from './topics.js';

/** How long a close waits for subscribers that are behind. One that is owed items and is reading gets as long again. */
const GRACE_MS = 1000;

/** The subscriptions that the other end of one connection has here. */
export class IncomingSubscriptions implements Observer {
  private readonly all = new Set<SubscriptionWriter>();
  private cancelGrace: (() => void) | undefined = undefined;

  constructor(
    private readonly connection: Connection,
    private readonly topics: Topics,
  ) {
    connection.serve(Kind.Subscription, (channel) => this.onChannel(channel));
    connection.observers.push(this);
  }

  get size(): number {
    return this.all.size;
  }

  onRefusing(): void {
    const { terms, ended } = this.connection;
    if (ended) return;
    for (const subscriber of this.all) subscriber.end(SubscriptionEnd.PeerClosing);
    for (const subscriber of this.all) subscriber.isCatchingUp();
    this.allowGrace(terms.closeTimeout / 2);
  }

  /** `left` is the most milliseconds that any may still take. */
  private allowGrace(left: number): void {
    const { scheduler } = this.connection;
    if (this.all.size === 0) return;
    this.cancelGrace = scheduler.after(Math.min(GRACE_MS, left), () => {
      scheduler.catchUp();
      for (const subscriber of this.all) if (left <= GRACE_MS || !subscriber.isCatchingUp()) subscriber.cutShort();
      this.allowGrace(left - GRACE_MS);
    });
  }

  private onChannel(channel: Channel): void {
    const { connection, topics, all } = this;
    const terms = parseTerms(channel.label);
    if (all.size === MOST_SUBSCRIPTIONS) throw new Violation('subscribed without end');
    channel.accept();
    if (connection.refusal) {
      channel.reset(SubscriptionEnd.PeerClosing);
      return;
    }
    const onEnded = (): unknown => all.delete(writer) && all.size === 0 && this.cancelGrace?.();
    const feed = topics.feed(terms[0]);
    const writer = new SubscriptionWriter(connection, channel, terms, feed, onEnded);
    all.add(writer);
    channel.signal(News.Subscribed);
    writer.replay(feed.retained);
  }
}
