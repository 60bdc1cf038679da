import { warn } from '../base/diagnostics.js';
import { after } from '../loop/timers.js';
import type { Inbox } from './inbox.js';

const PATIENCE_MS = 1000;

/**
 * Warns, once for each peer, of a receive that waits behind a window full of other tags. Its message would have been
 * pulled had it been sent, so the sender is probably waiting for room before it sends any more.
 */
export class Blockage {
  private watching = false;

  constructor(private readonly inbox: Inbox) {}

  watch(): void {
    if (this.watching) return;
    this.watching = true;
    const { inbox } = this;
    const arrivals = (): number => inbox.pulled + inbox.mailbox.backlog.size;
    const before = arrivals();
    const check = (): void => {
      const blocked = inbox.full && inbox.mailbox.waiting > 0;
      if (blocked && arrivals() === before) {
        warn(
          'RINGLANE_WINDOW_FULL',
          `a recv from ${inbox.connection.terms.remoteAddress} may never finish: the window is full of ` +
            `${inbox.mailbox.backlog.size} unread messages with other tags. Read them, or raise the window option.`,
        );
        return;
      }
      this.watching = false;
      if (blocked) this.watch();
    };
    after(PATIENCE_MS, check, false);
  }
}
