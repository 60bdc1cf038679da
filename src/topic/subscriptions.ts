import { reasonOf, watchAbort } from '../base/abort.js';
import { RinglaneError } from '../base/errors.js';
import { Channel } from '../connection/channel.js';
import type { Connection, Observer } from '../connection/connection.js';
import { ItemReader, type Items, type ReaderOwner } from '../connection/item-reader.js';
import { Kind } from '../connection/kinds.js';
import type { Consumer } from '../connection/receiver.js';
import { ignore } from '../connection/sender.js';
import { parseFields } from '../transport/frames.js';
import type { Run } from '../transport/run.js';
import { Ending, MOST_SUBSCRIPTIONS, type Terms } from './terms.js';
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

/** A topic's items, in the order in which they were published. */
export interface Subscription extends Items<TopicItem> {
  /** Resolves once the publisher knows of it, so that it gets all that is published from then on. */
  readonly ready: Promise<void>;
}

/** The window that each item of `limit` is worth, so that a small limit keeps a subscriber close behind. */
const WINDOW_PER_ITEM = 4096;

/** The subscriptions that this end of one connection has at the other. */
export class Subscriptions implements Observer {
  readonly all = new Set<Subscribed>();

  constructor(readonly connection: Connection) {
    connection.observers.push(this);
  }

  open(terms: Terms, signal: AbortSignal | undefined): Subscribed {
    return new Subscribed(this, terms, signal);
  }

  onRefusing(): void {
    for (const each of this.all) each.interrupt(this.connection.failure);
  }
}

/** One subscription, at the subscriber. */
export class Subscribed implements Consumer, ReaderOwner<TopicItem> {
  readonly items: ItemReader<TopicItem> & Subscription;
  /** Whether it has ended because its connection is ending. */
  interrupted = false;
  private readonly channel: Channel;
  private readonly unwatch: (() => void) | undefined;
  private settleReady: ((error?: unknown) => void) | undefined;
  private head = '';
  private key: Key | undefined = undefined;

  constructor(
    private readonly owner: Subscriptions,
    private readonly terms: Terms,
    signal: AbortSignal | undefined,
  ) {
    const { connection, all } = owner;
    const [, overflow, limit] = terms;
    const ready = new Promise<void>((resolve, reject) => {
      this.settleReady = (error): void => (error === undefined ? resolve() : reject(error));
    });
    ready.catch(ignore);
    connection.scheduler.hold(1);
    this.channel = new Channel(Kind.Subscription, JSON.stringify(terms));
    this.channel.consumer = this;
    this.items = Object.assign(new ItemReader(connection, this.channel, this), { ready });
    this.unwatch = signal && watchAbort(signal, (reason) => this.abort(reason));
    const refusal = connection.lackOf('topics', 'topics') ?? (all.size === MOST_SUBSCRIPTIONS ? tooMany() : undefined);
    if (signal?.aborted) this.abort(reasonOf(signal));
    else if (connection.workRefusal) this.interrupt(connection.workRefusal);
    else if (refusal) this.end(refusal);
    else {
      all.add(this);
      // Whatever is on its way grows stale, so 'latest' stays with the first window, which is small.
      const window = overflow === 'latest' ? 0 : Math.min(limit * WINDOW_PER_ITEM, connection.terms.window);
      connection.open(this.channel).whenOpen(() => this.channel.receiver.window.widen(window));
    }
  }

  interrupt(error: RinglaneError | undefined): void {
    this.interrupted = true;
    this.end(error);
  }

  shape(data: Buffer, dropped: number): TopicItem {
    return { data, key: undefined, dropped };
  }

  onLeft(): void {
    this.end(undefined);
  }

  onSignal(): void {
    if (this.settleReady) this.owner.connection.scheduler.hold(-1);
    this.settleReady?.();
    this.settleReady = undefined;
  }

  onMessage(data: Buffer, dropped: number, head: string, cost: number): void {
    if (head !== this.head) this.key = head === '' ? undefined : parseFields<[Key]>(head, ([key]) => isKey(key))[0];
    this.head = head;
    this.items.add(data, cost, (kept) => ({ data: kept, key: this.key, dropped }));
  }

  onMessages(run: Run): void {
    this.items.addRun(run);
  }

  onCut(error: RinglaneError, reason: string | undefined): void {
    const [topic, , limit] = this.terms;
    const { failure, terms } = this.owner.connection;
    if (reason === undefined || reason === Ending.PeerClosing) this.interrupt(failure);
    else if (reason === Ending.TopicClosed) this.end(undefined);
    else if (reason === Ending.Overflow) {
      this.end(new RinglaneError('ERR_OVERFLOW', `this subscriber fell too far behind '${topic}' (limit: ${limit})`));
    } else if (reason === Ending.TooLarge) {
      const problem = `an item of '${topic}' is larger than maxMessageSize at this end, ${terms.maxMessageSize}`;
      this.end(new RinglaneError('ERR_MESSAGE_TOO_LARGE', problem));
    } else this.end(error);
  }

  private abort(reason: unknown): void {
    this.items.abort(reason);
    this.end(reason);
  }

  private end(error: unknown): void {
    const { all, connection } = this.owner;
    if (error === undefined) this.items.end();
    else this.items.fail(error);
    this.settleReady?.(
      error ?? connection.workRefusal ?? new RinglaneError('ERR_CLOSED', 'the subscription has ended'),
    );
    this.onSignal();
    this.unwatch?.();
    all.delete(this);
    this.channel.reset();
  }
}

function tooMany(): RinglaneError {
  return new RinglaneError(
    'ERR_INVALID_ARGUMENT',
    `this peer has ${MOST_SUBSCRIPTIONS} subscriptions, which is the limit`,
  );
}
