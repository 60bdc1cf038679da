import { Buffer } from 'node:buffer';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { List } from '../../base/list.js';
import { type Place, type Program, SEGMENT_BYTES, type Want } from './program.js';
import { branchOf } from './tree.js';

export interface Messenger {
  /** `done` may be called before this returns. */
  send(to: number, tag: number, signature: string, data: Uint8Array, done: () => void): void;
  /** The group must fail, and then call `stop`. */
  fail(error: RinglaneError): void;
}

interface Collective {
  /** What was called, in words. It must be the same on every rank. */
  readonly signature: string;
  readonly program: Program<unknown>;
  readonly resolve: (result: never) => void;
  readonly reject: (error: unknown) => void;
}

interface Arrival {
  readonly from: number;
  readonly signature: string;
  readonly data: Buffer;
  readonly onTaken: () => void;
}

type State =
  | { readonly is: 'idle' }
  | { readonly is: 'receiving'; readonly want: Want }
  | { readonly is: 'sending'; readonly result: unknown }
  | { readonly is: 'stopped'; readonly error: unknown };

// A tag is a collective's number and the message's place among those from its sender to its receiver.
// Numbers may wrap, because no rank is ever more than one collective ahead.
const NUMBERS = 1 << 10;
const STEPS = 1 << 20;
const SPARE_SEGMENTS = 8;

/** Runs one rank's collectives in turn, and feeds each its messages in whatever order they come. */
export class Sequencer implements Place {
  readonly rank: number;
  readonly size: number;
  readonly width: number;
  readonly direct: boolean;
  /** How many collectives have been started, and how many have settled. */
  started = 0;
  finished = 0;
  private state: State = { is: 'idle' };
  private readonly queue = new List<Collective>();
  private readonly arrivals = new Map<number, Arrival>();
  /** For each rank, how many messages the running collective has sent to it and taken from it. */
  private sent = new Map<number, number>();
  private taken = new Map<number, number>();
  private sending = 0;
  private advancing = false;
  private readonly spare: Buffer[] = [];
  private readonly onSent = (): void => {
    if (--this.sending === 0) this.advance();
  };

  constructor(
    { rank, size, width, direct }: Omit<Place, 'send'>,
    private readonly messenger: Messenger,
  ) {
    this.rank = rank;
    this.size = size;
    this.width = width;
    this.direct = direct;
  }

  run<T>(signature: string, program: Program<T>): Promise<T> {
    if (this.state.is === 'stopped') return Promise.reject(this.state.error);
    return new Promise((resolve, reject) => {
      this.started++;
      this.queue.push({ signature, program, resolve, reject });
      this.advance();
    });
  }

  send(to: number, data: Uint8Array): void {
    if (this.state.is === 'stopped') return;
    const step = this.sent.get(to) ?? 0;
    this.sent.set(to, step + 1);
    this.sending++;
    this.messenger.send(to, this.tagOf(step), (this.queue.first as Collective).signature, data, this.onSent);
  }

  /** Memory for a segment that is about to arrive. Fresh memory would cost a page fault for each 4 KiB. */
  buffer(size: number): Buffer | undefined {
    return size <= SEGMENT_BYTES ? (this.spare.pop() ?? Buffer.allocUnsafeSlow(SEGMENT_BYTES)) : undefined;
  }

  /** A later collective's message is kept, and a duplicate is dropped. `onTaken` is called when it is held no more. */
  receive(from: number, tag: number, signature: string, data: Buffer, onTaken: () => void): void {
    const ahead = (Math.floor(tag / STEPS) - (this.finished % NUMBERS) + NUMBERS) % NUMBERS;
    const past = ahead >= NUMBERS / 2 || (ahead === 0 && tag % STEPS < (this.taken.get(from) ?? 0));
    if (past || this.state.is === 'stopped') {
      onTaken();
      return;
    }
    this.arrivals.set(tag * this.size + from, { from, signature, data, onTaken });
    if (this.state.is === 'receiving' && this.state.want.from === from) this.advance();
  }

