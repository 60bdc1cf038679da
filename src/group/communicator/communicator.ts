import { createHash } from 'node:crypto';
import type { NativeEngine } from '../../addon/addon.js';
import { trace } from '../../base/diagnostics.js';
import { RinglaneError } from '../../base/errors.js';
import type { Channel } from '../../channel/channel.js';
import { Kind } from '../../channel/kinds.js';
import { ignore, Memory } from '../../channel/sender.js';
import type { Driver } from '../../engine/driver.js';
import { doneWith } from '../../loop/pump.js';
import { Violation } from '../../protocol/frames.js';
import { barrierCall, REFUSED } from '../collective/calls.js';
import { groupRanks } from '../collective/hosts.js';
import { type CollectiveCall, type Messenger, Sequencer } from '../collective/sequencer.js';
import { type Job, lossOf, type Member } from '../job/job.js';
import type { Loss, Notice } from '../job/reports.js';
import { errorOf, failureOf } from '../router/failure.js';
import { Board } from './board.js';
import { Channels } from './channels.js';
import { leftGroup, PointToPoint } from './point-to-point.js';
import { seat, sitAlone } from './seating.js';

function givenUp(rank: number, by: number): RinglaneError {
  const problem = `rank ${rank} was stopped, and rank ${by} may have given it up meanwhile (peerTimeout)`;
  return new RinglaneError('ERR_PEER_LOST', problem, { ranks: [rank] });
}

/**
 * One rank's share of a group: it hands each channel and notice to its part, and ends them all together. The job's ranks
 * appear only in `members` and in what the job calls. Everything else, errors too, has the group's.
 */
export class Communicator implements Member, Messenger {
  readonly rank: number;
  readonly size: number;
  readonly messages: PointToPoint;
  readonly sequencer: Sequencer;
  readonly engine: NativeEngine;
  board: Board | undefined = undefined;
  over = false;
  /** Why new operations are refused. */
  refusal: RinglaneError | undefined = undefined;
  /** How many collectives have finished. */
  collectives = 0;
  /** What the others were told, if the group has failed. */
  failure: RinglaneError | undefined = undefined;
  /** For each rank that has closed the group, how many collectives it had called. */
  readonly left = new Map<number, number>();
  /** Aborts when this rank closes the group. */
  readonly closed = new AbortController();
  private readonly stopped = new AbortController();
  private readonly driver: Driver;
  private readonly channels: Channels;
  private readonly ranks: Map<number, number>;
  /** The number of the latest collective that was not refused, and the rank that left after the fewest. */
  private called = 0;
  private earliest: number | undefined = undefined;
  private pending = 0;
  private onIdle: () => void = ignore;
  private closing: Promise<void> | undefined = undefined;

  constructor(
    readonly job: Job,
    readonly id: string,
    readonly members: readonly number[],
  ) {
    const { direct, treeWidth } = job.plan;
    this.ranks = new Map(members.map((member, rank) => [member, rank]));
    this.rank = this.ranks.get(job.plan.rank) as number;
    this.size = members.length;
    this.driver = job.network.drivers[0];
    this.engine = this.driver.handoff.native;
    this.channels = new Channels(job.router, id, members);
    this.messages = new PointToPoint(this.rank, members, job, this.channels, this.driver);
    // With links only to the hub, the tree is flat.
    const place = { rank: this.rank, size: this.size, width: direct ? treeWidth : this.size, direct: direct !== false };
    this.sequencer = new Sequencer(place, this);
    job.groups.set(id, this);
    for (const [rank, loss] of job.coordinator.lost) this.onLost(rank, loss, []);
  }

  /** For each rank, a name that those of its host share. */
  get hostNames(): string[] {
    return this.members.map((member) => this.job.router.table[member].host);
  }

  /** The group's rank for one of its members. */
  rankOf(member: number): number {
    return this.ranks.get(member) as number;
  }

  /** A group of some of this one's ranks. `name` must be the same on them all, and differ from any other child's. */
  spawn(name: string, members: readonly number[]): Communicator {
    const id = createHash('sha256').update(`${this.id} ${name} ${members[0]}`).digest('base64url').slice(0, 16);
    return new Communicator(this.job, id, members);
  }

  /** The collective that must come first, if the group needs it. */
  seating(): CollectiveCall<void> | undefined {
    const { table } = this.job.router;
    const lists = groupRanks(this.members.map((member) => (table[member].sharesMemory ? table[member].host : member)));
    if (lists.length === this.size || this.over) return undefined;
    const local = lists.find((list) => list.includes(this.rank)) as number[];
    if (local.length > 1) this.board = new Board(this.driver, local.indexOf(this.rank), local.length, this.sequencer);
    return { signature: 'the forming of the group', program: seat(this.sequencer, lists, this.board) };
  }

