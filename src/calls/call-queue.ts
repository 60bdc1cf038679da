import { List, type Node } from '../base/list.js';
import type { Invocation } from './dispatcher.js';
import { nesting } from './nesting.js';

/** Without `concurrency`, streams and nested calls do not wait. Past this many running calls they are refused. */
export const MOST_RUNNING = 16_384;

/** One peer's calls of one method: how many run, and whose turn it is. `concurrency` is the method's, if it has one. */
export class CallQueue {
  running = 0;
  waiting = 0;
  private runningStreams = 0;
  private arrivals = 0;
  private readonly plain = new List<Invocation>();
  private readonly nested = new List<Invocation>();
  private readonly streams = new List<Invocation>();

  get nestedWaiting(): boolean {
    return this.nested.size > 0 || this.streams.first?.nested === true;
  }

  enqueue(call: Invocation): void {
    call.order = this.arrivals++;
    call.node = this.queueOf(call).push(call);
    this.waiting++;
  }

  dequeue(call: Invocation): void {
    this.queueOf(call).remove(call.node as Node<Invocation>);
    call.node = undefined;
    this.waiting--;
  }

  /** The oldest call that may start now. */
  next(concurrency: number | undefined): Invocation | undefined {
    const plain = this.firstOf(this.plain, concurrency);
    if (this.plain.size === this.waiting) return plain;
    return older(plain, older(this.firstOf(this.nested, concurrency), this.firstOf(this.streams, concurrency)));
  }

  enter(call: Invocation): void {
    this.dequeue(call);
    call.running = true;
    this.running++;
    if (call.stream) this.runningStreams++;
  }

  /** Its handler has given a stream. */
  onStream(call: Invocation): void {
    if (call.running && !call.stream) this.runningStreams++;
    call.stream = true;
  }

  leave(call: Invocation): void {
    call.running = false;
    this.running--;
    if (call.stream) this.runningStreams--;
  }

  private queueOf({ stream, nested }: Invocation): List<Invocation> {
    return stream ? this.streams : nested ? this.nested : this.plain;
  }

  private firstOf({ first }: List<Invocation>, concurrency: number | undefined): Invocation | undefined {
    if (!first) return undefined;
    if (concurrency !== undefined) return this.running < concurrency ? first : undefined;
    const passes = first.stream || (first.nested && nesting.calling);
    return passes || this.running - this.runningStreams < first.defaultConcurrency ? first : undefined;
  }
}

function older(a: Invocation | undefined, b: Invocation | undefined): Invocation | undefined {
  return !a || (b && b.order < a.order) ? b : a;
}
