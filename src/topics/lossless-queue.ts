import { List } from '../base/list.js';
import { type Claim, discard } from '../memory/claim.js';
import { type ItemQueue, MOST_BYTES, type Owed } from './item-queue.js';
import { type BatchCursor, type Item, MOST_PACKED_BYTES, type Published } from './published.js';

/** Items in a row: `count` small ones from `cursor` on, or else one large one. */
interface Span {
  readonly cursor: BatchCursor | undefined;
  readonly large: Item | undefined;
  count: number;
}

/** An empty item counts as a byte, so that their number is bounded too. */
function costOf({ data, head }: Item): number {
  return data.length + head.length || 1;
}

/** Keeps every item, or refuses one. While it holds any, it must be given each that is published. */
export class LosslessQueue implements ItemQueue {
  size = 0;
  added = 0;
  private readonly spans = new List<Span>();
  private last: Span | undefined = undefined;
  private bytes = 0;
  private mostBytes = MOST_BYTES;

  constructor(
    private limit: number,
    private readonly counts: { dropped: number },
  ) {}

  get oldest(): number {
    return this.added - this.size;
  }

  widen(items: number, bytes: number): void {
    this.limit += items;
    this.mostBytes += bytes;
  }

  add(item: Published, frame: Claim | undefined): boolean {
    const cost = costOf(item);
    if (this.size > 0 && (this.size >= this.limit || this.bytes + cost > this.mostBytes)) return false;
    if (frame || item.data.length >= MOST_PACKED_BYTES)
      this.push(undefined, { data: frame ?? item.copy(), head: item.head });
    else if (item.pack() === this.last?.cursor?.batch) this.last.count++;
    else this.push(item.cursor(), undefined);
    this.bytes += cost;
    this.size++;
    this.added++;
    return true;
  }

  take(): Owed {
    const span = this.spans.first as Span;
    const item = span.large ?? (span.cursor as BatchCursor).read();
    if (--span.count === 0) this.spans.shift();
    if (--this.size === 0) this.last = undefined;
    this.bytes -= costOf(item);
    return { data: item.data, head: item.head, dropped: 0 };
  }

  skipToNewest(): boolean {
    return false;
  }

  clear(): number {
    const { size } = this;
    for (const { large } of this.spans.drain()) discard(large?.data);
    this.last = undefined;
    this.size = this.bytes = 0;
    this.counts.dropped += size;
    return size;
  }

  private push(cursor: Span['cursor'], large: Span['large']): void {
    this.last = { cursor, large, count: 1 };
    this.spans.push(this.last);
  }
}
