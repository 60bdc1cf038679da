import { RinglaneError } from '../base/errors.js';
import { lendBuffer, revoke } from './lent.js';
import { Claim, Fate } from './segment.js';

const collector = new FinalizationRegistry<{ bytes: Buffer; onForgotten: () => void }>(({ bytes, onForgotten }) => {
  // Views that were made from `data` may outlive it.
  if (bytes instanceof Claim) bytes.end(Fate.Leave);
  onForgotten();
});

/** Memory that is yours until you send it or release it. */
export class Loan implements Disposable {
  /** After that it is empty, and so is every view of it. A send that fails puts a new Buffer here. */
  readonly data!: Buffer;
  /** Gives the memory back. It does nothing to a loan that has been sent or released. */
  readonly release: () => void = (): void => this.#release();
  readonly #bytes: Buffer;
  readonly #onForgotten: () => void;
  /** What `data` is, unless user code has assigned to that. */
  #view!: Buffer;
  #state: 'held' | 'sending' | 'sending, then released' | 'sent' | 'released' = 'held';

  /** @internal */
  constructor(bytes: Buffer, onForgotten: () => void) {
    this.#bytes = bytes;
    this.#onForgotten = onForgotten;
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
    throw new RinglaneError('ERR_INVALID_ARGUMENT', `the loan has already been ${what}`);
  }

  /** @internal Call before sending `bytes`, and then `onSent`. */
  onSending(): void {
    this.#state = 'sending';
    this.#giveUp();
  }

  /** @internal A loan that was not sent is still its holder's. */
  onSent(sent: boolean): void {
    const released = this.#state === 'sending, then released';
    if (sent || released) this.#end(sent ? 'sent' : 'released');
    else this.#hold();
  }

  #hold(): void {
    this.#state = 'held';
    this.#view = lendBuffer(this.#bytes);
    (this as { data: Buffer }).data = this.#view;
    collector.register(this.#view, { bytes: this.#bytes, onForgotten: this.#onForgotten }, this);
  }

  #giveUp(): void {
    collector.unregister(this);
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
    if (this.#bytes instanceof Claim) this.#bytes.end(Fate.Reuse);
  }
}

/** A message from `recv({ borrow: true })`. Like any loan, it can be sent on, to any peer. */
export class BorrowedMessage extends Loan {
  /** @internal */
  constructor(
    bytes: Buffer,
    readonly tag: number,
    onForgotten: () => void,
  ) {
    super(bytes, onForgotten);
  }
}
