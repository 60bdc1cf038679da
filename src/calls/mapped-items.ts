import { BaseItems, FINISHED, type Iteration } from '../channel/item-reader.js';
import { ignore } from '../channel/sender.js';
import { isThenable } from '../loop/turnstile.js';
import { loanIn } from '../memory/loan.js';
import { ItemSource, type Streamed } from './item-source.js';

/** Like an async generator that maps each item, but quicker, and its `return` does not wait behind a `next`. */
export class MappedItems<A, B> extends BaseItems<B> {
  readonly #source: ItemSource<A>;
  readonly #map: (item: A) => B;
  readonly #onEnded: (error?: unknown) => void;

  /** `onEnded` may be called more than once. */
  constructor(items: Streamed<A>, map: (item: A) => B, onEnded: (error?: unknown) => void = ignore) {
    super();
    this.#source = new ItemSource(items);
    this.#map = map;
    this.#onEnded = onEnded;
  }

  /** @internal */
  override get mayReuse(): boolean {
    return this.#source.mayReuse;
  }

  next(): Promise<Iteration<B>> {
    try {
      const next = this.#source.next();
      if (isThenable(next)) return Promise.resolve(next).then(this.#onResult, this.#onFailure);
      // The generator's item may be changed in the next microtask.
      return Promise.resolve(this.#onResult(next));
    } catch (error) {
      return this.throw(error);
    }
  }

  async return(): Promise<Iteration<B>> {
    this.#onEnded();
    await this.#source.close();
    return FINISHED;
  }

  override async throw(error: unknown): Promise<never> {
    this.#onEnded(error);
    await this.#source.close().catch(ignore);
    throw error;
  }

  readonly #onResult = ({ value, done }: IteratorResult<A>): Iteration<B> | Promise<never> => {
    if (done) {
      this.#source.onDone();
      this.#onEnded();
    }
    if (!done && this.#source.closed) {
      // It was being made when the reader left.
      loanIn(value)?.release();
      return FINISHED;
    }
    try {
      return done ? FINISHED : { value: this.#map(value), done: false };
    } catch (error) {
      return this.throw(error);
    }
  };

  readonly #onFailure = (error: unknown): Promise<never> => this.throw(error);
}
