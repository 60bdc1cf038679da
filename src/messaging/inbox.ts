import { EMPTY } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import type { Link, Service } from '../connection/connection.js';
import type { Consumer, Receiver } from '../connection/receiver.js';
import { doneWith, outOfBreath } from '../driver/pump.js';
import type { Task } from '../driver/tasks.js';
import { Channel, MESSAGE_OVERHEAD } from '../transport/frames.js';
import type { Unread } from './backlog.js';
import { Blockage } from './blockage.js';
import { Mailbox, type Reader, type Shape } from './mailbox.js';
import { ANY } from './queues.js';

/** Takes one message. A throw is an uncaught exception. */
export type MessageHandler = (data: Buffer, tag: number) => void;

const MESSAGES_PER_CLOCK_CHECK = 64;

/** Gives each of a peer's messages to one reader: a receive, else its tag's handler, else the untagged handler. */
export class Inbox implements Consumer, Service, Task {
  readonly mailbox: Mailbox;
  private readonly receiver: Receiver;
  private readonly blockage: Blockage;
  private readonly handlers = new Map<number, MessageHandler>();
  private untagged: MessageHandler | undefined;
  /** What has arrived and has not been routed, from `routed` to `arrived`. It is all younger than the backlog. */
  private readonly fresh: Buffer[] = [];
  private readonly tags: number[] = [];
  private routed = 0;
  private arrived = 0;
  /** Those below this have already stayed for a turn. */
  private lingered = 0;
  /** The oldest message in the backlog that a handler may want. */
  private cursor: Unread | undefined;
  private direct: Reader | undefined;
  private deferred = false;

  constructor(
    private readonly link: Link,
    window: number,
  ) {
    this.receiver = link.receivers[Channel.Messages];
    this.receiver.consumer = this;
    this.mailbox = new Mailbox(window, link.engine.hold);
    this.blockage = new Blockage(link, this.mailbox);
    link.services.push(this);
  }

  get unread(): number {
    return this.mailbox.backlog.size + this.arrived - this.routed;
  }

  subscribe(tag: number, handler: MessageHandler): () => void {
    if (this.handlers.has(tag)) {
      const which = tag === ANY ? 'untagged messages' : `tag ${tag}`;
      throw new RinglaneError(
        'ERR_INVALID_ARGUMENT',
        `this peer already has a handler for ${which}; remove that first`,
      );
    }
    this.setHandler(tag, handler);
    this.rewind();
    let active = true;
    return (): void => {
      if (active) this.setHandler(tag, undefined);
      active = false;
    };
  }

  /** Takes the oldest message, if it has not been routed and nobody else can want it. This skips the backlog. */
  takeUnrouted<T>(shape: Shape<T>): Promise<T> | undefined {
    if (this.routed === this.arrived || !this.unclaimed) return undefined;
    const tag = this.tags[this.routed];
    const data = this.takeFresh();
    this.markRead(data);
    return doneWith(shape(data, tag, ANY));
  }

  /** Call when a receive has begun to wait. */
  checkBlockage(): void {
    if (this.receiver.window.full) this.blockage.watch();
  }

  receive(data: Buffer, tag: number): void {
    this.fresh[this.arrived] = data;
    this.tags[this.arrived++] = tag;
    if (this.direct) {
      // Now, because the bytes are in the reader's memory, and it could be aborted before the task runs.
      this.direct = undefined;
      this.routeQuietly();
    } else if (!this.deferred) {
      this.defer();
    }
  }

  place(size: number, tag: number): Uint8Array | undefined {
    if (this.mailbox.waiting === 0) return undefined;
    this.routeQuietly();
    this.direct = this.mailbox.directReader(size, ANY, tag);
    if (this.direct) this.direct.evacuate = (): void => this.receiver.evacuate();
    return this.direct?.into;
  }

  abandoned(): void {
    if (this.direct) this.direct.evacuate = undefined;
    this.direct = undefined;
  }

