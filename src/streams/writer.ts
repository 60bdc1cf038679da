import type { Duplex } from 'node:stream';
import { isDetached, resized } from '../base/bytes.js';
import { List } from '../base/list.js';
import type { Channel, Queue } from '../channel/channel.js';
import { PIECE_BYTES, STREAM_WINDOW } from '../channel/kinds.js';
import { type Done, ignore, Memory } from '../channel/sender.js';
import { done } from '../loop/pump.js';
import { defer } from '../loop/timers.js';
import type { StreamState } from './stream.js';

export type Callback = (error?: Error | null) => void;

/** The writing half of a stream. To a flush, it stands for all that is in the Duplex's buffer. */
export class Writer implements Queue {
  everWrote = false;
  /** Set from a write or an end until the Duplex has nothing more to pass on. */
  private stream: Duplex | undefined = undefined;
  private written = 0;
  private stopped: { error: unknown } | undefined = undefined;
  /** For each flush, how many bytes must have been written. Infinity waits for the end as well. */
  private readonly flushes = new List<{ readonly needed: number; readonly done: Done }>();

  constructor(
    private readonly channel: Channel,
    private readonly owner: StreamState,
  ) {
    channel.upstream = this;
  }

  get queued(): number {
    return this.stream ? 1 : 0;
  }

  afterQueued(done: Done): () => void {
    const { stream } = this;
    if (!stream) {
      done(this.stopped?.error);
      return ignore;
    }
    const needed = stream.writableEnded ? Infinity : this.written + stream.writableLength;
    const node = this.flushes.push({ needed, done });
    return (): void => this.flushes.remove(node);
  }

  write(stream: Duplex, chunk: Buffer, callback: Callback): void {
    const { sender } = this.channel;
    const size = chunk.length;
    let sent = 0;
    const gone = (): boolean => (size === 0 ? isDetached(chunk) : sent < size && chunk.length !== size);
    // One piece at a time, so that a stream that is not being read yet gets little past its window.
    const next = (failure?: unknown): void => {
      const error = failure ?? (gone() ? resized('a chunk') : undefined);
      while (!error && !this.stopped && sent < size) {
        const piece = chunk.subarray(sent, sent + Math.min(Math.max(sender.credit, STREAM_WINDOW), PIECE_BYTES));
        sent += piece.length;
        if (!sender.sendNow(piece, 0, '')) return void sender.send(piece, 0, '', Memory.Read, next);
      }
      const finish = (): void => this.finish(stream, size, error ?? this.stopped?.error, callback);
      // A writer that is never told to wait would starve the event loop.
      void done().then(() => this.owner.runInScope(finish));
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
      defer(() => this.owner.runInScope(() => callback(error as Error | undefined)));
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
    const { flushes } = this;
    while (flushes.first && flushes.first.needed <= written) flushes.shift()?.done(error);
  }

  private setStream(stream: Duplex | undefined): void {
    if (stream === this.stream || (stream && this.stopped)) return;
    this.stream = stream;
    this.owner.review();
    this.channel.review();
  }
}
