import { padded, RECORD_HEADER_BYTES, type Ring } from '../protocol/engine-layout.js';

/** The consumer's end of a ring. After `next`, its fields describe the current record. */
export class RingReader {
  readonly bytes: Buffer;
  readonly view: DataView;
  kind = 0;
  link = 0;
  /** Where the payload starts and ends in `bytes`. */
  start = 0;
  end = 0;
  private readonly size: number;
  private position = 0;
  private knownTail = 0;

  constructor(private readonly ring: Ring) {
    const { bytes } = ring;
    this.bytes = bytes;
    this.size = bytes.length;
    this.view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    this.position = this.knownTail = Atomics.load(ring.control, ring.head);
  }

  /** Looks for new records. Returns whether any is unread. */
  refresh(): boolean {
    // Pairs with the writer's store of the tail: the records below it are whole.
    this.knownTail = Atomics.load(this.ring.control, this.ring.tail);
    return this.behind;
  }

  /** Whether the latest `refresh` found more than has been read. */
  get behind(): boolean {
    return this.knownTail !== this.position;
  }

  next(): boolean {
    while (this.behind) {
      const offset = this.position & (this.size - 1);
      const header = this.view.getInt32(offset, true);
      this.kind = header >>> 24;
      if (this.kind === 0) {
        this.position = (this.position + this.size - offset) | 0;
        continue;
      }
      const length = header & 0xffffff;
      this.link = this.view.getInt32(offset + 4, true);
      this.start = offset + RECORD_HEADER_BYTES;
      this.end = this.start + length;
      this.position = (this.position + RECORD_HEADER_BYTES + padded(length)) | 0;
      return true;
    }
    return false;
  }

  /** The payload's `index`th number. */
  number(index: number): number {
    return this.view.getFloat64(this.start + 8 * index, true);
  }

  /** The payload from this offset on. */
  text(offset: number = 0): string {
    return this.bytes.toString('utf8', this.start + offset, this.end);
  }

  /** Gives back the records read so far. */
  release(): void {
    // Pairs with the writer's load of the head, and with the progress thread's look for room before it sleeps.
    Atomics.store(this.ring.control, this.ring.head, this.position);
  }
}
