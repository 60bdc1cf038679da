import { Buffer } from 'node:buffer';
import { basename, isAbsolute } from 'node:path';
import { threadId } from 'node:worker_threads';
import { addon } from '../addon/addon.js';
import type { Settings } from '../base/options.js';
import type { Budget } from '../channel/budget.js';
import { type DirectConnection, linkStats } from '../channel/stats.js';
import type { Activity, Driver } from '../engine/driver.js';
import { Chore } from '../loop/chores.js';
import { now } from '../loop/timers.js';
import { Segment } from '../memory/segment.js';
import {
  COUNTERS_FILE,
  GAUGES_OFFSET,
  Gauge,
  HEADER_BYTES,
  Header,
  MOST_SLOTS,
  SLOT_BYTES,
  Slot,
  TEXT_OFFSET,
  Wait,
} from '../protocol/counter-layout.js';
import { Vital } from '../protocol/engine-layout.js';

/** The figures are written this long after anything has happened, and as much later again for so many channels. */
const INTERVAL_MS = 250;
const CHANNELS_PER_INTERVAL = 512;
/** Workers do not count against `maxPeers`. */
const SLOTS_FOR_WORKERS = 1024;

function waitsOf({ gauges, multiplexer, observers }: DirectConnection): number {
  const { output, channels, loans } = multiplexer;
  let waits = gauges[Gauge.CallsPending] > 0 ? Wait.Calls : 0;
  if (output.credit <= 0) waits |= Wait.Room;
  for (const { sender } of channels.values()) if (sender.credit <= 0) waits |= Wait.Room;
  if (loans.exports.leases.some(({ lender }) => lender.starved)) waits |= Wait.Loans;
  return observers.some(({ receiving }) => receiving) ? waits | Wait.Message : waits;
}

/**
 * What `ringlane top` shows of a runtime. It is written whether or not anyone looks, since a stuck thread cannot be
 * asked.
 *
 * The figures lie in a `memfd`, which holds no payload, method or secret. Calls are counted as they happen. The rest
 * are up to 250 ms old, or more with over 500 channels, and stand still while the process is blocked.
 */
export class Counters implements Activity {
  private readonly segment: Segment;
  private readonly memory: ArrayBufferLike;
  private readonly header: Float64Array;
  private readonly slots = new Map<DirectConnection, Float64Array>();
  private readonly freeSlots: Float64Array[] = [];
  private readonly publishing = new Chore(() => this.publish());
  private lastSerial = 0;
  private stopWatchdog: (() => void) | undefined = undefined;

  constructor(
    { name = '', maxPeers }: Settings,
    id: string,
    private readonly budget: Budget,
  ) {
    const size = HEADER_BYTES + SLOT_BYTES * Math.min(maxPeers + SLOTS_FOR_WORKERS, MOST_SLOTS);
    const native = addon().createCounters(size, COUNTERS_FILE);
    // After `node -e`, it is any argument.
    const script = isAbsolute(process.argv[1] ?? '') ? basename(process.argv[1]) : '';
    this.segment = new Segment(size, native);
    this.memory = this.segment.memory;
    this.header = new Float64Array(this.memory, 0, TEXT_OFFSET / 8);
    this.describe(0, HEADER_BYTES, [id, threadId, name, script]);
    this.header[Header.MaxMemory] = budget.limit;
    this.header[Header.CreatedAt] = this.header[Vital.LookedAt] = now();
    this.publish();
  }

  watch(drivers: readonly Driver[]): void {
    this.stopWatchdog = addon().startWatchdog(this.segment.handle, ...drivers.map(({ handoff }) => handoff.native.id));
  }

  add(connection: DirectConnection): void {
    const slot = this.freeSlots.pop() ?? this.newSlot();
    if (!slot) return;
    const { remoteRuntime, info } = connection.terms;
    const { pid = '', transport, remoteAddress, name = '' } = info;
    this.describe(slot.byteOffset, SLOT_BYTES, [remoteRuntime.slice(0, 32), pid, transport, remoteAddress, name]);
    connection.gauges = new Int32Array(this.memory, slot.byteOffset + GAUGES_OFFSET, Gauge.End);
    slot[Slot.Serial] = ++this.lastSerial;
    this.slots.set(connection, slot);
    const onEnded = (): void => {
      connection.gauges = connection.gauges.slice();
      this.slots.delete(connection);
      this.freeSlots.push(slot.fill(0));
    };
    connection.observers.push({ onEnded });
  }

  onActive(): void {
    if (this.stopWatchdog && !this.publishing.scheduled) this.publishing.schedule(this.header[Header.IntervalMs]);
  }

  onBlocking(asleep: boolean): void {
    this.header[Header.InBlockingCall] = Number(asleep);
  }

  close(): void {
    this.publishing.cancel();
    this.stopWatchdog?.();
    this.stopWatchdog = undefined;
    this.segment.end();
  }

  private newSlot(): Float64Array | undefined {
    const offset = HEADER_BYTES + this.header[Header.Slots] * SLOT_BYTES;
    if (offset === this.segment.size) return undefined;
    this.header[Header.Slots]++;
    return new Float64Array(this.memory, offset, SLOT_BYTES / 8);
  }

  private describe(offset: number, bytes: number, fields: readonly (string | number)[]): void {
    const lines = fields.map((field) => String(field).replace(/\p{Cc}/gu, '?'));
    Buffer.from(this.memory, offset + TEXT_OFFSET, bytes - TEXT_OFFSET - 1).write(lines.join('\n'));
  }

  private publish(): void {
    const { header } = this;
    const time = now();
    let channels = 0;
    for (const [connection, slot] of this.slots) {
      this.publishPeer(connection, slot, time);
      channels += connection.multiplexer.channels.size;
    }
    header[Header.IntervalMs] = INTERVAL_MS * (1 + Math.floor(channels / CHANNELS_PER_INTERVAL));
    header[Header.HeldBytes] = this.budget.total;
    header[Header.PublishedAt] = time;
  }

  private publishPeer(connection: DirectConnection, slot: Float64Array, time: number): void {
    const stats = linkStats(connection);
    const waits = waitsOf(connection);
    const moved =
      stats.messagesReceived !== slot[Slot.MessagesReceived] ||
      ((waits & Wait.Room) !== 0 && stats.messagesSent !== slot[Slot.MessagesSent]);
    if (moved || (waits & ~slot[Slot.Waits]) !== 0 || waits === 0) slot[Slot.WaitingSince] = waits && time;
    slot[Slot.Waits] = waits;
    slot[Slot.MessagesSent] = stats.messagesSent;
    slot[Slot.MessagesReceived] = stats.messagesReceived;
    slot[Slot.BytesSent] = stats.bytesSent;
    slot[Slot.BytesReceived] = stats.bytesReceived;
    slot[Slot.QueuedBytes] = stats.queuedBytes;
    slot[Slot.UnreadBytes] = stats.unreadBytes;
    slot[Slot.HeldBytes] = stats.heldBytes;
    slot[Slot.LoansHeld] = connection.multiplexer.loans.exports.leases.length;
  }
}
