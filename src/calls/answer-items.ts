import { Buffer } from 'node:buffer';
import { reasonOf } from '../base/abort.js';
import { BaseItems, FINISHED, type Iteration } from '../channel/item-reader.js';
import { ignore } from '../channel/sender.js';
import type { Answer } from './call.js';

/** What `callStream` returns, before anyone knows which server will answer, or whether with a stream. */
export class AnswerItems extends BaseItems<Buffer> {
  readonly #answer: Promise<Answer>;
  readonly #signal: AbortSignal | undefined;
  readonly #leaving: AbortController;
  #items: BaseItems<Buffer> | undefined = undefined;
  #over = false;

  constructor(answer: Promise<Answer>, signal: AbortSignal | undefined, leaving: AbortController) {
    super();
    this.#answer = answer;
    this.#signal = signal;
    this.#leaving = leaving;
    // A failure waits for the loop.
    answer.then((result) => {
      if (!(result instanceof Buffer)) this.#items = result as BaseItems<Buffer>;
    }, ignore);
  }

  /** @internal */
  override takeNow(): Buffer | undefined {
    return this.#over || this.#signal?.aborted ? undefined : this.#items?.takeNow();
  }

  next(): Promise<Iteration<Buffer>> {
    if (this.#over) return Promise.resolve(FINISHED);
    if (this.#signal?.aborted) return this.throw(reasonOf(this.#signal));
    return this.#items ? this.#items.next() : this.#answer.then(this.#onAnswer, this.#onFailure);
  }

  async return(): Promise<Iteration<Buffer>> {
    if (this.#over) return FINISHED;
    this.#over = true;
    this.#leaving.abort(LEFT);
    const close = (): unknown =>
      this.#signal?.aborted ? this.#items?.throw?.(reasonOf(this.#signal)) : this.#items?.return();
    void this.#answer.then(close).catch(ignore);
    return FINISHED;
  }

  /** A handler that gave no stream has given one item, or none. */
  readonly #onAnswer = (answer: Answer): Iteration<Buffer> | Promise<Iteration<Buffer>> => {
    if (this.#over) return FINISHED;
    if (!(answer instanceof Buffer)) return (answer as BaseItems<Buffer>).next();
    void this.return();
    return answer.length > 0 ? { value: answer, done: false } : FINISHED;
  };

  readonly #onFailure = (error: unknown): Iteration<Buffer> | Promise<never> =>
    this.#over ? FINISHED : this.throw(error);
}

/** Only interceptors and diagnostics see it. One error serves, because making one costs as much as a call. */
const LEFT = new DOMException('the caller left its loop', 'AbortError');
