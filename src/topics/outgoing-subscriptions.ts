import { reasonOf, watchAbort } from '../base/abort.js';
import { RinglaneError } from '../base/errors.js';
import { Abandonable } from '../channel/abandonable.js';
import { Channel } from '../channel/channel.js';
import type { Connection, Observer } from '../channel/connection.js';
import { type BaseItems, ItemReader, type Items, type Shaper } from '../channel/item-reader.js';
import { Kind } from '../channel/kinds.js';
import type { Consumer } from '../channel/receiver.js';
import { ignore } from '../channel/sender.js';
import type { Run } from '../link/run.js';
import { type Settle, wait } from '../loop/deadline.js';
import { Loan, type MaybeBorrowing } from '../memory/loan.js';
import { Origin } from '../memory/origin.js';
import { INLINE_BYTES, parseFields } from '../protocol/frames.js';
import { lackOf } from '../protocol/lacks.js';
import {
  MOST_SUBSCRIPTIONS,
  News,
  NO_LIMIT,
  type SubscribeOptions,
  SubscriptionEnd,
  type SubscriptionTerms,
} from './terms.js';
import { isKey, type Key } from './topic.js';

/** What a subscriber gets. It owns `data` for good. */
export interface TopicItem {
  data: Buffer;
  key: Key | undefined;
  /** How many items this subscriber missed just before this one. */
  dropped: number;
  /** Set on a client's first item after it has subscribed again. Nobody knows how many it missed, and `dropped` has 1 for them. */
  gap?: true;
}

/**
 * An item of a subscription that borrows. What is written to its `data` reaches nobody else, since this process gets
 * its own copy of those pages. So an item that was changed goes on as one copy. A process that has called `setuid`
 * cannot tell whether it has changed an item, and always passes on a copy.
 *
 * Frames count as pinned by the subscription both while they wait for it and while it holds them. One that it skips
 * goes back at once.
 */
export class BorrowedItem extends Loan implements Omit<TopicItem, 'data'> {
  declare gap?: true;

  /** @internal */
  constructor(
    bytes: Buffer,
    readonly key: Key | undefined,
    public dropped: number,
    origin: Origin,
  ) {
    super(bytes, origin);
  }
}

/** What the application asked for, beside the terms that the publisher hears of. */
export interface Reading {
  readonly signal: AbortSignal | undefined;
  /** Set if it borrows: where it subscribed. */
  readonly borrow: Origin | undefined;
}

export function readingOf({ signal, borrow }: MaybeBorrowing<SubscribeOptions> = {}): Reading {
  return { signal, borrow: borrow ? new Origin(readingOf).settle() : undefined };
}

/**
 * A topic's items, in the order in which they were published. `subscribe` subscribes at once, and throws only for a bad
 * argument. Garbage collection unsubscribes, if nothing awaits the subscription.
 */
export interface Subscription<T = TopicItem> extends Items<T> {
  /** Resolves once the publisher knows of it, so that it gets all that is published from then on. */
  readonly ready: Promise<void>;
}

/** For the application. If that lets go of it, it is cancelled. */
export function abandonable(items: BaseItems<TopicItem> & Subscription): Subscription {
  const { ready } = items;
  return Object.assign(new Abandonable(items, ready), { ready });
}

/** The window that each item of `limit` is worth, so that a small limit keeps a subscriber close behind. */
const WINDOW_PER_ITEM = 4096;

/** The subscriptions that this end of one connection has at the other. */
export class OutgoingSubscriptions implements Observer {
  readonly all = new Set<SubscriptionReader>();

  constructor(readonly connection: Connection) {
    connection.observers.push(this);
  }

  open(terms: SubscriptionTerms, reading: Reading): SubscriptionReader {
    return new SubscriptionReader(this, terms, reading);
  }

  onRefusing(): void {
    for (const each of this.all) each.onRefusing();
  }
}

/** One subscription, at the subscriber. */
export class SubscriptionReader implements Consumer {
  readonly items: ItemReader<TopicItem> & Subscription;
  /** Whether it has ended because its connection is ending. */
  interrupted = false;
  /** How many items its publisher has cut off at the end. */
  missed = 0;
  private readonly channel: Channel;
  private readonly unwatch: (() => void) | undefined;
  /** Set until `ready` has settled. */
  private settleReady: Settle<void> | undefined;
  private widened = false;
  private head = '';
  private readonly borrow: Origin | undefined;
  /** For the key of the latest head. */
  private shape: Shaper<TopicItem>;

