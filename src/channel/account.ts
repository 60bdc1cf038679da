import type { Budget } from './budget.js';

/** The most that is written before it is counted. A ping follows each half of that. */
const LARGEST_PORTION = 4 << 20;

/** What waits for room in the budget. It must not run user code. */
export interface Applicant {
  /** With a `pass` it may go ahead once. Without, it asks again. */
  onRoom(pass: boolean): void;
}

/** What one peer holds of its runtime's budget. Bytes that are written count until the peer has answered a ping behind them. */
export class Account {
  /** What may be on its way in place of its share, for a moment after the peer has shown that it reads. */
  allowance = 0;
  private outbound = 0;
  private inbound = 0;
  /** The part of `outbound` that has been written, and the part of that since the latest ping. */
  private written = 0;
  private unpinged = 0;
  private asking = false;
  private closed = false;
  private retryPortion: (() => void) | undefined = undefined;
  /** Those that would send, with how much, and the windows that would open. */
  private readonly senders = new Map<Applicant, number>();
  private readonly windows = new Set<Applicant>();

  constructor(
    readonly budget: Budget,
    private readonly ping: (onPong: () => void) => void,
  ) {
    budget.join();
  }

  get held(): number {
    return this.closed ? 0 : this.outbound + this.inbound;
  }

  /** How much of small messages may be written before they are counted. */
  get portion(): number {
    return Math.floor(Math.min(this.mostOutbound / 4, LARGEST_PORTION));
  }

  /** The size of the next pass, if anything waits for one. */
  get wanted(): number | undefined {
    return this.senders.values().next().value;
  }

  /** For what is kept here for the peer. A negative number takes it back, and so does `onWritten` in time. */
  addOutbound(bytes: number): void {
    this.outbound += bytes;
    if (!this.closed) this.budget.change(bytes);
  }

  addInbound(bytes: number): void {
    this.inbound += bytes;
    if (!this.closed) this.budget.change(bytes);
  }

  /** So much of `outbound` is with the transport. */
  onWritten(bytes: number): void {
    this.written += bytes;
    this.unpinged += bytes;
    if (2 * this.unpinged >= this.portion) this.confirm(false);
  }

  /** Whether the peer may be sent this much without a pass. */
  admits(bytes: number): boolean {
    return !this.budget.tight || this.outbound + bytes <= this.mostOutbound;
  }

  /**
   * Whether another portion may be written. If not, `retry` is called when it may. What is kept here does not count, since
   * it leaves only by being written.
   */
  admitsPortion(retry: () => void): boolean {
    const { budget } = this;
    if (!budget.tight || this.closed || this.written + this.portion <= this.mostOutbound) return true;
    this.retryPortion = retry;
    budget.waiting.add(this);
    this.confirm(true);
    return false;
  }

  /** How much credit a window may give, while this much of it is unread. */
  headroom(unread: number): number {
    const { tight, share } = this.budget;
    return tight && unread > 0 ? Math.max(0, share - this.inbound) : share;
  }

  applyToSend(applicant: Applicant, bytes: number): void {
    if (this.closed) return;
    this.senders.set(applicant, bytes);
    this.budget.waiting.add(this);
    this.confirm(true);
  }

  applyToReceive(applicant: Applicant): void {
    if (this.closed) return;
    this.windows.add(applicant);
    this.budget.waiting.add(this);
  }

  withdraw(applicant: Applicant): void {
    this.senders.delete(applicant);
    this.windows.delete(applicant);
  }

  /** Lets the sender that has waited longest go ahead. The next needs another pong. */
  pass(): void {
    const [first] = this.senders.keys();
    this.senders.delete(first);
    first?.onRoom(true);
    this.ask();
  }

  /** Asks the peer to show that it reads, if anything waits for that. */
  ask(): void {
    if (this.senders.size > 0) this.confirm(true);
  }

  wakeSenders(): void {
    this.wake([...this.senders.keys()]);
  }

  onCalm(): void {
    this.wake([...this.senders.keys(), ...this.windows]);
    this.wakeOutput();
  }

  close(): void {
    const { held } = this;
    this.closed = true;
    this.senders.clear();
    this.budget.leave(this);
    this.budget.change(-held);
  }

  private get mostOutbound(): number {
    return this.allowance || this.budget.share;
  }

  private wakeOutput(): void {
    const { retryPortion } = this;
    this.retryPortion = undefined;
    retryPortion?.();
  }

  private wake(applicants: readonly Applicant[]): void {
    for (const applicant of applicants) {
      this.withdraw(applicant);
      applicant.onRoom(false);
    }
  }

  /** Only one ping at a time is for the sake of those who `ask`. */
  private confirm(ask: boolean): void {
    if (ask && this.asking) return;
    const { unpinged } = this;
    this.unpinged = 0;
    this.asking ||= ask;
    this.ping(() => {
      if (ask) this.asking = false;
      this.written -= unpinged;
      this.addOutbound(-unpinged);
      if (this.closed) return;
      this.budget.onRead(this);
      this.wakeOutput();
    });
  }
}