  /** Routes what has arrived without calling handlers. Their messages wait in the backlog. */
  routeQuietly(): void {
    let handled = false;
    while (this.routed < this.arrived) {
      const tag = this.tags[this.routed];
      const data = this.takeFresh();
      if (this.offer(data, tag)) continue;
      this.store(data, tag);
      handled ||= this.handlerFor(tag) !== undefined;
    }
    if (handled) this.rewind();
  }

  run(): void {
    this.deferred = false;
    for (let count = 1; this.cursor || this.routed < this.arrived; count++) {
      if (count % MESSAGES_PER_CLOCK_CHECK === 0 && !this.link.ended && outOfBreath()) {
        this.defer();
        break;
      }
      if (this.cursor) {
        this.sweep(this.cursor);
      } else if (this.unclaimed && this.routed >= this.lingered) {
        // A loop that reads one message at a time will have come back for these by the next turn.
        this.lingered = this.arrived;
        this.defer();
        break;
      } else {
        this.route(this.tags[this.routed], this.takeFresh());
      }
    }
    if (this.routed * 2 > this.arrived) this.shiftFresh();
  }

  onEnded(error: RinglaneError): void {
    this.routeQuietly();
    this.mailbox.close(error);
    this.link.engine.hold(-this.handlers.size);
  }

  private get unclaimed(): boolean {
    return !this.untagged && this.handlers.size === 0 && this.mailbox.waiting === 0 && this.mailbox.backlog.size === 0;
  }

  private route(tag: number, data: Buffer): void {
    if (this.offer(data, tag)) return;
    const handler = this.handlerFor(tag);
    if (handler) {
      this.markRead(data);
      handler(data, tag);
    } else {
      this.store(data, tag);
    }
  }

  private sweep(message: Unread): void {
    const { backlog } = this.mailbox;
    if (message.removed) {
      this.cursor = backlog.oldest(0);
      return;
    }
    this.cursor = message.next;
    const handler = this.handlerFor(message.tag);
    if (!handler) return;
    backlog.remove(message);
    handler(message.data, message.tag);
  }

  private offer(data: Buffer, tag: number): boolean {
    const taken = this.mailbox.waiting > 0 && this.mailbox.offer(data, ANY, tag);
    if (taken) this.markRead(data);
    return taken;
  }

  private markRead(data: Buffer): void {
    this.receiver.window.free(data.length + MESSAGE_OVERHEAD);
  }

  private store(data: Buffer, tag: number): void {
    this.mailbox.backlog.add(data, ANY, tag, this.receiver.window, data.length + MESSAGE_OVERHEAD);
    if (this.mailbox.waiting > 0) this.checkBlockage();
  }

  private handlerFor(tag: number): MessageHandler | undefined {
    return this.untagged && this.handlers.size === 1 ? this.untagged : (this.handlers.get(tag) ?? this.untagged);
  }

  private setHandler(tag: number, handler: MessageHandler | undefined): void {
    if (handler) this.handlers.set(tag, handler);
    else this.handlers.delete(tag);
    if (tag === ANY) this.untagged = handler;
    if (!this.link.ended) this.link.engine.hold(handler ? 1 : -1);
  }

  private rewind(): void {
    this.cursor = this.mailbox.backlog.oldest(0);
    if (this.cursor && !this.deferred) this.defer();
  }

  private takeFresh(): Buffer {
    const data = this.fresh[this.routed];
    this.fresh[this.routed] = EMPTY;
    if (++this.routed === this.arrived) this.routed = this.arrived = this.lingered = 0;
    return data;
  }

  /** For a handler that never quite catches up. */
  private shiftFresh(): void {
    this.fresh.splice(0, this.routed);
    this.tags.splice(0, this.routed);
    this.arrived -= this.routed;
    this.lingered -= this.routed;
    this.routed = 0;
  }

  private defer(): void {
    this.deferred = true;
    this.link.engine.defer(this);
  }
}
