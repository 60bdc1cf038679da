import type { PeerInfo } from '../index.js';
import type { CollectiveRow } from './perf-collectives.js';
import type { MessageRow } from './perf-messages.js';
import type { RemoteRow } from './perf-remote.js';

export function formatSize(bytes: number): string {
  const power = [3, 2, 1].find((each) => bytes > 0 && bytes % 1024 ** each === 0) ?? 0;
  return `${bytes / 1024 ** power} ${['B', 'KiB', 'MiB', 'GiB'][power]}`;
}

export function describeTransport({
  transport,
  lanes,
  oneSided,
  tls,
}: Pick<PeerInfo, 'transport' | 'lanes' | 'oneSided' | 'tls'>): string {
  if (tls && transport === 'tcp') return `tcp (${tls.protocol}, ${tls.cipher})`;
  return `${transport}${lanes.length > 0 ? ` (${lanes.join(', ')}${oneSided ? ', one-sided' : ''})` : ''}`;
}

function printRow(...cells: (string | number | null)[]): void {
  const format = (cell: number): string =>
    cell.toLocaleString('en', { maximumFractionDigits: cell < 1 ? 2 : cell < 100 ? 1 : 0 });
  console.log(cells.map((cell) => (typeof cell === 'number' ? format(cell) : (cell ?? '-')).padStart(12)).join(''));
}

interface Results extends Partial<PeerInfo> {
  messages?: MessageRow[];
  borrowed?: MessageRow[];
  remote?: RemoteRow[];
  ranks?: number;
  collectives?: CollectiveRow[];
}

/** Prints `perf`'s results row by row, or as one JSON object at the end. */
export class Report {
  private readonly all: Results = {};

  constructor(private readonly json: boolean) {}

  startMessages({ transport, lanes, oneSided, tls, passedOver }: PeerInfo): void {
    Object.assign(this.all, { transport, lanes, oneSided, tls, passedOver, messages: [] });
    if (this.json) return;
    console.log(`transport: ${describeTransport({ transport, lanes, oneSided, tls })}`);
    for (const other of passedOver) console.log(`  not ${other.transport}: ${other.reason}`);
    console.log(`\n${'round trip, µs'.padStart(43)}${'one way'.padStart(23)}`);
    printRow('size', 'p50', 'p99', 'p99.9', 'messages/s', 'MB/s');
  }

  /** The rows that follow are of borrowed messages. */
  startBorrowed(): void {
    this.all.borrowed = [];
    if (!this.json) printRow('borrowed');
  }

  addMessages(row: MessageRow): void {
    (this.all.borrowed ?? this.all.messages)?.push(row);
    if (!this.json)
      printRow(formatSize(row.bytes), row.p50, row.p99, row.p999, row.messagesPerSecond, row.bytesPerSecond / 1e6);
  }

  startRemote(): void {
    this.all.remote = [];
    if (this.json) return;
    console.log(`\n${'remote memory, mean µs'.padStart(43)}${'MB/s'.padStart(23)}`);
    printRow('size', 'get', 'put', 'fetchAdd', 'get', 'put');
  }

  addRemote(row: RemoteRow): void {
    const { bytes, get, put, fetchAdd } = row;
    this.all.remote?.push(row);
    if (!this.json) printRow(formatSize(bytes), get, put, fetchAdd, bytes / get, bytes / put);
  }

  startCollectives(ranks: number): void {
    Object.assign(this.all, { ranks, collectives: [] });
    if (this.json) return;
    console.log(`\ncollectives at ${ranks} ranks, mean µs`);
    printRow('', 'size', 'auto', 'tree', 'ring');
  }

  addCollective(row: CollectiveRow): void {
    this.all.collectives?.push(row);
    if (!this.json) printRow(row.collective, formatSize(row.bytes), row.auto, row.ring && row.tree, row.ring);
  }

  finish(): void {
    if (this.json) console.log(JSON.stringify(this.all, undefined, 2));
  }
}
