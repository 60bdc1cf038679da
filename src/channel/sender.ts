import { Buffer } from 'node:buffer';
import { clone, EMPTY, isShared, resized } from '../base/bytes.js';
import { copyPayload, Gather, type Payload } from '../base/gather.js';
import type { Fill } from '../link/transport.js';
import { Claim, discard } from '../memory/claim.js';
import { isLent } from '../memory/lent.js';
import { BulkEnd } from '../protocol/engine-layout.js';
import { Frame, INLINE_BYTES } from '../protocol/frames.js';
import type { Applicant } from './account.js';
import type { Channel, Queue } from './channel.js';
import { MESSAGE_OVERHEAD } from './kinds.js';
import type { Loans } from './loans.js';
import type { Output } from './output.js';
import { type Send, SendQueue } from './send-queue.js';
import { Need } from './waiting-senders.js';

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
  /** Like Read, for memory that is kept only for this message's sake, and so counts against the budget. */
  Keep = 3,
}

/** Shared memory cannot move or shrink, so a large send that nobody will withdraw can lend it. */
export function memoryFor(data: Payload, abortable: boolean): Memory {
  const lendable = ArrayBuffer.isView(data) && data.length > INLINE_BYTES && isShared(data);
  return lendable && !abortable ? Memory.Lend : Memory.Read;
}

/** Borrowed data ends with its handler, which may not wait for what it sends. */
export function isRevocable(data: Payload): boolean {
  return data instanceof Gather ? data.parts.some(isLent) : isLent(data);
}

/** What a sender's credit is short of while it waits for the budget, so that the fast path has nothing more to look at. */
const PARKED = 2 ** 50;

export function ignore(): void {}

/**
 * The sending side of one channel: its order and its credit.
 *
 * On the path of a small send, what rarely runs stands in functions of its own, because V8 decides what to inline by
 * the size of a function's bytecode.
 */
export class Sender implements Queue, Applicant {
  credit = 0;
  /** The serial of the latest message that the peer is owed: see Acknowledgements. */
  lastSerial = 0;
  /** Called when it has become ready. */
  onReady: () => void = ignore;
  /** Set once the peer has borrowed a message. Large ones are then worth putting where it can read them in place. */
  peerBorrows = false;
  /** Set once nothing more will be sent. A pull that nothing can answer then gets its tag back as a signal. */
  exhausted = false;
  private readonly queue = new SendQueue();
  private output!: Output;
  private loans!: Loans;
  private id = -1;
  private head = '';
  private advancing = false;
  private parked = false;
  /** Whether the budget has let one message go ahead. */
  private pass = false;
  /** What the next send waits for, other than credit. */
  private need: Need | undefined = undefined;
  private stopped: { error: unknown } | undefined = undefined;

  constructor(private readonly channel: Channel) {}

  get queued(): number {
    return this.queue.size;
  }

  get queuedBytes(): number {
    return this.queue.bytes;
  }

  /** Whether the runtime's memory is tight. */
  get rationed(): boolean {
    return this.output.account.budget.tight;
  }

  /** Whether a small message would leave at once. */
  get ready(): boolean {
    return this.credit > 0 && this.queue.size === 0 && this.output.credit > 0;
  }

  start(output: Output, loans: Loans, credit: number): void {
    this.output = output;
    this.loans = loans;
    this.id = this.channel.id;
    this.grant(credit);
  }

  /**
   * Whether a message of about this size may be made now, to be sent with `Memory.Copy` or `Keep`, which the budget never
   * holds up. After false, `onReady` is called when it may be.
   */
  reserve(bytes: number): boolean {
    // This puts it in line, if it is the connection's window that is full.
    if (!this.ready) this.advance();
    return this.ready && this.mayAdd(bytes);
  }

  onRoom(pass: boolean): void {
    this.parked = false;
    this.pass = pass;
    this.grant(PARKED);
  }

  /** The fast path. Returns false, having done nothing, unless the message is small and can leave at once. */
  sendNow(data: Uint8Array, tag: number, head: string, size: number = data.length): boolean {
    if (size > INLINE_BYTES || !this.ready) return false;
    this.credit -= size + head.length + MESSAGE_OVERHEAD;
    if (head !== this.head) this.changeHead(head);
    this.lastSerial = this.output.message(this.id, tag, data, size);
    return true;
  }

