import type { AsyncResource } from 'node:async_hooks';
import { Buffer } from 'node:buffer';
import stream from 'node:stream';
import { types } from 'node:util';
import { copy, toBytes } from '../base/bytes.js';
import { currentContext } from '../base/scope.js';
import type { Channel } from '../channel/channel.js';
import type { Connection } from '../channel/connection.js';
import { BaseItems } from '../channel/item-reader.js';
import { ignore, Memory, type Sender } from '../channel/sender.js';
import { breathe } from '../loop/pump.js';
import { RESOLVED } from '../loop/timers.js';
import { hold, inTurn, isHeld, letGo } from '../loop/turnstile.js';
import { discard } from '../memory/claim.js';
import { type Loan, loanIn } from '../memory/loan.js';
import { Part } from './envelope.js';
import { SizeEstimate } from './size-estimate.js';

/**
 * The items that one end of a call sends: an async iterable, such as a stream, or a generator.
 *
 * An item's memory may be reused once the next is asked for.
 *
 * When the call ends early, a Node stream is destroyed, a web stream is cancelled, and an iterator gets `return`. A
 * generator, or a stream's own iterator, acts on that only after the `await` that it is in. So a quiet stream stops
 * sooner if a handler returns it than if it is behind `yield*`.
 */
export type Streamed<T> = AsyncIterable<T> | Generator<T>;

/** What `pipeline` and `for await` destroy a stream with. Unlike the method, it leaves an HTTP request its socket. */
const { destroy } = stream as unknown as { destroy(target: stream.Stream): void };

/** Not by `instanceof`, since packages such as readable-stream have classes of their own. This is how Node tells. */
function isNodeStream(value: object): value is stream.Readable {
  const { pipe, on } = value as stream.Readable;
  return typeof pipe === 'function' && typeof on === 'function';
}

/** Destroys it. A stream of objects would drop the loans that it has read ahead, and those that are being made for it. */
function abandon(source: stream.Readable): void {
  destroy(source);
  if (!source.readableObjectMode) return;
  const drop = (item: unknown): boolean => {
    loanIn(item)?.release();
    return false;
  };
  source.push = drop;
  for (let left = source.readableLength; left > 0; left--) drop(source.read());
}

function isWebStream(value: object): value is ReadableStream {
  return typeof (value as ReadableStream).getReader === 'function';
}

/** A web stream's own iterator would cancel it only after its next chunk. */
function readerOf<T>(source: ReadableStream<T>): AsyncIterator<T> {
  const reader = source.getReader();
  return {
    next: (): Promise<IteratorResult<T>> => reader.read() as Promise<IteratorResult<T>>,
    async return(): Promise<IteratorResult<T>> {
      const cancelled = reader.cancel();
      reader.releaseLock();
      return { value: await cancelled, done: true };
    },
  };
}

export function isStreamed(value: unknown): value is Streamed<unknown> {
  if (typeof value !== 'object' || value === null || value instanceof Buffer) return false;
  return Symbol.asyncIterator in value || (Symbol.iterator in value && types.isGeneratorObject(value));
}

/** Gives a loan up. One that is too large for the connection is released. */
export function takeWithin(loan: Loan, connection: Connection): Buffer {
  const bytes = loan.take();
  if (bytes.length > connection.terms.maxMessageSize) discard(bytes);
  connection.checkSize(bytes.length);
  return bytes;
}

function giveItem(sender: Sender, bytes: Buffer): Promise<void> | undefined {
  if (sender.giveNow(bytes, Part.Item, '')) return breathe();
  return new Promise((sent) => sender.give(bytes, Part.Item, '', true, sent)).then(breathe);
}

/** The application's items, which are pulled one at a time, and can be given up at any moment. */
export class ItemSource<T = unknown> {
  /** Whether making an item, here or for another call, may overwrite the last. A stream's chunks are its reader's. */
  readonly mayReuse: boolean;
  /** The async context in which it was given, and is closed. */
  readonly context: AsyncResource = currentContext();
  /** What was given, or else something that reads the iterator which has been taken from that. */
  readonly iterable: Streamed<T>;
  /** Whether items may have been taken, which no second attempt could send again. */
  touched = false;
  private iterator: AsyncIterator<T> | Iterator<T> | undefined = undefined;
  private closing: Promise<void> | undefined = undefined;
  private readonly synchronous: boolean;
  /** Where an item waits for room, if it may be overwritten. New memory for each would cost more than the copy. */
  private spare: WeakRef<Buffer> | undefined = undefined;
  /** Ends the latest wait for room. */
  private wake: (() => void) | undefined = undefined;

  constructor(given: Streamed<T>) {
    const buffers = isNodeStream(given) || isWebStream(given);
    this.synchronous = !(Symbol.asyncIterator in given);
    this.mayReuse = given instanceof BaseItems ? given.mayReuse : !buffers;
    this.iterable = given;
    // A stream that fails before its first read keeps the error for that read.
    if (isNodeStream(given)) given.on('error', ignore);
    if (buffers) return;
    // Some iterables, such as readline's, keep only the items that come once they have been asked for an iterator.
    const iterator = this.open() as AsyncIterator<T>;
    if ((iterator as unknown) !== given) this.iterable = { [Symbol.asyncIterator]: () => iterator };
  }

