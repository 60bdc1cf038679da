import { checkNoOptions, checkOptions, limitsIn } from '../base/arguments.js';
import { copy, toBytes } from '../base/bytes.js';
import { invalidArgument, RinglaneError } from '../base/errors.js';
import { gather, type Parts } from '../base/gather.js';
import { wait } from '../loop/deadline.js';
import { done } from '../loop/pump.js';
import { Claim, discard, excuse } from '../memory/claim.js';
import { type Loan, loanIn } from '../memory/loan.js';
import { type LoanOptions, type PoolHost, SegmentPool } from '../memory/pool.js';
import type { PoolReaders } from '../memory/readers.js';
import { INLINE_BYTES } from '../protocol/frames.js';
import { Published } from './published.js';
import type { SubscriptionWriter } from './subscription-writer.js';
import { SubscriptionEnd } from './terms.js';

/** What tells items apart for `overflow: 'latest'`. It reaches every subscriber with its item. */
export type Key = string | number;

/** Options of {@link Runtime.topic}. */
export interface TopicOptions {
  /**
   * Whether a new subscriber first gets the last item of each key, oldest first. Default false. Items without a key
   * count as one key. They are kept until the topic is closed, and this cannot be changed while it is open.
   */
  retain?: boolean;
}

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
  /** Their connections, which may map the topic's loans. */
  readonly readers: PoolReaders;
  /** The last item of each key, by its head, with the oldest first. */
  readonly retained: Map<string, Uint8Array>;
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

/** Sends each item to every peer that has subscribed to its name. */
export class Topic implements Disposable {
  readonly name: string;
  /** Whether a new subscriber first gets the last item of each key. */
  readonly retain: boolean;
  readonly #feed: Feed;
  readonly #host: PoolHost;
  readonly #pool: SegmentPool;
  readonly #item = new Published();
  /** Those that were owed items when it closed. */
  #leaving: SubscriptionWriter[] = [];
  #published = 0;

  /** @internal */
  constructor(name: string, feed: Feed, host: PoolHost, retain: boolean) {
    this.name = name;
    this.#feed = feed;
    this.retain = retain;
    this.#host = host;
    this.#pool = new SegmentPool(`topic ${name}`, host, feed.readers);
  }

  /** How many subscriptions get what is published now. */
  get subscribers(): number {
    return this.#feed.topic === this ? this.#feed.subscribers.size : 0;
  }

  /** @internal */
  get pool(): SegmentPool {
    return this.#pool;
  }

  /**
   * Memory to fill and then {@link publish}, which every subscriber on this host maps, whatever its user. If it is
   * passed to a call instead, the handler too gets its own copy of the pages that it writes to.
   */
  loan(size: number, options?: LoanOptions): Promise<Loan> {
    return this.#pool.loan(size, options);
  }

  /** Never waits. A loan is given up, unless this throws. Other data is copied, so its memory may be reused at once. */
  publish(data: Parts | Loan, options?: PublishOptions): void {
    const { key } = checkOptions(options, PUBLISH_KEYS);
    if (key !== undefined && !isKey(key)) {
      throw invalidArgument('key', key, `a finite number, or a string of up to ${MOST_KEY_CHARACTERS} characters`);
    }
    const loan = loanIn(data);
    const bytes = loan ? loan.bytes : Array.isArray(data) ? gather(data).join() : toBytes(data);
    this.#host.checkSize(bytes.length);
    if (this.#feed.topic !== this) throw this.#closed();
    const head = key === undefined ? '' : JSON.stringify([key]);
    this.#published++;
    if (loan) this.#spread(this.#frameOf(loan.take()), head, true);
    else this.#spread(bytes, head, false);
  }

  /**
   * Resolves once all that was published so far is on its way. It waits for no subscriber that has chosen to drop, has
   * overflowed or has gone. It also works after {@link close}.
   */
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
    this.#pool.close(this.#closed());
    for (const data of this.#feed.retained.values()) discard(data);
    this.#feed.retained.clear();
    this.#leaving = [...this.#feed.subscribers].filter(({ isOwed }) => isOwed);
    for (const subscriber of this.#feed.subscribers) subscriber.end(SubscriptionEnd.TopicClosed);
    this.#feed.review();
  }

  /** The same as {@link close}. */
  [Symbol.dispose](): void {
    this.close();
  }

  #closed(): RinglaneError {
    return new RinglaneError('ERR_CLOSED', `the topic '${this.name}' is closed`);
  }

  /** Each subscriber's pins bound what it holds, so no pool waits for a frame that has been published. */
  #frameOf(bytes: Buffer): Buffer {
    const large = bytes.length > INLINE_BYTES;
    const unable = large ? [...this.#feed.subscribers].filter((subscriber) => subscriber.wouldCopy(bytes)) : [];
    const changed = bytes instanceof Claim && bytes.lease.diverged;
    if (!changed && unable.length < 2) {
      excuse(bytes);
      return bytes;
    }
    // One copy, in the topic's own pool, serves them all.
    const frame = this.#pool.claimNow(bytes.length);
    const paths = bytes instanceof Claim && bytes.paths ? bytes.paths : unable[0]?.paths;
    copy(frame, 0, bytes);
    if (paths && large) paths.copied += bytes.length;
    discard(bytes);
    return frame;
  }

  /** It takes over bytes that are `given`. */
  #spread(bytes: Uint8Array, head: string, given: boolean): void {
    const { subscribers, retained } = this.#feed;
    const isFrame = given && bytes instanceof Claim;
    let item: Published | undefined;
    for (const subscriber of subscribers) {
      if (!isFrame && subscriber.sendNow(bytes, head)) continue;
      item ??= this.#item.set(bytes, head, given);
      subscriber.enqueue(item);
    }
    if (this.retain) {
      discard(retained.get(head));
      retained.delete(head);
      item ??= this.#item.set(bytes, head, given);
      retained.set(head, isFrame ? bytes : item.copy());
    } else if (isFrame) discard(bytes);
    item?.set();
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
