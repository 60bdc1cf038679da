import { copy, EMPTY, slice } from '../base/bytes.js';
import { type Payload, pieceOf } from '../base/gather.js';
import { List } from '../base/list.js';
import type { Fill, Transport } from '../link/transport.js';
import { PathCounts } from '../memory/paths.js';
import { BLOCK_BYTES, MOST_BLOCKS, returnBlock, takeBlock } from '../memory/staging.js';
import { BulkEnd, SLOTS } from '../protocol/engine-layout.js';
import { FRAME_HEADER_BYTES, Frame, Violation } from '../protocol/frames.js';
import { Account } from './account.js';
import type { Budget } from './budget.js';
import { connectionCost, MESSAGE_OVERHEAD, SHARES } from './kinds.js';
import { Need, WaitingSenders } from './waiting-senders.js';

/** In place of a channel's id, for a frame about the connection. */
export const CONNECTION = -1;

const numbers = new Float64Array(3);
const oneNumber = new Uint8Array(numbers.buffer, 0, 8);
const twoNumbers = new Uint8Array(numbers.buffer, 0, 16);
const threeNumbers = new Uint8Array(numbers.buffer);

/** What the senders of one connection share: its transport, its window, and its slots and blocks for large messages. */
export class Output {
  /** How many messages and Ends have been handed to the transport. Each takes the next number as its serial. */
  serial = 0;
  ends = 0;
  /** -0 makes it a double from the start. Otherwise V8 throws away the hot code when it passes 2 GiB. */
  bytes = -0;
  /** The part of `bytes` that was not in Message frames. */
  unframedBytes = -0;
  readonly paths: PathCounts;
  stalls = 0;
  /** What may be used now of the connection's window. The rest is `withheld` until the account has room for a portion. */
  credit = 0;
  readonly account: Account;
  readonly freeSlots: number[] = Array.from({ length: SLOTS }, (_, slot) => slot);
  freeBlocks = MOST_BLOCKS;
  readonly waiting = new WaitingSenders();
  open = true;
  private selected = CONNECTION;
  private rounds = 0;
  private withheld: number;
  /** How much the account has been told of in all, of what was in frames. */
  private counted = -0;
  private readonly pings = new List<() => void>();

  /** `share` is that of the peer's window. */
  constructor(
    readonly transport: Transport,
    private readonly share: number,
    budget: Budget,
  ) {
    this.account = new Account(budget, (onPong) => this.ping(onPong));
    this.withheld = SHARES * share;
    this.release();
    this.paths = transport.paths ?? new PathCounts();
  }

  frame(channel: number, frame: Frame, tag: number, payload: Uint8Array): void {
    if (channel !== this.selected) this.select(channel);
    this.transport.frame(frame, tag, payload);
  }

  /** Writes and commits a small message, and returns its serial. */
  message(channel: number, tag: number, data: Uint8Array, size: number): number {
    if (channel !== this.selected) this.select(channel);
    this.transport.message(tag, data, size);
    this.credit -= size + MESSAGE_OVERHEAD;
    this.bytes += size;
    if (this.credit <= 0) this.renew();
    return ++this.serial;
  }

  /** See Transport.fillMessage. After true, call `commitMessage`. */
  fillMessage(channel: number, tag: number, size: number, fill: Fill): boolean | Uint8Array {
    if (!this.transport.fillMessage) return false;
    if (channel !== this.selected) this.select(channel);
    return this.transport.fillMessage(size, tag, fill);
  }

  /** Like `message`, for one that lies in a segment. `back` says that the segment is the peer's. */
  loan(channel: number, tag: number, size: number, segment: number, back: boolean): number {
    numbers[0] = size;
    numbers[1] = segment;
    numbers[2] = Number(back);
    this.frame(channel, Frame.Loan, tag, threeNumbers);
    this.unframedBytes += size;
    this.bytes += size;
    return this.commitMessage(0);
  }

  /** Writes and commits a frame that carries one number. */
  note(channel: number, frame: Frame, tag: number, value: number, urgent: boolean = true): void {
    if (!this.open) return;
    numbers[0] = value;
    this.frame(channel, frame, tag, oneNumber);
    this.transport.commit(Number(urgent));
  }

