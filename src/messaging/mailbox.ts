import { watchAbort } from '../base/abort.js';
import { copy, isShared, resized, slice } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import type { Node } from '../base/list.js';
import { Queues } from '../base/queues.js';
import { doneWith } from '../driver/pump.js';
import type { PathCounts } from '../memory/paths.js';
import { Claim, Fate } from '../memory/segment.js';
import { INLINE_BYTES } from '../transport/frames.js';
import { Backlog } from './backlog.js';
import { ANY, keyOf, keysOf, taggedKeys, tagOf } from './keys.js';

/** Makes what a receive resolves to. */
export type Shape<T> = (data: Buffer, tag: number, from: number) => T;

/** A receive that waits for a message. */
export class Receive<T = unknown> {
  node: Node<Receive> | undefined = undefined;
  order = 0;
  unwatch: (() => void) | undefined = undefined;
  /** Set while a large message is going straight into `into`. It moves that message elsewhere, and calls `done`. */
  evacuate: ((done: () => void) => void) | undefined = undefined;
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
  take(data: Buffer, tag: number, from: number, paths: PathCounts | undefined): boolean {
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
    if (into && !this.evacuate && data.length > 0) {
      copy(into, 0, data);
      if (paths && data.length > INLINE_BYTES) paths.copied += data.length;
    }
    if (into?.length && data instanceof Claim) data.end(Fate.Reuse);
    this.resolve(this.shape(into?.length ? slice(into, 0, data.length) : data, tag, from));
    return true;
  }
}

/** A sender whose window is full, and which must therefore be told what receives wait for. */
export interface Puller {
  readonly from: number;
  pull(tag: number, wanted: boolean): void;
}

/** Matches messages with receives, by sender and tag: the oldest of each goes first. It runs no user code. */
export class Mailbox {
  readonly backlog: Backlog;
  /** Pulled messages that have passed others which are still to come. Only a receive for their tag may have them. */
  readonly early = new Backlog(0);
  readonly pullers = new Set<Puller>();
  waiting = 0;
  private readonly receives = new Queues<Receive>();
  private posted = 0;
  private error: unknown;

  /** `hold` is told as the number of waiting receives changes. `paths` counts copies, if there is one sender. */
  constructor(
    window: number,
    private readonly hold: (change: number) => void,
    private readonly paths?: PathCounts,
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
      const receive = new Receive(key, into, shape, resolve, reject) as Receive;
      waits = this.post(receive);
      if (waits && signal) receive.unwatch = watchAbort(signal, (reason) => this.cancel(receive, reason));
    });
    return waits ? promise : promise.then(doneWith);
  }

  /** Settles a receive now if it can, and else returns true and keeps it waiting. */
  post(receive: Receive): boolean {
    const { key } = receive;
    const held = this.early.size > 0 && tagOf(key) !== ANY && !this.backlog.oldest(key) ? this.early : this.backlog;
    const message = held.oldest(key);
    if (message) {
      if (receive.take(message.data, message.tag, message.from, this.paths)) held.remove(message);
    } else if (this.error) {
      receive.reject(this.error);
    } else {
      receive.order = this.posted++;
      receive.node = this.receives.push(receive.key, receive);
      this.waiting++;
      this.hold(1);
      if (this.pullers.size > 0) this.tellPullers(key, this.pullers);
    }
    return receive.node !== undefined;
  }

  cancel(receive: Receive, error: unknown): void {
    if (!receive.node) return;
    this.remove(receive);
    const { evacuate } = receive;
    receive.evacuate = undefined;
    if (evacuate) evacuate(() => receive.reject(error));
    else receive.reject(error);
  }

  wants(from: number, tag: number): boolean {
    return this.match(from, tag) !== undefined;
  }

  /** Gives a message to the oldest receive that takes it. Returns false if none does. */
  offer(data: Buffer, from: number, tag: number): boolean {
    for (let receive = this.match(from, tag); receive; receive = this.match(from, tag)) {
      this.remove(receive);
      if (receive.take(data, tag, from, this.paths)) return true;
    }
    return false;
  }

  /** The same for a message that is ahead of its turn. */
  offerEarly(data: Buffer, from: number, tag: number): boolean {
    const keys = taggedKeys(from, tag);
    for (let receive = this.oldestOf(keys); receive; receive = this.oldestOf(keys)) {
      this.remove(receive);
      if (receive.take(data, tag, from, this.paths)) return true;
    }
    return false;
  }

  addPuller(puller: Puller): void {
    this.pullers.add(puller);
    for (const { key } of this.receives.firsts()) this.tellPullers(key, [puller]);
  }

  /** The receive of the next such message, if its memory can take the bytes directly. */
  directReceive(size: number, from: number, tag: number): Receive | undefined {
    const receive = this.match(from, tag);
    // One that takes any sender might be settled by another while the bytes arrive.
    const exclusive = from === ANY || (receive !== undefined && receive.key >= keyOf(0, ANY));
    return exclusive && receive?.into && size <= receive.capacity && isShared(receive.into) ? receive : undefined;
  }

  /** Rejects the waiting receives, and later ones that find no message. */
  close(error: unknown): void {
    this.error ??= error;
    while (this.waiting > 0) for (const receive of this.receives.firsts()) this.cancel(receive, error);
  }

  private match(from: number, tag: number): Receive | undefined {
    if (this.waiting === this.receives.zero.size) return this.receives.zero.first;
    return this.oldestOf(keysOf(from, tag), this.receives.zero.first);
  }

  private oldestOf(keys: number[], candidate?: Receive): Receive | undefined {
    let oldest = candidate;
    for (const key of keys) {
      const receive = this.receives.first(key);
      if (receive && (!oldest || receive.order < oldest.order)) oldest = receive;
    }
    return oldest;
  }

  private remove(receive: Receive): void {
    this.receives.remove(receive.key, receive.node as Node<Receive>);
    receive.node = undefined;
    receive.unwatch?.();
    this.waiting--;
    this.hold(-1);
    if (this.pullers.size > 0) this.tellPullers(receive.key, this.pullers);
  }

  private tellPullers(key: number, pullers: Iterable<Puller>): void {
    const tag = tagOf(key);
    if (tag === ANY) return;
    for (const puller of pullers) puller.pull(tag, this.oldestOf(taggedKeys(puller.from, tag)) !== undefined);
  }
}
