import { Buffer } from 'node:buffer';
import { addon } from '../addon/addon.js';
import { copy } from '../base/bytes.js';
import { MAX_RECORD_BYTES, padded, RECORD_HEADER_BYTES, type Ring } from '../protocol/engine-layout.js';

/** The producer's end of a ring. */
export class RingWriter {
  readonly bytes: Buffer;
  readonly words: Int32Array;
  readonly numbers: Float64Array;
  readonly maxPayload: number;
  private readonly size: number;
  private position = 0;
  private knownHead = 0;

  constructor(private readonly ring: Ring) {
    const { bytes } = ring;
    // V8 copies into a SharedArrayBuffer a word at a time.
    this.bytes = Buffer.from(addon().alias(bytes));
    this.size = bytes.length;
    this.words = new Int32Array(bytes.buffer, bytes.byteOffset, bytes.length / 4);
    this.numbers = new Float64Array(bytes.buffer, bytes.byteOffset, bytes.length / 8);
    this.maxPayload = Math.min(bytes.length / 4, MAX_RECORD_BYTES) - RECORD_HEADER_BYTES;
    this.position = this.knownHead = Atomics.load(ring.control, ring.tail);
  }

  /** Starts a record. Returns the offset of its payload, or -1 if the ring is full. */
  append(kind: number, link: number, length: number): number {
    const size = this.size;
    const bytes = RECORD_HEADER_BYTES + padded(length);
    let offset = this.position & (size - 1);
    const skip = offset + bytes > size ? size - offset : 0;
    const end = (this.position + skip + bytes) | 0;
    if (((end - this.knownHead) | 0) > size) {
      // Pairs with the reader's store of the head: it has finished with the bytes below it.
      this.knownHead = Atomics.load(this.ring.control, this.ring.head);
      if (((end - this.knownHead) | 0) > size) return -1;
    }
    if (skip > 0) {
      this.words[offset >> 2] = 0;
      offset = 0;
    }
    this.words[offset >> 2] = (kind << 24) | length;
    this.words[(offset >> 2) + 1] = link;
    this.position = end;
    return offset + RECORD_HEADER_BYTES;
  }

  /** Fills a record's payload with two words and `length` bytes. */
  writeFrame(at: number, first: number, second: number, bytes: Uint8Array, length: number): void {
    const { words } = this;
    // The padding must not carry what the ring held before, which may be another peer's.
    if ((length & 7) !== 0) this.numbers[(at + 8 + length) >> 3] = 0;
    words[at >> 2] = first;
    words[(at >> 2) + 1] = second;
    copy(this.bytes, at + 8, bytes, length);
  }

  publish(): void {
    // Pairs with the reader's load of the tail: it sees whole records. The caller's look at the reader's
    // sleep state cannot pass this store, because Atomics are sequentially consistent.
    Atomics.store(this.ring.control, this.ring.tail, this.position);
  }

  /** Whether the reader has finished with every record. */
  get consumed(): boolean {
    return Atomics.load(this.ring.control, this.ring.head) === this.position;
  }

  /** Drops what is unread. Only for a ring whose reader has gone for good. */
  discard(): void {
    Atomics.store(this.ring.control, this.ring.head, this.position);
  }
}
