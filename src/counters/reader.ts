// Finds and reads other processes' counters. The kernel decides whose this user may open. None of their bytes is trusted.
import { Buffer } from 'node:buffer';
import { closeSync, constants, openSync, readdirSync, readlinkSync, readSync } from 'node:fs';
import { unlessItThrows } from '../base/errors.js';
import { now } from '../loop/timers.js';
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
} from '../protocol/counter-layout.js';

/** The header, or a slot. */
export interface CounterPart {
  readonly numbers: Float64Array;
  readonly gauges: Int32Array;
  readonly text: readonly string[];
}

export interface CounterReading {
  readonly pid: number;
  readonly readAt: number;
  readonly header: CounterPart;
  /** By serial. */
  readonly peers: ReadonlyMap<number, CounterPart>;
}

const LINK = `/memfd:${COUNTERS_FILE} (deleted)`;
/** A process that has been searched may make a runtime later. */
const SEARCH_AGAIN_MS = 5000;

function isCounters(path: string): boolean {
  return unlessItThrows(() => readlinkSync(path)) === LINK;
}

/**
 * Throws unless this user may signal the process, and list its descriptors. That rules out one that has changed its own
 * user, unless the reader has `CAP_SYS_PTRACE`, as root has outside a container.
 */
export function descriptorsOf(pid: number): string[] {
  process.kill(pid, 0);
  return readdirSync(`/proc/${pid}/fd`).map((fd) => `/proc/${pid}/fd/${fd}`);
}

function partsAt(fd: number, position: number, count: number, size: number): CounterPart[] {
  const bytes = Buffer.alloc(count * size);
  readSync(fd, bytes, 0, bytes.length, position);
  return Array.from({ length: count }, (_, index) => {
    const start = index * size;
    const [text] = bytes.toString('utf8', start + TEXT_OFFSET, start + size).split('\0', 1);
    return {
      numbers: new Float64Array(bytes.buffer, start, GAUGES_OFFSET / 8),
      gauges: new Int32Array(bytes.buffer, start + GAUGES_OFFSET, Gauge.End),
      // They are printed to a terminal.
      text: text.split('\n').map((field) => field.replace(/[\p{Cc}\p{Bidi_Control}]/gu, '?')),
    };
  });
}

function read(pid: number, path: string): CounterReading | undefined {
  if (!isCounters(path)) return undefined;
  // The descriptor may have become another file meanwhile.
  const fd = openSync(path, constants.O_RDONLY | constants.O_NONBLOCK | constants.O_NOCTTY);
  try {
    if (!isCounters(`/proc/self/fd/${fd}`)) return undefined;
    const [header] = partsAt(fd, 0, 1, HEADER_BYTES);
    const slots = partsAt(fd, HEADER_BYTES, Math.min(header.numbers[Header.Slots], MOST_SLOTS), SLOT_BYTES);
    const peers = new Map(slots.map((slot) => [slot.numbers[Slot.Serial], slot]));
    peers.delete(0);
    return header.numbers[Header.PublishedAt] > 0 ? { pid, readAt: now(), header, peers } : undefined;
  } finally {
    closeSync(fd);
  }
}

export class CounterReader {
  private found = new Map<number, { readonly paths: readonly string[]; readonly at: number }>();

  /** One reading for each runtime. */
  readAll(): CounterReading[] {
    const time = now();
    const search = (pid: number): { paths: readonly string[]; at: number } => {
      const known = this.found.get(pid);
      if (known && time - known.at < SEARCH_AGAIN_MS) return known;
      return { paths: unlessItThrows(() => descriptorsOf(pid).filter(isCounters)) ?? [], at: time };
    };
    const pids = readdirSync('/proc').map(Number).filter(Number.isInteger);
    this.found = new Map(pids.map((pid) => [pid, search(pid)]));
    return [...this.found].flatMap(([pid, { paths }]) =>
      paths.flatMap((path) => unlessItThrows(() => read(pid, path)) ?? []),
    );
  }
}
