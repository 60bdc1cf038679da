import { callError, RinglaneError } from '../base/errors.js';
import { List, type Node } from '../base/list.js';
import { type Answer, type Call, type CallHandle, type CallSink, isStreaming } from '../calls/call.js';
import type { OutgoingCalls } from '../calls/outgoing-calls.js';
import type { Tickets } from '../calls/tickets.js';
import type { BackendCalls } from '../client/backends.js';
import { TAKEN_BACK } from '../client/failover.js';
import { now } from '../loop/timers.js';
import { INLINE_BYTES } from '../protocol/frames.js';

/** The most calls that wait at one worker. */
const MOST_AHEAD = 120;
/** The range of a call's id. */
const LAST_TICKET = 2 ** 30 - 1;
/** For how many reviews a free worker may leave a call unstarted, at first. */
const LEAST_PATIENCE = 3;

/** How many words a worker's tickets need. */
export function ticketsFor(concurrency: number): number {
  return 2 ** Math.ceil(Math.log2(2 * (concurrency + MOST_AHEAD)));
}

export interface WorkloadOwner {
  /** One of its calls has ended. */
  onRoom(): void;
  /** It needs `review` to be called. */
  onUnsettled(): void;
}

/** A call that has been sent to a worker. */
class Assignment implements CallSink {
  handle: CallHandle | undefined = undefined;
  node!: Node<Assignment>;
  revoked = false;
  /** For how many reviews it has been here. */
  age = 0;

  constructor(
    private readonly workload: Workload,
    readonly ticket: number,
    private readonly sink: CallSink,
  ) {}

  resolve(answer: Answer): void {
    this.sink.resolve(answer);
  }

  /** The ticket knows better than the connection whether the call ran. */
  reject(error: unknown): void {
    this.revoked ||= this.workload.tickets.revoke(this.ticket);
    const overstated = this.revoked && error instanceof RinglaneError && error.mayHaveRun === true;
    this.sink.reject(overstated ? callError(error, false) : error);
  }

  onEnded(abandoned: boolean): void {
    this.workload.onEnded(this, abandoned);
  }
}

/**
 * The calls that a pool has at one worker. Beyond those that it can run, it is sent as many short calls ahead as it has
 * answered during the last two or three reviews, which is 4 to 6 ms, so that it never waits for the parent. A worker that
 * slows down loses them again.
 */
export class Workload implements BackendCalls {
  /** Those that have not ended here, and those that were given up and still run. */
  size = 0;
  /** Set while it is thought to be stuck outside its calls. It then gets none. */
  suspect = false;
  /** By ticket, since when each call that was given up has run on. */
  readonly abandoned = new Map<number, number>();
  /** Whether it has ever started a call. */
  used = false;
  private readonly assignments = new List<Assignment>();
  private readonly taken: Uint8Array;
  private lastTicket = 0;
  /** How many calls it has answered since the latest review, and before that since the two earlier ones. */
  private answered = 0;
  private history = [0, 0];
  private depth = 0;
  private patience = LEAST_PATIENCE;

  constructor(
    readonly outgoing: OutgoingCalls,
    readonly tickets: Tickets,
    private readonly concurrency: number,
    private readonly owner: WorkloadOwner,
  ) {
    this.taken = new Uint8Array(ticketsFor(concurrency));
  }

  get ahead(): number {
    return Math.max(0, this.size - this.concurrency);
  }

  get free(): boolean {
    return this.size < this.concurrency && !this.suspect;
  }

  /** Whether a review could change anything. */
  get unsettled(): boolean {
    const newest = this.assignments.tail?.value;
    return this.abandoned.size > 0 || (newest !== undefined && this.tickets.isWaiting(newest.ticket));
  }

  loadFor(call: Call | undefined): number {
    return !call || this.takes(call) ? this.size : Infinity;
  }

  start(call: Call, sink: CallSink): CallHandle {
    const assignment = new Assignment(this, this.newTicket(), sink);
    assignment.node = this.assignments.push(assignment);
    this.size++;
    try {
      assignment.handle = this.outgoing.start(call, assignment, assignment.ticket);
    } catch (error) {
      this.tickets.revoke(assignment.ticket);
      this.assignments.remove(assignment.node);
      this.release(assignment.ticket);
      throw error;
    }
    this.owner.onUnsettled();
    return assignment.handle;
  }

  onEnded({ node, ticket, revoked }: Assignment, abandoned: boolean): void {
    this.assignments.remove(node);
    this.used ||= !revoked;
    if (abandoned && this.tickets.isRunning(ticket)) {
      this.abandoned.set(ticket, now());
      this.owner.onUnsettled();
      return;
    }
    if (!revoked) {
      this.answered++;
      this.depth++;
      this.patience = LEAST_PATIENCE;
    }
    this.release(ticket);
  }

  /** `othersIdle` says that another worker has nothing to do. */
  review(othersIdle: boolean): void {
    for (const ticket of this.abandoned.keys()) {
      if (this.tickets.isRunning(ticket)) continue;
      this.abandoned.delete(ticket);
      this.release(ticket);
    }
    this.history = [this.answered, this.history[0]];
    this.depth = this.history[0] + this.history[1];
    this.answered = 0;
    const { ahead, depth } = this;
    if (ahead > 2 * depth) this.takeBack(ahead - depth);
    else if (othersIdle) this.takeBack(Math.ceil(ahead / 2));
  }

  /** Call at each review, if there are other workers. Returns whether it has just become suspect. */
  checkStart(): boolean {
    const newest = this.assignments.tail?.value;
    if (!newest || this.ahead > 0 || !this.tickets.isWaiting(newest.ticket) || ++newest.age < this.patience)
      return false;
    // A large call takes long to arrive, and a crowded machine to run anyone.
    this.patience *= 4;
    this.suspect = true;
    this.takeBack(Infinity);
    return true;
  }

  /** Returns the newest calls to the queue, as far as they have not started. */
  takeBack(most: number): void {
    for (let left = most; left > 0; left--) {
      const newest = this.assignments.tail?.value;
      if (!newest || !this.tickets.revoke(newest.ticket)) return;
      newest.revoked = true;
      newest.handle?.giveUp(TAKEN_BACK);
    }
  }

  private takes(call: Call): boolean {
    if (this.size < this.concurrency) return !this.suspect;
    const room = this.size < this.concurrency + Math.min(this.depth, MOST_AHEAD) && this.abandoned.size === 0;
    return room && call.size <= INLINE_BYTES && !call.given && !isStreaming(call) && !this.suspect;
  }

  private newTicket(): number {
    const { taken } = this;
    do this.lastTicket = (this.lastTicket % LAST_TICKET) + 1;
    while (taken[this.lastTicket & (taken.length - 1)] === 1);
    taken[this.lastTicket & (taken.length - 1)] = 1;
    this.tickets.issue(this.lastTicket);
    return this.lastTicket;
  }

  private release(ticket: number): void {
    this.taken[ticket & (this.taken.length - 1)] = 0;
    this.size--;
    this.owner.onRoom();
  }
}
