import type { Buffer } from 'node:buffer';
import { EMPTY, resized } from '../../base/bytes.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { List, type Node } from '../../base/list.js';
import { Arrivals, type Signed } from './arrivals.js';
import { eachAlone, Hosts } from './hosts.js';
import { type Place, type Program, SENT, type Site, TURN, UNEXPECTED, type Want } from './program.js';
import type { Recipe } from './recipe.js';
import { Schedule } from './schedule.js';

/** What the sequencer needs of a board. It calls back with `onRan` or `onMismatch`, once for each schedule. */
export interface Runner {
  /** Returns true, and does not call back, if the schedule has ended already. Only a board's one schedule can. */
  run(number: number, signature: string, schedule: Schedule, resumes: boolean): boolean;
  peek(seat: number, offset: number): number;
  /** The seats that have not come to the round at which this rank waits. */
  absent(): number[];
}

export interface Messenger {
  /** `done` may be called before this returns. */
  send(to: number, tag: number, signature: string, data: Uint8Array, done: () => void): void;
  /** The group must fail, and then call `stop`. */
  fail(error: RinglaneError): void;
  /** Calls `run` when user code may run. */
  defer(run: () => void): void;
  /** Returns the board whose schedules can now reach these two ranks, if any can. */
  joinRing(previous: number, next: number): Runner | undefined;
}

export interface CollectiveCall<T> {
  /** What was called, in words. It must be the same on every rank. */
  readonly signature: string;
  /** If it returns an error, the call rejects and the group goes on. */
  readonly program: Program<T | RinglaneError>;
  /** It yields only schedules and touches the user's arrays only through them, so it can start before its turn. */
  readonly eager?: boolean;
  /** The board has its first schedule already. */
  readonly begun?: boolean;
  /** How its first schedule can serve later calls of the same shape, if it can. */
  readonly recipe?: (schedule: Schedule) => Recipe | undefined;
  /** Whether the user's arrays still have their memory. */
  readonly intact?: (() => boolean) | undefined;
}

interface Collective {
  readonly number: number;
  readonly call: CollectiveCall<unknown>;
  readonly settle: (error: unknown, result?: never) => void;
}

type SequencerState =
  | { readonly is: 'idle' | 'scheduled' | 'deferred' | 'flushing' }
  | { readonly is: 'resuming'; readonly value: Buffer }
  | { readonly is: 'receiving'; readonly want: Want }
  | { readonly is: 'sending'; readonly result: unknown }
  | { readonly is: 'stopped'; readonly error: unknown };

/** Between hosts, a schedule is started at most this far ahead, so that the numbers in tags stay apart: see arrivals.ts. */
const MOST_AHEAD = 256;

const IDLE: SequencerState = { is: 'idle' };
const SCHEDULED: SequencerState = { is: 'scheduled' };
const RAN: SequencerState = { is: 'resuming', value: EMPTY };

function checkArrays({ intact }: CollectiveCall<unknown>): void {
  if (intact?.() === false) throw resized('an array');
}

