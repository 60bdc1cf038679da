import { BufferView } from '../base/bytes.js';

/**
 * Message frames that lie end to end. They are counted and charged together, and each gets a Buffer only when it is
 * read. If they are `lent`, the peer can still change them, and then spoils nothing but its own messages.
 */
export class Run {
  /** For a queue of them. */
  next: Run | undefined = undefined;

  /** `view` covers `memory`, and the frames lie from `at` to `end`. `count` and `bytes` are of the unread messages. */
  constructor(
    readonly memory: ArrayBufferLike,
    private readonly view: DataView,
    private at: number,
    private readonly end: number,
    public count: number,
    public bytes: number,
    readonly lent: boolean,
  ) {}

  /** Of the message that `take` gives next. */
  get tag(): number {
    return this.at < this.end ? this.view.getUint32(this.at + 4, true) : 0;
  }

  take(): Buffer {
    const { at, end } = this;
    this.count--;
    const claimed = at < end ? this.view.getInt32(at, true) & 0xffffff : 0;
    if (claimed > this.bytes || at + 8 + claimed > end) return new BufferView(this.memory, end, 0);
    this.bytes -= claimed;
    this.at = at + ((claimed + 15) & ~7);
    return new BufferView(this.memory, at + 8, claimed);
  }
}
