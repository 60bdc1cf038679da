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

/** What only a handler that asks gets, since it costs more than a whole small call. */
interface Watch {
  controller?: AbortController;
  /** The signal's listeners run in the async context of whoever first asked for it. */
  listening?: AsyncResource;
  cancelTimer?: Cancel;
  onAbort?: (() => void) | undefined;
  reason?: unknown;
}

export class LazyContext implements Context<object> {
  #watch: Watch | undefined;
  #finished = false;
  readonly #expiry: number;

  /** `expiry` is by `now()`, or Infinity. */
  constructor(
    readonly peer: object,
    public meta: Meta,
    expiry: number,
    /** Only for the handler's eyes, since the date can be set. */
    readonly deadline: number | undefined,
  ) {
    this.#expiry = expiry;
  }

  /** Milliseconds, or Infinity. */
  get timeLeft(): number {
    return this.#expiry === Infinity ? Infinity : this.#expiry - now();
  }

  /** Why the call was given up, if it was. */
  get reason(): unknown {
    return this.#watch?.reason;
  }

  get signal(): AbortSignal {
    this.#watch ??= {};
    const watch = this.#watch;
    if (watch.controller) return watch.controller.signal;
    watch.controller = new AbortController();
    watch.listening = currentContext();
    if (watch.reason) watch.controller.abort(watch.reason);
    else if (!this.#finished) watchDeadline(this, watch);
    return watch.controller.signal;
  }

  /** For ringlane's own handlers, in place of a signal. It keeps only one listener. */
  onAbort(listener: (() => void) | undefined): void {
    this.#watch ??= {};
    this.#watch.onAbort = listener;
    if (listener && !this.#finished) watchDeadline(this, this.#watch);
  }

  /** Runs user code. */
  abort(reason: unknown): void {
    if (this.#finished) return;
    this.finish();
    this.#watch ??= {};
    const watch = this.#watch;
    watch.reason = reason;
    watch.onAbort?.();
    watch.listening?.runInAsyncScope(() => watch.controller?.abort(reason));
  }

  finish(): void {
    this.#finished = true;
    this.#watch?.cancelTimer?.();
  }
}

function watchDeadline(context: LazyContext, watch: Watch): void {
  watch.cancelTimer ??= after(context.timeLeft, () => context.abort(expired()));
}

export function expired(): RinglaneError {
  return new RinglaneError('ERR_TIMEOUT', "the call's deadline has passed");
}

/** This end's deadline is later by the request's journey, so the caller says if its own has passed. */
export function givenUp({ timeLeft }: LazyContext, saidLate: boolean): Error {
  const late = saidLate || timeLeft <= 1;
  return late ? expired() : new DOMException('the caller aborted the call', 'AbortError');
}
