import { checkBoolean, checkChoice, checkInteger, checkName, checkOptions } from '../base/arguments.js';
import { invalidArgument, RinglaneError } from '../base/errors.js';
import { Scope } from '../base/scope.js';
import type { Loan, MaybeBorrowing } from '../memory/loan.js';
import { Origin } from '../memory/origin.js';
import type { Context, LazyContext } from './context.js';
import { HandlerPool } from './handler-pool.js';
import { Interceptors } from './interceptors.js';
import { type ModuleHandler, settingsOf } from './pool-settings.js';
import { SizeEstimate } from './size-estimate.js';

/** Options of {@link Runtime.handle}. */
export interface HandleOptions {
  /**
   * How many of one peer's calls of this method may run at once. If it is set, every call waits its turn. Without it,
   * 64 ordinary calls run at once, and two kinds go past them until 16 384 are running:
   * - A streaming call never waits, and takes none of those places.
   * - A nested call, which is one made while a handler of the calling runtime is running, passes the others whenever
   *   this thread is waiting for a call of its own.
   *
   * A cancelled stream frees its place at once. Any other call keeps its place until its handler has finished.
   *
   * Either way, no handler starts while the caller's window for replies is full. Nor does one while those that run are
   * likely to fill it, until the caller has shown that it reads. A method's results are taken to be as large as its
   * latest, or at first 1 MiB.
   */
  concurrency?: number;
  input?: 'message';
  /**
   * A loan then comes without a copy. The handler's `data` is valid only until its result has been taken, or its stream
   * has ended. If the call is given up, the loan stops counting against its pool at once, though the handler may keep
   * it until it has finished.
   */
  borrow?: boolean;
}

/** The same, for a handler that gets the caller's items as an async iterable. */
export interface StreamHandleOptions extends Omit<HandleOptions, 'input'> {
  input: 'stream';
  /** With the literal `true`, each item is a `Loan`. */
  borrow?: false;
}

/** For a unary call, if its method has none. */
export const DEFAULT_CONCURRENCY = 64;

export type HandlerInput = Buffer | AsyncIterable<Buffer | Loan>;
export type RunHandler = (input: HandlerInput, context: Context<object>) => unknown;

export interface Method {
  readonly concurrency: number | undefined;
  /** A typed service's method takes whichever its caller sends. */
  readonly input: 'message' | 'stream' | 'either';
  readonly run: RunHandler;
  /** Set if it borrows: where it was registered. */
  readonly borrow: Origin | undefined;
  /** The async context in which it was registered. */
  readonly scope: Scope;
  readonly results: SizeEstimate;
  removed: boolean;
}

/** A runtime's methods, which all its peers can call, and its interceptors. */
export class Handlers {
  /** How many calls are in a handler. */
  running = 0;
  readonly interceptors = new Interceptors();
  readonly pools = new Map<string, HandlerPool>();
  /** Those of removed handlers too, until they have finished their calls. */
  private readonly livePools = new Set<HandlerPool>();
  private readonly methods = new Map<string, Method>();

  /** `patience` is how long a pool that ends may wait for threads that are loading. */
  constructor(
    private readonly patience: number = 0,
    private readonly onChange: () => void = (): void => {},
  ) {}

  get size(): number {
    return this.methods.size;
  }

  get(name: string): Method | undefined {
    return this.methods.get(name);
  }

  /** This and the next return the function that removes the handler. */
  add(
    name: string,
    handler: unknown,
    options: HandleOptions | MaybeBorrowing<StreamHandleOptions> | undefined,
  ): () => void {
    const {
      concurrency,
      input = 'message',
      borrow = false,
    } = checkOptions(options, ['concurrency', 'input', 'borrow']);
    const origin = checkBoolean('borrow', borrow) ? new Origin(this.add).settle() : undefined;
    checkChoice('input', input, ['message', 'stream']);
    if (typeof handler === 'function') return this.register(name, input, concurrency, handler as RunHandler, origin);
    if (typeof handler !== 'object' || handler === null) {
      throw invalidArgument('handler', handler, 'a function, or { module, name, threads }');
    }
    if (input === 'stream') throw invalidArgument('input', input, "'message' for a handler in a pool");
    if (borrow) throw invalidArgument('borrow', borrow, 'false for a handler in a pool');
    const pool = new HandlerPool(settingsOf(handler as ModuleHandler));
    // An interceptor may still use the payload, or have put its own in its place.
    const run: RunHandler = (data, context) =>
      pool.run(data as Buffer, context as LazyContext, this.interceptors.handle.length === 0);
    // A pool's handler makes no calls from this thread, so nothing need pass.
    const remove = this.register(name, input, concurrency === undefined ? DEFAULT_CONCURRENCY : concurrency, run);
    this.pools.set(name, pool);
    this.livePools.add(pool);
    return (): void => {
      remove();
      if (this.pools.get(name) !== pool) return;
      this.pools.delete(name);
      void pool.drain().then(() => (this.livePools.delete(pool) ? pool.destroy(this.patience) : undefined));
    };
  }

  register(
    name: string,
    input: Method['input'],
    concurrency: number | undefined,
    run: RunHandler,
    borrow?: Origin,
  ): () => void {
    checkName('method', name);
    if (concurrency !== undefined) checkInteger('concurrency', concurrency, 1, 1 << 20);
    if (this.methods.has(name)) throw new RinglaneError('ERR_INVALID_ARGUMENT', `'${name}' already has a handler`);
    const method: Method = {
      concurrency,
      input,
      run,
      borrow,
      scope: new Scope(),
      results: new SizeEstimate(),
      removed: false,
    };
    this.methods.set(name, method);
    this.onChange();
    return (): void => {
      if (method.removed) return;
      method.removed = true;
      this.methods.delete(name);
      this.onChange();
    };
  }

  async ready(signal: AbortSignal | undefined, timeout: number): Promise<void> {
    await Promise.all(Array.from(this.pools.values(), (pool) => pool.ready(signal, timeout)));
  }

  destroy(): void {
    for (const pool of this.livePools) void pool.destroy(this.patience);
    this.livePools.clear();
  }
}
