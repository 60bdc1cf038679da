import { clone, copy, slice } from '../base/bytes.js';
import { largeBuffer } from '../memory/large-buffer.js';
import { Frame, INLINE_BYTES, MESSAGE_OVERHEAD, Violation } from '../transport/frames.js';
import type { Wire } from '../transport/link.js';
import { Window } from './window.js';

/** What takes a channel's messages. These must not run user code, and may throw a Violation. */
export interface Consumer {
  /** The consumer owes the receiver's window `free(cost)`. */
  receive(data: Buffer, tag: number, head: string, cost: number): void;
  /** May name shared memory for a large message, which it can have back through `evacuate`. */
  place?(size: number, tag: number, head: string): Uint8Array | undefined;
  /** The message that it placed will not come. */
  abandoned?(): void;
  signal?(tag: number, value: number): void;
}

interface Transfer {
  data: Buffer;
  readonly tag: number;
  readonly cost: number;
}

const NOBODY: Consumer = {
  receive(): void {
    throw new Violation('used a channel that this link does not have');
  },
};

/** The receiving side of one channel: its window, and the large message that is under way. */
export class Receiver {
  consumer: Consumer = NOBODY;
  head = '';
  messages = 0;
  bytes = 0;
  readonly window: Window;
  private transfer: Transfer | undefined;
  private transfers = 0;
  private open = true;

  constructor(
    private readonly wire: Wire,
    private readonly channel: number,
    window: number,
    private readonly maxSize: number,
  ) {
    this.window = new Window(window, (credit, awaited) => {
      if (!this.open) return;
      wire.note(Frame.Credit, channel, 0, credit);
      wire.engine.commit(Number(awaited));
    });
  }

  onMessage(data: Buffer, tag: number): void {
    const cost = this.admit(data.length);
    this.messages++;
    this.consumer.receive(data, tag, this.head, cost);
  }

  onBegin(size: number, tag: number): void {
    if (!Number.isInteger(size) || size <= INLINE_BYTES) throw new Violation(`announced a message of ${size} bytes`);
    const cost = this.admit(size);
    const place = this.consumer.place?.(size, tag, this.head);
    this.transfer = { data: place ? slice(place, 0, size) : largeBuffer(size), tag, cost };
    this.wire.target(this.channel, this.transfers, this.transfer.data);
  }

  onChunk(offset: number, bytes: Uint8Array): void {
    if (!this.transfer || offset + bytes.length > this.transfer.data.length) {
      throw new Violation('sent more of a message than it announced');
    }
    copy(this.transfer.data, offset, bytes);
  }

  onArrived(total: number, whole: boolean): void {
    const { transfer } = this;
    if (!transfer || (whole && total !== transfer.data.length)) {
      throw new Violation('sent a message of another size than it announced');
    }
    // The engine may not have seen the target yet. It then ignores it, because the sequence has moved on.
    this.transfer = undefined;
    this.transfers = (this.transfers + 1) >>> 0;
    if (whole) {
      this.messages++;
      this.consumer.receive(transfer.data, transfer.tag, this.head, transfer.cost);
    } else {
      this.consumer.abandoned?.();
      this.window.free(transfer.cost);
    }
  }

  /** Moves the message that is under way out of the memory that the consumer named. */
  evacuate(): void {
    if (!this.transfer) return;
    this.wire.target(this.channel, this.transfers, undefined);
    this.wire.engine.handoff.settle();
    this.transfer.data = clone(this.transfer.data);
    this.wire.target(this.channel, this.transfers, this.transfer.data);
  }

  /** Call once the engine has dropped the link. */
  close(): void {
    this.open = false;
    this.transfer = undefined;
  }

  private admit(size: number): number {
    if (this.transfer) throw new Violation('began a message inside another');
    if (size > this.maxSize) throw new Violation(`sent a message of ${size} bytes, above the limit of ${this.maxSize}`);
    const cost = size + this.head.length + MESSAGE_OVERHEAD;
    this.bytes += size;
    this.window.charge(cost);
    return cost;
  }
}
