// Two ranks that cannot reach each other run an ordinary connection through the hub, so everything above is the same.
import { EMPTY } from '../../base/bytes.js';
import type { Channel } from '../../channel/channel.js';
import { PIECE_BYTES } from '../../channel/kinds.js';
import type { Consumer } from '../../channel/receiver.js';
import { ignore, Memory } from '../../channel/sender.js';
import { Chunks } from '../../link/chunks.js';
import type { Scheduler, Transport, TransportSink } from '../../link/transport.js';
import { compact } from '../../memory/claim.js';
import { BulkEnd } from '../../protocol/engine-layout.js';
import { Frame, Violation } from '../../protocol/frames.js';

/** The head of a tunnel's message is a frame's kind in digits, or one of these. The first three are by BulkEnd. */
const BULK_HEADS = ['more', 'last', 'abandoned'];
const MARK = 'mark';
const ACK = 'ack';

/**
 * A transport over two channels to the hub, one each way. It never ends by itself: the hub sees every loss, and tells
 * of it with the right name. Nor does it need a goodbye, since ranks flush before they leave.
 */
export class Tunnel implements Transport, Consumer {
  /** Groups make no calls, whose deadlines need it. */
  arrival = 0;
  private incoming: Channel | undefined;
  private sink: TransportSink | undefined;
  private readonly chunks = new Chunks();
  private marks = 0;

  constructor(
    readonly scheduler: Scheduler,
    private readonly outgoing: Channel,
  ) {}

  attach(channel: Channel): void {
    if (this.incoming) throw new Violation('opened a second tunnel from one rank');
    this.incoming = channel;
    channel.consumer = this;
    channel.accept();
  }

  start(sink: TransportSink): void {
    this.sink = sink;
  }

  frame(kind: number, tag: number, payload: Uint8Array): void {
    this.outgoing.sender.send(payload, tag, String(kind), Memory.Copy, ignore);
  }

  message(tag: number, data: Uint8Array): void {
    this.frame(Frame.Message, tag, data);
  }

  bulk(slot: number, bytes: Uint8Array, end: BulkEnd, done: (sent: boolean) => void): void {
    const { sender } = this.outgoing;
    let rest = bytes;
    for (; rest.length > PIECE_BYTES; rest = rest.subarray(PIECE_BYTES)) {
      sender.send(rest.subarray(0, PIECE_BYTES), slot, BULK_HEADS[BulkEnd.More], Memory.Read, ignore);
    }
    sender.send(rest, slot, BULK_HEADS[end], Memory.Read, (error) => this.scheduler.defer({ run: () => done(!error) }));
  }

  mark(): void {
    this.outgoing.sender.send(EMPTY, 0, MARK, Memory.Read, ignore);
  }

  // Each frame has been committed on its channel already, and large messages always come as chunks.
  commit(): void {}
  hurry(): void {}
  settle(): void {}
  target(): void {}

  withdraw(): boolean {
    return true;
  }

  disconnect(): void {
    this.abort();
  }

  abort(): void {
    this.sink = undefined;
    this.outgoing.sender.stop(new Error('the tunnel has ended'));
  }

  onMessage(data: Buffer, tag: number, head: string, cost: number): void {
    const { sink } = this;
    this.incoming?.receiver.window.free(cost);
    try {
      if (sink) this.deliver(sink, data, tag, head);
    } catch (cause) {
      sink?.onError(cause);
    }
  }

  private deliver(sink: TransportSink, data: Buffer, tag: number, head: string): void {
    const end = BULK_HEADS.indexOf(head);
    if (end >= 0) {
      this.chunks.deliver(sink, tag, data, end);
    } else if (head === MARK) {
      this.marks = (this.marks + 1) >>> 0;
      this.outgoing.sender.send(EMPTY, this.marks, ACK, Memory.Read, ignore);
    } else if (head === ACK) {
      sink.onAcknowledged(tag);
    } else {
      sink.onFrame(Number(head), tag, data);
    }
  }
}

/**
 * The hub's part: passes one direction of a tunnel on to its destination. A message's credit goes back only when it has
 * left again, so the hub holds at most a window of it. `onRelayed` is told of each message that the tunnel carries.
 */
export function relay(incoming: Channel, { sender }: Channel, onRelayed: () => void): void {
  incoming.consumer = {
    onMessage(data: Buffer, tag: number, head: string, cost: number): void {
      if (Number(head) === Frame.Message || Number(head) === Frame.Begin) onRelayed();
      sender.send(sender.ready ? data : compact(data), tag, head, Memory.Lend, () =>
        incoming.receiver.window.free(cost),
      );
    },
  };
  incoming.accept();
}
