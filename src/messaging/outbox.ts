import { RinglaneError } from '../base/errors.js';
import { operation } from '../base/operation.js';
import { Waiters } from '../base/waiters.js';
import { Channel } from '../connection/channel.js';
import type { Connection, Observer } from '../connection/connection.js';
import { Kind } from '../connection/kinds.js';
import { ignore, Memory, memoryFor, type Sender } from '../connection/sender.js';
import { done } from '../driver/pump.js';

/** For a message that cannot leave at once. Resolves when `data` may be reused, and `hold`s the process meanwhile. */
export function sendLater(
  sender: Sender,
  hold: (change: number) => void,
  data: Uint8Array,
  tag: number,
  signal: AbortSignal | undefined,
): Promise<void> {
  return operation(hold, signal, (settle) => {
    const send = sender.send(data, tag, '', memoryFor(data, signal !== undefined), settle);
    return () => sender.withdraw(send);
  }).then(done);
}

/** The ways to send a message to a peer. Arguments have been checked. */
export class Outbox implements Observer {
  private readonly sender: Sender;
  private readonly drains: Waiters<void>;

  constructor(private readonly connection: Connection) {
    this.sender = connection.open(new Channel(Kind.Messages)).sender;
    this.drains = new Waiters(connection.scheduler.hold);
    this.sender.onReady = (): void => this.drains.resolveAll();
    connection.observers.push(this);
  }

  send(data: Uint8Array, tag: number, signal: AbortSignal | undefined): Promise<void> {
    this.admit(data);
    if (this.sender.sendNow(data, tag, '')) return done();
    return sendLater(this.sender, this.connection.scheduler.hold, data, tag, signal);
  }

  trySend(data: Uint8Array, tag: number): boolean {
    this.connection.checkSize(data.length);
    return !this.connection.refusal && (this.sender.sendNow(data, tag, '') || this.tryAgain(data, tag));
  }

  sendSync(data: Uint8Array, tag: number, timeout: number): void {
    const { connection, sender } = this;
    this.admit(data);
    connection.transport.hurry();
    if (sender.sendNow(data, tag, '')) return;
    let outcome: { error: unknown } | undefined;
    const send = sender.send(data, tag, '', memoryFor(data, timeout !== Infinity), (error) => (outcome = { error }));
    if (!connection.scheduler.block(() => outcome !== undefined, timeout)) {
      sender.withdraw(send);
      throw new RinglaneError('ERR_TIMEOUT', `sendSync waited ${timeout} ms for the peer to read; nothing was sent`);
    }
    if (outcome?.error) throw outcome.error;
  }

  drain(signal: AbortSignal | undefined): Promise<void> {
    if (this.connection.refusal) throw this.connection.refusal;
    if (this.sender.ready) return done();
    // This puts the sender in line, if it is the connection's window that is full.
    this.sender.advance();
    return this.drains.wait(signal);
  }

  onRefusing(): void {
    this.drains.rejectAll(this.connection.refusal);
  }

  private tryAgain(data: Uint8Array, tag: number): boolean {
    const { connection, sender } = this;
    // Credit may be waiting in the ring, and a loop of trySend gives nothing else the chance to look.
    connection.scheduler.catchUp();
    if (connection.refusal) return false;
    if (!sender.ready) {
      connection.multiplexer.output.stalls++;
      return false;
    }
    if (!sender.sendNow(data, tag, '')) sender.send(data, tag, '', Memory.Copy, ignore);
    return true;
  }

  private admit(data: Uint8Array): void {
    if (this.connection.refusal) throw this.connection.refusal;
    this.connection.checkSize(data.length);
  }
}
