import { AsyncResource } from 'node:async_hooks';
import { channels } from '../base/diagnostics.js';
import { defer } from '../loop/timers.js';
import { type Answer, type Call, type CallSink, isStreaming } from './call.js';
import type { Meta } from './envelope.js';

export function isAnnounced(): boolean {
  return channels.callStart.hasSubscribers || channels.callEnd.hasSubscribers;
}

/** Tells `node:diagnostics_channel` of one call's start and end, in the caller's async context. */
export class Announcer implements CallSink {
  private readonly event: { peer: object; method: string; meta: Meta; error: unknown };
  private readonly publishEnd = AsyncResource.bind((): void => channels.callEnd.publish(this.event));
  private readonly streams: boolean;

  constructor(
    private readonly sink: CallSink,
    peer: object,
    call: Call,
  ) {
    this.event = { peer, method: call.method, meta: call.meta ?? {}, error: undefined };
    this.streams = isStreaming(call);
  }

  /** Runs user code. */
  announce(): void {
    channels.callStart.publish(this.event);
  }

  resolve(answer: Answer): void {
    if (!this.streams) this.end(undefined);
    this.sink.resolve(answer);
  }

  reject(error: unknown): void {
    if (!this.streams) this.end(error);
    this.sink.reject(error);
  }

  onEnded(abandoned: boolean, error?: unknown): void {
    if (this.streams) this.end(error);
    this.sink.onEnded?.(abandoned, error);
  }

  /** Before the caller hears of it. */
  private end(error: unknown): void {
    defer(() => {
      this.event.error = error;
      this.publishEnd();
    });
  }
}
