import { Buffer } from 'node:buffer';
import { BufferView, clone } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import { Claim, Fate } from './segment.js';

const { subarray, toString: decode } = Buffer.prototype;

function guardedPart(this: Buffer, start?: number, end?: number): Buffer {
  return guard(subarray.call(this, start, end));
}

function guardedText(this: Buffer, encoding?: BufferEncoding, start: number = 0, end: number = this.length): string {
  return decode.call(clone(subarray.call(this, Math.max(start, 0), Math.max(end, 0))), encoding);
}

const PART: PropertyDescriptor = { value: guardedPart };
const TEXT: PropertyDescriptor = { value: guardedText };

/**
 * V8 measures UTF-8 and then decodes it, and overruns its heap if the bytes change in between, as those of a loan do
 * once it has been given up. So these views decode a copy. They are still Buffers to `deepStrictEqual`.
 */
function guard(view: Buffer): Buffer {
  Object.defineProperty(view, 'toString', TEXT);
  Object.defineProperty(view, 'subarray', PART);
  return Object.defineProperty(view, 'slice', PART);
}

/** The view that user code gets of a message. It is another object, so that the collector can tell when it has gone. */
export function userView(bytes: Buffer): Buffer {
  const view = new BufferView(bytes.buffer, bytes.byteOffset, bytes.length);
  return bytes instanceof Claim && bytes.segment.mapping ? guard(view) : view;
}

const collector = new FinalizationRegistry<{ bytes: Buffer; onForgotten: () => void }>(({ bytes, onForgotten }) => {
  // Views that were made from `data` may outlive it.
  if (bytes instanceof Claim) bytes.end(Fate.Leave);
  onForgotten();
});

/** Memory that is yours until you send it or release it. */
export class Loan implements Disposable {
  /** Do not touch it after that: its bytes are then someone else's. */
  readonly data: Buffer;
  /** Gives the memory back. It does nothing to a loan that has been sent or released. */
  readonly release: () => void = (): void => this.#release();
  readonly #bytes: Buffer;
  readonly #onForgotten: () => void;
  #state: 'held' | 'sending' | 'sending, then released' | 'sent' | 'released' = 'held';

  /** @internal */
  constructor(bytes: Buffer, onForgotten: () => void) {
    this.data = userView(bytes);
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
    if (this.#state === 'held' && !this.#detached) return this.#bytes;
    const what = this.#state === 'held' ? 'transferred' : this.#state === 'released' ? 'released' : 'sent';
    throw new RinglaneError('ERR_INVALID_ARGUMENT', `the loan has already been ${what}`);
  }

  /** @internal Call before sending `bytes`, and then `onSent`. */
  onSending(): void {
    this.#state = 'sending';
    collector.unregister(this);
  }

  /** @internal A loan that was not sent is still its holder's. */
  onSent(sent: boolean): void {
    const released = this.#state === 'sending, then released';
    if (sent || released) this.#end(sent ? 'sent' : 'released');
    else this.#hold();
  }

  get #detached(): boolean {
    return this.#bytes instanceof Claim && this.#bytes.buffer !== this.#bytes.segment.memory;
  }

  #hold(): void {
    this.#state = 'held';
    collector.register(this.data, { bytes: this.#bytes, onForgotten: this.#onForgotten }, this);
  }

  #release(): void {
    if (this.#state === 'sending') this.#state = 'sending, then released';
    if (this.#state !== 'held') return;
    collector.unregister(this);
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
