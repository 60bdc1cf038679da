import { RinglaneError } from '../base/errors.js';
import { BaseItems, FINISHED, type Iteration } from '../channel/item-reader.js';
import { ignore } from '../channel/sender.js';
import { doneWith } from '../loop/pump.js';
import type { Reading, Subscription, SubscriptionReader, TopicItem } from '../topics/outgoing-subscriptions.js';
import type { SubscriptionTerms } from '../topics/terms.js';
import type { Backends } from './backends.js';

/** A client's subscription: one at a time at one of its servers, and another when that connection has ended. */
export class Resubscription extends BaseItems<TopicItem> implements Subscription {
  readonly ready: Promise<void>;
  readonly #backends: Backends;
  readonly #terms: SubscriptionTerms;
  readonly #reading: Reading;
  readonly #leaving = new AbortController();
  /** The latest subscription at a server, or the wait for it. Undefined stands for the end. */
  #opening: Promise<SubscriptionReader | undefined>;
  #current: SubscriptionReader | undefined = undefined;
  /** Whether the publisher has ever known of it. Before that, there is nothing to miss. */
  #wasReady = false;
  /** How many items were missed since the last one, with 1 for each run of outages. */
  #missed = 0;

  constructor(backends: Backends, terms: SubscriptionTerms, reading: Reading) {
    super();
    this.#backends = backends;
    this.#terms = terms;
    this.#reading = reading;
    this.#opening = this.#open();
    this.ready = this.#awaitReady();
    this.ready.catch(ignore);
  }

  /** @internal */
  override takeNow(): TopicItem | undefined {
    return this.#missed > 0 ? undefined : this.#current?.items.takeNow();
  }

  next(): Promise<Iteration<TopicItem>> {
    const current = this.#current;
    if (!current) return this.#opening.then((opened) => (opened ? this.next() : FINISHED), this.#onHopeless);
    const value = this.takeNow();
    if (value) return doneWith({ value, done: false });
    return current.items.next().then(
      (result) => (result.done ? this.#onEnd(current, () => this.#finish()) : this.#marked(result.value)),
      (error: unknown) => this.#onEnd(current, () => Promise.reject(error)),
    );
  }

  async return(): Promise<Iteration<TopicItem>> {
    const current = this.#current;
    this.#leaving.abort();
    this.#current = undefined;
    this.#opening = Promise.resolve(undefined);
    await current?.items.return();
    return FINISHED;
  }

  async #open(): Promise<SubscriptionReader | undefined> {
    const backends = this.#backends;
    const leaving = this.#leaving.signal;
    let backend = backends.pick();
    try {
      // Only the first wait follows `waitForReady`. After that, a subscription outlasts any outage.
      for (; !backend; backend = backends.pick())
        await backends.change(this.#wasReady || undefined, { signals: [this.#reading.signal, leaving] });
    } catch (error) {
      if (leaving.aborted || (this.#wasReady && error === backends.closed && backends.closedCleanly)) return undefined;
      throw error;
    }
    if (leaving.aborted) return undefined;
    this.#current = backend.subscriptions.open(this.#terms, this.#reading);
    return this.#current;
  }

  async #awaitReady(): Promise<void> {
    for (;;) {
      const opened = await this.#opening;
      if (!opened) throw this.#backends.closed ?? this.#leaving.signal.reason;
      try {
        await opened.items.ready;
        this.#wasReady = true;
        return;
      } catch (error) {
        if (!opened.interrupted) throw error;
        this.#replace(opened);
      }
    }
  }

  #marked(item: TopicItem): Iteration<TopicItem> {
    if (this.#missed > 0) Object.assign(item, { dropped: item.dropped + this.#missed, gap: true });
    this.#missed = 0;
    return { value: item, done: false };
  }

  /** A gap that no item follows has nothing else to tell of it. */
  #finish(): Iteration<TopicItem> | Promise<never> {
    const dropped = this.#missed;
    this.#missed = 0;
    if (dropped === 0 || this.#leaving.signal.aborted) return FINISHED;
    const problem = `'${this.#terms[0]}' was closed just after a change of connection, in which items may have been missed`;
    return Promise.reject(new RinglaneError('ERR_OVERFLOW', problem, { dropped }));
  }

  #onEnd(
    ended: SubscriptionReader,
    otherwise: () => Iteration<TopicItem> | Promise<never>,
  ): Iteration<TopicItem> | Promise<Iteration<TopicItem>> {
    if (!ended.interrupted) return otherwise();
    this.#replace(ended);
    return this.next();
  }

  #replace(ended: SubscriptionReader): void {
    if (this.#current !== ended) return;
    this.#current = undefined;
    if (this.#wasReady) this.#missed = Math.max(this.#missed, 1) + ended.missed;
    this.#opening = this.#open();
  }

  readonly #onHopeless = (error: unknown): Promise<never> => this.throw(error);
}
