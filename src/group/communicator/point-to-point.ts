import { clone } from '../../base/bytes.js';
import { RinglaneError } from '../../base/errors.js';
import type { Settings } from '../../base/options.js';
import type { Channel } from '../../connection/channel.js';
import { Kind } from '../../connection/kinds.js';
import { done } from '../../driver/pump.js';
import { NO_CREDITOR } from '../../messaging/backlog.js';
import { Mailbox } from '../../messaging/mailbox.js';
import { sendLater } from '../../messaging/outbox.js';
import { Source } from '../../messaging/source.js';
import type { Router } from '../router/router.js';

/** Messages between ranks: a channel from each, and one mailbox for all. */
export class PointToPoint {
  readonly mailbox: Mailbox;

  constructor(
    private readonly rank: number,
    private readonly router: Router,
    private readonly settings: Settings,
    private readonly hold: (change: number) => void,
  ) {
    this.mailbox = new Mailbox(settings.window, hold);
  }

  send(to: number, data: Uint8Array, tag: number, signal: AbortSignal | undefined): Promise<void> {
    const limit = Math.min(this.settings.maxMessageSize, this.router.table[to][2], this.router.table[0][2]);
    if (data.length > limit) {
      const problem = `the message has ${data.length} bytes, and maxMessageSize is ${limit}`;
      throw new RinglaneError('ERR_MESSAGE_TOO_LARGE', problem);
    }
    if (to !== this.rank) {
      const sender = this.router.senderTo(to, Kind.Messages);
      return sender.sendNow(data, tag, '') ? done() : sendLater(sender, this.hold, data, tag, signal);
    }
    const own = clone(data);
    if (!this.mailbox.offer(own, to, tag)) this.mailbox.backlog.add(own, to, tag, NO_CREDITOR, 0);
    return done();
  }

  attach(from: number, channel: Channel): void {
    new Source(this.mailbox, from).attach(channel);
  }
}
