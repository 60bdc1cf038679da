import { addon } from '../addon/addon.js';
import { copy, isShared, slice } from '../base/bytes.js';
import type { Run } from '../link/run.js';
import { BRIEF_BYTES } from '../link/transport.js';
import { largeBuffer } from '../memory/large-buffer.js';
import { SLOTS } from '../protocol/engine-layout.js';
import { Frame, INLINE_BYTES, Violation } from '../protocol/frames.js';
import { connectionCost, MESSAGE_OVERHEAD } from './kinds.js';
import { CONNECTION, type Output } from './output.js';
import type { Receiver, Transfer } from './receiver.js';

/**
 * What the receivers of one connection share: its window, and the slots of large messages. A message without a receiver
 * crossed the reset of its channel, and is counted and dropped.
 */
export class Input {
  /** How many messages and Ends have arrived, which is the serial of the latest. */
  serial = 0;
  ends = 0;
  /** A double from the start, like Output's. */
  bytes = -0;
  /** The part of `bytes` that was not in Message frames. */
  unframedBytes = -0;
  private taken = 0;
  private readonly transfers: (Transfer | undefined)[] = Array(SLOTS).fill(undefined);
  /** By slot, the transport's `arrival` when the message began. */
  private readonly begunAt = new Float64Array(SLOTS);

  /** `share` is that of this end's window. */
  constructor(
    private readonly output: Output,
    private readonly share: number,
  ) {}

  onMessage(receiver: Receiver | undefined, data: Buffer, tag: number): void {
    this.take(data.length);
    this.count(data.length);
    receiver?.onMessage(data, tag);
  }

  /** Its bytes are not on their way, so they take nothing of the connection's window. */
  onLoan(receiver: Receiver | undefined, data: Buffer, tag: number): void {
    this.take(0);
    this.count(data.length);
    this.unframedBytes += data.length;
    receiver?.onMessage(data, tag, receiver.channel.costOfLoan(data.length));
  }

  onMessages(receiver: Receiver | undefined, run: Run, largest: number, last: number): void {
    this.serial += run.count;
    this.bytes += run.bytes;
    // No small message costs as much as a share.
    this.takeCost(run.bytes + run.count * MESSAGE_OVERHEAD);
    receiver?.onMessages(run, largest, last);
  }

  onHead(receiver: Receiver | undefined, text: Buffer): void {
    if (receiver?.transfer) throw new Violation('changed the head inside a message');
    this.take(text.length);
    if (receiver) receiver.head = text.toString();
  }

  onBegin(receiver: Receiver | undefined, tag: number, size: number, slot: number): void {
    if (size <= INLINE_BYTES) throw new Violation(`announced a message of ${size} bytes`);
    if (slot >= SLOTS || this.transfers[slot])
      throw new Violation(`began a message in slot ${slot}, which is not free`);
    const { transport } = this.output;
    const mayMove = transport.briefTarget !== undefined && size <= BRIEF_BYTES;
    const place = receiver?.onBegin(size, tag, mayMove);
    const brief = place && receiver?.channel.consumer.placesUsersMemory && !isShared(place) ? 0 : -1;
    const data = receiver && (place ? slice(place, 0, size) : largeBuffer(size));
    this.transfers[slot] = { slot, size, tag, receiver, data, brief };
    this.begunAt[slot] = transport.arrival;
    if (receiver) receiver.transfer = this.transfers[slot];
    if (brief === 0) transport.briefTarget?.(slot);
    else if (data) transport.target(slot, data);
    this.take(size);
  }

  onChunk(slot: number, offset: number, bytes: Uint8Array): void {
    const transfer = this.transfers[slot];
    if (!transfer || offset + bytes.length > transfer.size) {
      throw new Violation('sent more of a message than it announced');
    }
    if (!transfer.data) return;
    addon().copy(transfer.data, offset, bytes);
    this.output.paths.copied += bytes.length;
    if (transfer.brief >= 0) transfer.brief += bytes.length;
  }

  /** Their messages go on in memory of their own. */
  onBriefTargetsEnded(): void {
    for (const transfer of this.transfers) {
      if (!transfer?.data || transfer.brief < 0) continue;
      const written = slice(transfer.data, 0, transfer.brief);
      transfer.data = largeBuffer(transfer.size);
      transfer.brief = -1;
      copy(transfer.data, 0, written);
      this.output.paths.copied += written.length;
      transfer.receiver?.channel.consumer.onAbandoned?.();
    }
  }

  onArrived(slot: number, total: number, whole: boolean): void {
    const transfer = this.transfers[slot];
    if (!transfer || (whole && total !== transfer.size)) {
      throw new Violation('sent a message of another size than it announced');
    }
    this.transfers[slot] = undefined;
    if (whole) {
      this.count(total);
      this.unframedBytes += total;
    }
    // Later frames may have overtaken it, and a request's deadline runs from its own time.
    const { transport } = this.output;
    const { arrival } = transport;
    transport.arrival = this.begunAt[slot];
    transfer.receiver?.onArrived(transfer, whole);
    transport.arrival = arrival;
  }

  /** Call once the transport has ended. */
  close(): void {
    for (const transfer of this.transfers.splice(0)) if (transfer?.receiver) transfer.receiver.transfer = undefined;
  }

  private count(size: number): void {
    this.serial++;
    this.bytes += size;
  }

  /** The connection's window comes back as soon as this thread has seen a message, so no reader can hold it. */
  private take(size: number): void {
    this.takeCost(connectionCost(size, this.share));
  }

  private takeCost(cost: number): void {
    this.taken += cost;
    if (this.taken >= this.share) this.giveBack();
  }

  private giveBack(): void {
    this.output.note(CONNECTION, Frame.Taken, 0, this.taken, false);
    this.taken = 0;
  }
}
