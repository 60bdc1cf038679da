import type { Payload } from '../base/gather.js';
import { List, type Node } from '../base/list.js';
import { Queues } from '../base/queues.js';
import { Violation } from '../protocol/frames.js';
import { MOST_PULLS } from './kinds.js';

/** A message that waits to leave, or without `data` a marker, which is done when its turn comes. */
export interface Send {
  data: Payload | undefined;
  size: number;
  readonly tag: number;
  readonly head: string | (() => string);
  readonly done: (error?: unknown) => void;
  /** Its place among all that the channel has queued. */
  readonly order: number;
  lend: boolean;
  /** Whether it takes no turns with other large messages, once it has begun. */
  atOnce: boolean;
  /** Whether the budget has let it go, and how much the account has for it. */
  admitted: boolean;
  held: number;
  pulled: boolean;
  stalled: boolean;
  /** For a large message that has begun: its slot, else -1, and how much has been staged. */
  slot: number;
  offset: number;
  /** Its place in the queue while it is there, and in the index of tags. */
  node: Node<Send> | undefined;
  indexed: Node<Send> | undefined;
}

/**
 * One channel's waiting sends. They leave in order, except that a receiver whose window is full of other tags can pull
 * the oldest one with the tag that it waits for. That one needs no credit, and passes the rest.
 *
 * When unread messages fill a window, the receiver names the tags that its receives and handlers wait for. If such a
 * receive has been aborted by the time that its answer comes, the receiver holds the message apart, and adds it to the
 * backlog once all before it have come. Because the receiver asks, and the sender does not announce what waits, an
 * ordinary flood costs nothing extra, and any number of messages may be in the way.
 */
export class SendQueue {
  size = 0;
  /** The sum of their sizes. */
  bytes = -0;
  private readonly inOrder = new List<Send>();
  private readonly pulled = new List<Send>();
  /** The tags that the receiver waits for, and no waiting send has. */
  private wanted: Set<number> | undefined = undefined;
  /** Built at the first pull, and dropped when the queue is empty. */
  private byTag: Queues<Send> | undefined = undefined;
  private orders = 0;
  /** The receiver holds back a pulled message until it hears that all before its order have left. */
  private highestPulled = 0;
  private due = 1;

  get next(): Send | undefined {
    const first = this.inOrder.first;
    return first && first.slot >= 0 ? first : (this.pulled.first ?? first);
  }

  add(data: Send['data'], tag: number, head: Send['head'], lend: boolean, done: Send['done']): Send {
    const send: Send = {
      data,
      size: data ? data.length : 0,
      tag,
      head,
      done,
      order: ++this.orders,
      lend,
      atOnce: false,
      admitted: false,
      held: 0,
      pulled: false,
      stalled: false,
      slot: -1,
      offset: 0,
      node: undefined,
      indexed: undefined,
    };
    this.size++;
    this.bytes += send.size;
    send.node = this.inOrder.push(send);
    if (data && this.byTag) send.indexed = this.byTag.push(tag, send);
    if (data && this.wanted?.has(tag)) this.pull(tag, true);
    return send;
  }

  remove(send: Send): void {
    this.unlink(send);
    send.node = undefined;
    this.bytes -= send.size;
    if (--this.size === 0) this.byTag = undefined;
  }

  pull(tag: number, isWanted: boolean): void {
    this.wanted ??= new Set();
    this.wanted.delete(tag);
    if (!isWanted) return;
    const send = this.oldestWith(tag);
    if (send) {
      this.unlink(send);
      send.pulled = true;
      send.node = this.pulled.push(send);
      this.highestPulled = Math.max(this.highestPulled, send.order);
    } else if (this.wanted.add(tag).size > MOST_PULLS) {
      throw new Violation(`pulled over ${MOST_PULLS} tags at once`);
    }
  }

  /** The tags that the receiver waits for in vain, if nothing more will be added. Each is given once for each pull. */
  takeUnanswerable(): number[] {
    const { next, wanted } = this;
    // One that is on its way may be the answer.
    if (!wanted || next?.pulled || (next && next.slot >= 0)) return [];
    this.wanted = undefined;
    return [...wanted];
  }

  /** Returns the order before which every send has left, if the receiver needs to hear of it, and else 0. */
  takeDue(): number {
    if (this.due > this.highestPulled || this.pulled.size > 0) return 0;
    const order = this.inOrder.first?.order ?? this.orders + 1;
    if (order <= this.due) return 0;
    this.due = order;
    return order;
  }

  private oldestWith(tag: number): Send | undefined {
    if (this.size === 0) return undefined;
    if (!this.byTag) {
      this.byTag = new Queues();
      for (const send of this.inOrder) if (send.data) send.indexed = this.byTag.push(send.tag, send);
    }
    const send = this.byTag.first(tag);
    // One that has begun is on its way, and the next with its tag answers the pull.
    return send && send.slot >= 0 ? send.indexed?.next?.value : send;
  }

  private unlink(send: Send): void {
    (send.pulled ? this.pulled : this.inOrder).remove(send.node as Node<Send>);
    if (send.indexed) this.byTag?.remove(send.tag, send.indexed);
    send.indexed = undefined;
  }
}
