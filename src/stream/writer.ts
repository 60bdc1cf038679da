import type { Duplex } from 'node:stream';
import type { Channel, Queue } from '../connection/channel.js';
import { PIECE_BYTES, STREAM_WINDOW } from '../connection/kinds.js';
import { type Done, Memory } from '../connection/sender.js';
import { done } from '../driver/pump.js';
import { defer } from '../time/timers.js';

export type Callback = (error?: Error | null) => void;

/** The writing half of a stream. To a flush, it stands for all that is in the Duplex's buffer. */
export class Writer implements Queue {
  everWrote = false;
  /** Set from a write or an end until the Duplex has nothing more to pass on. */
  private stream: Duplex | undefined = undefined;
  private written = 0;
  private stopped: { error: unknown } | undefined = undefined;
  /** For each flush, how many bytes must have been written. Infinity waits for the end as well. */
  private readonly flushes = new Map<{ done: Done }, number>();

  constructor(
    private readonly channel: Channel,
    private readonly onChange: () => void,
  ) {
    channel.upstream = this;
  }

  get queued(): number {
    return this.stream ? 1 : 0;
  }

  afterQueued(done: Done): () => void {
    const flush = { done };
    const { stream } = this;
    if (stream) this.flushes.set(flush, stream.writableEnded ? Infinity : this.written + stream.writableLength);
    else done(this.stopped?.error);
    return (): void => void this.flushes.delete(flush);
  }

  write(stream: Duplex, chunk: Buffer, callback: Callback): void {
    const { sender } = this.channel;
    let rest = chunk;
    // One piece at a time, so that a stream that is not being read yet gets little past its window.
    const next = (error?: unknown): void => {
      while (!error && !this.stopped && rest.length > 0) {
        const piece = rest.subarray(0, Math.min(Math.max(sender.credit, STREAM_WINDOW), PIECE_BYTES));
        rest = rest.subarray(piece.length);
        if (!sender.sendNow(piece, 0, '')) return void sender.send(piece, 0, '', Memory.Read, next);
      }
      // A writer that is never told to wait would starve the event loop.
      void done().then(() => this.finish(stream, chunk.length, error ?? this.stopped?.error, callback));
    };
    this.everWrote = true;
    this.setStream(stream);
    next();
  }

  end(stream: Duplex, callback: Callback): void {
    this.setStream(stream);
    this.channel.end((error) => {
      this.settle(Infinity, error);
      this.setStream(undefined);
      defer(() => callback(error as Error | undefined));
    });
  }

  /** Ends what is being written, and all that follows, with `error`. A flush fails only if the bytes were `wanted`. */
  stop(error: unknown, wanted: boolean): void {
    this.stopped ??= { error };
    this.settle(Infinity, wanted ? error : undefined);
    this.setStream(undefined);
  }

  private finish(stream: Duplex, bytes: number, error: unknown, callback: Callback): void {
    this.written += bytes;
    this.settle(error ? Infinity : this.written, error);
    callback(error as Error | undefined);
    if (error || (stream.writableLength === 0 && (!stream.writableEnded || this.channel.endSent)))
      this.setStream(undefined);
  }

  private settle(written: number, error: unknown): void {
    if (this.flushes.size === 0) return;
    for (const [flush, needed] of this.flushes) if (needed <= written && this.flushes.delete(flush)) flush.done(error);
  }

  private setStream(stream: Duplex | undefined): void {
    if (stream === this.stream || (stream && this.stopped)) return;
    this.stream = stream;
    this.onChange();
    this.channel.review();
  }
}
