import { List, type Node } from '../base/list.js';
import { MESSAGE_OVERHEAD } from '../channel/kinds.js';
import { type Claim, discard } from '../memory/claim.js';
import { type ItemQueue, MOST_BYTES, type Owed } from './item-queue.js';
import type { Published } from './published.js';
import type { Overflow } from './terms.js';

interface QueuedItem extends Owed {
  data: Uint8Array;
  /** Its place among all that were added. */
  readonly order: number;
  /** How many items had been taken when its key began to wait. */
  readonly since: number;
  dropped: number;
}

function costOf({ data, head }: QueuedItem): number {
  return data.length + head.length + MESSAGE_OVERHEAD;
}

/** Makes room by dropping the oldest item, and under `'latest'` also an older one with the same key. */
export class DroppingQueue implements ItemQueue {
  added = 0;
  private readonly entries = new List<QueuedItem>();
  /** Only for `'latest'`. */
  private readonly byKey: Map<string, Node<QueuedItem>> | undefined;
  private bytes = 0;
  private mostBytes = MOST_BYTES;
  private taken = 0;

  constructor(
    overflow: Overflow,
    private limit: number,
    private readonly counts: { dropped: number },
  ) {
    this.byKey = overflow === 'latest' ? new Map() : undefined;
  }

  get size(): number {
    return this.entries.size;
  }

  get oldest(): number {
    return this.entries.first?.order ?? this.added;
  }

  widen(items: number, bytes: number): void {
    this.limit += items;
    this.mostBytes += bytes;
  }

  add(item: Published, frame: Claim | undefined): boolean {
    const { head } = item;
    const data = frame ?? item.copy();
    const older = this.byKey?.get(head);
    const entry: QueuedItem = { data, head, order: this.added++, since: older?.value.since ?? this.taken, dropped: 0 };
    // A key that is published often would go to the back again and again, so after a while it keeps its place.
    if (older && this.taken - entry.since >= this.size) this.replace(older.value, data);
    else {
      const node = this.entries.push(entry);
      this.bytes += costOf(entry);
      if (older) this.drop(older);
      this.byKey?.set(head, node);
    }
    while (this.size > 1 && (this.size > this.limit || this.bytes > this.mostBytes))
      this.drop(this.entries.head as Node<QueuedItem>);
    return true;
  }

  take(): QueuedItem {
    const node = this.entries.head as Node<QueuedItem>;
    this.remove(node);
    this.taken++;
    return node.value;
  }

  skipToNewest(): boolean {
    while (this.size > 1) this.drop(this.entries.head as Node<QueuedItem>);
    return true;
  }

  clear(): number {
    let missed = 0;
    this.counts.dropped += this.size;
    while (this.size > 0) {
      const { data, dropped } = this.take();
      discard(data);
      missed += dropped + 1;
    }
    return missed;
  }

  private replace(entry: QueuedItem, data: Uint8Array): void {
    this.bytes += data.length - entry.data.length;
    discard(entry.data);
    entry.data = data;
    entry.dropped++;
    this.counts.dropped++;
  }

  /** The newest item is never dropped, so there is always a next one to tell. */
  private drop(node: Node<QueuedItem>): void {
    (node.next as Node<QueuedItem>).value.dropped += node.value.dropped + 1;
    this.remove(node);
    discard(node.value.data);
    this.counts.dropped++;
  }

  private remove(node: Node<QueuedItem>): void {
    this.entries.remove(node);
    this.byKey?.delete(node.value.head);
    this.bytes -= costOf(node.value);
  }
}
