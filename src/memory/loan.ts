import { RinglaneError } from '../base/errors.js';
import type { Node } from '../base/list.js';
import { Claim, discard } from './claim.js';
import { revoke, Stamp } from './lent.js';
import { cancelWatch, type Origin, type Unwatched, watchSoon } from './origin.js';
import { Fate } from './segment.js';
import { viewOf } from './views.js';

const collector = new FinalizationRegistry<{ bytes: Buffer; origin: Origin }>(({ bytes, origin }) => {
  leave(bytes);
  origin.warn();
});

/** Ends a claim whose views live on. */
function leave(bytes: Buffer): void {
  if (bytes instanceof Claim) bytes.end(Fate.Leave);
}

/** Looking for a stamp costs a third of a small send. */
let everBare = false;

/** A loan's `data`, when that is all that user code is given. */
class Bare extends Stamp {
  readonly #loan: Loan;

  constructor(data: Buffer, loan: Loan) {
    super(data);
    this.#loan = loan;
    everBare = true;
  }

  static loanOf(value: object): Loan | undefined {
    return #loan in value ? value.#loan : undefined;
  }
}

/** The loan that is given up by sending `value`, if any. A part of a loan, or the `data` of a Loan, is ordinary data. */
export function loanIn(value: unknown): Loan | undefined {
  if (!ArrayBuffer.isView(value)) return value instanceof Loan ? value : undefined;
  const loan = everBare ? Bare.loanOf(value) : undefined;
  return loan?.isBare ? loan : undefined;
}

/** Options that ask for loans in place of Buffers. */
export type Borrowing<Options> = Omit<Options, 'borrow'> & { borrow: true };

export type MaybeBorrowing<Options> = Omit<Options, 'borrow'> & { borrow?: boolean };

/**
 * Memory that is yours until you send it or release it. It cannot be transferred or given to a byte stream. Loans that
 * you have read into a stream of your own are yours to release, even if that stream is destroyed. However a call ends,
 * its loans go back.
 *
 * A loan that you have borrowed goes on by reference among one user's processes, and back to any lender unless it is a
 * topic's. Anything else costs one copy, which serves all of a topic's subscribers.
 *
 * A peer maps each new piece of memory before it gets a loan there. If its process is stopped, that holds a send up for
 * 250 ms, and it gets copies until it runs again.
 *
 * A loan that is forgotten is taken back by the garbage collector, which warns once for each place that made one. In a
 * loop that makes thousands a second, that may be the place of a loan just before.
 */
export class Loan implements Disposable {
  /** After that it is empty, and so is every view of it. A `send` that fails puts a new Buffer here. */
  readonly data!: Buffer;
  /** Gives the memory back. It does nothing to a loan that has been sent or released. */
  readonly release: () => void = (): void => this.#release();
  readonly #bytes: Buffer;
  #origin: Origin | undefined;
  /** What `data` is, unless user code has assigned to that. */
  #view!: Buffer;
  #state: 'held' | 'sending' | 'sending, then released' | 'sent' | 'released' = 'held';
  #bare = false;
  /** Its place in the line for the collector, or true once that watches it. */
  #watch: Node<Unwatched> | boolean = false;

  /** @internal Without `origin` it is not watched, and whoever made it must end it. */
  constructor(bytes: Buffer, origin: Origin | undefined) {
    this.#bytes = bytes;
    this.#origin = origin;
    this.#hold();
  }

  /** The same as {@link release}. */
  [Symbol.dispose](): void {
    this.#release();
  }

  /** @internal What to send. It throws unless the loan is still its holder's. */
  get bytes(): Buffer {
    if (this.#state === 'held') return this.#bytes;
    const what = this.#state === 'released' ? 'released' : 'sent';
    const fix = this.#bare ? '; to use borrowed data twice, pass data.subarray() first, which is copied' : '';
    throw new RinglaneError('ERR_INVALID_ARGUMENT', `the loan has already been ${what}${fix}`);
  }

  /** @internal */
  get isBare(): boolean {
    return this.#bare;
  }

  /** @internal Makes `data` stand for the loan, for code that knows only Buffers. The caller must end it. */
  bare(): Buffer {
    this.#unwatch();
    this.#bare = true;
    if (!Bare.loanOf(this.#view)) new Bare(this.#view, this);
    return this.#view;
  }

  /** @internal The reverse, for user code to release. It throws unless the loan is held. */
  wrapped(origin: Origin): this {
    void this.bytes;
    this.#unwatch();
    this.#bare = false;
    this.#origin = origin;
    this.#watch = watchSoon(this);
    return this;
  }

  /** @internal Ends a bare loan, whose `data` becomes ordinary memory. The lender makes do with other pages. */
  leave(): void {
    if (this.#state !== 'held' || !this.#bare) return;
    this.#bare = false;
    this.#state = 'released';
    leave(this.#bytes);
  }

  /** @internal Gives it up for good. The caller must discard the result. */
  take(): Buffer {
    const { bytes } = this;
    this.onSending();
    this.#state = 'sent';
    return bytes;
  }

  /** @internal Call before sending `bytes`, and then `onSent`. */
  onSending(): void {
    const bytes = this.#bytes;
    this.#state = 'sending';
    this.#giveUp();
    if (bytes instanceof Claim) bytes.lease.diverged = bytes.lease.segment.diverges(bytes.length);
  }

  /** @internal A loan that was not sent is still its holder's. */
  onSent(sent: boolean): void {
    const released = this.#state === 'sending, then released';
    if (sent || released) this.#end(sent ? 'sent' : 'released');
    else this.#hold();
  }

  /** @internal */
  watch(): void {
    this.#watch = true;
    collector.register(this.#view, { bytes: this.#bytes, origin: (this.#origin as Origin).settle() }, this);
  }

  #hold(): void {
    this.#state = 'held';
    this.#view = viewOf(this.#bytes);
    (this as { data: Buffer }).data = this.#view;
    if (this.#bare) this.bare();
    else if (this.#origin) this.#watch = watchSoon(this);
  }

  #unwatch(): void {
    if (this.#watch === true) collector.unregister(this);
    else if (this.#watch) cancelWatch(this.#watch);
    this.#watch = false;
  }

  #giveUp(): void {
    this.#unwatch();
    revoke(this.#view.buffer);
  }

  #release(): void {
    if (this.#state === 'sending') this.#state = 'sending, then released';
    if (this.#state !== 'held') return;
    this.#giveUp();
    this.#end('released');
  }

  #end(state: 'sent' | 'released'): void {
    this.#state = state;
    discard(this.#bytes);
  }
}

/** A message from `recv({ borrow: true })`. Like any loan, it can be sent on, to any peer. */
export class BorrowedMessage extends Loan {
  /** @internal */
  constructor(
    bytes: Buffer,
    readonly tag: number,
    origin: Origin,
  ) {
    super(bytes, origin);
  }
}
