// What a parent and one worker keep in shared memory beside their rings. It outlasts the worker, and needs no event loop.
import { Buffer } from 'node:buffer';
import type { ModuleSource } from '../base/modules.js';
import type { Settings } from '../base/options.js';
import type { Thrown } from '../base/thrown.js';
import { Tickets } from '../calls/tickets.js';
import { Segment } from '../memory/segment.js';
import { DossierPart, DossierWord } from '../protocol/worker-layout.js';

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
  /** The part of `stack` that names places, for the stack of the parent's error. */
  readonly frames?: string;
  readonly exitCode?: number;
}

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
    this.header = new Int32Array(memory, 0, DossierWord.End);
    if (tickets) this.header[DossierWord.Tickets] = tickets;
    const words = new Int32Array(memory, DossierPart.Tickets, this.header[DossierWord.Tickets]);
    this.tickets = new Tickets(words);
    this.briefingStart = DossierPart.Tickets + words.byteLength;
  }

  static create(tickets: number, briefing: Briefing, data: Uint8Array): Dossier {
    // JSON has no Infinity.
    const text = Buffer.from(JSON.stringify(briefing, (_, value) => (value === Infinity ? Number.MAX_VALUE : value)));
    const dossier = new Dossier(Segment.create(DossierPart.Tickets + 4 * tickets + text.length + data.length), tickets);
    const { bytes, header, briefingStart } = dossier;
    header[DossierWord.BriefingBytes] = text.length;
    header[DossierWord.DataBytes] = data.length;
    bytes.set(text, briefingStart);
    bytes.set(data, briefingStart + text.length);
    return dossier;
  }

  get arrived(): boolean {
    return Atomics.load(this.header, DossierWord.Arrived) === 1;
  }

  /** Only the first are kept. */
  set lastWords(words: LastWords) {
    if (this.header[DossierWord.LastWordsBytes] > 0) return;
    const length = this.bytes.write(JSON.stringify(words), DossierPart.LastWords);
    // Pairs with the parent's load: it sees the whole text.
    Atomics.store(this.header, DossierWord.LastWordsBytes, length);
  }

  get lastWords(): LastWords | undefined {
    const length = Atomics.load(this.header, DossierWord.LastWordsBytes);
    return length > 0
      ? JSON.parse(this.bytes.toString('utf8', DossierPart.LastWords, DossierPart.LastWords + length))
      : undefined;
  }

  /** For the worker, once. `read` must copy what it keeps of the data, whose pages are then given back. */
  arrive<T>(read: (data: Buffer) => T): { briefing: Briefing; data: T } {
    const { bytes, header, briefingStart } = this;
    const dataStart = briefingStart + header[DossierWord.BriefingBytes];
    const briefing = JSON.parse(bytes.toString('utf8', briefingStart, dataStart));
    const data = read(bytes.subarray(dataStart, dataStart + header[DossierWord.DataBytes]));
    this.segment.discard(briefingStart, this.segment.size - briefingStart);
    Atomics.store(header, DossierWord.Arrived, 1);
    return { briefing, data };
  }
}
