import { Buffer } from 'node:buffer';
import { clone, copy, EMPTY, isShared, resized, slice } from '../base/bytes.js';
import { BLOCK_BYTES } from '../memory/staging.js';
import { BulkEnd } from '../ring/layout.js';
import { Frame, INLINE_BYTES } from '../transport/frames.js';
import type { Channel, Queue } from './channel.js';
import { MESSAGE_OVERHEAD } from './kinds.js';
import type { Output } from './output.js';
import { type Send, SendQueue } from './send-queue.js';

/** Called once `data` may be reused, or with the reason why it was not sent. It must not run user code. */
export type Done = (error?: unknown) => void;

/** What a sender may do with the memory of a message that cannot leave at once. */
export const enum Memory {
  /** Read it on this thread until `done`. The send can be withdrawn until its last byte has been read. */
  Read = 0,
  /** Let the transport read it where it lies. It must not move or shrink, and a send that has begun is final. */
  Lend = 1,
  /** Copy whatever is left before `send` returns, because nobody waits for `done`. */
  Copy = 2,
}

/** Shared memory cannot move or shrink, so a large send that nobody will withdraw can lend it. */
export function memoryFor(data: Uint8Array, abortable: boolean): Memory {
  return !abortable && data.length > INLINE_BYTES && isShared(data) ? Memory.Lend : Memory.Read;
}

export function ignore(): void {}

/** The sending side of one channel: its order and its credit. */
export class Sender implements Queue {
  credit = 0;
  /** The serial of the latest message that the peer is owed: see Acknowledgements. */
  lastSerial = 0;
  /** Called when it has become ready. */
  onReady: () => void = ignore;
  private readonly queue = new SendQueue();
  private output!: Output;
  private id = -1;
  private head = '';
  private advancing = false;
  /** Whether the next send waits for a slot or a block. */
  private blocked = false;
  private stopped: { error: unknown } | undefined = undefined;

  constructor(private readonly channel: Channel) {}

  get queued(): number {
    return this.queue.size;
  }

  /** Whether a small message would leave at once. */
  get ready(): boolean {
    return this.credit > 0 && this.queue.size === 0 && this.output.credit > 0;
  }

  start(output: Output, credit: number): void {
    this.output = output;
    this.id = this.channel.id;
    this.grant(credit);
  }

  /** The fast path. Returns false, having done nothing, unless the message is small and can leave at once. */
  sendNow(data: Uint8Array, tag: number, head: string): boolean {
    if (data.length > INLINE_BYTES || !this.ready) return false;
    this.credit -= data.length + head.length + MESSAGE_OVERHEAD;
    this.writeInline(data, tag, head);
    return true;
  }

  /** `done` may be called before this returns. A `head` that is a function is called when the message's turn comes. */
  send(data: Uint8Array, tag: number, head: Send['head'], memory: Memory, done: Done): Send {
    const send = this.queue.add(data, tag, head, memory === Memory.Lend, done);
    this.onQueued();
    if (memory === Memory.Copy && send.node) {
      send.data = clone(data.subarray(send.offset));
      send.size -= send.offset;
      send.offset = 0;
      send.lend = true;
      this.advance();
    }
    return send;
  }

  afterQueued(done: Done): () => void {
    const marker = this.queue.add(undefined, 0, '', false, done);
    this.onQueued();
    return (): void => void this.withdraw(marker);
  }

  /** Takes back a message that has not wholly left, without calling its `done`. The peer discards any part that has. */
  withdraw(send: Send): boolean {
    if (!send.node) return false;
    this.abandon(send);
    this.advance();
    this.output?.resume();
    return true;
  }

  grant(credit: number): void {
    this.credit += credit;
    this.advance();
  }

  /** The peer has begun, or has ceased, to wait for this tag behind a full window. */
  onPull(tag: number, wanted: boolean): void {
    this.queue.pull(tag, wanted);
    this.advance();
  }

  /** Ends what is queued, and everything from now on, with `error`. */
  stop(error: unknown): void {
    this.stopped ??= { error };
    this.credit = -Infinity;
    for (let send = this.queue.next; send; send = this.queue.next) {
      this.abandon(send);
      send.done(this.stopped.error);
    }
    this.output?.waiting.delete(this);
    this.output?.resume();
    this.channel.review();
  }

