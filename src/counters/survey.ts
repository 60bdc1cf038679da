// What two readings of the host's counters say. `ringlane top --json` prints it as it is.
import { Gauge, Header, Slot, Wait } from '../protocol/counter-layout.js';
import { BLOCKED_MS, Vital } from '../protocol/engine-layout.js';
import type { CounterPart, CounterReading } from './reader.js';

export interface PeerSurvey {
  name: string | null;
  pid: number | null;
  address: string;
  transport: string;
  /** Its own, if its counters can be read too. */
  blockedMs: number | null;
  messagesSentPerSecond: number;
  messagesReceivedPerSecond: number;
  bytesSentPerSecond: number;
  bytesReceivedPerSecond: number;
  callsPerSecond: number;
  queuedBytes: number;
  unreadBytes: number;
  heldBytes: number;
  callsPending: number;
  callsRunning: number;
  callsWaiting: number;
  loansHeld: number;
  waitsFor: string[];
  /** For how long nothing has come of that wait. */
  waitedMs: number;
}

/**
 * One runtime, so a process with worker threads has several, which differ in `thread`. `top` shows its `name`, or else
 * its `script`, and a peer's `name`, or else its `address`. In a terminal, it leaves out what does not fit.
 */
export interface ProcessSurvey {
  pid: number;
  name: string | null;
  script: string | null;
  thread: number;
  blockedMs: number;
  inBlockingCall: boolean;
  stopped: boolean;
  heldBytes: number;
  maxMemory: number;
  peers: PeerSurvey[];
}

const WAITS = { calls: Wait.Calls, room: Wait.Room, loans: Wait.Loans, message: Wait.Message };

function idOf({ header }: CounterReading): string {
  return header.text[0];
}

/** A watchdog that has not looked for long has been stopped, with its whole process. */
function isStopped({ header, readAt }: CounterReading): boolean {
  return readAt - header.numbers[Vital.LookedAt] > 3 * BLOCKED_MS;
}

function blockedMsOf(reading: CounterReading): number {
  const { numbers } = reading.header;
  const since = numbers[Vital.BlockedSince] || (isStopped(reading) && numbers[Vital.LookedAt]) || reading.readAt;
  return Math.max(0, Math.round(reading.readAt - since));
}

/** When its figures were true. Those that are older than their interval have not changed since. */
function timeOf({ header: { numbers }, readAt }: CounterReading): number {
  return Math.max(numbers[Header.PublishedAt], readAt - numbers[Header.IntervalMs]);
}

function surveyPeer(
  reading: CounterReading,
  earlier: CounterReading,
  { numbers, gauges, text }: CounterPart,
  other: CounterReading | undefined,
): PeerSurvey {
  const [, pid, transport = '', address = '', name] = text;
  const before = earlier.peers.get(numbers[Slot.Serial]);
  const perSecond = (change: number, milliseconds: number): number => Math.round((1000 * change) / milliseconds) || 0;
  const rate = (index: Slot): number =>
    perSecond(numbers[index] - (before?.numbers[index] ?? 0), Math.max(1, timeOf(reading) - timeOf(earlier)));
  const ended = (gauges[Gauge.CallsEnded] - (before?.gauges[Gauge.CallsEnded] ?? 0)) >>> 0;
  const waits = (numbers[Slot.Waits] & ~Wait.Calls) | (gauges[Gauge.CallsPending] > 0 ? Wait.Calls : 0);
  const since = numbers[Slot.WaitingSince];
  return {
    name: name || null,
    // What the process knows is by its own namespace.
    pid: other?.pid ?? (Number(pid) || null),
    address,
    transport,
    blockedMs: other ? blockedMsOf(other) : null,
    messagesSentPerSecond: rate(Slot.MessagesSent),
    messagesReceivedPerSecond: rate(Slot.MessagesReceived),
    bytesSentPerSecond: rate(Slot.BytesSent),
    bytesReceivedPerSecond: rate(Slot.BytesReceived),
    callsPerSecond: perSecond(ended, reading.readAt - earlier.readAt),
    queuedBytes: numbers[Slot.QueuedBytes],
    unreadBytes: numbers[Slot.UnreadBytes],
    heldBytes: numbers[Slot.HeldBytes],
    callsPending: gauges[Gauge.CallsPending],
    callsRunning: gauges[Gauge.CallsRunning],
    callsWaiting: gauges[Gauge.CallsWaiting],
    loansHeld: numbers[Slot.LoansHeld],
    waitsFor: Object.entries(WAITS).flatMap(([what, bit]) => (waits & bit ? what : [])),
    waitedMs: waits && (since ? Math.round(reading.readAt - since) : blockedMsOf(reading)),
  };
}

/** By pid, and within a process in the order in which its runtimes were made. */
export function survey(earlier: readonly CounterReading[], later: readonly CounterReading[]): ProcessSurvey[] {
  const [before, byId] = [earlier, later].map((readings) => new Map(readings.map((each) => [idOf(each), each])));
  const createdAt = ({ header }: CounterReading): number => header.numbers[Header.CreatedAt];
  return later
    .toSorted((a, b) => a.pid - b.pid || createdAt(a) - createdAt(b))
    .map((reading) => {
      const { numbers, text } = reading.header;
      const [id, thread, name, script] = text;
      return {
        pid: reading.pid,
        name: name || null,
        script: script || null,
        thread: Number(thread),
        blockedMs: blockedMsOf(reading),
        inBlockingCall: numbers[Header.InBlockingCall] > 0,
        stopped: isStopped(reading),
        heldBytes: numbers[Header.HeldBytes],
        maxMemory: numbers[Header.MaxMemory],
        peers: Array.from(reading.peers.values(), (peer) =>
          surveyPeer(reading, before.get(id) ?? reading, peer, byId.get(peer.text[0])),
        ),
      };
    });
}