  constructor(
    private readonly owner: OutgoingSubscriptions,
    private readonly terms: SubscriptionTerms,
    { signal, borrow }: Reading,
  ) {
    const { connection, all } = owner;
    const [, overflow, limit] = terms;
    const ready = wait({ hold: connection.scheduler.hold }, (settle) => {
      this.settleReady = settle;
    });
    ready.catch(ignore);
    this.channel = new Channel(Kind.Subscription, JSON.stringify(terms));
    this.channel.consumer = this;
    this.borrow = borrow;
    this.shape = shapeFor(undefined, borrow);
    this.items = Object.assign(new ItemReader(connection, this.channel, this.shape, () => this.end(undefined)), {
      ready,
    });
    this.unwatch = signal && watchAbort(signal, (reason) => this.abort(reason));
    const refusal = all.size === MOST_SUBSCRIPTIONS ? tooMany() : lackOf('topics', connection.terms);
    if (signal?.aborted) this.abort(reasonOf(signal));
    else if (connection.workRefusal) this.interrupt(connection.workRefusal);
    else if (refusal) this.end(refusal);
    else {
      all.add(this);
      // Whatever is on its way grows stale, so 'latest' stays with the first window, which is small.
      const window = overflow === 'latest' ? 0 : Math.min(limit * WINDOW_PER_ITEM, connection.terms.window);
      connection.open(this.channel).whenOpen(() => {
        if (borrow) this.items.borrow();
        this.channel.receiver.window.widen(window);
      });
    }
  }

  /** A publisher ends each subscription that it has served in full before its goodbye. */
  onRefusing(): void {
    const { failure, refusal } = this.owner.connection;
    const abandoned = refusal?.code === 'ERR_PEER_CLOSED' && !this.settleReady;
    const problem = `the publisher of '${this.terms[0]}' left with items unsent`;
    this.interrupt(failure ?? (abandoned ? new RinglaneError('ERR_PEER_CLOSED', problem) : undefined));
  }

  onSignal(news: News, value: number): void {
    if (news === News.Subscribed) this.settle(undefined);
    else if (news === News.Missed) this.missed = value;
    else if (!this.widened) {
      this.widened = true;
      // The item before the last may have passed the window by its whole size.
      this.channel.receiver.window.stretch(this.owner.connection.terms.maxMessageSize + INLINE_BYTES);
    }
  }

  onMessage(data: Buffer, dropped: number, head: string, cost: number): void {
    if (head !== this.head)
      this.shape = shapeFor(head === '' ? undefined : parseFields<[Key]>(head, ([key]) => isKey(key))[0], this.borrow);
    this.head = head;
    this.items.add(data, dropped, cost, this.shape);
  }

  onMessages(run: Run): void {
    this.items.addRun(run);
  }

  onCut(error: RinglaneError, reason: string | undefined): void {
    const [topic, overflow, limit] = this.terms;
    const { failure, terms } = this.owner.connection;
    const cutOff = this.missed > 0 ? cutShort(topic, this.missed) : undefined;
    if (
      reason === SubscriptionEnd.TopicClosed ||
      (reason === SubscriptionEnd.PeerClosing && cutOff && overflow === 'error')
    )
      this.end(cutOff);
    else if (reason === undefined || reason === SubscriptionEnd.PeerClosing) this.interrupt(failure ?? cutOff);
    else if (reason === SubscriptionEnd.Overflow) {
      const most = limit === NO_LIMIT ? '64 MiB' : `${limit} items (limit) or 64 MiB`;
      const fix = "the publisher can await topic.drain(), or the subscriber choose an 'overflow' that drops";
      this.end(new RinglaneError('ERR_OVERFLOW', `this subscriber fell too far behind '${topic}', by ${most}; ${fix}`));
    } else if (reason === SubscriptionEnd.TooLarge) {
      const problem = `an item of '${topic}' is larger than maxMessageSize at this end, ${terms.maxMessageSize}`;
      this.end(new RinglaneError('ERR_MESSAGE_TOO_LARGE', problem));
    } else this.end(error);
  }

  private interrupt(error: RinglaneError | undefined): void {
    this.interrupted = true;
    this.end(error);
  }

  private settle(error: unknown): void {
    this.settleReady?.(error);
    this.settleReady = undefined;
  }

  private abort(reason: unknown): void {
    this.items.abort(reason);
    this.end(reason);
  }

  private end(error: unknown): void {
    const { all, connection } = this.owner;
    if (error === undefined) this.items.end();
    else this.items.fail(error);
    if (this.settleReady)
      this.settle(error ?? connection.workRefusal ?? new RinglaneError('ERR_CLOSED', 'the subscription has ended'));
    this.unwatch?.();
    all.delete(this);
    this.channel.reset();
  }
}

function shapeFor(key: Key | undefined, borrow: Origin | undefined): Shaper<TopicItem> {
  return borrow
    ? (data, dropped) => new BorrowedItem(data, key, dropped, borrow)
    : (data, dropped) => ({ data, key, dropped });
}

function cutShort(topic: string, dropped: number): RinglaneError {
  const problem = `the publisher of '${topic}' closed while this subscriber was ${dropped} items behind`;
  return new RinglaneError('ERR_OVERFLOW', problem, { dropped });
}

function tooMany(): RinglaneError {
  return new RinglaneError(
    'ERR_INVALID_ARGUMENT',
    `this peer has ${MOST_SUBSCRIPTIONS} subscriptions, which is the limit`,
  );
}
