import type { Buffer } from 'node:buffer';
import { checkFunction, checkOptions } from '../base/arguments.js';
import { asBuffer, type Data, toBytes } from '../base/bytes.js';
import { invalidArgument } from '../base/errors.js';
import { currentContext } from '../base/scope.js';
import { ignore } from '../channel/sender.js';
import { handOver } from '../loop/turnstile.js';
import { Loan, loanIn } from '../memory/loan.js';
import { ownCopy } from '../memory/slab.js';
import type { CallInput } from './call.js';
import { BareItems, toLoan } from './call-loans.js';
import type { LazyContext } from './context.js';
import type { Invocation } from './dispatcher.js';
import { checkMeta } from './envelope.js';
import type { HandlerInput, Method } from './handlers.js';
import { isStreamed, type Streamed } from './item-source.js';
import { MappedItems } from './mapped-items.js';
import { loansOf } from './results.js';

interface CommonRequest {
  readonly method: string;
  /** A copy, for this call alone. */
  meta: Record<string, string>;
  /** Resolves, never rejects, once the call and any stream of it are over: to the error, or to `undefined`. */
  readonly ended: Promise<unknown>;
}

/** A call that this runtime makes. */
export interface OutgoingRequest<P> extends CommonRequest {
  /** Undefined for a client's call, which has no server yet. */
  readonly peer: P | undefined;
  data: CallInput | undefined;
  /** Counts from when the call was made. */
  timeout: number | undefined;
  signal: AbortSignal | undefined;
}

/** A call that this runtime answers. */
export interface IncomingRequest<P> extends CommonRequest {
  readonly peer: P;
  data: Buffer | AsyncIterable<Buffer>;
  readonly deadline: number | undefined;
  readonly signal: AbortSignal;
}

/** What a handler may give, and an interceptor in its place. */
// biome-ignore lint/suspicious/noConfusingVoidType: a handler without a return statement must fit.
export type Result = Data | Loan | Streamed<Data | Loan> | void;

/** The same, as an interceptor gets it from a handler. A loan has become a Buffer. */
// biome-ignore lint/suspicious/noConfusingVoidType: as above.
type Handled = Data | Streamed<Data> | void;

/** Goes on with the call, as `request` now describes it, or as another object does. */
export type Next<R, T> = (request?: R) => Promise<T>;

/** Stands between the application and its calls. What `call` or `handle` gives or throws is the call's outcome. */
export interface Intercepting<P> {
  call?(
    request: OutgoingRequest<P>,
    next: Next<OutgoingRequest<P>, Buffer | AsyncIterable<Buffer>>,
  ): Result | Promise<Result>;
  handle?(request: IncomingRequest<P>, next: Next<IncomingRequest<P>, Handled>): Result | Promise<Result>;
}

type Step<R> = (request: R, next: Next<R, never>) => unknown;

/** A runtime's interceptors. The first that was added is the outermost. A list is replaced and never changed. */
export class Interceptors {
  call: readonly Step<OutgoingRequest<object>>[] = [];
  handle: readonly Step<IncomingRequest<object>>[] = [];

  /** Returns the function that removes it. */
  add(interceptor: Intercepting<object>): () => void {
    // An instance of a class may have fields of its own.
    if (interceptor?.constructor === Object) checkOptions(interceptor, ['call', 'handle']);
    if (interceptor?.call === Function.prototype.call || !(interceptor?.call ?? interceptor?.handle)) {
      throw invalidArgument('interceptor', interceptor, 'an object with a function named call or handle');
    }
    for (const side of ['call', 'handle'] as const)
      if (interceptor[side] !== undefined) checkFunction(side, interceptor[side]);
    const [call, handle] = [interceptor.call?.bind(interceptor), interceptor.handle?.bind(interceptor)];
    if (call) this.call = [...this.call, call];
    if (handle) this.handle = [...this.handle, handle];
    return (): void => {
      this.call = this.call.filter((step) => step !== call);
      this.handle = this.handle.filter((step) => step !== handle);
    };
  }
}

export function chain<R>(
  steps: readonly Step<R>[],
  request: R,
  last: (request: R) => unknown,
  at: number = 0,
): Promise<unknown> {
  try {
    if (at === steps.length) return Promise.resolve(last(request));
    return Promise.resolve(
      steps[at](request, (changed = request) => chain(steps, changed, last, at + 1) as Promise<never>),
    );
  } catch (error) {
    return Promise.reject(error);
  }
}

export function toBuffer(data: unknown, name: string): Buffer {
  if (loanIn(data)?.isBare) return data as Buffer;
  const bytes = toBytes(data, name);
  return typeof data === 'string' ? ownCopy(bytes) : asBuffer(name, bytes);
}

/** Runs a handler inside the interceptors. */
export function interceptHandler(
  steps: Interceptors['handle'],
  method: string,
  call: Invocation,
  given: HandlerInput,
  { run, borrow }: Method,
): Promise<unknown> {
  const { context } = call;
  const data = (borrow && isStreamed(given) ? new BareItems(given) : given) as IncomingRequest<object>['data'];
  const ended = new Promise((resolve) => (call.onEnded = resolve));
  // An item that an interceptor has taken, and not passed on, is given up with the items.
  if (data instanceof BareItems) void ended.then(() => data.return()).catch(ignore);
  const { peer, deadline } = context;
  const request = {
    ...{ method, data, ended, peer, deadline },
    meta: { ...context.meta },
    get signal(): AbortSignal {
      return context.signal;
    },
  };
  return chain(steps, request, ({ data, meta }) => {
    const checked = Object.freeze(checkMeta(meta, Infinity));
    const input = isStreamed(data) ? itemsFor(data, borrow) : toBuffer(bared(data, call), 'data');
    const start = (): unknown => {
      context.meta = checked;
      return run(input, context);
    };
    return handOver(start, (result) => secure(bared(result, call), context, ended));
  });
}

function itemsFor(items: Streamed<Buffer>, borrow: Method['borrow']): HandlerInput {
  return (borrow ? new MappedItems(items, (item) => toLoan(item, 'data', borrow)) : items) as HandlerInput;
}

/** A Loan becomes the call's, and a Buffer. */
function bared(data: unknown, call: Invocation): unknown {
  return data instanceof Loan ? loansOf(call).lend(data.take()) : data;
}

/** A result reaches the wire only some turns later, by when its handler may have reused the memory. */
function secure(result: unknown, context: LazyContext, ended: Promise<unknown>): unknown {
  if (!isStreamed(result)) return result === undefined ? result : copyOf(result, "the handler's result");
  const name = 'each item of a streaming call';
  const items: BareItems = new BareItems(result, (item) => (items.mayReuse ? copyOf(item, name) : item));
  // An interceptor's generator would pass on no cancellation while it waits for an item, and none if it fails first.
  const close = (): void => void items.return().catch(ignore);
  if (context.signal.aborted) close();
  else context.signal.addEventListener('abort', close);
  void ended.then(close);
  const pull = items.next.bind(items);
  const next = (): unknown => (items.mayReuse ? handOver(pull, (item) => item) : pull());
  // A generator's body would run outside the async context that the interceptors gave it.
  const scope = currentContext();
  return Object.assign(items, { next: () => scope.runInAsyncScope(next) });
}

function copyOf(data: unknown, name: string): unknown {
  return typeof data === 'string' || loanIn(data) ? data : ownCopy(toBytes(data, name));
}
