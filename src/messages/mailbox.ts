import { isShared } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import type { Node } from '../base/list.js';
import { Queues } from '../base/queues.js';
import type { Scheduler } from '../link/transport.js';
import { deadline } from '../loop/deadline.js';
import { doneWith } from '../loop/pump.js';
import type { PathCounts } from '../memory/paths.js';
import { Backlog } from './backlog.js';
import { ANY, keyOf, keysOf, senderOf, taggedKeys, tagOf } from './keys.js';
import type { MessageSource } from './message-source.js';
import { Probe, Receive, type Shape } from './receive.js';

/** Matches messages with receives, by sender and tag: the oldest of each goes first. It runs no user code. */
export class Mailbox {
  readonly backlog: Backlog;
  /** Pulled messages that have passed others which are still to come. Only a receive for their tag may have them. */
  readonly early = new Backlog(0);
  /** The senders whose window is full, and which must therefore be told what receives wait for. */
  readonly pullers = new Set<MessageSource>();
  waiting = 0;
  /** Why no further message can match a key, if none can. Call `review` when that changes. */
  obstacleTo: ((key: number) => RinglaneError | undefined) | undefined = undefined;
  private readonly receives = new Queues<Receive>();
  private posted = 0;
  private error: unknown;

  /** `paths` counts copies, if there is one sender. */
  constructor(
    window: number,
    private readonly scheduler: Pick<Scheduler, 'hold' | 'after' | 'catchUp'>,
    private readonly paths?: PathCounts,
  ) {
    this.backlog = new Backlog(2 * window + (1 << 20));
  }

  receive<T>(
    key: number,
    into: Buffer | undefined,
    signal: AbortSignal | undefined,
    timeout: number,
    shape: Shape<T>,
  ): Promise<T> {
    const message = into ? undefined : this.backlog.oldest(key);
    if (!message) return this.wait(Receive<T>, key, into, signal, timeout, shape);
    this.backlog.remove(message);
    return doneWith(shape(message.data, message.tag, message.from));
  }

  /** Waits as `receive` does, but the message stays. */
  probe<T>(key: number, signal: AbortSignal | undefined, timeout: number, shape: Shape<T>): Promise<T> {
    return this.wait(Probe<T>, key, undefined, signal, timeout, shape);
  }

  /** Settles a receive now if it can, and else returns true and keeps it waiting. */
  post(receive: Receive): boolean {
    const { key } = receive;
    const held = this.early.size > 0 && tagOf(key) !== ANY && !this.backlog.oldest(key) ? this.early : this.backlog;
    const message = held.oldest(key);
    if (message) {
      if (receive.take(message.data, message.tag, message.from, this.paths)) held.remove(message);
    } else if (this.error ?? this.obstacleTo?.(key)) {
      receive.reject(this.error ?? this.obstacleTo?.(key));
    } else {
      receive.order = this.posted++;
      receive.node = this.receives.push(receive.key, receive);
      this.waiting++;
      this.scheduler.hold(1);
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
      if (this.give(receive, data, from, tag)) return true;
    }
    return false;
  }

  /** The same for a message that is ahead of its turn. */
  offerEarly(data: Buffer, from: number, tag: number): boolean {
    const keys = taggedKeys(from, tag);
    for (let receive = this.oldestOf(keys); receive; receive = this.oldestOf(keys)) {
      if (this.give(receive, data, from, tag)) return true;
    }
    return false;
  }

  /** Rejects the waiting receives that can no longer get a message. */
  review(): void {
    for (const { key } of this.receives.firsts()) {
      const error = this.error ?? this.obstacleTo?.(key);
      for (let receive = this.receives.first(key); error && receive; receive = this.receives.first(key))
        this.cancel(receive, error);
    }
  }

  addPuller(puller: MessageSource): void {
    this.pullers.add(puller);
    for (const { key } of this.receives.firsts()) this.tellPullers(key, [puller]);
  }

  /** The receive of the next such message, if its memory can take the bytes directly. */
  directReceive(size: number, from: number, tag: number, mayMove: boolean): Receive | undefined {
    const receive = this.match(from, tag);
    // One that takes any sender might be settled by another while the bytes arrive.
    const exclusive = from === ANY || (receive !== undefined && receive.key >= keyOf(0, ANY));
    if (!exclusive || !receive?.into || size > receive.capacity) return undefined;
    return isShared(receive.into) || (mayMove && receive.into.length === receive.capacity) ? receive : undefined;
  }

  /** Rejects the waiting receives, and later ones that find no message. */
  close(error: unknown): void {
    this.error ??= error;
    this.review();
  }

  private wait<T>(
    Kind: typeof Receive<T>,
    key: number,
    into: Buffer | undefined,
    signal: AbortSignal | undefined,
    timeout: number,
    shape: Shape<T>,
  ): Promise<T> {
    let waits = false;
    const promise = new Promise<T>((resolve, reject) => {
      const receive = new Kind(key, into, shape, resolve, reject) as Receive;
      waits = this.post(receive);
      if (waits && (signal || timeout < Infinity)) this.watch(receive, signal, timeout);
    });
    return waits ? promise : promise.then(doneWith);
  }

  private watch(receive: Receive, signal: AbortSignal | undefined, timeout: number): void {
    const late = (): RinglaneError => {
      const from = senderOf(receive.key);
      const problem = `no message came${from === ANY ? '' : ` from rank ${from}`} within ${timeout} ms`;
      return new RinglaneError('ERR_TIMEOUT', problem, from === ANY ? {} : { ranks: [from] });
    };
    const limits = { signals: signal && [signal], timeout, late, clock: this.scheduler };
    receive.endDeadline = deadline(limits, (reason) => this.cancel(receive, reason));
  }

  private give(receive: Receive, data: Buffer, from: number, tag: number): boolean {
    this.remove(receive);
    return receive.take(data, tag, from, this.paths);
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
    receive.endDeadline?.();
    this.waiting--;
    this.scheduler.hold(-1);
    if (this.pullers.size > 0) this.tellPullers(receive.key, this.pullers);
  }

  private tellPullers(key: number, pullers: Iterable<MessageSource>): void {
    const tag = tagOf(key);
    if (tag === ANY) return;
    for (const puller of pullers) puller.pull(tag, this.oldestOf(taggedKeys(puller.from, tag)) !== undefined);
  }
}
