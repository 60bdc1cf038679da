import { checkBoolean, checkName, checkOptions } from '../base/arguments.js';
import { invalidArgument } from '../base/errors.js';
import type { PoolHost, SegmentPool } from '../memory/pool.js';
import { PoolReaders } from '../memory/readers.js';
import { type Feed, Topic, type TopicOptions, type TopicStats } from './topic.js';

/** A runtime's topics, to which all its peers can subscribe. */
export class Topics {
  private readonly feeds = new Map<string, Feed>();

  constructor(private readonly host: PoolHost) {}

  get pools(): SegmentPool[] {
    return [...this.feeds.values()].flatMap(({ topic }) => topic?.pool ?? []);
  }

  open(name: string, options?: TopicOptions): Topic {
    const { retain } = checkOptions(options, ['retain']);
    if (retain !== undefined) checkBoolean('retain', retain);
    const feed = this.feed(checkName('name', name));
    feed.topic ??= new Topic(name, feed, this.host, retain ?? false);
    if (retain === !feed.topic.retain) throw invalidArgument('retain', retain, `${!retain} while '${name}' is open`);
    return feed.topic;
  }

  feed(name: string): Feed {
    const review = (): unknown =>
      !feed.topic && feed.subscribers.size === 0 && this.feeds.get(name) === feed && this.feeds.delete(name);
    const feed: Feed = this.feeds.get(name) ?? {
      subscribers: new Set(),
      readers: new PoolReaders(true),
      retained: new Map(),
      topic: undefined,
      dropped: 0,
      review,
    };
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
