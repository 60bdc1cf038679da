import { warn } from '../base/diagnostics.js';
import type { Link } from '../connection/connection.js';
import { Channel } from '../transport/frames.js';
import type { Mailbox } from './mailbox.js';

const PATIENCE_MS = 1000;

/** Warns, once for each peer, of a receive that waits behind a window full of other tags. */
export class Blockage {
  private timer: NodeJS.Timeout | undefined;

  constructor(
    private readonly link: Link,
    private readonly mailbox: Mailbox,
  ) {}

  watch(): void {
    if (this.timer) return;
    const receiver = this.link.receivers[Channel.Messages];
    const { messages } = receiver;
    const check = (): void => {
      const blocked = receiver.window.full && this.mailbox.waiting > 0;
      if (blocked && receiver.messages === messages) {
        warn(
          'RINGLANE_WINDOW_FULL',
          `a recv from ${this.link.info.remoteAddress} cannot finish: the window is full of ` +
            `${this.mailbox.backlog.size} unread messages with other tags. Read them, or raise the window option.`,
        );
        return;
      }
      this.timer = undefined;
      if (blocked) this.watch();
    };
    this.timer = setTimeout(check, PATIENCE_MS).unref();
  }
}