  get closed(): boolean {
    return this.closing !== undefined;
  }

  next(): Promise<IteratorResult<T>> | IteratorResult<T> {
    this.touched = true;
    return (this.iterator ?? this.open()).next();
  }

  /** Its items have ended, so there is nothing to close. */
  onDone(): void {
    this.closing ??= Promise.resolve();
  }

  /** Runs a generator's `finally`, without waiting for the item that is being made. Runs user code. */
  close(): Promise<void> {
    this.touched = true;
    this.wake?.();
    this.closing ??= this.context.runInAsyncScope(this.leave, this);
    return this.closing;
  }

  /** Sends items as the window allows, until they end or `close` is called. It rejects with what they throw. */
  pipe(connection: Connection, { sender }: Channel, sizes: SizeEstimate = new SizeEstimate()): Promise<void> {
    // With callbacks, since an `await` would add a fifth to the cost of a small item.
    return new Promise((resolve, reject) => {
      let ticket = -1;
      // A stream that has been destroyed says so to its reader.
      const onError = (error: unknown): void => {
        if (this.closing) resolve();
        else reject(error);
        letGo(ticket);
      };
      /** Returns true if the next item may be pulled at once. Otherwise it has arranged what follows. */
      const send = ({ value, done }: IteratorResult<T>): boolean => {
        if (done) this.onDone();
        const loan = done ? undefined : loanIn(value);
        if (this.closing) {
          loan?.release();
          return true;
        }
        if (loan) sizes.note(0);
        const pause = loan
          ? giveItem(sender, takeWithin(loan, connection))
          : this.sendItem(connection, sender, value, sizes);
        pause?.then(pull);
        return pause === undefined;
      };
      const onItem = (result: IteratorResult<T>): void => {
        try {
          const more = send(result);
          letGo(ticket);
          if (more) pull();
        } catch (error) {
          onError(error);
        }
      };
      const pull = (): void => {
        try {
          if (this.closing) {
            resolve();
          } else if (this.mayReuse && isHeld()) {
            void inTurn(pull);
          } else if (sender.rationed && !sender.reserve(sizes.bytes)) {
            void this.roomIn(sender).then(pull);
          } else if (this.synchronous) {
            let more = true;
            do more = send(this.next() as IteratorResult<T>);
            while (more && !this.closing && !sender.rationed);
            if (more) void (this.closing ? resolve() : RESOLVED.then(pull));
          } else {
            const next = this.next();
            if (this.mayReuse) ticket = hold();
            Promise.resolve(next).then(onItem, onError);
          }
        } catch (error) {
          onError(error);
        }
      };
      pull();
    });
  }

  /** While memory is tight, an item is not made until it can leave. */
  private roomIn(sender: Sender): Promise<void> {
    return new Promise((resolve) => {
      sender.onReady = this.wake = resolve;
    });
  }

  /** Returns what to await before the next. */
  private sendItem(connection: Connection, sender: Sender, item: T, sizes: SizeEstimate): Promise<void> | undefined {
    const bytes = toBytes(item, 'each item of a streaming call');
    sizes.note(bytes.length);
    connection.checkSize(bytes.length);
    return sender.sendNow(bytes, Part.Item, '') ? breathe() : this.sendLater(sender, bytes);
  }

  private async sendLater(sender: Sender, bytes: Uint8Array): Promise<void> {
    await new Promise((sent) => {
      const send = sender.send(bytes, Part.Item, '', Memory.Keep, sent);
      if (this.mayReuse && send.node && send.data === bytes) send.data = this.keep(bytes, send.offset);
    });
    await breathe();
  }

  /** Returns a copy of `bytes` that is right from `offset` on, and lasts until the next. */
  private keep(bytes: Uint8Array, offset: number): Buffer {
    let spare = this.spare?.deref();
    if (!spare || spare.length < bytes.length) {
      spare = Buffer.allocUnsafeSlow(bytes.length);
      this.spare = new WeakRef(spare);
    }
    copy(spare, offset, bytes.subarray(offset));
    return spare.subarray(0, bytes.length);
  }

  private open(): AsyncIterator<T> | Iterator<T> {
    const { iterable } = this;
    if (isWebStream(iterable)) this.iterator = readerOf<T>(iterable);
    else this.iterator = Symbol.asyncIterator in iterable ? iterable[Symbol.asyncIterator]() : iterable;
    return this.iterator;
  }

  private async leave(): Promise<void> {
    // A stream's iterator would leave only after its next chunk.
    if (isNodeStream(this.iterable)) abandon(this.iterable);
    else await (this.iterator ?? this.open()).return?.();
  }
}
