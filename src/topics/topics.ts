import { checkName } from '../base/arguments.js';
import { type Feed, Topic, type TopicStats } from './topic.js';

/** A runtime's topics, to which all its peers can subscribe. */
export class Topics {
  private readonly feeds = new Map<string, Feed>();

  constructor(private readonly maxMessageSize: number) {}

  open(name: string): Topic {
    const feed = this.feed(checkName('name', name));
    feed.topic ??= new Topic(name, feed, this.maxMessageSize);
    return feed.topic;
  }

  feed(name: string): Feed {
    const review = (): unknown =>
      !feed.topic && feed.subscribers.size === 0 && this.feeds.get(name) === feed && this.feeds.delete(name);
    const feed: Feed = this.feeds.get(name) ?? { subscribers: new Set(), topic: undefined, dropped: 0, review };
    this.feeds.set(name, feed);
    return feed;
  }

  stats(): Record<string, TopicStats> {
    return Object.fromEntries([...this.feeds].flatMap(([name, { topic }]) => (topic ? [[name, topic.stats()]] : [])));
  }

  close(): void {
    for (const { topic } of this.feeds.values()) topic?.close();
  }
}
