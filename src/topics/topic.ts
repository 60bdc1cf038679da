import { checkNoOptions, checkOptions, limitsIn } from '../base/arguments.js';
import { toBytes } from '../base/bytes.js';
import { invalidArgument, RinglaneError } from '../base/errors.js';
import { gather, type Parts } from '../base/gather.js';
import { tooLarge } from '../channel/terms.js';
import { wait } from '../loop/deadline.js';
import { done } from '../loop/pump.js';
import { Published } from './published.js';
import type { SubscriptionWriter } from './subscription-writer.js';
import { SubscriptionEnd } from './terms.js';

/** What tells items apart for `overflow: 'latest'`. It reaches every subscriber with its item. */
export type Key = string | number;

/** Options of {@link Topic.publish}. */
export interface PublishOptions {
  key?: Key;
}

/** Options of {@link Topic.drain}. */
export interface DrainOptions {
  /** Ends the wait, which then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** Milliseconds until the wait fails with `ERR_TIMEOUT`. None by default. */
  timeout?: number;
}

/** One topic's counters. */
export interface TopicStats {
  subscribers: number;
  published: number;
  /** Items that wait now, and that were dropped, counted once for each subscriber. */
  queued: number;
  dropped: number;
}

/** All that has one name: the subscribers, who may come first, and the topic. */
export interface Feed {
  readonly subscribers: Set<SubscriptionWriter>;
  topic: Topic | undefined;
  dropped: number;
  /** Call once it may be of no more use. */
  review(): void;
}

const PUBLISH_KEYS = ['key'] as const;
const MOST_KEY_CHARACTERS = 1024;

export function isKey(key: unknown): key is Key {
  return typeof key === 'string' ? key.length <= MOST_KEY_CHARACTERS : Number.isFinite(key);
}

/** Sends each item to every peer that has subscribed to its name. It keeps nothing for those who come later. */
export class Topic implements Disposable {
  readonly name: string;
  readonly #feed: Feed;
  readonly #maxMessageSize: number;
  readonly #item = new Published();
  /** Those that were owed items when it closed. */
  #leaving: SubscriptionWriter[] = [];
  #published = 0;

  /** @internal */
  constructor(name: string, feed: Feed, maxMessageSize: number) {
    this.name = name;
    this.#feed = feed;
    this.#maxMessageSize = maxMessageSize;
  }

  /** How many subscriptions get what is published now. */
  get subscribers(): number {
    return this.#feed.topic === this ? this.#feed.subscribers.size : 0;
  }

  /** Never waits. `data` is copied, so its memory may be reused at once. */
  publish(data: Parts, options?: PublishOptions): void {
    const { key } = checkOptions(options, PUBLISH_KEYS);
    if (key !== undefined && !isKey(key)) {
      throw invalidArgument('key', key, `a finite number, or a string of up to ${MOST_KEY_CHARACTERS} characters`);
    }
    const bytes = Array.isArray(data) ? gather(data).join() : toBytes(data);
    const limit = this.#maxMessageSize;
    if (bytes.length > limit) throw tooLarge(bytes.length, { maxMessageSize: limit, ownLimit: limit });
    if (this.#feed.topic !== this) throw new RinglaneError('ERR_CLOSED', `the topic '${this.name}' is closed`);
    const head = key === undefined ? '' : JSON.stringify([key]);
    let item: Published | undefined;
    this.#published++;
    for (const subscriber of this.#feed.subscribers) {
      if (subscriber.sendNow(bytes, head)) continue;
      item ??= this.#item.set(bytes, head);
      subscriber.enqueue(item);
    }
    item?.set();
  }

  /** Resolves once all that was published so far is on its way. It waits for no subscriber that has chosen to drop. */
  async drain(options?: DrainOptions): Promise<void> {
    const { signal, timeout } = limitsIn(options);
    const subscribers = this.#feed.topic === this ? [...this.#feed.subscribers] : this.#leaving;
    const behind = subscribers.filter(({ isOwed }) => isOwed);
    return behind.length === 0 ? done() : this.#waitFor(behind, timeout, signal);
  }

  /** This topic's entry in {@link Runtime.stats}. */
  stats(): TopicStats {
    const { subscribers, dropped } = this.#feed;
    let queued = 0;
    for (const subscriber of subscribers) queued += subscriber.queued;
    return { subscribers: this.subscribers, published: this.#published, queued, dropped };
  }

  /** Ends each subscriber's loop, after the items that it is still owed. A client does not subscribe again. */
  close(...none: []): void {
    checkNoOptions('close', none);
    if (this.#feed.topic !== this) return;
    this.#feed.topic = undefined;
    this.#leaving = [...this.#feed.subscribers].filter(({ isOwed }) => isOwed);
    for (const subscriber of this.#feed.subscribers) subscriber.end(SubscriptionEnd.TopicClosed);
    this.#feed.review();
  }

  /** The same as {@link close}. */
  [Symbol.dispose](): void {
    this.close();
  }

  async #waitFor(behind: SubscriptionWriter[], timeout: number, signal: AbortSignal | undefined): Promise<void> {
    const cancels: (() => void)[] = [];
    const outcomes: (RinglaneError | undefined)[] = [];
    const late = (): RinglaneError => {
      const left = behind.length - outcomes.length;
      return new RinglaneError(
        'ERR_TIMEOUT',
        `after ${timeout} ms, '${this.name}' has subscribers that are behind: ${left}`,
      );
    };
    await wait({ signals: [signal], timeout, late }, (settle) => {
      const onDone = (error: unknown): unknown => outcomes.push(error as RinglaneError) === behind.length && settle();
      for (const subscriber of behind) cancels.push(subscriber.afterOwed(onDone));
    }).finally(() => {
      for (const cancel of cancels) cancel();
    });
    // One subscriber's end is no failure of an open topic, but the runtime's is.
    const destroyed = outcomes.findLast((error) => error?.code === 'ERR_CLOSED');
    if (destroyed && this.#feed.topic !== this) throw destroyed;
  }
}
