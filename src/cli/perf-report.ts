import type { PeerInfo, Transport } from '../index.js';
import type { CollectiveRow } from './perf-collectives.js';
import type { MessageRow, Mode } from './perf-messages.js';
import type { RemoteRow } from './perf-remote.js';

export function formatSize(bytes: number): string {
  const power = [3, 2, 1].find((each) => bytes > 0 && bytes % 1024 ** each === 0) ?? 0;
  return `${bytes / 1024 ** power} ${['B', 'KiB', 'MiB', 'GiB'][power]}`;
}

export function describeTransport({ transport, lanes, oneSided, tls }: PeerInfo): string {
  if (tls && transport === 'tcp') return `tcp (${tls.protocol}, ${tls.cipher})`;
  return `${transport}${lanes.length > 0 ? ` (${lanes.join(', ')}${oneSided ? ', one-sided' : ''})` : ''}`;
}

export function whyNot(wanted: Transport, { passedOver }: PeerInfo): string {
  return passedOver.find(({ transport }) => transport === wanted)?.reason ?? '';
}

function format(cell: string | number | null): string {
  if (typeof cell !== 'number') return cell ?? '-';
  return cell.toLocaleString('en', { maximumFractionDigits: cell < 1 ? 2 : cell < 100 ? 1 : 0 });
}

function compact(value: number): string {
  return value.toLocaleString('en', { notation: 'compact', maximumSignificantDigits: 3 });
}

type Column = Partial<PeerInfo> & Record<Mode, MessageRow[]> & { assist: boolean };

/** Prints `perf`'s results row by row, or as one JSON object at the end. */
export class Report {
  private readonly columns: Column[] = [];
  private readonly rest: { leftOut?: string; remote?: RemoteRow[]; ranks?: number; collectives?: CollectiveRow[] } = {};

  constructor(private readonly json: boolean) {}

  addTransport(info: PeerInfo, assist: boolean): void {
    const { transport, lanes, oneSided, tls, passedOver } = info;
    const first = this.columns.length === 0;
    this.columns.push({ transport, lanes, oneSided, tls, passedOver, assist, messages: [], borrowed: [] });
    this.print(`${first ? 'transport' : 'beside it'}: ${describeTransport(info)}${assist ? '' : ', without assist'}`);
    if (first) for (const other of passedOver) this.print(`  not ${other.transport}: ${other.reason}`);
  }

  leaveOut(reason: string): void {
    this.rest.leftOut = reason;
    this.print(`ucx-shm is left out: ${reason}`);
  }

  startMessages(mode: Mode): void {
    const { columns } = this;
    if (mode === 'borrowed') this.printRow([mode], columns.length > 1 ? 8 : 12);
    else if (columns.length > 1) {
      const names = columns.map(({ transport, assist }) => `${transport}${assist ? '' : ', no assist'}`.padStart(24));
      this.print(`\nmedian round trip in µs, and rates one way\n${' '.repeat(8)}${names.join('')}`);
      this.printRow(['size', ...columns.flatMap(() => ['µs', 'msg/s', 'MB/s'])], 8);
    } else {
      this.print(`\n${'round trip, µs'.padStart(43)}${'one way'.padStart(23)}`);
      this.printRow(['size', 'p50', 'p99', 'p99.9', 'messages/s', 'MB/s']);
    }
  }

  /** One size, over each transport. */
  addMessages(mode: Mode, rows: MessageRow[]): void {
    for (const [index, row] of rows.entries()) this.columns[index][mode].push(row);
    const [{ bytes, p50, p99, p999, messagesPerSecond, bytesPerSecond }] = rows;
    const brief = rows.flatMap((row) => [row.p50, compact(row.messagesPerSecond), row.bytesPerSecond / 1e6]);
    if (rows.length > 1) this.printRow([formatSize(bytes), ...brief], 8);
    else this.printRow([formatSize(bytes), p50, p99, p999, messagesPerSecond, bytesPerSecond / 1e6]);
  }

  async addRemote(rows: AsyncIterable<RemoteRow>): Promise<void> {
    this.rest.remote = [];
    this.print(`\n${`remote memory over ${this.columns[0].transport}, mean µs`.padStart(48)}${'MB/s'.padStart(18)}`);
    this.printRow(['size', 'get', 'put', 'fetchAdd', 'get', 'put']);
    for await (const row of rows) {
      this.rest.remote.push(row);
      this.printRow([formatSize(row.bytes), row.get, row.put, row.fetchAdd, row.bytes / row.get, row.bytes / row.put]);
    }
  }

  startCollectives(ranks: number): void {
    Object.assign(this.rest, { ranks, collectives: [] });
    this.print(`\ncollectives at ${ranks} ranks, mean µs`);
    this.printRow(['', 'size', 'auto', 'tree', 'ring']);
  }

  addCollective(row: CollectiveRow): void {
    this.rest.collectives?.push(row);
    this.printRow([row.collective, formatSize(row.bytes), row.auto, row.ring && row.tree, row.ring]);
  }

  finish(): void {
    const [first, ...beside] = this.columns;
    if (this.json) console.log(JSON.stringify({ ...first, ...(first && { beside }), ...this.rest }, undefined, 2));
  }

  private print(text: string): void {
    if (!this.json) console.log(text);
  }

  private printRow(cells: (string | number | null)[], width: number = 12): void {
    this.print(cells.map((cell) => format(cell).padStart(width)).join(''));
  }
}
