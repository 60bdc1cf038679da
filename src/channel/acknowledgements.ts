import { List } from '../base/list.js';
import { Violation } from '../protocol/frames.js';
import type { Channel } from './channel.js';
import type { Output } from './output.js';
import { type Done, ignore } from './sender.js';

/**
 * Answers "has all of it arrived?" for every channel of a connection. What a user has written is either unsent, or has
 * a serial, and the peer confirms serials in order.
 *
 * A serial is a message's number on its connection. `flush`, `close` and the exit of a thread all ask here.
 */
export class Acknowledgements {
  /** The channels that have data which is not yet with the transport. */
  readonly unsent = new Set<Channel>();
  /** Whether something that a close must answer for is not known to have arrived. It is final once the end has come. */
  lost = false;
  /** Set when this end begins to close. From then on, every loss counts. */
  closing = false;
  private readonly marks = new List<{ readonly serial: number; readonly done: Done }>();
  private acknowledged = 0;
  private confirmed = 0;
  /** The serial of the latest End. Its channel may have been forgotten since. */
  private lastEnd = 0;

  constructor(private readonly output: Output) {}

  /** Whether anything is not known to have arrived. */
  get dirty(): boolean {
    return this.output.serial > this.confirmed || this.unsent.size > 0;
  }

  /** How many sends wait now. */
  get queued(): number {
    return [...this.unsent].reduce((sum, { sender }) => sum + sender.queued, 0);
  }

  /** Calls `done` once all that has been written so far has arrived, or cannot. Returns the function that cancels this. */
  flush(done: Done): () => void {
    const channels = [...this.unsent];
    let waiting = channels.length + 1;
    const onSent = (error?: unknown): void => {
      if (waiting <= 0) return;
      waiting = error ? 0 : waiting - 1;
      if (error) done(error);
      else if (waiting === 0) this.mark(false, done);
    };
    const cancels = channels.map(({ upstream, sender }) => (upstream ?? sender).afterQueued(onSent));
    onSent();
    return (): void => {
      waiting = 0;
      for (const cancel of cancels) cancel();
    };
  }

  /** Like `flush`, for what is with the transport already. */
  mark(goodbye: boolean, done: Done): void {
    this.marks.push({ serial: this.output.serial, done });
    this.output.transport.mark(goodbye);
  }

  /** A finished stream is confirmed at once, so that the peer's death, much later, is not taken for its loss. */
  onEndSent({ sender, endReceived }: Channel): void {
    this.output.serial++;
    this.output.ends++;
    // Ending a direction that carried nothing, after the other has ended, is only housekeeping.
    if (sender.lastSerial === 0 && endReceived) return;
    this.lastEnd = this.output.serial;
    this.mark(false, ignore);
  }

  onAcknowledged(count: number): void {
    while (this.acknowledged !== count) {
      const mark = this.marks.shift();
      if (!mark) throw new Violation('acknowledged what was never sent');
      this.acknowledged = (this.acknowledged + 1) >>> 0;
      this.confirm(mark.serial);
      mark.done();
    }
  }

  confirm(serial: number): void {
    this.confirmed = Math.max(this.confirmed, serial);
  }

  /** Call before a channel's unsent data is dropped. `reported` says that its writer is about to be told. */
  onDropping(channel: Channel, reported: boolean = channel.traits.reportsLoss === true): void {
    this.lost ||= channel.unsent && (this.closing || !reported);
  }

  /** `channels` are those that were open. A peer that ends cleanly waits for no reply, so none is then owed. */
  onEnded(channels: Iterable<Channel>, clean: boolean, error: unknown): void {
    this.lost ||= this.lastEnd > this.confirmed;
    for (const { traits, sender } of channels) {
      this.lost ||= sender.lastSerial > this.confirmed && (!traits.reportsLoss || (this.closing && !clean));
    }
    for (const mark of this.marks.drain()) mark.done(clean && mark.serial <= this.confirmed ? undefined : error);
  }
}