/** Runs one rank's collectives in turn, and gives each program what it yields for. */
export class Sequencer implements Site {
  readonly rank: number;
  readonly size: number;
  readonly width: number;
  readonly direct: boolean;
  hosts: Hosts;
  ringJoined: boolean | undefined = undefined;
  /** How many collectives have been started, and how many have settled. A plan that runs at once adds to both. */
  started = 0;
  finished = 0;
  /** How many of those were not the user's. */
  uncounted = 0;
  readonly arrivals: Arrivals;
  private board: Runner | undefined = undefined;
  /** What the previous leader has called, if that goes round the ring of the hosts. */
  private greeting: { readonly number: number; readonly signature: string } | undefined = undefined;
  private state: SequencerState = IDLE;
  private readonly queue = new List<Collective>();
  /** The oldest collective whose program has not begun. */
  private fresh: Node<Collective> | undefined = undefined;
  /** For each rank, how many messages the running collective has sent to it. */
  private readonly sent = new Map<number, number>();
  private sending = 0;
  private advancing = false;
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
    this.hosts = new Hosts(eachAlone(size), rank);
    this.arrivals = new Arrivals(size);
  }

  /** The program of the first collective calls this as it ends. */
  useBoards(lists: readonly (readonly number[])[], board: Runner | undefined): void {
    this.hosts = new Hosts(lists, this.rank);
    this.board = board;
    this.uncounted = this.started;
  }

  /** `settle` must not run user code, and may be called before this returns. */
  run<T>(call: CollectiveCall<T>, settle: (error: unknown, result?: T) => void): void {
    if (this.state.is === 'stopped') {
      settle(this.state.error);
      return;
    }
    // Those that were run from plans have not come this way.
    if (this.queue.size === 0) this.arrivals.goTo(this.finished);
    const node = this.queue.push({ number: this.started++, call, settle });
    if (!call.begun) this.fresh ??= node;
    this.advance();
  }

  send(to: number, data: Uint8Array): void {
    if (this.state.is === 'stopped') return;
    const step = this.sent.get(to) ?? 0;
    this.sent.set(to, step + 1);
    this.sending++;
    this.messenger.send(to, this.arrivals.tagOf(step), this.signature, data, this.onSent);
  }

  peek(seat: number, offset: number): number {
    return (this.board as Runner).peek(seat, offset);
  }

  offerRing(): boolean {
    const board = this.messenger.joinRing(this.hosts.neighbour(-1), this.hosts.neighbour(1));
    this.board ??= board;
    return board !== undefined;
  }

  onGreeted(number: number, signature: string): void {
    this.greeting = { number, signature };
    this.advance();
  }

  receive(from: number, tag: number, message: Signed): void {
    if (this.state.is === 'stopped') message.onTaken();
    else this.arrivals.add(from, tag, message);
    if (this.state.is === 'receiving' && this.state.want.from === from) this.advance();
  }

  /** The board has ended its oldest schedule, or has given it up. */
  onRan(whole: boolean): void {
    if (this.state.is === 'stopped') return;
    this.state = whole ? RAN : { is: 'resuming', value: UNEXPECTED };
    this.advance();
  }

  onMismatch(seat: number, signature: string): void {
    if (this.state.is !== 'stopped')
      this.messenger.fail(this.mismatch(this.hosts.lists[this.hosts.own][seat], signature));
  }

  onBoardFailed({ code, message }: RinglaneError): void {
    this.messenger.fail(new RinglaneError(code, `at rank ${this.rank}, ${message}`, { ranks: [this.rank] }));
  }

  /** The ranks for which the running collective waits. */
  missing(): number[] {
    const { state, hosts, arrivals } = this;
    if (state.is === 'scheduled') {
      const absent = (this.board as Runner).absent().map((seat) => hosts.lists[hosts.own][seat]);
      return absent.length === 0 && this.ringJoined ? [hosts.neighbour(-1)] : absent;
    }
    if (state.is !== 'receiving') return [];
    const silent = state.want.among?.filter((rank) => !arrivals.heardFrom(rank)) ?? [];
    return silent.length > 0 ? silent : [state.want.from];
  }

  /** The board must have been closed, since the callers get their memory back. */
  stop(error: unknown): void {
    if (this.state.is === 'stopped') return;
    this.state = { is: 'stopped', error };
    this.fresh = undefined;
    this.arrivals.clear();
    for (const { settle } of this.queue.drain()) settle(error);
  }

  private get signature(): string {
    return (this.queue.first as Collective).call.signature;
  }

  private advance(): void {
    if (this.advancing) return;
    this.advancing = true;
    let collective: Collective | undefined;
    try {
      do collective = this.queue.first;
      while (collective && this.move(collective));
      // The board then goes from each to the next without JavaScript.
      const limit = this.hosts.single ? Infinity : this.finished + MOST_AHEAD;
      while (collective?.call.eager && this.fresh?.value.call.eager && this.fresh.value.number < limit) {
        collective = this.fresh.value;
        this.fresh = this.fresh.next;
        const { number, call } = collective;
        checkArrays(call);
        (this.board as Runner).run(number, call.signature, call.program.next().value as Schedule, false);
      }
    } catch (cause) {
      const problem = `rank ${this.rank} could not run ${collective?.call.signature}: ${messageOf(cause)}`;
      this.messenger.fail(
        cause instanceof RinglaneError && cause.ranks
          ? cause
          : new RinglaneError('ERR_INVALID_ARGUMENT', problem, { cause, ranks: [this.rank] }),
      );
    } finally {
      this.advancing = false;
    }
  }

  /** Makes one transition. Returns false if it must wait. */
  private move(collective: Collective): boolean {
    const { state, greeting } = this;
    const { program, signature } = collective.call;
    checkArrays(collective.call);
    if (greeting?.number === collective.number && greeting.signature !== signature)
      throw this.mismatch(this.hosts.neighbour(-1), greeting.signature);
    if (state.is === 'idle' && collective !== this.fresh?.value) {
      this.state = SCHEDULED;
    } else if (state.is === 'idle') {
      this.fresh = this.fresh?.next;
      this.follow(program.next(), false);
    } else if (state.is === 'resuming') {
      this.follow(program.next(state.value), state.value === UNEXPECTED);
    } else if (state.is === 'receiving') {
      const data = this.take(state.want);
      if (!data) return false;
      this.follow(program.next(data), false);
      if (state.want.transient) this.arrivals.recycle(data);
    } else if (state.is === 'flushing' && this.sending === 0) {
      this.state = RAN;
    } else if (state.is === 'sending' && this.sending === 0) {
      this.finish(collective, state.result);
    } else {
      return false;
    }
    return true;
  }

  private follow({ done, value }: ReturnType<Program<unknown>['next']>, resumes: boolean): void {
    if (this.state.is === 'stopped') return;
    if (done) {
      this.state = { is: 'sending', result: value };
    } else if (value instanceof Schedule) {
      this.state = SCHEDULED;
      if ((this.board as Runner).run(this.finished, this.signature, value, resumes)) this.state = RAN;
    } else if (value === SENT) {
      this.state = { is: 'flushing' };
    } else if (value === TURN) {
      this.state = { is: 'deferred' };
      this.messenger.defer(() => this.onRan(true));
    } else {
      this.state = { is: 'receiving', want: value };
    }
  }

  private take({ from, length }: Want): Buffer | undefined {
    const message = this.arrivals.take(from);
    if (!message) return undefined;
    if (message.signature !== this.signature) throw this.mismatch(from, message.signature);
    if (length !== undefined && message.data.length !== length) throw this.refusal(from);
    return message.data;
  }

  private finish(collective: Collective, result: unknown): void {
    const stray = this.arrivals.next();
    if (stray !== undefined) throw this.refusal(stray);
    if (this.sent.size > 0) this.sent.clear();
    this.finished++;
    this.state = IDLE;
    this.queue.shift();
    if (result instanceof RinglaneError) collective.settle(result);
    else collective.settle(undefined, result as never);
  }

  private mismatch(other: number, signature: string): RinglaneError {
    const problem = `rank ${this.rank} called ${this.signature} but rank ${other} called ${signature}`;
    return new RinglaneError(
      'ERR_COLLECTIVE_MISMATCH',
      `as collective ${this.finished - this.uncounted + 1}, ${problem}`,
      {
        ranks: [this.rank, other].sort((a, b) => a - b),
      },
    );
  }

  private refusal(from: number): RinglaneError {
    const problem = `rank ${from} sent rank ${this.rank} a message that has no place in ${this.signature}`;
    return new RinglaneError('ERR_PROTOCOL', problem, { ranks: [from] });
  }
}
