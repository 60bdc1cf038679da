import type { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import { Command } from '../ring/layout.js';
import { Channel, Violation } from '../transport/frames.js';
import type { Wire } from '../transport/link.js';
import type { Done, Sender } from './sender.js';

interface Flush {
  /** How many messages were ahead of it: on the Messages channel, and on all. */
  readonly messages: number;
  readonly total: number;
  readonly done: Done;
}

/** Knows what has reached the peer. Its engine acknowledges each flush, without its application. */
export class Flushes {
  private readonly pending = new List<Flush>();
  private acknowledged = 0;
  private confirmedMessages = 0;
  private confirmedTotal = 0;

  constructor(
    private readonly wire: Wire,
    private readonly senders: readonly Sender[],
  ) {}

  /** How many accepted messages are not known to have arrived. */
  get unconfirmed(): number {
    const { messages, dropped } = this.senders[Channel.Messages];
    return messages + dropped - this.confirmedMessages;
  }

  /** Whether anything, on any channel, is not known to have arrived. */
  get dirty(): boolean {
    return this.total() > this.confirmedTotal || this.senders.some((sender) => sender.queued > 0);
  }

  /** Goes behind everything that has been sent or queued. */
  flush(done: Done): void {
    let waiting = this.senders.length;
    let failure: unknown;
    for (const sender of this.senders) {
      sender.afterQueued((error) => {
        failure ??= error;
        if (--waiting > 0) return;
        if (failure) done(failure);
        else this.mark(false, done);
      });
    }
  }

  /** Goes behind everything that has been handed to the engine. */
  mark(goodbye: boolean, done: Done): void {
    this.pending.push({ messages: this.senders[Channel.Messages].messages, total: this.total(), done });
    this.wire.engine.command(Command.Flush, this.wire.id, { goodbye: Number(goodbye) });
    this.wire.engine.commit(1);
  }

  onAcknowledged(count: number): void {
    while (this.acknowledged !== count) {
      const flush = this.pending.shift();
      if (!flush) throw new Violation('acknowledged what was never sent');
      this.acknowledged = (this.acknowledged + 1) >>> 0;
      this.confirm(flush.messages);
      this.confirmedTotal = flush.total;
      flush.done();
    }
  }

  /** The peer has this many of our messages. */
  confirm(messages: number): void {
    if (messages > this.confirmedMessages) this.confirmedMessages = messages;
  }

  onEnded(error: RinglaneError, clean: boolean): void {
    for (const flush of this.pending.drain()) {
      flush.done(clean && flush.messages <= this.confirmedMessages ? undefined : error);
    }
  }

  private total(): number {
    return this.senders.reduce((sum, sender) => sum + sender.messages, 0);
  }
}
