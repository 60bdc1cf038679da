// Handlers and interceptors see a loan as a Buffer, so that the same code serves calls with and without one.

import { toBytes } from '../base/bytes.js';
import { BaseItems, type Iteration } from '../channel/item-reader.js';
import { Loan, loanIn } from '../memory/loan.js';
import type { Origin } from '../memory/origin.js';
import { ownCopy } from '../memory/slab.js';
import type { Streamed } from './item-source.js';
import { MappedItems } from './mapped-items.js';

/** The loans that last as long as one call, unless they are passed on. */
export class CallLoans {
  private readonly loans: Loan[] = [];
  private over = false;

  /** Takes bytes that are no user's, and gives the Buffer that stands for them. */
  lend(bytes: Buffer): Buffer {
    return this.adopt(new Loan(bytes, undefined));
  }

  adopt(loan: Loan): Buffer {
    const data = loan.bare();
    if (this.over) loan.release();
    else this.loans.push(loan);
    return data;
  }

  end(): void {
    this.over = true;
    for (const loan of this.loans) if (loan.isBare) loan.release();
  }
}

/** Data or a loan from user code, as a loan for other user code to release. */
export function toLoan(data: unknown, name: string, origin: Origin): Loan {
  return loanIn(data)?.wrapped(origin) ?? new Loan(ownCopy(toBytes(data, name)), origin);
}

/**
 * Items whose loans have become Buffers. An interceptor that asks for the next item without having passed the last one on
 * may still need it, and its lender may be waiting for it. So that one stays the interceptor's, and leaves its pool.
 */
export class BareItems extends BaseItems<unknown> {
  readonly #items: MappedItems<unknown, unknown>;
  readonly #given: Loan[] = [];

  /** `mapOther` is for the items that are no loans. */
  constructor(items: Streamed<unknown>, mapOther?: (item: unknown) => unknown) {
    super();
    const bare = (item: unknown): unknown => {
      if (!(item instanceof Loan)) return mapOther ? mapOther(item) : item;
      // Its maker may release it in the next microtask, as `using` does.
      const loan = new Loan(item.take(), undefined);
      this.#given.push(loan);
      return loan.bare();
    };
    this.#items = new MappedItems(items, bare);
  }

  /** @internal */
  override get mayReuse(): boolean {
    return this.#items.mayReuse;
  }

  next(): Promise<Iteration<unknown>> {
    this.#leave();
    return this.#items.next();
  }

  return(): Promise<Iteration<unknown>> {
    this.#leave();
    return this.#items.return();
  }

  override throw(error: unknown): Promise<never> {
    this.#leave();
    return this.#items.throw(error);
  }

  #leave(): void {
    while (this.#given.length > 0) this.#given.pop()?.leave();
  }
}
