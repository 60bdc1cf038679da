// The text of `ringlane top`: who waits for whom, and then a table of the processes and their peers.
import type { PeerSurvey, ProcessSurvey } from '../counters/survey.js';
import { BLOCKED_MS } from '../protocol/engine-layout.js';

const HEADINGS = [
  'NAME',
  'PID',
  'BLOCKED',
  'HELD',
  'VIA',
  'SENT/S',
  'RECV/S',
  'OUT/S',
  'IN/S',
  'QUEUED',
  'UNREAD',
  'CALLS/S',
  'PENDING',
  'RUNNING',
  'WAITING',
  'LOANS',
  'WAITS FOR',
];
/** In the order in which they give way on a narrow screen. */
const SPARE_HEADINGS = ['IN/S', 'RECV/S', 'HELD', 'UNREAD', 'LOANS', 'OUT/S', 'SENT/S', 'QUEUED', 'VIA'];
const LONGEST_NAME = 32;
const MOST_WAIT_LINES = 20;

/** Made when first used, since the first one loads locale data, which would delay every command. */
let countFormat: Intl.NumberFormat | undefined;
let byteFormat: Intl.NumberFormat | undefined;

function count(value: number): string {
  countFormat ??= new Intl.NumberFormat('en-US', { notation: 'compact' });
  return value ? countFormat.format(value).replace('B', 'G') : '-';
}

function bytes(value: number): string {
  byteFormat ??= new Intl.NumberFormat('en-US', {
    notation: 'compact',
    style: 'unit',
    unit: 'byte',
    unitDisplay: 'narrow',
  });
  return value ? byteFormat.format(value).replace('BB', 'GB') : '-';
}

function time(milliseconds: number | null): string {
  if (!milliseconds) return '-';
  return milliseconds < 1000 ? `${milliseconds} ms` : `${(milliseconds / 1000).toFixed(1)} s`;
}

function nameOf({ name, script }: ProcessSurvey): string {
  return name ?? script ?? 'node';
}

function isBlocked({ blockedMs }: Pick<PeerSurvey, 'blockedMs'>): boolean {
  return (blockedMs ?? 0) >= BLOCKED_MS;
}

/** Every idle reader waits for a message. */
function isNotable(peer: PeerSurvey): boolean {
  return peer.waitsFor.some((what) => what !== 'message' || isBlocked(peer));
}

function waitLines(processes: readonly ProcessSurvey[]): string[] {
  const who = (name: string, pid: number | null): string => (pid ? `${name} (${pid})` : name);
  const blocked = processes
    .filter((each) => each.stopped || (isBlocked(each) && !each.inBlockingCall))
    .map(
      (each) =>
        `${who(nameOf(each), each.pid)} has been ${each.stopped ? 'stopped' : 'blocked'} for ${time(each.blockedMs)}`,
    );
  const waits = processes
    .flatMap((waiter) => waiter.peers.filter(isNotable).map((peer) => ({ waiter, peer })))
    .sort((a, b) => b.peer.waitedMs - a.peer.waitedMs)
    .map(({ waiter, peer }) => {
      const lasting = peer.waitedMs >= 1000 ? `, in vain for ${time(peer.waitedMs)}` : '';
      const [from, to] = [who(nameOf(waiter), waiter.pid), who(peer.name ?? peer.address, peer.pid)];
      return `${from} waits for ${to}: ${peer.waitsFor.join(', ')}${lasting}`;
    });
  return [...new Set([...blocked, ...waits])];
}

function peerRow(peer: PeerSurvey): string[] {
  return [
    ...[`  ${peer.name ?? peer.address}`, String(peer.pid ?? '-'), time(peer.blockedMs), bytes(peer.heldBytes)],
    peer.transport,
    ...[peer.messagesSentPerSecond, peer.messagesReceivedPerSecond].map(count),
    ...[peer.bytesSentPerSecond, peer.bytesReceivedPerSecond, peer.queuedBytes, peer.unreadBytes].map(bytes),
    ...[peer.callsPerSecond, peer.callsPending, peer.callsRunning, peer.callsWaiting, peer.loansHeld].map(count),
    peer.waitsFor.join(', '),
  ];
}

function rowsOf(process: ProcessSurvey, mostPeers: number): string[][] {
  const traffic = (peer: PeerSurvey): number => peer.messagesSentPerSecond + peer.messagesReceivedPerSecond;
  const peers = process.peers.toSorted(
    (a, b) => Number(isNotable(b)) - Number(isNotable(a)) || b.heldBytes - a.heldBytes || traffic(b) - traffic(a),
  );
  const blocked = `${time(process.blockedMs)}${process.blockedMs && process.inBlockingCall ? ' (sync)' : ''}`;
  return [
    [nameOf(process), String(process.pid), blocked, bytes(process.heldBytes)],
    ...peers.slice(0, mostPeers).map(peerRow),
    ...(peers.length > mostPeers ? [[`  and ${peers.length - mostPeers} more`]] : []),
  ];
}

function aligned(rows: readonly string[][]): string[] {
  const widths = rows[0].map((_, column) => rows.reduce((most, row) => Math.max(most, row[column]?.length ?? 0), 0));
  const pad = (cell: string, column: number): string => {
    const width = Math.min(widths[column], LONGEST_NAME);
    return column === 0 || column === widths.length - 1 ? cell.padEnd(width) : cell.padStart(width);
  };
  return rows.map((row) => row.map(pad).join('  ').trimEnd());
}

function narrowed(rows: readonly string[][], width: number): string[] {
  const lines = aligned(rows);
  const spare = SPARE_HEADINGS.map((heading) => rows[0].indexOf(heading)).find((column) => column >= 0);
  if (spare === undefined || lines[0].length <= width) return lines;
  return narrowed(
    rows.map((row) => row.toSpliced(spare, 1)),
    width,
  );
}

/** With a size, it shows as many waits, peers and columns as fit. */
export function screenOf(
  processes: readonly ProcessSurvey[],
  height: number = Infinity,
  width: number = Infinity,
): string[] {
  if (processes.length === 0) return ['No process that this user may inspect has a ringlane runtime.'];
  const waits = waitLines(processes).slice(0, Math.min(height / 3, MOST_WAIT_LINES));
  const mostPeers = Math.max(1, Math.floor((height - waits.length - 2) / processes.length) - 2);
  const sorted = processes.toSorted(
    (a, b) => Number(isBlocked(b)) - Number(isBlocked(a)) || nameOf(a).localeCompare(nameOf(b)),
  );
  const table = narrowed([HEADINGS, ...sorted.flatMap((each) => rowsOf(each, mostPeers))], width);
  return [...waits, ...(waits.length > 0 ? [''] : []), ...table].slice(0, height);
}
