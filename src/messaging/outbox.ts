import { RinglaneError } from '../base/errors.js';
import { Waiters } from '../base/waiters.js';
import type { Link, Service } from '../connection/connection.js';
import { sendQueued } from '../connection/send.js';
import { canLend, type Sender } from '../connection/sender.js';
import { done } from '../driver/pump.js';
import { Channel } from '../transport/frames.js';

/** The ways to send a message to a peer. Arguments have been checked. */
export class Outbox implements Service {
  private readonly sender: Sender;
  private readonly drains: Waiters<void>;

  constructor(private readonly link: Link) {
    this.sender = link.senders[Channel.Messages];
    this.drains = new Waiters(link.engine.hold);
    const { onIdle } = this.sender;
    this.sender.onIdle = (): void => {
      onIdle();
      if (this.sender.ready) this.drains.resolveAll();
    };
    link.services.push(this);
  }

  send(data: Uint8Array, tag: number, signal: AbortSignal | undefined): Promise<void> {
    this.admit(data);
    if (this.sender.sendNow(data, tag, '')) return done();
    return sendQueued(this.link, this.sender, data, tag, '', signal).then(done);
  }

  trySend(data: Uint8Array, tag: number): boolean {
    this.link.checkSize(data.length);
    return !this.link.refusal && (this.sender.sendNow(data, tag, '') || this.tryAgain(data, tag));
  }

  sendSync(data: Uint8Array, tag: number, timeout: number): void {
    const { link, sender } = this;
    this.admit(data);
    link.engine.handoff.hurry();
    if (sender.sendNow(data, tag, '')) return;
    let outcome: { error: unknown } | undefined;
    const lend = timeout === Infinity && canLend(data);
    const ticket = sender.send({ data, tag, head: '', lend, done: (error) => (outcome = { error }) });
    if (!link.engine.block(() => outcome !== undefined, timeout)) {
      sender.withdraw(ticket);
      throw new RinglaneError('ERR_TIMEOUT', `sendSync waited ${timeout} ms for the peer to read; nothing was sent`);
    }
    if (outcome?.error) throw outcome.error;
  }

  drain(signal: AbortSignal | undefined): Promise<void> {
    if (this.link.refusal) throw this.link.refusal;
    return this.sender.ready ? done() : this.drains.wait(signal);
  }

  onRefusing(): void {
    this.drains.rejectAll(this.link.refusal);
  }

  private tryAgain(data: Uint8Array, tag: number): boolean {
    const { link, sender } = this;
    // Credit may be waiting in the ring, and a loop of trySend gives nothing else the chance to look.
    link.engine.catchUp();
    if (link.refusal || !sender.ready) {
      sender.stalls++;
      return false;
    }
    if (!sender.sendNow(data, tag, '')) sender.sendCopy(data, tag);
    return true;
  }

  private admit(data: Uint8Array): void {
    if (this.link.refusal) throw this.link.refusal;
    this.link.checkSize(data.length);
  }
}
