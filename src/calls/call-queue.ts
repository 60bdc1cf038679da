import { List, type Node } from '../base/list.js';
import { nesting } from './nesting.js';

/** Without `concurrency`, streams and nested calls do not wait. Past this many running calls they are refused. */
export const MOST_RUNNING = 16_384;

/** What `CallQueue` knows of a call. */
export interface Entrant {
  /** How many calls may run when it starts, if its method has no `concurrency`. */
  readonly defaultConcurrency: number;
  /** Whether a handler may be waiting for it. */
  readonly nested: boolean;
  /** Whether it is known to take or give a stream, and so may last for ever. */
  stream: boolean;
  /** These three are kept by `CallQueue`. */
  node: Node<this> | undefined;
  order: number;
  running: boolean;
}

/** One peer's calls of one method: how many run, and whose turn it is. `concurrency` is the method's, if it has one. */
export class CallQueue<T extends Entrant> {
  running = 0;
  waiting = 0;
  private runningStreams = 0;
  private arrivals = 0;
  private readonly plain = new List<T>();
  private readonly nested = new List<T>();
  private readonly streams = new List<T>();

  get nestedWaiting(): boolean {
    return this.nested.size > 0;
  }

  enqueue(call: T): void {
    call.order = this.arrivals++;
    call.node = this.queueOf(call).push(call);
    this.waiting++;
  }

  dequeue(call: T): void {
    this.queueOf(call).remove(call.node as Node<T>);
    call.node = undefined;
    this.waiting--;
  }

  /** The oldest call that may start now. */
  next(concurrency: number | undefined): T | undefined {
    const plain = this.firstOf(this.plain, concurrency);
    if (this.plain.size === this.waiting) return plain;
    return older(plain, older(this.firstOf(this.nested, concurrency), this.firstOf(this.streams, concurrency)));
  }

  enter(call: T): void {
    this.dequeue(call);
    call.running = true;
    this.running++;
    if (call.stream) this.runningStreams++;
  }

  /** Its handler has given a stream. */
  onStream(call: T): void {
    if (call.running && !call.stream) this.runningStreams++;
    call.stream = true;
  }

  leave(call: T): void {
    call.running = false;
    this.running--;
    if (call.stream) this.runningStreams--;
  }

  private queueOf({ stream, nested }: T): List<T> {
    return stream ? this.streams : nested ? this.nested : this.plain;
  }

  private firstOf({ first }: List<T>, concurrency: number | undefined): T | undefined {
    if (!first) return undefined;
    if (concurrency !== undefined) return this.running < concurrency ? first : undefined;
    const passes = first.stream || (first.nested && nesting.calling);
    return passes || this.running - this.runningStreams < first.defaultConcurrency ? first : undefined;
  }
}

function older<T extends Entrant>(a: T | undefined, b: T | undefined): T | undefined {
  return !a || (b && b.order < a.order) ? b : a;
}
