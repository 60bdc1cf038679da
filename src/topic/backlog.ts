import { List, type Node } from '../base/list.js';
import { MESSAGE_OVERHEAD } from '../connection/kinds.js';
import type { Overflow } from './terms.js';

export interface Entry {
  /** A copy, which all the subscribers that are behind share. */
  data: Uint8Array;
  /** The item's key, as it travels. */
  readonly head: string;
  /** Its place among all that were added. */
  readonly order: number;
  /** How many items had been taken when its key began to wait. */
  readonly since: number;
  /** How many items were dropped between the one before it and itself. */
  dropped: number;
}

/** Whatever `limit` a subscriber asks for, the publisher keeps no more for it than this, or else one item. */
const MOST_BYTES = 64 << 20;

function costOf({ data, head }: Entry): number {
  return data.length + head.length + MESSAGE_OVERHEAD;
}

/** The items that a publisher keeps for one subscriber whose window is full. */
export class Backlog {
  added = 0;
  private readonly entries = new List<Entry>();
  /** Only for `'latest'`. */
  private readonly byKey: Map<string, Node<Entry>> | undefined;
  private bytes = 0;
  private taken = 0;

  constructor(
    readonly overflow: Overflow,
    private readonly limit: number,
    private readonly onDropped: (count: number) => void,
  ) {
    this.byKey = overflow === 'latest' ? new Map() : undefined;
  }

  get size(): number {
    return this.entries.size;
  }

  /** The order of the oldest item, or of the next one if there is none. */
  get oldest(): number {
    return this.entries.first?.order ?? this.added;
  }

  /** Returns false, having kept nothing, if that would drop an item and the policy is `'error'`. */
  add(data: Uint8Array, head: string): boolean {
    const older = this.byKey?.get(head);
    const entry: Entry = { data, head, order: this.added++, since: older?.value.since ?? this.taken, dropped: 0 };
    // A key that is published often would go to the back again and again, so after a while it keeps its place.
    if (older && this.taken - entry.since >= this.size) this.replace(older.value, data);
    else if (this.overflow === 'error' && this.size > 0 && this.exceeds(1, costOf(entry))) return false;
    else {
      const node = this.entries.push(entry);
      this.bytes += costOf(entry);
      if (older) this.drop(older);
      this.byKey?.set(head, node);
    }
    while (this.size > 1 && this.exceeds(0, 0)) this.drop(this.entries.head as Node<Entry>);
    return true;
  }

  take(): Entry {
    const node = this.entries.head as Node<Entry>;
    this.remove(node);
    this.taken++;
    return node.value;
  }

  clear(): void {
    this.onDropped(this.size);
    while (this.size > 0) this.take();
  }

  private exceeds(items: number, bytes: number): boolean {
    return this.size + items > this.limit || this.bytes + bytes > MOST_BYTES;
  }

  private replace(entry: Entry, data: Uint8Array): void {
    this.bytes += data.length - entry.data.length;
    entry.data = data;
    entry.dropped++;
    this.onDropped(1);
  }

  /** The newest item is never dropped, so there is always a next one to tell. */
  private drop(node: Node<Entry>): void {
    (node.next as Node<Entry>).value.dropped += node.value.dropped + 1;
    this.remove(node);
    this.onDropped(1);
  }

  private remove(node: Node<Entry>): void {
    this.entries.remove(node);
    this.byKey?.delete(node.value.head);
    this.bytes -= costOf(node.value);
  }
}
