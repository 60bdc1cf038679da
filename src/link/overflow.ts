import { List } from '../base/list.js';
import { Violation } from '../protocol/frames.js';

type OnWritten = (sent: boolean) => void;

/** What an entry takes beyond its copy. */
const ENTRY_BYTES = 128;

/**
 * What a ring link has yet to write, in order: the rest of a large message that has had its turn or has filled the
 * ring, and whatever follows it.
 *
 * A ring holds all that credit allows, so only very large messages on several channels at once, or one near 1 GiB, can
 * fill it. The reader then rings the bell when it frees a block.
 */
export class RingOverflow {
  /** What to call for the borrowed bytes that have been written. A transport may not do that inside a write. */
  finished: OnWritten[] = [];
  private readonly entries = new List<{
    write(): boolean;
    readonly cost: number;
    readonly done: OnWritten | undefined;
  }>();
  private cost = 0;

  /** `limit` is more than an honest peer can make it hold. */
  constructor(private readonly limit: number) {}

  get empty(): boolean {
    return this.entries.size === 0;
  }

  get idle(): boolean {
    return this.entries.size === 0 && this.finished.length === 0;
  }

  /** `write` is called until it returns true. It keeps a copy of so many `bytes`. */
  add(write: () => boolean, bytes: number, done: OnWritten | undefined): void {
    this.entries.push({ write, cost: bytes + ENTRY_BYTES, done });
    this.cost += bytes + ENTRY_BYTES;
  }

  drain(): void {
    const { entries } = this;
    for (let next = entries.first; next?.write(); next = entries.first) {
      entries.shift();
      this.cost -= next.cost;
      if (next.done) this.finished.push(next.done);
    }
    if (this.cost > this.limit) throw new Violation('granted credit for data that it has not read');
  }

  /** Returns whether there was anything to report. */
  report(): boolean {
    const { finished } = this;
    if (finished.length === 0) return false;
    this.finished = [];
    for (const done of finished) done(true);
    return true;
  }

  close(): void {
    this.report();
    for (const { done } of this.entries.drain()) done?.(false);
  }
}