  /** Announces a large message, and returns its slot. One must be free. */
  begin(channel: number, tag: number, size: number): number {
    const slot = this.freeSlots.pop() as number;
    numbers[0] = size;
    numbers[1] = slot;
    this.frame(channel, Frame.Begin, tag, twoNumbers);
    this.bytes += size;
    this.unframedBytes += size;
    this.charge(size);
    return slot;
  }

  /** Takes a message or a head from the connection's window. */
  charge(size: number): void {
    this.credit -= connectionCost(size, this.share);
    if (this.credit <= 0) this.renew();
  }

  /** Calls `onPong` once the peer's JavaScript has taken in all that has been written, or else never. */
  ping(onPong: () => void): void {
    this.pings.push(onPong);
    this.note(CONNECTION, Frame.Ping, 0, 0);
  }

  onPong(): void {
    const onPong = this.pings.shift();
    if (!onPong) throw new Violation('answered a ping that was never sent');
    this.transport.shed?.(this.account.budget.mostInRings);
    onPong();
  }

  /** From now on sends wait, and nothing is written. */
  suspend(): void {
    this.open = false;
    this.credit = -Infinity;
  }

  grant(credit: number): void {
    this.withheld += credit;
    if (this.credit <= 0) this.renew();
    this.resume();
  }

  /** Writes and commits the bytes of a large message from `offset` on, as far as one block goes. Returns their end. */
  piece(slot: number, data: Payload, offset: number, size: number): number {
    const { transport } = this;
    const endOf = (part: Uint8Array): BulkEnd => (offset + part.length < size ? BulkEnd.More : BulkEnd.Last);
    this.freeBlocks--;
    const { pieceBytes } = transport;
    let part = pieceOf(data, offset, pieceBytes || BLOCK_BYTES);
    if (!pieceBytes || !transport.bulkNow?.(slot, part, endOf(part), this.onBlockFree)) {
      const block = takeBlock();
      part = pieceOf(data, offset, BLOCK_BYTES);
      copy(block, 0, part);
      this.paths.copied += part.length;
      transport.bulk(slot, part.length < BLOCK_BYTES ? slice(block, 0, part.length) : block, endOf(part), () => {
        returnBlock(block);
        this.onBlockFree();
      });
    }
    transport.commit(part.length);
    return offset + part.length;
  }

  /** Gives a turn to each waiting sender that can now go on. */
  resume(): void {
    // A sender that frees a slot in its turn asks for another round, and does not start one inside this.
    if (this.waiting.size === 0 || this.rounds++ > 0) return;
    while (this.rounds > 0) {
      this.rounds = 1;
      this.waiting.serve(this.isFree);
      this.rounds--;
    }
  }

  /** A slot is of no use without credit, and a sender that was woken in vain would lose its place. */
  private readonly isFree = (need: Need): boolean =>
    need === Need.Block ? this.freeBlocks > 0 : this.credit > 0 && (need !== Need.Slot || this.freeSlots.length > 0);

  /** A piece that needed no block counts as one all the same, so that a long message lets the event loop turn. */
  private readonly onBlockFree = (): void => {
    this.freeBlocks++;
    this.resume();
  };

  /** Returns the message's serial. */
  commitMessage(size: number): number {
    this.bytes += size;
    this.transport.commit(size + 16);
    this.charge(size);
    return ++this.serial;
  }

  private renew(): void {
    const { account } = this;
    const framed = this.bytes - this.unframedBytes + this.serial * FRAME_HEADER_BYTES - this.counted;
    this.counted += framed;
    account.addOutbound(framed);
    account.onWritten(framed);
    if (this.credit + this.withheld > 0 && account.admitsPortion(this.retry)) this.release();
  }

  private readonly retry = (): void => this.grant(0);

  private release(): void {
    if (!this.open) return;
    const whole = this.credit + this.withheld;
    this.credit = Math.min(whole, this.account.portion);
    this.withheld = whole - this.credit;
  }

  private select(channel: number): void {
    if (channel === CONNECTION) return;
    this.selected = channel;
    this.transport.frame(Frame.Select, channel, EMPTY);
  }
}
