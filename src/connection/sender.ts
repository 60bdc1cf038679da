import { Buffer } from 'node:buffer';
import { clone, copy, isShared, resized } from '../base/bytes.js';
import type { RinglaneError } from '../base/errors.js';
import { List, type Node } from '../base/list.js';
import { BLOCK_BYTES, MOST_BLOCKS, returnBlock, takeBlock } from '../memory/staging.js';
import { addon } from '../ring/addon.js';
import { BulkEnd } from '../ring/layout.js';
import { Frame, frameType, INLINE_BYTES, MESSAGE_OVERHEAD } from '../transport/frames.js';
import type { Wire } from '../transport/link.js';

/** Called once `data` may be reused, or with the reason why it was not sent. It must not run user code. */
export type Done = (error?: unknown) => void;

export interface Outgoing {
  readonly data: Uint8Array;
  readonly tag: number;
  /** A function is called when the message's turn comes. */
  readonly head: string | (() => string);
  /** The engine may read `data` where it lies. Such a send cannot be withdrawn once it has begun. */
  readonly lend: boolean;
  readonly done: Done;
}

interface Job extends Outgoing {
  readonly size: number;
  /** How much has been staged, or -1 before it has begun. */
  offset: number;
}

/** A function in the queue is called when everything before it has been submitted. */
export type Ticket = Node<Job | Done>;

function ignore(): void {}

/** Whether a send that nobody can withdraw should lend this memory. Shared memory cannot move or shrink. */
export function canLend(data: Uint8Array): boolean {
  return data.length > INLINE_BYTES && isShared(data);
}

/** The sending side of one channel: its order and its credit. */
export class Sender {
  /** Whole messages handed to the engine. */
  messages = 0;
  bytes = 0;
  stalls = 0;
  /** Messages that were accepted, and still queued when the channel stopped. */
  dropped = 0;
  /** Called when the queue is empty after work on it, or after credit has come. */
  onIdle: () => void = ignore;
  private readonly queue = new List<Job | Done>();
  private head = '';
  private blocks = 0;
  private stopped: RinglaneError | undefined;

  constructor(
    private readonly wire: Wire,
    private readonly channel: number,
    private credit: number,
  ) {}

  get queued(): number {
    return this.queue.size;
  }

  /** Whether a message would leave at once. */
  get ready(): boolean {
    return this.credit > 0 && this.queue.size === 0;
  }

  /** The fast path. Returns false, having done nothing, unless the message is small and can leave at once. */
  sendNow(data: Uint8Array, tag: number, head: string): boolean {
    if (data.length > INLINE_BYTES || !this.ready) return false;
    this.writeInline(data, tag, head);
    return true;
  }

  /** Sends a large message without keeping `data`. The channel must be ready. */
  sendCopy(data: Uint8Array, tag: number): void {
    const fits = data.length <= (MOST_BLOCKS - this.blocks) * BLOCK_BYTES;
    this.send({ data: fits ? data : clone(data), tag, head: '', lend: !fits, done: ignore });
  }

  /** `done` may be called before this returns. */
  send({ data, tag, head, lend, done }: Outgoing): Ticket {
    if (this.credit <= 0 && this.queue.size === 0) this.stalls++;
    return this.enqueue({ data, tag, head, lend, done, size: data.length, offset: -1 });
  }

  afterQueued(done: Done): void {
    this.enqueue(done);
  }

  /** Takes back a message that has not wholly left. The peer discards any part that has. */
  withdraw(ticket: Ticket): boolean {
    const job = ticket.value as Job;
    if (job.offset === job.size) return false;
    this.abandon(ticket);
    this.advance();
    return true;
  }

  signal(tag: number, value: number): void {
    if (this.stopped) return;
    this.wire.note(Frame.Signal, this.channel, tag, value);
    this.wire.engine.commit(1);
  }

  grant(credit: number): void {
    this.credit += credit;
    this.advance();
  }

  /** Fails what is queued, and everything from now on. */
  stop(error: RinglaneError): void {
    this.stopped ??= error;
    this.credit = -Infinity;
    for (let ticket = this.queue.head; ticket; ticket = this.queue.head) {
      const job = ticket.value;
      if (typeof job === 'function') {
        this.queue.remove(ticket);
        job(error);
      } else {
        this.dropped++;
        this.abandon(ticket);
        job.done(error);
      }
    }
  }

  private enqueue(job: Job | Done): Ticket {
    const ticket = this.queue.push(job);
    if (this.stopped) this.stop(this.stopped);
    else if (this.queue.size === 1) this.advance();
    return ticket;
  }

  private advance(): void {
    for (let ticket = this.queue.head; ticket; ticket = this.queue.head) {
      const job = ticket.value;
      if (typeof job === 'function') {
        this.queue.remove(ticket);
        job();
      } else if (job.offset < 0 && this.credit <= 0) {
        return;
      } else if (job.data.length !== job.size) {
        this.abandon(ticket);
        job.done(resized('data'));
      } else if (this.write(job)) {
        job.offset = job.size;
        this.queue.remove(ticket);
        if (!job.lend || job.size <= INLINE_BYTES) job.done();
      } else {
        return;
      }
    }
    this.onIdle();
  }

  /** Returns false if the rest must wait for blocks to come back. */
  private write(job: Job): boolean {
    if (job.offset < 0) {
      const head = typeof job.head === 'string' ? job.head : job.head();
      if (job.size <= INLINE_BYTES) {
        this.writeInline(job.data, job.tag, head);
        return true;
      }
      this.begin(job.size, head);
      this.wire.note(Frame.Begin, this.channel, job.tag, job.size);
      job.offset = 0;
    }
    if (job.lend) {
      const done = (sent: boolean): void => job.done(sent ? undefined : this.stopped);
      this.wire.bulk(addon().addressOf(job.data), job.size, this.channel, BulkEnd.Last, done);
      this.wire.engine.commit(job.size);
    } else {
      while (job.offset < job.size) {
        if (this.blocks === MOST_BLOCKS) return false;
        this.stage(job);
      }
    }
    this.messages++;
    return true;
  }

  private stage(job: Job): void {
    const block = takeBlock();
    const part = job.data.subarray(job.offset, job.offset + BLOCK_BYTES);
    const { length } = part;
    copy(block.bytes, 0, part);
    job.offset += length;
    this.blocks++;
    this.wire.bulk(block.address, length, this.channel, job.offset < job.size ? BulkEnd.More : BulkEnd.Last, () => {
      returnBlock(block);
      if (this.blocks-- === MOST_BLOCKS) this.advance();
    });
    this.wire.engine.commit(length);
  }

  private writeInline(data: Uint8Array, tag: number, head: string): void {
    this.begin(data.length, head);
    this.wire.frame(frameType(Frame.Message, this.channel), tag, data);
    this.messages++;
    this.wire.engine.commit(data.length + 16);
  }

  private begin(size: number, head: string): void {
    this.credit -= size + head.length + MESSAGE_OVERHEAD;
    this.bytes += size;
    if (head !== this.head) this.changeHead(head);
  }

  private changeHead(head: string): void {
    this.head = head;
    this.wire.frame(frameType(Frame.Head, this.channel), 0, Buffer.from(head));
  }

  private abandon(ticket: Ticket): void {
    const job = ticket.value as Job;
    const begun = job.offset >= 0;
    job.offset = job.size;
    this.queue.remove(ticket);
    if (!begun) return;
    this.wire.bulk(0, 0, this.channel, BulkEnd.Abandoned, ignore);
    this.wire.engine.commit(1);
  }
}
