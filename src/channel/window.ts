import { Violation } from '../protocol/frames.js';

/** The receiving side of a window. The sender may send while any of it is free, whatever the message's size. */
export class Window {
  /** The cost of what has arrived and has not been granted back, and how much of that is free to be. */
  private charged = 0;
  private freed = 0;

  constructor(
    public size: number,
    private readonly grant: (credit: number, awaited: boolean) => void,
  ) {}

  /** The cost of the messages that have not been read. */
  get unread(): number {
    return this.charged - this.freed;
  }

  get full(): boolean {
    return this.unread >= this.size;
  }

  /** `last` is the part of the cost that belongs to the last of several messages. */
  charge(cost: number, last: number = cost): void {
    if (this.charged + cost - last >= this.size) throw new Violation('ignored its window');
    this.charged += cost;
    if (this.charged >= this.size) this.settle();
  }

  /** Credit goes back in large steps, unless the sender is waiting for it. */
  free(cost: number): void {
    this.freed += cost;
    if (this.freed * 4 >= this.size || this.charged >= this.size) this.settle();
  }

  widen(size: number): void {
    if (size <= this.size) return;
    this.grant(size - this.size, true);
    this.size = size;
    if (this.charged >= size) this.settle();
  }

  private settle(): void {
    if (this.full) return;
    const { freed } = this;
    const awaited = this.charged >= this.size;
    this.charged -= freed;
    this.freed = 0;
    this.grant(freed, awaited);
  }
}
