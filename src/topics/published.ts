// The copies of an item that is being published, which all the subscribers that are behind share.
import { Buffer } from 'node:buffer';
import { clone, copy, EMPTY, slice } from '../base/bytes.js';
import { Claim } from '../memory/claim.js';

export interface Item {
  readonly data: Uint8Array;
  /** Its key, as it travels. */
  readonly head: string;
}

/** Small items lie end to end in batches, since objects for each would take far more memory than their bytes. */
export const MOST_PACKED_BYTES = 8192;
const FIRST_BATCH_BYTES = 256;
const MOST_BATCH_BYTES = 64 * 1024;
/** Two lengths, of two bytes at most. The first is doubled, and odd if there is a head. */
const MOST_HEADER_BYTES = 4;

/** A place in a batch. Reading moves it on. */
export class BatchCursor {
  constructor(
    readonly batch: Buffer,
    private at: number,
  ) {}

  read(): Item {
    const header = this.number();
    const headBytes = header & 1 ? this.number() : 0;
    const start = this.at + headBytes;
    const head = headBytes === 0 ? '' : this.batch.toString('utf8', this.at, start);
    this.at = start + (header >> 1);
    return { data: slice(this.batch, start, this.at), head };
  }

  private number(): number {
    const low = this.batch[this.at++];
    return low < 128 ? low : (low & 127) | (this.batch[this.at++] << 7);
  }
}

/** A topic's current item. Each kind of copy is made when it is first asked for, and never changes. */
export class Published implements Item {
  data: Uint8Array = EMPTY;
  head = '';
  private whole: Uint8Array | undefined = undefined;
  private batch: Buffer = EMPTY;
  private used = 0;
  /** Where it starts in the batch, or -1. */
  private start = -1;

  /** Data that is `settled` never changes. Call again with no arguments once all have had it. */
  set(data: Uint8Array = EMPTY, head: string = '', settled: boolean = false): this {
    this.data = data;
    this.head = head;
    this.whole = settled && !(data instanceof Claim) ? data : undefined;
    this.start = -1;
    return this;
  }

  /** In memory of its own. */
  copy(): Uint8Array {
    this.whole ??= clone(this.data);
    return this.whole;
  }

  /** Puts it in a batch, right after the item before, or else first in a new one. Returns that batch. */
  pack(): Buffer {
    if (this.start < 0) this.append();
    return this.batch;
  }

  /** Call after `pack`. */
  cursor(): BatchCursor {
    return new BatchCursor(this.batch, this.start);
  }

  private append(): void {
    const { data, head } = this;
    const headBytes = head === '' ? 0 : Buffer.byteLength(head);
    const needed = MOST_HEADER_BYTES + headBytes + data.length;
    if (this.used + needed > this.batch.length) {
      const grown = Math.min(Math.max(2 * this.batch.length, FIRST_BATCH_BYTES), MOST_BATCH_BYTES);
      this.batch = Buffer.allocUnsafeSlow(Math.max(grown, needed));
      this.used = 0;
    }
    this.start = this.used;
    this.number(2 * data.length + Number(headBytes > 0));
    if (headBytes > 0) {
      this.number(headBytes);
      this.used += this.batch.write(head, this.used);
    }
    copy(this.batch, this.used, data);
    this.used += data.length;
  }

  private number(value: number): void {
    if (value > 127) this.batch[this.used++] = value | 128;
    this.batch[this.used++] = value > 127 ? value >> 7 : value;
  }
}