  /** Like `sendNow`, for a sender that is ready and has no head. See Transport.fillMessage for the result. */
  fillNow(size: number, tag: number, fill: Fill): boolean | Uint8Array {
    const result = size <= INLINE_BYTES && this.output.fillMessage(this.id, tag, size, fill);
    if (result !== true) return result;
    this.credit -= size + MESSAGE_OVERHEAD;
    this.lastSerial = this.output.commitMessage(size);
    return true;
  }

  /** `done` may be called before this returns. A `head` that is a function is called when the message's turn comes. */
  send(data: Payload, tag: number, head: Send['head'], memory: Memory, done: Done): Send {
    const payload = data instanceof Gather && data.length > INLINE_BYTES ? data.coalesce() : data;
    const send = this.queue.add(payload, tag, head, memory === Memory.Lend, done);
    // The rest would have to be copied now in any case.
    send.atOnce = memory === Memory.Copy && this.output?.transport.takesWhole === true;
    send.admitted = memory >= Memory.Copy;
    this.onQueued();
    if (send.admitted) this.hold(send);
    if (send.node && (memory === Memory.Copy || isRevocable(data))) {
      send.data = data instanceof Gather ? data.join().subarray(send.offset) : clone(data.subarray(send.offset));
      if (send.size > INLINE_BYTES && this.id >= 0) this.output.paths.copied += send.data.length;
      this.queue.bytes -= send.offset;
      send.size -= send.offset;
      send.offset = 0;
      send.lend = memory === Memory.Copy;
      this.advance();
    }
    return send;
  }

  /** Like `sendNow`, for what was taken from a loan. After true, it is no longer the caller's. */
  giveNow(data: Buffer, tag: number, head: string): boolean {
    if (!(data instanceof Claim)) return this.sendNow(data, tag, head);
    if (!this.ready || this.loans.passageOf(data) !== 'reference') return false;
    this.credit -= this.channel.costOfLoan(data.length) + head.length + MESSAGE_OVERHEAD;
    if (head !== this.head) this.changeHead(head);
    this.lastSerial = this.loans.send(this.id, tag, data);
    return true;
  }