  /** Sends what can be sent. */
  advance(): void {
    const { output } = this;
    if (this.id >= 0 && output.open && !this.advancing && !this.stopped) {
      this.advancing = true;
      this.blocked = false;
      try {
        do this.declareDue();
        while (this.queue.next && this.step(this.queue.next));
      } finally {
        this.advancing = false;
      }
      if (!this.stopped && (this.blocked || output.credit <= 0)) output.waiting.add(this);
      else output.waiting.delete(this);
      if (this.ready) this.onReady();
    }
    this.channel.review();
  }

  private onQueued(): void {
    if (this.stopped) this.stop(undefined);
    else this.advance();
  }

  /** Returns false if the send must wait. */
  private step(send: Send): boolean {
    const { output } = this;
    if (!send.data) return this.finish(send);
    if (send.data.length !== send.size) {
      this.abandon(send);
      send.done(resized('data'));
      output.resume();
      return true;
    }
    if (send.slot < 0) {
      if ((this.credit <= 0 && !send.pulled) || output.credit <= 0) return this.stall(send);
      if (send.size > INLINE_BYTES && output.freeSlots.length === 0) return this.wait();
      output.waiting.delete(this);
      const head = typeof send.head === 'string' ? send.head : send.head();
      if (send.pulled) this.channel.note(Frame.Pulled, 0, send.order);
      else this.credit -= send.size + head.length + MESSAGE_OVERHEAD;
      if (send.size <= INLINE_BYTES) {
        this.writeInline(send.data, send.tag, head);
        return this.finish(send);
      }
      if (head !== this.head) this.changeHead(head);
      send.slot = output.begin(this.id, send.tag, send.size);
    }
    return this.writeLarge(send, send.data) || this.wait();
  }

  /** Returns false if the rest must wait for blocks to come back. */
  private writeLarge(send: Send, data: Uint8Array): boolean {
    const { output } = this;
    const { transport } = output;
    if (send.lend) {
      const done = (sent: boolean): void => send.done(sent ? undefined : this.channel.multiplexer?.loss());
      transport.bulk(send.slot, data, BulkEnd.Last, done);
      transport.commit(send.size);
    }
    while (!send.lend && send.offset < send.size) {
      if (output.freeBlocks === 0) return false;
      output.waiting.delete(this);
      const block = output.takeBlock();
      const part = slice(data, send.offset, Math.min(send.offset + BLOCK_BYTES, send.size));
      copy(block, 0, part);
      send.offset += part.length;
      const end = send.offset < send.size ? BulkEnd.More : BulkEnd.Last;
      transport.bulk(send.slot, part.length < BLOCK_BYTES ? slice(block, 0, part.length) : block, end, () =>
        output.returnBlock(block),
      );
      transport.commit(part.length);
    }
    this.lastSerial = ++output.serial;
    output.freeSlots.push(send.slot);
    if (send.lend) this.queue.remove(send);
    else this.finish(send);
    if (output.freeSlots.length === 1) output.resume();
    return true;
  }

  private writeInline(data: Uint8Array, tag: number, head: string): void {
    if (head !== this.head) this.changeHead(head);
    this.lastSerial = this.output.message(this.id, tag, data);
  }

  private changeHead(head: string): void {
    const bytes = Buffer.from(head);
    this.head = head;
    this.output.charge(bytes.length);
    this.output.frame(this.id, Frame.Head, 0, bytes);
  }

  /** Tells the peer when messages that it pulled are no longer ahead of their turn. */
  private declareDue(): void {
    const order = this.queue.takeDue();
    if (order > 0) this.channel.note(Frame.Due, 0, order);
  }

  private finish(send: Send): true {
    this.queue.remove(send);
    send.done();
    return true;
  }

  private stall(send: Send): false {
    if (!send.stalled) this.output.stalls++;
    send.stalled = true;
    return false;
  }

  private wait(): false {
    this.blocked = true;
    return false;
  }

  private abandon(send: Send): void {
    this.queue.remove(send);
    // The pull that it would have answered still stands, unless the peer saw it begin and asks again.
    if (send.pulled && send.slot < 0 && !this.stopped) this.queue.pull(send.tag, true);
    if (send.slot < 0 || !this.output.open) return;
    this.output.transport.bulk(send.slot, EMPTY, BulkEnd.Abandoned, ignore);
    this.output.transport.commit(1);
    this.output.freeSlots.push(send.slot);
  }
}
