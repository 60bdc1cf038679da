import { reasonOf } from '../base/abort.js';
import { BaseItems, FINISHED, type Iteration } from '../channel/item-reader.js';
import { ignore } from '../channel/sender.js';
import { Loan } from '../memory/loan.js';
import type { Answer, Reply } from './call.js';

/** What `callStream` returns, before anyone knows which server will answer, or whether with a stream. */
export class AnswerItems extends BaseItems<Reply> {
  readonly #answer: Promise<Answer>;
  readonly #signal: AbortSignal | undefined;
  readonly #leaving: AbortController;
  #items: BaseItems<Reply> | undefined = undefined;
  #over = false;
  #delivered = false;

  constructor(answer: Promise<Answer>, signal: AbortSignal | undefined, leaving: AbortController) {
    super();
    this.#answer = answer;
    this.#signal = signal;
    this.#leaving = leaving;
    // A failure waits for the loop.
    answer.then((result) => {
      if (result instanceof BaseItems) this.#items = result;
    }, ignore);
  }

  /** @internal */
  override takeNow(): Reply | undefined {
    return this.#over || this.#signal?.aborted ? undefined : this.#items?.takeNow();
  }

  next(): Promise<Iteration<Reply>> {
    if (this.#over) return Promise.resolve(FINISHED);
    if (this.#signal?.aborted) return this.throw(reasonOf(this.#signal));
    return this.#items ? this.#items.next() : this.#answer.then(this.#onAnswer, this.#onFailure);
  }

  async return(): Promise<Iteration<Reply>> {
    if (this.#over) return FINISHED;
    this.#over = true;
    this.#leaving.abort(LEFT);
    const close = (answer: Answer): unknown => {
      if (answer instanceof Loan && !this.#delivered) answer.release();
      return this.#signal?.aborted ? this.#items?.throw?.(reasonOf(this.#signal)) : this.#items?.return();
    };
    void this.#answer.then(close).catch(ignore);
    return FINISHED;
  }

  /** A handler that gave no stream has given one item, or none. */
  readonly #onAnswer = (answer: Answer): Iteration<Reply> | Promise<Iteration<Reply>> => {
    if (this.#over) return FINISHED;
    if (answer instanceof BaseItems) return answer.next();
    this.#delivered = (answer instanceof Loan ? answer.data : (answer as Buffer)).length > 0;
    void this.return();
    return this.#delivered ? { value: answer as Reply, done: false } : FINISHED;
  };

  readonly #onFailure = (error: unknown): Iteration<Reply> | Promise<never> =>
    this.#over ? FINISHED : this.throw(error);
}

/** Only interceptors and diagnostics see it. One error serves, because making one costs as much as a call. */
const LEFT = new DOMException('the caller left its loop', 'AbortError');
