import { Buffer } from 'node:buffer';
import { trace } from '../../base/diagnostics.js';
import { RinglaneError } from '../../base/errors.js';
import type { Channel } from '../../channel/channel.js';
import { Stops } from '../../engine/stops.js';
import { Evidence } from '../../link/transport.js';
import { within } from '../../loop/deadline.js';
import { now } from '../../loop/timers.js';
import type { Network } from '../../net/network.js';
import { parseFields, Violation } from '../../protocol/frames.js';
import { Membership } from '../bootstrap/membership.js';
import type { Plan } from '../bootstrap/plan.js';
import type { Control, Envelope } from '../router/control.js';
import { discard } from '../router/discard.js';
import { Router, type RouterOwner } from '../router/router.js';
import { Coordinator, type CoordinatorOwner, type Links, RELEASE } from './coordinator.js';
import { isReport, isSuspicion, type JobReport, type Loss, type Notice } from './reports.js';

/** One group of the job, as the job sees it. Ranks are the job's. */
export interface Member {
  /** Whether it has failed, or has been closed. */
  readonly over: boolean;
  onChannel(from: number, channel: Channel): void;
  onNotice(notice: Notice): void;
  /** `relayed` are the ranks whose tunnels went with the lost one. */
  onLost(rank: number, loss: Loss, relayed: readonly number[]): void;
  /** This rank's part in the whole job is over. */
  onJobFailed(error: RinglaneError): void;
  close(): Promise<void>;
}

/** What all the groups that come from one `join` share: their links, and word of who is lost. */
export class Job implements RouterOwner, CoordinatorOwner, Links {
  readonly router: Router;
  readonly membership: Membership;
  readonly coordinator: Coordinator;
  /** The groups that this rank has not finished closing, by id. */
  readonly groups = new Map<string, Member>();
  /** Reports that wait for a sign of life from their sender. */
  private readonly held = new Map<Control, JobReport[]>();
  /** When this rank saw its hub die, by `now()`. Until then it was in touch with the rest of the job. */
  private hubDiedAt = -Infinity;
  /** Whether it has lost a rank that may still live. */
  private divided = false;

  constructor(
    readonly network: Network,
    readonly plan: Plan,
    private readonly onOver: () => void,
  ) {
    this.router = new Router(network, plan, this);
    this.membership = new Membership(network, plan, this.router, (error) => this.fail(error));
    this.coordinator = new Coordinator(plan.rank, plan.size, this, this);
  }

  get over(): boolean {
    return this.router.signal.aborted;
  }

  get hub(): number {
    return this.coordinator.hub;
  }

  /** Waits for an agreement, which keeps the process alive, until the job fails or `signal` aborts. */
  until<T>(agreement: Promise<T>, signal: AbortSignal): Promise<T> {
    return within({ signals: [this.router.signal, signal], hold: this.network.drivers[0].hold }, agreement);
  }

  /** Resolves once every rank has closed its last group, or is lost. Until then this one may have to relay. */
  async release(signal: AbortSignal): Promise<void> {
    await this.until(
      this.coordinator.agree(RELEASE, () => null),
      signal,
    );
  }

  /** Call once this rank has no groups left. */
  async end(): Promise<void> {
    this.stop(new RinglaneError('ERR_CLOSED', 'the group is closed'));
    await Promise.all(Array.from(this.router.controls, (control) => control.close()));
  }

  /** Closes every group, and those that a `split` which is under way still makes. */
  async close(): Promise<void> {
    while (this.groups.size > 0) await Promise.all(Array.from(this.groups.values(), (group) => group.close()));
  }

  /** Ends this rank's part, and tells those that it has a connection to. `local` is what operations here get. */
  fail(error: RinglaneError, local: RinglaneError = error): void {
    if (this.over) return;
    trace('rank %d leaves its job: %s', this.plan.rank, error.message);
    for (const group of this.groups.values()) group.onJobFailed(local);
    this.groups.clear();
    this.stop(local);
    for (const control of this.router.controls) control.fail(error);
  }

  linked(): Iterable<number> {
    return this.router.linked.keys();
  }

  isLinked(rank: number): boolean {
    return this.router.linked.has(rank);
  }

  report(to: number, report: JobReport): void {
    this.router.tell(to, ['report', this.plan.rank, to, null], Buffer.from(JSON.stringify(report)));
  }

  reach(rank: number): void {
    this.router.route(rank).dial();
  }

  onLinked(rank: number): void {
    this.coordinator.onLinked(rank);
  }

  onRelaying(): void {
    this.coordinator.attend();
  }

  onChannel(from: number, channel: Channel): void {
    const group = this.groups.get(channel.label);
    // A group is made on all its ranks before any of them uses it, so this one has been closed.
    if (group && !group.over) group.onChannel(from, channel);
    else discard(channel);
  }

