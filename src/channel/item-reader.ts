import { checkFunction } from '../base/arguments.js';
import { List } from '../base/list.js';
import { Scope } from '../base/scope.js';
import type { Run } from '../link/run.js';
import { breathe, doneWith } from '../loop/pump.js';
import { isThenable } from '../loop/turnstile.js';
import { compact, discard, excuse, owned } from '../memory/claim.js';
import type { Channel } from './channel.js';
import type { Connection } from './connection.js';
import { MESSAGE_OVERHEAD } from './kinds.js';

/** Values that come one by one. Leaving a loop over them, or disposing of them, ends them at their source. */
export interface Items<T> extends AsyncIterableIterator<T>, AsyncDisposable {
  next(): Promise<IteratorResult<T, undefined>>;
  return(): Promise<IteratorResult<T, undefined>>;
  [Symbol.asyncIterator](): Items<T>;
  /** Like a `for await` loop, without a promise for each item. It waits for any promise that `visit` returns. */
  forEach(visit: (item: T) => unknown): Promise<void>;
}

export type Iteration<T> = IteratorResult<T, undefined>;

export const FINISHED: Iteration<never> = Object.freeze({ value: undefined, done: true });

export abstract class BaseItems<T> implements Items<T> {
  abstract next(): Promise<Iteration<T>>;
  abstract return(): Promise<Iteration<T>>;

  /** @internal Whether making one item may overwrite another. */
  get mayReuse(): boolean {
    return false;
  }

  /** @internal The next item, if it is here and nothing else needs to be looked at. */
  takeNow(): T | undefined {
    return undefined;
  }

  async forEach(visit: (item: T) => unknown): Promise<void> {
    checkFunction('visit', visit);
    const scope = new Scope();
    const visitOne = (item: T): unknown => visit(item);
    /** Visits what has arrived. Returns what must be awaited before the next item, if anything. */
    const visitAll = (first: T): unknown => {
      for (let item: T | undefined = first; ; ) {
        const result = scope.run(visitOne, item as T, undefined);
        const pause = isThenable(result) ? result : breathe();
        if (pause) return pause;
        item = this.takeNow();
        if (item === undefined) return undefined;
      }
    };
    for await (const first of this as AsyncIterable<T>) {
      const pause = scope.run(visitAll, first, undefined);
      if (pause) await pause;
    }
  }

  /** Readable.from calls this in place of `return` when it is destroyed with an error. */
  async throw(error: unknown): Promise<never> {
    await this.return();
    throw error;
  }

  [Symbol.asyncIterator](): this {
    return this;
  }

  async [Symbol.asyncDispose](): Promise<void> {
    await this.return();
  }
}

/** The shape of items that are their messages' bytes. */
export function asBytes(data: Buffer): Buffer {
  return data;
}

/** Makes an item of a message. */
export type Shaper<T> = (data: Buffer, tag: number) => T;

/** A run of messages, or else one message and its cost. */
interface UnreadItems<T> {
  readonly run: Run | undefined;
  readonly data: Buffer | undefined;
  readonly tag: number;
  readonly shape: Shaper<T>;
  readonly cost: number;
  /** The size of the memory that it keeps alive, unless the arrival before it has counted that. */
  readonly pinned: number;
}

interface PendingNext<T> {
  resolve(result: Iteration<T>): void;
  reject(error: unknown): void;
}

/** Beyond twice the window, how much memory unread messages may keep alive before they are copied out of it. */
const SPARE_PINNED_BYTES = 256 * 1024;
const WINDOW_GROWTH = 4;

/** A channel's messages as an async iterator. Each takes up the window until it is read, and an error comes last. */
export class ItemReader<T> extends BaseItems<T> {
  readonly #channel: Channel;
  readonly #hold: (change: number) => void;
  readonly #shape: Shaper<T>;
  readonly #onLeft: () => void;
  readonly #widestWindow: number;
  readonly #arrivals = new List<UnreadItems<T>>();
  readonly #waiters = new List<PendingNext<T>>();
  #memory: ArrayBufferLike | undefined = undefined;
  #pinned = 0;
  #borrows = false;
  /** The cost of what has been read since the window last grew. */
  #read = 0;
  #ending: { error: unknown } | 'whole' | undefined = undefined;

  /**
   * `shape` makes an item of a message, and `onLeft` hears that the application has left its loop. The window may grow
   * to `widestWindow` for an application that keeps up.
   */
  constructor(
    connection: Connection,
    channel: Channel,
    shape: Shaper<T>,
    onLeft: () => void,
    widestWindow: number = 0,
  ) {
    super();
    this.#channel = channel;
    this.#hold = connection.scheduler.hold;
    this.#shape = shape;
    this.#onLeft = onLeft;
    this.#widestWindow = widestWindow;
  }

