import { isPlainBytes } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import { Gather, type Payload } from '../base/gather.js';
import { Channel } from '../channel/channel.js';
import type { Connection, Observer } from '../channel/connection.js';
import { Kind } from '../channel/kinds.js';
import { ignore, Memory, memoryFor, type Sender } from '../channel/sender.js';
import type { Fill } from '../link/transport.js';
import { wait } from '../loop/deadline.js';
import { done } from '../loop/pump.js';
import { Waiters } from '../loop/waiters.js';
import { Loan, loanIn } from '../memory/loan.js';
import { INLINE_BYTES } from '../protocol/frames.js';
import { Filler } from './filler.js';

/** Whatever a user can send, once it has been checked. */
export type Sendable = Payload | Loan;

/** For a message that cannot leave at once. Resolves when `data` may be reused, and `hold`s the process meanwhile. */
export function sendLater(
  sender: Sender,
  hold: (change: number) => void,
  data: Payload,
  tag: number,
  signal: AbortSignal | undefined,
): Promise<void> {
  return wait({ hold, signals: signal && [signal] }, (settle) => {
    const send = sender.send(data, tag, '', memoryFor(data, signal !== undefined), settle);
    return () => sender.withdraw(send);
  }).then(done);
}

/** The ways to send a message to a peer. But for `sendSmall`, their arguments have been checked. */
export class Outbox implements Observer {
  private readonly sender: Sender;
  private readonly drains = new Waiters<void>();
  /** 0 once the connection refuses messages. */
  private smallBytes: number;
  private readonly filler: Filler;

  constructor(private readonly connection: Connection) {
    const channel = new Channel(Kind.Messages);
    this.sender = connection.open(channel).sender;
    this.smallBytes = connection.refusal ? 0 : connection.terms.maxMessageSize;
    this.filler = new Filler(connection, this.sender, (data, tag) => this.sendCopy(data, tag));
    this.sender.onReady = (): void => this.drains.resolveAll();
    connection.observers.push(this);
  }

  /** The commonest case, before any check. Returns false, having done nothing, for all the rest. */
  sendSmall(data: unknown, tag: unknown): boolean {
    if (!isPlainBytes(data) || typeof tag !== 'number' || tag >>> 0 !== tag || loanIn(data)) return false;
    const size = data.length;
    return size <= this.smallBytes && this.sender.sendNow(data, tag, '', size);
  }

  send(data: Sendable, tag: number, signal: AbortSignal | undefined): Promise<void> {
    if (data instanceof Loan) return this.sendLoan(data, tag, signal);
    // The segment that has just come back is the one that is still in the cache.
    if (this.sender.peerBorrows && data.length > INLINE_BYTES && this.sender.ready) this.connection.scheduler.catchUp();
    this.admit(data);
    if (this.sendNow(data, tag)) return done();
    return sendLater(this.sender, this.connection.scheduler.hold, data, tag, signal);
  }

  trySend(data: Sendable, tag: number): boolean {
    if (data instanceof Loan) return this.trySendLoan(data, tag);
    this.connection.checkSize(data.length);
    if (this.connection.refusal) return false;
    return this.sendNow(data, tag) || (this.becomesReady() && this.reserve(data.length) && this.sendCopy(data, tag));
  }

  trySendInPlace(size: number, fill: Fill, tag: number): boolean {
    const { connection, sender } = this;
    connection.checkSize(size);
    if (connection.refusal || !(sender.ready || this.becomesReady())) return false;
    return this.reserve(size) && this.filler.send(size, fill, tag);
  }

  sendSync(data: Sendable, tag: number, timeout: number): void {
    if (data instanceof Loan) {
      this.sendLoanSync(data, tag, timeout);
      return;
    }
    this.admit(data);
    this.connection.transport.hurry();
    if (!this.sendNow(data, tag)) this.sendBlocking(data, tag, timeout);
  }

  drain(signal: AbortSignal | undefined): Promise<void> {
    if (this.connection.refusal) throw this.connection.refusal;
    if (this.sender.ready) return done();
    // This puts the sender in line, if it is the connection's window that is full.
    this.sender.advance();
    return this.drains.wait({ signals: [signal], hold: this.connection.scheduler.hold });
  }

  onRefusing(): void {
    this.smallBytes = 0;
    this.drains.rejectAll(this.connection.refusal);
  }

  private sendNow(data: Payload, tag: number): boolean {
    return data instanceof Gather ? this.gatherNow(data, tag) : this.sender.sendNow(data, tag, '');
  }

  private gatherNow(data: Gather, tag: number): boolean {
    return this.sender.ready && this.sender.fillNow(data.length, tag, (target) => data.copyTo(target)) === true;
  }

  private sendBlocking(data: Payload, tag: number, timeout: number): void {
    const { connection, sender } = this;
    let outcome: { error: unknown } | undefined;
    const send = sender.send(data, tag, '', memoryFor(data, timeout !== Infinity), (error) => (outcome = { error }));
    if (!connection.scheduler.block(() => outcome !== undefined, timeout)) {
      sender.withdraw(send);
      throw new RinglaneError('ERR_TIMEOUT', `sendSync waited ${timeout} ms for the peer to read; nothing was sent`);
    }
    if (outcome?.error) throw outcome.error;
  }

  private becomesReady(): boolean {
    const { connection, sender } = this;
    // Credit may be waiting in the ring, and a loop of trySend gives nothing else the chance to look.
    connection.scheduler.catchUp();
    if (connection.refusal) return false;
    if (!sender.ready) connection.multiplexer.output.stalls++;
    return sender.ready;
  }

  private reserve(size: number): boolean {
    return size <= INLINE_BYTES || this.sender.reserve(size);
  }

  /** Sends, or queues a copy. Returns false if the connection has begun to close, which a `fill` can bring about. */
  private sendCopy(data: Payload, tag: number): boolean {
    if (this.connection.refusal) return false;
    if (!this.sendNow(data, tag)) this.sender.send(data, tag, '', Memory.Copy, ignore);
    return true;
  }

  private sendLoan(loan: Loan, tag: number, signal: AbortSignal | undefined): Promise<void> {
    const { bytes } = loan;
    this.admit(bytes);
    if (this.giveNow(loan, bytes, tag)) return done();
    return sendLater(this.sender, this.connection.scheduler.hold, bytes, tag, signal).then(
      () => loan.onSent(true),
      (error: unknown) => {
        loan.onSent(false);
        throw error;
      },
    );
  }

  private trySendLoan(loan: Loan, tag: number): boolean {
    const { bytes } = loan;
    this.connection.checkSize(bytes.length);
    if (this.connection.refusal || !(this.sender.ready || this.becomesReady())) return false;
    if (!this.giveNow(loan, bytes, tag)) this.sender.give(bytes, tag, '', false, () => loan.onSent(true));
    return true;
  }

  /** Begins to send a loan. Returns true if that was all it took. */
  private giveNow(loan: Loan, bytes: Buffer, tag: number): boolean {
    loan.onSending();
    if (!this.sender.giveNow(bytes, tag, '')) return false;
    loan.onSent(true);
    return true;
  }

  private sendLoanSync(loan: Loan, tag: number, timeout: number): void {
    const { bytes } = loan;
    this.admit(bytes);
    this.connection.transport.hurry();
    if (this.giveNow(loan, bytes, tag)) return;
    let sent = false;
    try {
      this.sendBlocking(bytes, tag, timeout);
      sent = true;
    } finally {
      loan.onSent(sent);
    }
  }

  private admit(data: { readonly length: number }): void {
    if (this.connection.refusal) throw this.connection.refusal;
    this.connection.checkSize(data.length);
  }
}
