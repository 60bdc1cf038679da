// What a parent and one worker keep in shared memory beside their rings. It outlasts the worker, and needs no event loop.
//
//   header | last words | tickets | briefing | data
import { Buffer } from 'node:buffer';
import type { ModuleSource } from '../base/modules.js';
import type { Settings } from '../base/options.js';
import type { Thrown } from '../base/thrown.js';
import { Tickets } from '../calls/tickets.js';
import { Segment } from '../memory/segment.js';

/** All that a worker needs to start, in JSON. */
export interface Briefing {
  readonly source: ModuleSource;
  readonly index: number;
  readonly concurrency: number;
  readonly settings: Settings;
  /** The ids of its runtime and of its parent's. */
  readonly id: string;
  readonly parent: { readonly id: string; readonly pid: number; readonly name: string | undefined };
}

/** Why a worker ends: what it threw, with the stack of that, or else its exit code. */
export interface LastWords {
  readonly thrown?: Thrown;
  readonly stack?: string;
  readonly exitCode?: number;
}

/** Indexes of the header's words. */
const enum Header {
  Tickets = 0,
  BriefingBytes = 1,
  DataBytes = 2,
  /** 1 once the worker has its descriptors. */
  Arrived = 3,
  LastWordsBytes = 4,
  End = 16,
}

const LAST_WORDS_START = 4 * Header.End;
/** Room for the largest `Thrown`, and a stack. */
const TICKETS_START = 128 * 1024;

export class Dossier {
  readonly tickets: Tickets;
  private readonly bytes: Buffer;
  private readonly header: Int32Array;
  private readonly briefingStart: number;

  /** The worker gives no `tickets`, since the header has their number. */
  constructor(
    readonly segment: Segment,
    tickets?: number,
  ) {
    const { memory } = segment;
    this.bytes = Buffer.from(memory);
    this.header = new Int32Array(memory, 0, Header.End);
    if (tickets) this.header[Header.Tickets] = tickets;
    const words = new Int32Array(memory, TICKETS_START, this.header[Header.Tickets]);
    this.tickets = new Tickets(words);
    this.briefingStart = TICKETS_START + words.byteLength;
  }

  static create(tickets: number, briefing: Briefing, data: Uint8Array): Dossier {
    // JSON has no Infinity.
    const text = Buffer.from(JSON.stringify(briefing, (_, value) => (value === Infinity ? Number.MAX_VALUE : value)));
    const dossier = new Dossier(Segment.create(TICKETS_START + 4 * tickets + text.length + data.length), tickets);
    const { bytes, header, briefingStart } = dossier;
    header[Header.BriefingBytes] = text.length;
    header[Header.DataBytes] = data.length;
    bytes.set(text, briefingStart);
    bytes.set(data, briefingStart + text.length);
    return dossier;
  }

  get arrived(): boolean {
    return Atomics.load(this.header, Header.Arrived) === 1;
  }

  /** Only the first are kept. */
  set lastWords(words: LastWords) {
    if (this.header[Header.LastWordsBytes] > 0) return;
    const length = this.bytes.write(JSON.stringify(words), LAST_WORDS_START);
    // Pairs with the parent's load: it sees the whole text.
    Atomics.store(this.header, Header.LastWordsBytes, length);
  }

  get lastWords(): LastWords | undefined {
    const length = Atomics.load(this.header, Header.LastWordsBytes);
    return length > 0
      ? JSON.parse(this.bytes.toString('utf8', LAST_WORDS_START, LAST_WORDS_START + length))
      : undefined;
  }

  /** For the worker, once. `read` must copy what it keeps of the data, whose pages are then given back. */
  arrive<T>(read: (data: Buffer) => T): { briefing: Briefing; data: T } {
    const { bytes, header, briefingStart } = this;
    const dataStart = briefingStart + header[Header.BriefingBytes];
    const briefing = JSON.parse(bytes.toString('utf8', briefingStart, dataStart));
    const data = read(bytes.subarray(dataStart, dataStart + header[Header.DataBytes]));
    this.segment.discard(briefingStart, this.segment.size - briefingStart);
    Atomics.store(header, Header.Arrived, 1);
    return { briefing, data };
  }
}
