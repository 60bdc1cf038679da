import { watchAbort } from '../base/abort.js';
import { copy, isShared, resized, slice } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import type { Node } from '../base/list.js';
import { doneWith } from '../driver/pump.js';
import { Backlog, keysOf } from './backlog.js';
import { ANY, keyOf, Queues } from './queues.js';

/** Makes what a receive resolves to. */
export type Shape<T> = (data: Buffer, tag: number, from: number) => T;

/** A receive that waits for a message. */
export class Reader<T = unknown> {
  node: Node<Reader> | undefined = undefined;
  order = 0;
  unwatch: (() => void) | undefined = undefined;
  /** Set while a large message is going straight into `into`. It moves that message elsewhere. */
  evacuate: (() => void) | undefined = undefined;
  readonly capacity: number;

  constructor(
    readonly key: number,
    readonly into: Buffer | undefined,
    private readonly shape: Shape<T>,
    private readonly resolve: (value: T) => void,
    readonly reject: (error: unknown) => void,
  ) {
    this.capacity = into?.length ?? Infinity;
  }

  /** Settles the receive. Returns false if it failed, which leaves the message for another. */
  take(data: Buffer, tag: number, from: number): boolean {
    const { into } = this;
    if (into && into.length !== this.capacity) {
      this.reject(resized('into'));
      return false;
    }
    if (data.length > this.capacity) {
      const problem = `the message has ${data.length} bytes, but into holds ${this.capacity}; the message is still queued`;
      this.reject(new RinglaneError('ERR_MESSAGE_TOO_LARGE', problem));
      return false;
    }
    if (into && !this.evacuate && data.length > 0) copy(into, 0, data);
    this.resolve(this.shape(into?.length ? slice(into, 0, data.length) : data, tag, from));
    return true;
  }
}

/** Matches messages with receives, by sender and tag: the oldest of each goes first. It runs no user code. */
export class Mailbox {
  readonly backlog: Backlog;
  waiting = 0;
  private readonly readers = new Queues<Reader>();
  private posted = 0;
  private error: unknown;

  /** `hold` is told as the number of waiting receives changes. */
  constructor(
    window: number,
    private readonly hold: (change: number) => void,
  ) {
    this.backlog = new Backlog(2 * window + (1 << 20));
  }

  receive<T>(
    from: number,
    tag: number,
    into: Buffer | undefined,
    signal: AbortSignal | undefined,
    shape: Shape<T>,
  ): Promise<T> {
    const key = keyOf(from, tag);
    const message = into ? undefined : this.backlog.oldest(key);
    if (message) {
      this.backlog.remove(message);
      return doneWith(shape(message.data, message.tag, message.from));
    }
    let waits = false;
    const promise = new Promise<T>((resolve, reject) => {
      const reader = new Reader(key, into, shape, resolve, reject) as Reader;
      waits = this.post(reader);
      if (waits && signal) reader.unwatch = watchAbort(signal, (reason) => this.cancel(reader, reason));
    });
    return waits ? promise : promise.then(doneWith);
  }

  /** Settles a reader now if it can, and else returns true and keeps it waiting. */
  post(reader: Reader): boolean {
    const message = this.backlog.oldest(reader.key);
    if (message) {
      if (reader.take(message.data, message.tag, message.from)) this.backlog.remove(message);
    } else if (this.error) {
      reader.reject(this.error);
    } else {
      reader.order = this.posted++;
      reader.node = this.readers.push(reader.key, reader);
      this.waiting++;
      this.hold(1);
    }
    return reader.node !== undefined;
  }

  cancel(reader: Reader, error: unknown): void {
    if (!reader.node) return;
    this.remove(reader);
    reader.evacuate?.();
    reader.evacuate = undefined;
    reader.reject(error);
  }

  /** Gives a message to the oldest reader that takes it. Returns false if none does. */
  offer(data: Buffer, from: number, tag: number): boolean {
    for (let reader = this.match(from, tag); reader; reader = this.match(from, tag)) {
      this.remove(reader);
      if (reader.take(data, tag, from)) return true;
    }
    return false;
  }

  /** The reader of the next such message, if its memory can take the bytes directly. */
  directReader(size: number, from: number, tag: number): Reader | undefined {
    const reader = this.match(from, tag);
    // One that takes any sender might be settled by another while the bytes arrive.
    const exclusive = from === ANY || (reader !== undefined && reader.key >= keyOf(0, ANY));
    return exclusive && reader?.into && size <= reader.capacity && isShared(reader.into) ? reader : undefined;
  }

  /** Rejects the waiting receives, and later ones that find no message. */
  close(error: unknown): void {
    this.error ??= error;
    while (this.waiting > 0) for (const reader of this.readers.firsts()) this.cancel(reader, error);
  }

  private match(from: number, tag: number): Reader | undefined {
    if (this.waiting === this.readers.wildcard.size) return this.readers.wildcard.first;
    let oldest = this.readers.wildcard.first;
    for (const key of keysOf(from, tag)) {
      const reader = this.readers.first(key);
      if (reader && (!oldest || reader.order < oldest.order)) oldest = reader;
    }
    return oldest;
  }

  private remove(reader: Reader): void {
    this.readers.remove(reader.key, reader.node as Node<Reader>);
    reader.node = undefined;
    reader.unwatch?.();
    this.waiting--;
    this.hold(-1);
  }
}