  collective<T>(call: CollectiveCall<T>): Promise<T> {
    if (this.refusal) throw this.refusal;
    let settled: Promise<T> | undefined;
    let settle: ((error: unknown, result: T) => void) | undefined;
    this.called = this.sequencer.started + 1;
    if (this.earliest !== undefined) this.checkLeavers();
    this.sequencer.run(call, (error, result) => {
      if (!this.over) this.collectives++;
      if (settle) settle(error, result as T);
      else settled = error ? Promise.reject(error) : doneWith(result as T);
    });
    if (settled) return settled;
    if (this.pending++ === 0) this.driver.hold(1);
    return new Promise((resolve, reject) => {
      settle = (error, result): void => {
        if (error) reject(error);
        else resolve(result);
        if (--this.pending > 0) return;
        this.driver.hold(-1);
        this.onIdle();
      };
    });
  }

  /** Whether a collective that is called now would have its turn at once, and nothing speaks against it. */
  get mayRepeat(): boolean {
    const { sequencer } = this;
    return sequencer.started === sequencer.finished && this.refusal === undefined && this.earliest === undefined;
  }

  /** A plan has run from start to end. */
  onRepeated(): void {
    const { sequencer } = this;
    this.called = sequencer.finished = ++sequencer.started;
    this.collectives++;
  }

  /** Gives a call whose arguments were refused its place. Nothing waits for it, in case the others make no such call. */
  refuse(): void {
    if (!this.refusal) this.sequencer.run(barrierCall(this.sequencer, REFUSED), ignore);
  }

  /** Resolves at once if the group has failed: its operations have said so. */
  close(): Promise<void> {
    this.closing ??= this.leave();
    return this.closing;
  }

  /** Closes a group that all its ranks have replaced, without a word to them. */
  retire(): void {
    this.closing ??= Promise.resolve();
    this.refusal = new RinglaneError('ERR_CLOSED', 'the group has been shrunk; use the one that shrink gave');
    this.job.groups.delete(this.id);
  }

  /** Fails the group on every rank. */
  fail(error: RinglaneError): void {
    if (this.over) return;
    this.onFailed(error);
    this.job.coordinator.notify(this.members, { group: this.id, from: this.job.plan.rank, failure: failureOf(error) });
  }

  /** Ends what is under way here. */
  stop(error: RinglaneError): void {
    if (this.over) return;
    this.over = true;
    this.stopped.abort(error);
    this.refusal = error;
    this.board?.close();
    this.sequencer.stop(error);
    this.channels.stop(error);
    this.messages.mailbox.close(error);
  }

  send(to: number, tag: number, signature: string, data: Uint8Array, done: () => void): void {
    const sender = this.channels.senderTo(to, Kind.Collective);
    if (sender.sendNow(data, tag, signature)) done();
    else
      sender.send(data, tag, signature, Memory.Read, (error) =>
        error ? this.onSendFailed(error as RinglaneError) : done(),
      );
  }

  defer(run: () => void): void {
    this.driver.defer({ run });
  }

  joinRing(...neighbours: [previous: number, next: number]): Board | undefined {
    const [previous, next] = neighbours.map((rank) => this.job.router.routes.get(this.members[rank])?.connection);
    if (!Board.reaches(this.driver, previous) || !Board.reaches(this.driver, next)) return undefined;
    if (this.sequencer.hosts.seats === 1) this.board = sitAlone(new Board(this.driver, 0, 1, this.sequencer));
    this.board?.joinRing(this.id, previous, next);
    return this.board;
  }

  onChannel(member: number, channel: Channel): void {
    const from = this.ranks.get(member);
    if (from === undefined) throw new Violation('opened a channel in a group that it is not in');
    this.channels.admit(from, channel);
    if (channel.kind === Kind.RankMessages) {
      this.messages.attach(from, channel);
      return;
    }
    const { sequencer } = this;
    const { window } = channel.receiver;
    channel.consumer = {
      // Credit goes back only when the collective takes a message, so a slow rank holds at most a window from each.
      onMessage: (data, tag, signature, cost) =>
        sequencer.receive(from, tag, { signature, data, onTaken: () => window.free(cost) }),
      place: (size) => sequencer.arrivals.buffer(size),
      onEnd: () => channel.end(),
    };
    channel.accept();
  }