  /** Like `send`, for what was taken from a loan. It is discarded once it has left or failed to, but not if withdrawn. */
  give(data: Buffer, tag: number, head: Send['head'], abortable: boolean, done: Done): Send {
    return this.send(data, tag, head, memoryFor(data, abortable), (error) => {
      discard(data);
      done(error);
    });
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

  onBorrowing(): void {
    this.peerBorrows = true;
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
    this.output?.account.withdraw(this);
    this.output?.resume();
    this.channel.review();
  }

  /** Sends what can be sent. */
  advance(): void {
    const { output } = this;
    if (this.id >= 0 && output.open && !this.advancing && !this.stopped) {
      this.advancing = true;
      this.need = undefined;
      try {
        do this.declareDue();
        while (this.queue.next && this.step(this.queue.next));
      } finally {
        this.advancing = false;
      }
      if (this.exhausted) for (const tag of this.queue.takeUnanswerable()) this.channel.signal(tag);
      if (!this.stopped && (this.need !== undefined || output.credit <= 0))
        output.waiting.add(this, this.need ?? Need.Credit);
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
    if (!send.data) return this.finish(send);
    if (send.data.length !== send.size) return this.refuseResized(send);
    if (send.slot >= 0) return this.writeLarge(send, send.data);
    // What is here already must not wait behind what has yet to be made.
    const credit = this.parked ? this.credit + PARKED : this.credit;
    if ((credit <= 0 && !send.pulled) || this.output.credit <= 0) return this.stall(send);
    return this.begin(send, send.data);
  }

  /** For a send that has credit. It goes by reference, as one frame, or in pieces. */
  private begin(send: Send, data: Payload): boolean {
    const { output, loans, id } = this;
    if (send.size > INLINE_BYTES && !this.admit(send, data)) return this.stall(send);
    const claim = data instanceof Claim ? this.referenceTo(data) : this.stage(data);
    if (claim === 'not yet known') return this.wait(Need.Mapping);
    const inPieces = !claim && send.size > INLINE_BYTES;
    if (inPieces && output.freeSlots.length === 0) return this.wait(Need.Slot);
    this.announce(send, claim ? this.channel.costOfLoan(send.size) : send.size);
    if (inPieces) {
      this.hold(send);
      send.slot = output.begin(id, send.tag, send.size);
      return this.writeLarge(send, data);
    }
    this.lastSerial = claim
      ? loans.send(id, send.tag, claim)
      : output.message(id, send.tag, data instanceof Gather ? data.join() : data, send.size);
    return this.finish(send);
  }

  /** A loan that can pass by reference takes no more memory. */
  private admit(send: Send, data: Payload): boolean {
    if (send.admitted || (data instanceof Claim && this.output.transport.exchange)) return true;
    send.admitted = this.mayAdd(send.size);
    return send.admitted;
  }

  private hold(send: Send): void {
    if (!send.node || send.held > 0 || !this.output) return;
    send.held = send.size;
    this.output.account.addOutbound(send.size);
  }

  private mayAdd(bytes: number): boolean {
    const { account } = this.output;
    const { pass } = this;
    this.pass = false;
    if (pass) account.budget.onPassUsed(account);
    if (pass || account.admits(bytes)) return true;
    if (this.parked) return false;
    this.parked = true;
    this.credit -= PARKED;
    account.applyToSend(this, bytes);
    return false;
  }

  /** Pays for a message, and writes the frames that must come before it. */
  private announce(send: Send, counted: number): void {
    this.output.waiting.delete(this);
    const head = typeof send.head === 'string' ? send.head : send.head();
    if (send.pulled) this.channel.note(Frame.Pulled, 0, send.order);
    else this.credit -= counted + head.length + MESSAGE_OVERHEAD;
    if (head !== this.head) this.changeHead(head);
  }

  private refuseResized(send: Send): true {
    this.abandon(send);
    send.done(resized('data'));
    this.output.resume();
    return true;
  }

  /** Returns false if the rest must wait for blocks to come back. */
  private writeLarge(send: Send, data: Payload): boolean {
    const { output } = this;
    const { transport } = output;
    if (send.lend) {
      const done = (sent: boolean): void => send.done(sent ? undefined : this.channel.multiplexer?.loss());
      transport.bulk(send.slot, data as Uint8Array, BulkEnd.Last, done);
      transport.commit(send.size);
    }
    while (!send.lend && send.offset < send.size) {
      if (output.freeBlocks <= 0 && !send.atOnce) return this.wait(Need.Block);
      output.waiting.delete(this);
      send.offset = output.piece(send.slot, data, send.offset, send.size);
    }
    this.lastSerial = ++output.serial;
    output.freeSlots.push(send.slot);
    if (send.lend) this.remove(send);
    else this.finish(send);
    if (output.freeSlots.length === 1) output.resume();
    return true;
  }

  /** A large loan that the peer may not map reaches it as one copy, in memory that it may. */
  private referenceTo(claim: Claim): Claim | 'not yet known' | undefined {
    const { loans } = this;
    const direct = loans.passageOf(claim);
    if (direct !== 'copy') return direct === 'reference' ? claim : direct;
    const staged = claim.length > INLINE_BYTES ? loans.prepareStage(claim.length) : 'copy';
    if (staged !== 'reference') return staged === 'copy' ? undefined : staged;
    return this.fill(loans.takeStage(claim.length), claim);
  }

  /** Copies a large message into a segment, if the peer would borrow it and one is free. */
  private stage(data: Payload): Claim | undefined {
    const claim = this.peerBorrows && data.length > INLINE_BYTES ? this.loans.stage(data.length) : undefined;
    return claim && this.fill(claim, data);
  }

  private fill(claim: Claim, data: Payload): Claim {
    copyPayload(claim, data);
    this.output.paths.copied += data.length;
    return claim;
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

  /** What was written in pieces stays in the account until the peer has it. Frames are counted by the output. */
  private remove(send: Send): void {
    this.queue.remove(send);
    if (send.slot >= 0) this.output.account.onWritten(send.held);
    else if (send.held > 0) this.output.account.addOutbound(-send.held);
  }

  private finish(send: Send): true {
    this.remove(send);
    send.done();
    return true;
  }

  private stall(send: Send): false {
    if (!send.stalled) this.output.stalls++;
    send.stalled = true;
    return false;
  }

  private wait(need: Need): false {
    this.need = need;
    return false;
  }

  private abandon(send: Send): void {
    this.remove(send);
    // The pull that it would have answered still stands, unless the peer saw it begin and asks again.
    if (send.pulled && send.slot < 0 && !this.stopped) this.queue.pull(send.tag, true);
    if (send.slot < 0 || !this.output.open) return;
    this.output.transport.bulk(send.slot, EMPTY, BulkEnd.Abandoned, ignore);
    this.output.transport.commit(1);
    this.output.freeSlots.push(send.slot);
  }
}
