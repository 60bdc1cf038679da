import { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import { Scope } from '../base/scope.js';
import type { Channel } from '../channel/channel.js';
import type { Connection, Observer } from '../channel/connection.js';
import { Kind, MESSAGE_OVERHEAD } from '../channel/kinds.js';
import type { Run } from '../link/run.js';
import { outOfBreath } from '../loop/pump.js';
import type { Task } from '../loop/tasks.js';
import { isThenable } from '../loop/turnstile.js';
import { Claim, owned } from '../memory/claim.js';
import { BorrowedMessage } from '../memory/loan.js';
import type { Origin } from '../memory/origin.js';
import { SLAB_BYTES, slab } from '../memory/slab.js';
import { Violation } from '../protocol/frames.js';
import type { Unread } from './backlog.js';
import { type Arrival, Batch } from './batch.js';
import { Blockage } from './blockage.js';
import { afterSettled, callHandler, deliver, type MessageHandler, type RegisteredHandler } from './handler.js';
import { ANY, keyOf } from './keys.js';
import { Mailbox } from './mailbox.js';
import { MessageSource } from './message-source.js';
import type { Shape } from './receive.js';

const MESSAGES_PER_CLOCK_CHECK = 64;

/** Gives each of a peer's messages to one reader: a receive, else its tag's handler, else the untagged handler. */
export class Inbox extends MessageSource implements Observer, Task {
  private readonly blockage = new Blockage(this);
  private readonly handlers = new Map<number, RegisteredHandler>();
  private untagged: RegisteredHandler | undefined = undefined;
  /** The same, while there is no other. */
  private sole: RegisteredHandler | undefined = undefined;
  /** Whether a handler borrows now, and whether anything ever has. */
  borrows = false;
  private borrowers = 0;
  private everBorrowed = false;
  /** Whether the transport has lent anything since it last had it all back. */
  private owing = false;
  /** How many handlers have the transport's memory, and a promise that has not settled. */
  private unsettled = 0;
  /** It is all younger than the backlog. While nobody but `takeUnrouted` wants it, it may stay here. */
  private readonly batch = new Batch();
  private readonly mostSlabs: number;
  /** The oldest message in the backlog that a handler may want. */
  private cursor: Unread | undefined;
  /** The tags whose handlers may have an early message to take, or may have to pull. */
  private readonly unpulled = new List<number>();
  private deferred = false;
  private blocking = false;

  constructor(readonly connection: Connection) {
    super(new Mailbox(connection.terms.window, connection.scheduler, connection.multiplexer.output.paths), ANY);
    this.mostSlabs = connection.terms.window / SLAB_BYTES + 8;
    connection.serve(Kind.Messages, (channel) => this.attach(channel));
    connection.observers.push(this);
  }

  /** What the messages that have not been read cost. Each costs something. */
  get unreadCost(): number {
    return this.mailbox.backlog.size > 0 || this.batch.first ? (this.receiver?.window.unread ?? 0) + 1 : 0;
  }

  get receiving(): boolean {
    return this.blocking || this.mailbox.waiting > 0;
  }

  /** Blocks until a receive that takes any tag would not have to wait. Returns false if the time ran out. */
  awaitNews(timeout: number): boolean {
    this.blocking = true;
    const came = this.connection.scheduler.block(this.hasNews, timeout);
    this.blocking = false;
    return came;
  }

  private readonly hasNews = (): boolean =>
    this.batch.first !== undefined || this.mailbox.backlog.size > 0 || this.connection.ended;

  override attach(channel: Channel): void {
    super.attach(channel);
    if (this.everBorrowed) this.announceBorrowing();
  }

  /** The shape for a receive that borrows. */
  borrowing(origin: Origin): Shape<BorrowedMessage> {
    this.announceBorrowing();
    return (data, tag) => new BorrowedMessage(data, tag, origin);
  }

  subscribe(tag: number, handler: MessageHandler, borrow: boolean): () => void {
    if (this.handlers.has(tag)) {
      const which = tag === ANY ? 'untagged messages' : `tag ${tag}`;
      throw new RinglaneError(
        'ERR_INVALID_ARGUMENT',
        `this peer already has a handler for ${which}; remove that first`,
      );
    }
    this.setHandler(tag, { handler, scope: new Scope(), borrow });
    if (borrow) this.announceBorrowing();
    this.lookAt(tag);
    this.onKept();
    let active = true;
    return (): void => {
      if (active) this.setHandler(tag, undefined);
      active = false;
    };
  }

  /** Whether the batch has something for `takeUnrouted`, or will have when the next message comes. */
  get unclaimed(): boolean {
    return this.handlers.size === 0 && this.mailbox.waiting === 0 && this.mailbox.backlog.size === 0;
  }

  /** Takes the oldest message, if it has not been routed and nobody else can want it. This skips the backlog. */
  takeUnrouted<T>(shape: Shape<T>): T | undefined {
    const { first } = this.batch;
    if (!first || !this.unclaimed) return undefined;
    const { tag } = first;
    const data = this.takeToKeep(first);
    this.markRead(data);
    return shape(data, tag, ANY);
  }

  /** Call before posting a receive. */
  beforeReceive(): void {
    if (this.batch.first && !this.deferred) this.settle();
  }

  /** Call when a receive has begun to wait. */
  checkBlockage(): void {
    if (this.full) this.blockage.watch();
  }

  override onMessage(data: Buffer, tag: number, head: string): void {
    if (head !== '') throw new Violation('sent a message with a head');
    this.batch.addOne(data, tag);
    // Now, because the bytes are in the reader's memory, and it could be aborted before the task runs.
    if (this.direct) this.settle();
    else this.onArrival();
    this.direct = undefined;
  }

  onMessages(run: Run): void {
    this.owing ||= run.lent;
    this.batch.add(run);
    this.onArrival();
  }

  /** Routes what has arrived without calling handlers. Their messages wait in the backlog. */
  override settle(): void {
    while (this.batch.first) this.routeToKeep(this.batch.first);
  }

  run(): void {
    const { batch } = this;
    this.deferred = false;
    for (let count = 1; this.cursor || batch.first; count++) {
      if (count % MESSAGES_PER_CLOCK_CHECK === 0 && !this.connection.ended && outOfBreath()) {
        this.defer();
        break;
      }
      // With an untagged handler nothing may stay, and that is the quicker test.
      if (this.cursor) this.sweep(this.cursor);
      else if (this.untagged === undefined && this.mayStay) break;
      else if (this.takesAll(batch.first as Arrival)) count += this.deliverRun(batch.first as Run, count) - 1;
      else this.route(batch.first as Arrival);
    }
    if (this.owing) this.giveBack();
    if (!this.deferred) this.pullForHandlers();
  }

  override pull(tag: number, wanted: boolean): void {
    super.pull(tag, wanted);
    // No receive wants the tag any more, but its handler may.
    if (!wanted) this.lookAt(tag);
  }

  onEnded(error: RinglaneError): void {
    this.settle();
    this.mailbox.close(error);
    // Loans that the peer has sent back belong to pools that live on, and these messages may never be read.
    const { imports } = this.connection.multiplexer.loans;
    for (const message of this.mailbox.backlog)
      if (message.data instanceof Claim && !imports.lent(message.data)) message.data = owned(message.data);
    this.connection.scheduler.hold(-this.handlers.size);
  }

  protected override onKept(): void {
    if (this.handlers.size === 0) return;
    this.cursor = this.mailbox.backlog.oldest(0);
    if (!this.deferred) this.defer();
  }

  protected override onPulling(): void {
    for (const tag of this.handlers.keys()) this.lookAt(tag);
  }

  private announceBorrowing(): void {
    this.everBorrowed = true;
    this.receiver?.announceBorrowing();
  }

  private lookAt(tag: number): void {
    if (tag === ANY || !this.handlers.has(tag) || !(this.pulling || this.mailbox.early.size > 0)) return;
    this.unpulled.push(tag);
    if (!this.deferred) this.defer();
  }

  /** A tag's handler waits like a receive does. All that arrived in order has been routed. */
  private pullForHandlers(): void {
    const { early } = this.mailbox;
    while (this.unpulled.size > 0) {
      const tag = this.unpulled.shift() as number;
      const registered = this.handlers.get(tag);
      if (!registered) continue;
      const message = early.oldest(keyOf(ANY, tag));
      if (message) {
        early.remove(message);
        this.unpulled.push(tag);
        this.defer();
        deliver(registered, message.data, tag);
        return;
      }
      if (this.pulling) this.pull(tag, true);
    }
  }

  private get mayStay(): boolean {
    return this.unclaimed && this.batch.lent === 0 && this.batch.slabs <= this.mostSlabs;
  }

  private onArrival(): void {
    const { batch, mailbox } = this;
    // Settling a receive runs no user code, so with no handler to keep in order with, it needs no task.
    if (this.handlers.size === 0) while (mailbox.waiting > 0 && batch.first) this.route(batch.first);
    if (!this.deferred && (this.owing || (batch.first && !this.mayStay))) this.defer();
  }

  /** Whether it is a run, and one handler gets each of its messages as it lies. */
  private takesAll(first: Arrival): boolean {
    const { sole } = this;
    return (
      sole !== undefined && this.mailbox.waiting === 0 && first.memory !== undefined && (sole.borrow || !first.lent)
    );
  }

  /** Like `route`, until the clock is due or a handler changes who wants what. Returns how many it has delivered. */
  private deliverRun(run: Run, before: number): number {
    const { batch, mailbox } = this;
    const registered = this.sole as RegisteredHandler;
    const most = MESSAGES_PER_CLOCK_CHECK - (before % MESSAGES_PER_CLOCK_CHECK);
    let count = 0;
    do {
      const { tag } = run;
      const data = batch.take(run);
      this.markRead(data);
      const result = callHandler(registered, data, tag);
      if (result !== undefined && run.lent && isThenable(result)) this.lendUntil(result);
    } while (
      ++count < most &&
      batch.first === run &&
      this.sole === registered &&
      mailbox.waiting === 0 &&
      !this.cursor
    );
    return count;
  }

  private route(first: Arrival): void {
    const { tag } = first;
    const { mailbox } = this;
    const registered = this.handlerFor(tag);
    if (registered && (mailbox.waiting === 0 || !mailbox.wants(ANY, tag))) {
      const data = registered.borrow ? this.batch.take(first) : this.takeToKeep(first);
      this.markRead(data);
      // A run's message is never a Claim, and is spared the test.
      const result = first.memory === undefined ? deliver(registered, data, tag) : callHandler(registered, data, tag);
      if (result !== undefined && first.lent && registered.borrow && isThenable(result)) this.lendUntil(result);
    } else {
      this.routeToKeep(first);
    }
  }

  private routeToKeep(first: Arrival): void {
    const { tag } = first;
    const { mailbox } = this;
    const data = this.takeToKeep(first);
    if (mailbox.waiting > 0 && mailbox.offer(data, ANY, tag)) this.markRead(data);
    else this.keep(data, tag);
  }

  private sweep(message: Unread): void {
    const { backlog } = this.mailbox;
    if (message.removed) {
      this.cursor = backlog.oldest(0);
      return;
    }
    this.cursor = message.next;
    const registered = this.handlerFor(message.tag);
    if (!registered) return;
    backlog.remove(message);
    deliver(registered, message.data, message.tag);
  }

  private takeToKeep(first: Arrival): Buffer {
    const data = this.batch.take(first);
    return first.lent ? slab.clone(data) : data;
  }

  private lendUntil(result: PromiseLike<unknown>): void {
    this.unsettled++;
    afterSettled(result, () => {
      this.unsettled--;
      this.giveBack();
    });
  }

  /** While it cannot, the transport lends only so much more, and then copies. */
  private giveBack(): void {
    if (this.batch.lent > 0 || this.unsettled > 0) return;
    this.owing = false;
    this.connection.transport.giveBack?.();
  }

  private markRead(data: Buffer): void {
    this.free(data.length + MESSAGE_OVERHEAD);
  }

  private keep(data: Buffer, tag: number): void {
    this.store(data, tag, data.length + MESSAGE_OVERHEAD);
    if (this.mailbox.waiting > 0) this.checkBlockage();
    if (this.handlerFor(tag)) this.onKept();
  }

  private handlerFor(tag: number): RegisteredHandler | undefined {
    return this.sole ?? this.handlers.get(tag) ?? this.untagged;
  }

  private setHandler(tag: number, handler: RegisteredHandler | undefined): void {
    if (handler?.borrow || this.handlers.get(tag)?.borrow) this.borrowers += handler ? 1 : -1;
    this.borrows = this.borrowers > 0;
    if (handler) this.handlers.set(tag, handler);
    else this.handlers.delete(tag);
    if (tag === ANY) this.untagged = handler;
    this.sole = this.handlers.size === 1 ? this.untagged : undefined;
    if (!this.connection.ended) this.connection.scheduler.hold(handler ? 1 : -1);
  }

  private defer(): void {
    this.deferred = true;
    this.connection.scheduler.defer(this);
  }
}
