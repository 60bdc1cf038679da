import { checkName } from '../base/arguments.js';
import { type Feed, Topic, type TopicStats } from './topic.js';

/** A runtime's topics, to which all its peers can subscribe. */
export class Topics {
  private readonly feeds = new Map<string, Feed>();

  constructor(private readonly maxMessageSize: number) {}

  open(name: string): Topic {
    const feed = this.feed(checkName('name', name));
    feed.topic ??= new Topic(name, feed, this.maxMessageSize, () => this.review(name));
    return feed.topic;
  }

  /** Call `review` once the feed may be of no more use. */
  feed(name: string): Feed {
    const feed = this.feeds.get(name) ?? { subscribers: new Set(), topic: undefined, dropped: 0 };
    this.feeds.set(name, feed);
    return feed;
  }

  review(name: string): void {
    const feed = this.feeds.get(name);
    if (!feed?.topic && feed?.subscribers.size === 0) this.feeds.delete(name);
  }

  stats(): Record<string, TopicStats> {
    return Object.fromEntries([...this.feeds].flatMap(([name, { topic }]) => (topic ? [[name, topic.stats()]] : [])));
  }

  close(): void {
    for (const { topic } of this.feeds.values()) topic?.close();
  }
}
