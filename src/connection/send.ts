import { watchAbort } from '../base/abort.js';
import type { Link } from './connection.js';
import { canLend, type Sender } from './sender.js';

/** The slow path of a send: it keeps the process alive, and is withdrawn if `signal` aborts in time. */
export function sendQueued(
  link: Link,
  sender: Sender,
  data: Uint8Array,
  tag: number,
  head: string,
  signal: AbortSignal | undefined,
): Promise<void> {
  return new Promise((resolve, reject) => {
    const done = (error?: unknown): void => {
      unwatch?.();
      link.engine.hold(-1);
      if (error === undefined) resolve();
      else reject(error);
    };
    const unwatch = signal && watchAbort(signal, (reason) => sender.withdraw(ticket) && done(reason));
    link.engine.hold(1);
    const ticket = sender.send({ data, tag, head, lend: !signal && canLend(data), done });
  });
}