  onControl(control: Control, envelope: Envelope, data: Buffer): void {
    const [verb, from, to] = envelope;
    const { rank, size } = this.plan;
    if (this.over) return;
    if (control.rank !== undefined && from !== control.rank) throw new Violation(`spoke for rank ${from}`);
    if (control.rank !== undefined && verb === 'report') {
      const report = parseFields<JobReport>(data.toString(), (fields) => isReport(fields, size));
      this.onReport(control, report);
    } else if (control.rank !== undefined || rank === 0) this.membership.onMessage(control, envelope, data);
    else if (to !== rank || from === rank || from < 1 || from >= size) throw new Violation('is not in this group');
    else if (this.coordinator.lost.has(from)) this.expel(control, from);
    else if (verb === 'hello') this.router.onHello(control, from);
    else if (verb === 'welcome') this.router.connect(from, control);
    else void control.close();
  }

  onFailure(control: Control, error: RinglaneError): void {
    const { rank } = this.plan;
    const other = control.rank ?? control.sought;
    this.releaseHeld(control, error.ranks?.includes(rank) !== true);
    // A rank that gives up before the group has formed may come again.
    if (rank === 0 && other === undefined) void control.close();
    else if (!this.membership.joined) this.fail(error);
    else if (other === undefined || this.coordinator.lost.has(other)) void control.close();
    else if (!error.ranks?.includes(rank)) this.lose(other, error, Evidence.Death);
    // After a pause or a cut, this rank may have a side of its own, and the quorum will say which goes on.
    else this.lose(other, new Error(`it has given this rank up (${error.message})`), Evidence.Dropped);
  }

  onEnded(control: Control, cause: RinglaneError): void {
    const { failure, evidence } = control.connection;
    this.releaseHeld(control, !failure || evidence === Evidence.Death);
    this.router.forget(control);
    if (control.rank === undefined) this.membership.onStrangerGone(control);
    else this.lose(control.rank, cause, failure ? evidence : Evidence.Death, !failure);
  }

  /** If this rank has been out of touch, the other may have gone on without it, and have finished. */
  onRefused(rank: number, cause: RinglaneError): void {
    const inTouch = !this.divided && !this.wasStopped() && now() - this.hubDiedAt < this.network.settings.peerTimeout;
    this.lose(rank, cause, inTouch ? Evidence.Death : Evidence.None);
  }

  lose(rank: number, cause: Error, evidence: Evidence = Evidence.None, departed: boolean = false): void {
    if (this.over) return;
    this.coordinator.lose(rank, {
      why: cause.message.slice(0, 1000),
      departed,
      dead: evidence === Evidence.Death,
      afterStop: evidence === Evidence.Dropped && this.wasStopped(),
    });
  }

  wasStopped(): boolean {
    const { drivers, settings } = this.network;
    return drivers.some(({ handoff }) => new Stops(handoff.memory).within(settings.peerTimeout));
  }

  onLost(rank: number, loss: Loss, wasHub: boolean): void {
    trace('rank %d has lost rank %d: %s', this.plan.rank, rank, loss.why);
    const error = lossOf(rank, loss);
    if (!loss.dead) this.divided = true;
    else if (wasHub) this.hubDiedAt = now();
    if (!this.membership.joined) {
      this.fail(error);
      return;
    }
    const control = this.router.linked.get(rank);
    if (control) this.expel(control, rank);
    const relayed = this.router.dropTunnels(error, wasHub ? undefined : rank);
    for (const group of [...this.groups.values()]) group.onLost(rank, loss, wasHub ? relayed : []);
    if ([...this.groups.values()].some(({ over }) => !over)) this.coordinator.attend();
  }

  onNotice(notice: Notice): void {
    this.groups.get(notice.group)?.onNotice(notice);
  }

  /**
   * A rank that gives up several stopped ones tells the later ones of the earlier. So after a stop, word that some rank is silent
   * counts only once its sender has shown that it still takes this one for part of the job.
   */
  private onReport(control: Control, report: JobReport): void {
    if (!this.held.has(control) && isSuspicion(report) && this.wasStopped()) {
      this.held.set(control, []);
      control.connection.acknowledgements.mark(false, (error) => error || this.releaseHeld(control, true));
    }
    const held = this.held.get(control);
    if (held) held.push(report);
    else this.coordinator.onReport(control.rank as number, report);
  }

  private releaseHeld(control: Control, trusted: boolean): void {
    const held = this.held.get(control) ?? [];
    this.held.delete(control);
    // Whatever followed a suspicion may rest on it.
    for (const report of trusted ? held : []) if (!this.over) this.coordinator.onReport(control.rank as number, report);
  }

  /** A rank that the others have given up may still live, and must not go on as if it were one of them. */
  private expel(control: Control, rank: number): void {
    this.router.forget(control);
    control.fail(lossOf(rank, this.coordinator.lost.get(rank) as Loss));
  }

  private stop(error: RinglaneError): void {
    if (this.over) return;
    this.router.stop(error);
    this.membership.stop();
    this.onOver();
  }
}

export function lossOf(rank: number, { why }: Loss): RinglaneError {
  return new RinglaneError('ERR_PEER_LOST', `rank ${rank} was lost: ${why}`, { ranks: [rank] });
}
