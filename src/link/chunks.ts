import { BulkEnd, SLOTS } from '../protocol/engine-layout.js';
import type { TransportSink } from './transport.js';

/** For a transport whose large messages always come as chunks: counts each slot's bytes, and tells the sink. */
export class Chunks {
  private readonly offsets: number[] = Array(SLOTS).fill(0);

  deliver(sink: TransportSink, slot: number, bytes: Uint8Array, end: BulkEnd): void {
    sink.onChunk(slot, this.offsets[slot], bytes);
    const total = this.offsets[slot] + bytes.length;
    this.offsets[slot] = end === BulkEnd.More ? total : 0;
    if (end !== BulkEnd.More) sink.onArrived(slot, total, end === BulkEnd.Last);
  }
}
