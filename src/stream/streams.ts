import { EMPTY } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import { Waiters } from '../base/waiters.js';
import type { Link, Service } from '../connection/connection.js';
import type { Consumer } from '../connection/receiver.js';
import { Channel, Violation } from '../transport/frames.js';
import { Stream, type StreamHost } from './stream.js';

/** How many streams each end may have open on one link. With the first window, it bounds what is unaccepted. */
const MOST_STREAMS = 1024;

/**
 * The streams of one link. A message's tag is a stream's id, and its head is '' for data, 'open', 'end' or 'reset'.
 * A signal grants a stream credit. Each end numbers the streams that it opens evenly, and knows the other's as odd.
 */
export class Streams implements Consumer, Service, StreamHost {
  private readonly streams = new Map<number, Stream>();
  private readonly ready = new List<Stream>();
  private readonly accepts: Waiters<Stream>;
  /** How many are open that this end opened, and that the other did. */
  private readonly counts = [0, 0];
  private lastId = 0;

  constructor(
    readonly link: Link,
    readonly window: number,
  ) {
    this.accepts = new Waiters(link.engine.hold);
    link.receivers[Channel.Streams].consumer = this;
    link.services.push(this);
  }

  get size(): number {
    return this.streams.size;
  }

  get unaccepted(): number {
    return this.ready.size;
  }

  open(): Stream {
    do this.lastId = (this.lastId + 2) & 0x3fffffff;
    while (this.streams.has(this.lastId));
    const stream = new Stream(this, this.lastId);
    const tooMany = `this peer has ${MOST_STREAMS} streams open, which is the limit; end or destroy some first`;
    const refusal =
      this.link.workRefusal ??
      (this.counts[0] >= MOST_STREAMS ? new RinglaneError('ERR_INVALID_ARGUMENT', tooMany) : undefined);
    if (refusal) return stream.destroy(refusal);
    this.add(stream);
    this.tell(stream.id, 'open');
    return stream;
  }

  accept(signal: AbortSignal | undefined): Stream | Promise<Stream> {
    const stream = this.ready.shift();
    if (stream) return stream.accepted();
    if (this.link.refusal) throw this.link.refusal;
    return this.accepts.wait(signal);
  }

  receive(data: Buffer, tag: number, head: string, cost: number): void {
    // Each stream has a window of its own, so the channel's is given back at once.
    this.link.receivers[Channel.Streams].window.free(cost);
    const id = (tag ^ 1) >>> 0;
    if (head === 'open') this.onOpen(id);
    else if (head === '') this.streams.get(id)?.onData(data);
    else if (head === 'end') this.streams.get(id)?.onEnd();
    else if (head === 'reset') this.streams.get(id)?.onReset();
    else throw new Violation('sent a malformed stream message');
  }

  signal(tag: number, credit: number): void {
    this.streams.get((tag ^ 1) >>> 0)?.onCredit(credit);
  }

  tell(id: number, head: 'open' | 'end' | 'reset', done: (error?: unknown) => void = (): void => {}): void {
    this.link.senders[Channel.Streams].send({ data: EMPTY, tag: id, head, lend: false, done });
  }

  remove(stream: Stream): boolean {
    if (this.streams.get(stream.id) !== stream) return false;
    this.streams.delete(stream.id);
    this.counts[stream.id & 1]--;
    return true;
  }

  onRefusing(): void {
    this.accepts.rejectAll(this.link.refusal);
    for (const stream of this.streams.values()) stream.review();
  }

  onEnded(error: RinglaneError): void {
    for (const stream of [...this.streams.values()]) stream.onCut(error);
  }

  private add(stream: Stream): void {
    this.streams.set(stream.id, stream);
    this.counts[stream.id & 1]++;
    stream.review();
  }

  private onOpen(id: number): void {
    if (id % 2 === 0 || this.streams.has(id)) throw new Violation('opened a stream with a bad id');
    // The opener's count can be lower: it forgets a stream once it has reset it, which may be before it is accepted.
    if (this.link.refusal || this.ready.size >= MOST_STREAMS || this.counts[1] >= 2 * MOST_STREAMS) {
      if (this.link.senders[Channel.Streams].queued > 16 * MOST_STREAMS)
        throw new Violation('opened streams without end');
      this.tell(id, 'reset');
      return;
    }
    const stream = new Stream(this, id);
    this.add(stream);
    if (this.accepts.size > 0) this.accepts.resolveOne(stream.accepted());
    else this.ready.push(stream);
  }
}