  /** @internal */
  override takeNow(): T | undefined {
    return this.#arrivals.size > 0 ? this.#take() : undefined;
  }

  next(): Promise<Iteration<T>> {
    if (this.#arrivals.size > 0) return doneWith({ value: this.#take(), done: false });
    return new Promise((resolve, reject) => {
      this.#waiters.push({ resolve, reject });
      this.#hold(1);
      if (this.#ending) this.#wake();
      else this.#widen();
    });
  }

  async return(): Promise<Iteration<T>> {
    const open = !this.#ending;
    this.#discard('whole');
    if (open) this.#onLeft();
    return FINISHED;
  }

  /** From now on its shapes get loans as Claims. Call once the channel is open. */
  borrow(): void {
    this.#borrows = true;
    this.#channel.receiver.announceBorrowing();
  }

  addRun(run: Run): void {
    if (this.#ending) this.#free(run.bytes + run.count * MESSAGE_OVERHEAD);
    else if (!this.#crowded) this.#push(run, undefined, 0, this.#shape, 0);
    else {
      while (run.count > 0) {
        const { tag } = run;
        const data = run.take();
        this.add(data, tag, data.length + MESSAGE_OVERHEAD);
      }
    }
  }

  add(data: Buffer, tag: number, cost: number, shape: Shaper<T> = this.#shape): void {
    if (this.#ending) {
      discard(data);
      this.#free(cost);
    } else {
      const kept = this.#crowded ? compact(data) : data;
      this.#push(undefined, this.#borrows ? kept : owned(kept), tag, shape, cost);
    }
  }

  /** The loop ends after what has arrived. */
  end(): void {
    this.#ending ??= 'whole';
    this.#wake();
  }

  /** The loop throws after what has arrived. Nobody may be left to read that, so no pool waits for it. */
  fail(error: unknown): void {
    this.#ending ??= { error };
    this.#wake();
    if (this.#borrows) for (const { data } of this.#arrivals) excuse(data);
  }

  /** The loop throws at once. */
  abort(error: unknown): void {
    this.#discard({ error });
  }

  get #crowded(): boolean {
    return this.#pinned > 2 * this.#channel.receiver.window.size + SPARE_PINNED_BYTES;
  }

  #push(run: Run | undefined, data: Buffer | undefined, tag: number, shape: Shaper<T>, cost: number): void {
    const memory = run ? run.memory : (data as Buffer).buffer;
    const pinned = memory === this.#memory ? 0 : memory.byteLength;
    this.#memory = memory;
    this.#pinned += pinned;
    this.#arrivals.push({ run, data, tag, shape, cost, pinned });
    this.#wake();
  }

  #take<R = T>(instead?: Shaper<R>): R {
    const { run, data, tag, shape, cost, pinned } = this.#arrivals.first as UnreadItems<unknown> as UnreadItems<R>;
    if (!run || run.count === 1) {
      this.#arrivals.shift();
      this.#pinned -= pinned;
      if (this.#arrivals.size === 0) this.#memory = undefined;
    }
    if (!run) {
      this.#free(cost);
      return (instead ?? shape)(data as Buffer, tag);
    }
    const runTag = run.tag;
    const taken = run.take();
    this.#free(taken.length + MESSAGE_OVERHEAD);
    return (instead ?? shape)(taken, runTag);
  }

  #free(cost: number): void {
    this.#read += cost;
    this.#channel.receiver.window.free(cost);
  }

  /** The window grows only for an application that has read a whole one and wants more, so a slow one holds little. */
  #widen(): void {
    if (this.#read === 0) return;
    const { window } = this.#channel.receiver;
    if (this.#read < window.size) return;
    this.#read = 0;
    window.widen(Math.min(WINDOW_GROWTH * window.size, this.#widestWindow));
  }

  #discard(ending: { error: unknown } | 'whole'): void {
    this.#ending = ending;
    while (this.#arrivals.size > 0) this.#take(discard);
    this.#wake();
  }

  #wake(): void {
    while (this.#waiters.size > 0 && (this.#arrivals.size > 0 || this.#ending)) {
      const { resolve, reject } = this.#waiters.shift() as PendingNext<T>;
      const ending = this.#ending;
      this.#hold(-1);
      if (this.#arrivals.size > 0) resolve({ value: this.#take(), done: false });
      else if (typeof ending !== 'object') resolve(FINISHED);
      else {
        this.#ending = 'whole';
        reject(ending.error);
      }
    }
  }
}
