import { BaseItems, type Iteration } from './item-reader.js';

/** What outlives the application's object. */
interface Reading<T> {
  readonly items: BaseItems<T>;
  /** Someone may await this and no longer hold the items. */
  awaited: Promise<unknown> | undefined;
}

const collected = new FinalizationRegistry<Reading<unknown>>(({ items, awaited }) => {
  void Promise.allSettled([awaited]).then(() => items.return());
});

/** Items as the application holds them. If it lets go of them, they are ended as if it had left its loop. */
export class Abandonable<T> extends BaseItems<T> {
  readonly #reading: Reading<T>;

  constructor(items: BaseItems<T>, awaited?: Promise<unknown>) {
    super();
    this.#reading = { items, awaited };
    collected.register(this, this.#reading);
  }

  /** @internal */
  override takeNow(): T | undefined {
    return this.#reading.items.takeNow();
  }

  next(): Promise<Iteration<T>> {
    const next = this.#reading.items.next();
    this.#reading.awaited = next;
    return next;
  }

  return(): Promise<Iteration<T>> {
    return this.#reading.items.return();
  }
}
