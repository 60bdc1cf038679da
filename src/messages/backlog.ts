import type { Node } from '../base/list.js';
import { Queues } from '../base/queues.js';
import { compact } from '../memory/claim.js';
import { keysOf } from './keys.js';

/** Whoever gets a message's cost back once it has been read. */
export interface Creditor {
  free(cost: number): void;
}

export const NO_CREDITOR: Creditor = { free(): void {} };

/** A run of waiting messages that are views of one buffer. */
interface Pin {
  readonly memory: ArrayBufferLike;
  readonly bytes: number;
  messages: number;
}

/** A message that waits for a reader. */
export interface Unread {
  data: Buffer;
  readonly from: number;
  readonly tag: number;
  readonly creditor: Creditor;
  readonly cost: number;
  readonly pin: Pin;
  previous: Unread | undefined;
  next: Unread | undefined;
  /** Its place in the queue of each of its keys, once it has been indexed. */
  nodes: Node<Unread>[] | undefined;
  removed: boolean;
}

/** Unread messages, in order of arrival. They are indexed only when a reader asks for a sender or a tag. */
export class Backlog {
  size = 0;
  private first: Unread | undefined = undefined;
  private last: Unread | undefined = undefined;
  private firstUnindexed: Unread | undefined = undefined;
  private readonly index = new Queues<Unread>();
  private pin: Pin | undefined = undefined;
  private pinnedBytes = 0;

  /** Past `mostPinnedBytes`, messages are copied out of the slabs that they would keep alive. */
  constructor(private readonly mostPinnedBytes: number) {}

  oldest(key: number): Unread | undefined {
    if (key === 0) return this.first;
    for (let message = this.firstUnindexed; message; message = message.next) {
      const indexed = message;
      message.nodes = keysOf(message.from, message.tag).map((each) => this.index.push(each, indexed));
    }
    this.firstUnindexed = undefined;
    return this.index.first(key);
  }

  *[Symbol.iterator](): Generator<Unread> {
    for (let message = this.first; message; message = message.next) yield message;
  }

  add(arrived: Buffer, from: number, tag: number, creditor: Creditor, cost: number): Unread {
    const data = this.pinnedBytes > this.mostPinnedBytes ? compact(arrived) : arrived;
    const memory = data.buffer;
    if (this.pin?.memory !== memory) {
      this.pin = { memory, bytes: memory.byteLength, messages: 0 };
      this.pinnedBytes += this.pin.bytes;
    }
    const { pin, last: previous } = this;
    pin.messages++;
    const message: Unread = {
      data,
      from,
      tag,
      creditor,
      cost,
      pin,
      previous,
      next: undefined,
      nodes: undefined,
      removed: false,
    };
    if (previous) previous.next = message;
    else this.first = message;
    this.last = message;
    this.firstUnindexed ??= message;
    this.size++;
    return message;
  }

  remove(message: Unread): void {
    const { previous, next, nodes, pin } = message;
    if (previous) previous.next = next;
    else this.first = next;
    if (next) next.previous = previous;
    else this.last = previous;
    if (this.firstUnindexed === message) this.firstUnindexed = next;
    if (nodes) for (const [at, key] of keysOf(message.from, message.tag).entries()) this.index.remove(key, nodes[at]);
    // A dead message in the old generation must not keep its young successors alive.
    message.next = undefined;
    message.removed = true;
    this.size--;
    if (--pin.messages === 0) {
      this.pinnedBytes -= pin.bytes;
      if (this.pin === pin) this.pin = undefined;
    }
    message.creditor.free(message.cost);
  }
}
