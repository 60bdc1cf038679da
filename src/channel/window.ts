import { Violation } from '../protocol/frames.js';
import type { Account, Applicant } from './account.js';

/** The receiving side of a window. The sender may send while any of it is free, whatever the message's size. */
export class Window implements Applicant {
  /** The cost of what has arrived and has not been granted back, and how much of that is free to be. */
  private charged = 0;
  private freed = 0;
  /** What the account has for it. That follows `unread` in steps. */
  private counted = 0;
  /** How far it stays open whatever its peer's share is, and whether its sender has had to wait since that was set. */
  private lent = 0;
  private starved = false;
  private closed = false;

  constructor(
    /** The most that it opens to, and how far it is open now, which is less if memory is short. */
    public size: number,
    public limit: number,
    private readonly account: Account,
    private readonly grant: (credit: number, awaited: boolean) => void,
  ) {}

  /** The cost of the messages that have not been read. */
  get unread(): number {
    return this.charged - this.freed;
  }

  get full(): boolean {
    return this.unread >= this.limit;
  }

  /** `last` is the part of the cost that belongs to the last of several messages. */
  charge(cost: number, last: number = cost): void {
    if (this.charged + cost - last >= this.limit) throw new Violation('ignored its window');
    this.charged += cost;
    if (this.charged >= this.limit) this.settle(true);
  }

  /** Credit goes back in large steps, unless the sender is waiting for it. */
  free(cost: number): void {
    const awaited = this.charged >= this.limit;
    this.freed += cost;
    if (awaited || this.freed * 4 >= this.limit) this.settle(awaited);
    else if (this.unread * 2 < this.counted) this.count(this.unread);
  }

  widen(size: number): void {
    if (size <= this.size) return;
    this.size = size;
    this.settle(true);
  }

  /** Lets the sender pass it by this much. */
  stretch(bytes: number): void {
    this.size += bytes;
    this.limit += bytes;
  }

  onRoom(): void {
    this.settle(true);
  }

  /** Its channel is over, so what is left in it is the application's. */
  close(): void {
    this.count(0);
    this.closed = true;
    if (this.lent > 0) this.lent = this.account.budget.lendToWindow(this.lent, 0);
    this.account.withdraw(this);
  }

  private count(unread: number): void {
    this.account.addInbound(unread - this.counted);
    this.counted = unread;
  }

  /** For a reader that keeps up with a sender that must wait. Among many idle peers, a share would be too little for them. */
  private borrow(): void {
    const { budget } = this.account;
    this.starved = false;
    if (budget.share < this.size) this.lent = budget.lendToWindow(this.lent, Math.min(this.size, 2 * this.limit));
  }

  private settle(awaited: boolean): void {
    if (this.closed) return;
    const { unread, limit, freed, account } = this;
    this.count(unread);
    this.starved ||= awaited;
    if (this.starved && 2 * unread < limit) this.borrow();
    // Credit cannot be taken back, and only an arrival may make it full, since that is when a receiver begins to pull.
    const least = Math.max(limit - freed, Math.min(limit, unread + 1));
    const next = Math.max(least, Math.min(this.size, Math.max(this.lent, unread + account.headroom(unread))));
    if (next <= unread) {
      if (unread < this.size) account.applyToReceive(this);
      return;
    }
    this.charged = unread;
    this.freed = 0;
    this.limit = next;
    if (next + freed > limit) this.grant(next + freed - limit, awaited);
  }
}
