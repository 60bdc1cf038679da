import type { AsyncResource } from 'node:async_hooks';
import { RinglaneError } from '../base/errors.js';
import { currentContext } from '../base/scope.js';
import { after, type Cancel, now } from '../loop/timers.js';
import type { Meta } from './envelope.js';

/** What a handler knows about its call. */
export interface Context<P> {
  /** Who is calling. */
  readonly peer: P;
  /** Fires when the caller aborts, the deadline passes, or the peer is lost. */
  readonly signal: AbortSignal;
  readonly meta: Meta;
  /** When the caller gives up, on this process's `Date.now()` clock. Undefined without a timeout. */
  readonly deadline: number | undefined;
}

/** A signal and its timer cost more than a whole small call, so only a handler that asks gets them. */
export class LazyContext implements Context<object> {
  #controller: AbortController | undefined;
  /** The signal's listeners run in the async context of whoever first asked for it. */
  #listening: AsyncResource | undefined;
  #cancelTimer: Cancel | undefined;
  #onAbort: (() => void) | undefined;
  #reason: unknown;
  #finished = false;
  readonly #expiry: number;
  /** Only for the handler's eyes, since the date can be set. */
  readonly deadline: number | undefined;

  /** `expiry` is by `now()`, or Infinity. */
  constructor(
    readonly peer: object,
    public meta: Meta,
    expiry: number,
  ) {
    this.#expiry = expiry;
    this.deadline = expiry === Infinity ? undefined : Date.now() + Math.round(expiry - now());
  }

  /** Milliseconds, or Infinity. */
  get timeLeft(): number {
    return this.#expiry === Infinity ? Infinity : this.#expiry - now();
  }

  /** Why the call was given up, if it was. */
  get reason(): unknown {
    return this.#reason;
  }

  get signal(): AbortSignal {
    if (this.#controller) return this.#controller.signal;
    this.#controller = new AbortController();
    this.#listening = currentContext();
    if (this.#reason) this.#controller.abort(this.#reason);
    else this.#watchDeadline();
    return this.#controller.signal;
  }

  /** For ringlane's own handlers, in place of a signal. It keeps only one listener. */
  onAbort(listener: (() => void) | undefined): void {
    this.#onAbort = listener;
    if (listener) this.#watchDeadline();
  }

  /** Runs user code. */
  abort(reason: unknown): void {
    if (this.#finished) return;
    this.finish();
    this.#reason = reason;
    this.#onAbort?.();
    this.#listening?.runInAsyncScope(() => this.#controller?.abort(reason));
  }

  finish(): void {
    this.#finished = true;
    this.#cancelTimer?.();
  }

  #watchDeadline(): void {
    if (!this.#finished) this.#cancelTimer ??= after(this.timeLeft, () => this.abort(expired()));
  }
}

export function expired(): RinglaneError {
  return new RinglaneError('ERR_TIMEOUT', "the call's deadline has passed");
}

/** This end's deadline is later by the request's journey, so the caller says if its own has passed. */
export function givenUp({ timeLeft }: LazyContext, saidLate: boolean): Error {
  const late = saidLate || timeLeft <= 1;
  return late ? expired() : new DOMException('the caller aborted the call', 'AbortError');
}