  /** The ranks whose messages the running collective lacks. */
  missing(): number[] {
    if (this.state.is !== 'receiving') return [];
    const { from } = this.state.want;
    const silent = branchOf(this, this.width).children.filter(
      (child) => !this.taken.has(child) && !this.arrivals.has(this.tagOf(0) * this.size + child),
    );
    return silent.length > 0 ? silent : [from];
  }

  stop(error: unknown): void {
    if (this.state.is === 'stopped') return;
    this.state = { is: 'stopped', error };
    this.arrivals.clear();
    for (const collective of this.queue.drain()) collective.reject(error);
  }

  private tagOf(step: number): number {
    return (this.finished % NUMBERS) * STEPS + step;
  }

  private advance(): void {
    if (this.advancing) return;
    this.advancing = true;
    try {
      while (this.queue.first && this.move(this.queue.first));
    } catch (cause) {
      const problem = `rank ${this.rank} could not run ${this.queue.first?.signature}: ${messageOf(cause)}`;
      const ranks = [this.rank];
      this.messenger.fail(
        cause instanceof RinglaneError ? cause : new RinglaneError('ERR_INVALID_ARGUMENT', problem, { cause, ranks }),
      );
    } finally {
      this.advancing = false;
    }
  }

  /** Makes one transition. Returns false if it must wait. */
  private move(collective: Collective): boolean {
    const { state } = this;
    if (state.is === 'idle') {
      this.resume(collective.program.next());
    } else if (state.is === 'receiving') {
      const data = this.take(state.want, collective.signature);
      if (!data) return false;
      this.resume(collective.program.next(data));
      if (state.want.transient) this.recycle(data);
    } else if (state.is === 'sending' && this.sending === 0) {
      this.finish(collective, state.result);
    } else {
      return false;
    }
    return true;
  }

  private resume(next: IteratorResult<Want, unknown>): void {
    if (this.state.is === 'stopped') return;
    this.state = next.done ? { is: 'sending', result: next.value } : { is: 'receiving', want: next.value };
  }

  private take({ from, length }: Want, signature: string): Buffer | undefined {
    const step = this.taken.get(from) ?? 0;
    const key = this.tagOf(step) * this.size + from;
    const arrival = this.arrivals.get(key);
    if (!arrival) return undefined;
    if (arrival.signature !== signature) {
      throw new RinglaneError(
        'ERR_COLLECTIVE_MISMATCH',
        `as collective ${this.finished + 1}, rank ${this.rank} called ${signature} but rank ${from} called ${arrival.signature}`,
        { ranks: [this.rank, from].sort((a, b) => a - b) },
      );
    }
    if (length !== undefined && arrival.data.length !== length) throw this.refusal(from, signature);
    this.arrivals.delete(key);
    this.taken.set(from, step + 1);
    arrival.onTaken();
    return arrival.data;
  }

  private finish(collective: Collective, result: unknown): void {
    for (const [key, { from }] of this.arrivals) {
      if (Math.floor(key / this.size / STEPS) === this.finished % NUMBERS)
        throw this.refusal(from, collective.signature);
    }
    this.finished++;
    this.sent = new Map();
    this.taken = new Map();
    this.state = { is: 'idle' };
    this.queue.shift();
    collective.resolve(result as never);
  }

  private recycle(data: Buffer): void {
    const { buffer } = data;
    // A slab, which other messages share, is never this large.
    if (buffer.byteLength === SEGMENT_BYTES && this.spare.length < SPARE_SEGMENTS) this.spare.push(Buffer.from(buffer));
  }

  private refusal(from: number, signature: string): RinglaneError {
    const problem = `rank ${from} sent rank ${this.rank} a message that has no place in ${signature}`;
    return new RinglaneError('ERR_PROTOCOL', problem, { ranks: [from] });
  }
}