  onNotice(notice: Notice): void {
    const { failure, left } = notice;
    const from = this.ranks.get(notice.from);
    if (from === undefined) throw new Violation('spoke in a group that it is not in');
    if (failure && !this.over) {
      // Now, so that a neighbour hears the cause before it hears that some rank has exited because of it.
      this.job.coordinator.forward({ group: this.id, from: notice.from, failure }, this.members);
      this.onFailed(errorOf(failure));
    }
    if (!left) return;
    this.left.set(from, left.collectives);
    if (left.collectives < (this.left.get(this.earliest ?? -1) ?? Infinity)) this.earliest = from;
    if (this.over) this.job.coordinator.review();
    else if (!left.receivers.includes(this.rank)) this.messages.onDrained(from);
    this.checkLeavers();
  }

  onLost(member: number, loss: Loss, relayed: readonly number[]): void {
    const rank = this.ranks.get(member);
    if (this.over) return;
    // A rank that had finished takes nothing with it. One that is closing here is no longer told who else has.
    const harmless =
      rank === undefined ||
      (this.left.has(rank) && this.messages.drained.has(rank)) ||
      (loss.departed && (this.left.has(rank) || this.left.has(this.rank)));
    if (!harmless) {
      // Every rank hears of the loss. But if the lost one had left, only those that lack a message of its will fail.
      if (this.left.has(rank)) this.fail(lossOf(rank, loss));
      else if (loss.afterStop) this.onFailed(givenUp(this.rank, rank));
      else this.onFailed(lossOf(rank, loss));
      return;
    }
    if (rank !== undefined) this.channels.cut(rank, leftGroup([rank], 'and its process has gone'));
    const cutOff = relayed.flatMap((each) => this.ranks.get(each) ?? []).filter((each) => this.channels.sendsTo(each));
    if (cutOff.length === 0 || (loss.departed && this.left.has(this.rank))) return;
    const problem = `rank ${this.rank} reached rank ${cutOff[0]} through the job's rank ${member}, which was lost: ${loss.why}`;
    this.fail(new RinglaneError('ERR_PEER_LOST', problem, { ranks: [] }));
  }

  onJobFailed(error: RinglaneError): void {
    this.closing ??= Promise.resolve();
    this.failure ??= error;
    this.stop(error);
  }

  private onFailed(error: RinglaneError): void {
    trace('rank %d fails its group: %s', this.rank, error.message);
    this.failure = error;
    this.stop(error);
    // So that the ranks can join again at the same address.
    if (this.size === this.job.plan.size && this.job.plan.rank === 0) this.job.membership.stop();
  }

  /** Any other cause ends the connection or the channel, and word of the rank's loss or leaving follows. */
  private onSendFailed({ code, message }: RinglaneError): void {
    if (code === 'ERR_INVALID_ARGUMENT') this.fail(new RinglaneError(code, message, { ranks: [this.rank] }));
  }

  private checkLeavers(): void {
    const collectives = this.left.get(this.earliest ?? -1) ?? Infinity;
    if (this.called <= collectives) return;
    const problem = `rank ${this.earliest} left the group after ${collectives - this.sequencer.uncounted} collectives, but rank ${this.rank} called another`;
    this.fail(new RinglaneError('ERR_COLLECTIVE_MISMATCH', problem, { ranks: [this.earliest as number] }));
  }

  private async leave(): Promise<void> {
    const { job } = this;
    const closed = new RinglaneError('ERR_CLOSED', 'the group is closed');
    const healthy = !this.over;
    this.closed.abort(closed);
    if (healthy) this.refusal = closed;
    this.messages.beginClosing();
    try {
      if (this.pending > 0) await new Promise<void>((idle) => (this.onIdle = idle));
      this.sayGoodbye();
      if (!healthy) return;
      await job.until(this.channels.finish(), this.stopped.signal);
      if (job.groups.size === 1) await job.release(this.stopped.signal);
    } finally {
      this.stop(closed);
      job.groups.delete(this.id);
      const ended = job.groups.size === 0 && job.end();
      if (!this.failure) await ended;
    }
  }

  private sayGoodbye(): void {
    if (this.job.over) return;
    const left = { collectives: this.called, receivers: this.channels.receivers };
    const failure = this.failure && failureOf(this.failure);
    const staying = this.members.filter((_, rank) => !this.left.has(rank));
    this.left.set(this.rank, this.called);
    this.job.coordinator.notify(staying, { group: this.id, from: this.job.plan.rank, failure, left });
  }
}
