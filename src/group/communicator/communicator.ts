import { trace } from '../../base/diagnostics.js';
import { RinglaneError } from '../../base/errors.js';
import type { Channel } from '../../connection/channel.js';
import { Kind } from '../../connection/kinds.js';
import { Memory } from '../../connection/sender.js';
import type { Network } from '../../connection/setup/network.js';
import { Violation } from '../../transport/frames.js';
import { Membership, type MembershipOwner } from '../bootstrap/membership.js';
import type { Plan } from '../bootstrap/plan.js';
import type { Program } from '../collective/program.js';
import { type Messenger, Sequencer } from '../collective/sequencer.js';
import type { Control, Envelope } from '../router/control.js';
import { Router, type RouterOwner } from '../router/router.js';
import { PointToPoint } from './point-to-point.js';

/** One rank's share of a group: it hands each channel and control message to its part, and ends them all together. */
export class Communicator implements RouterOwner, MembershipOwner, Messenger {
  readonly router: Router;
  readonly messages: PointToPoint;
  readonly sequencer: Sequencer;
  readonly membership: Membership;
  /** Why new operations are refused. */
  refusal: RinglaneError | undefined;
  private readonly hold: (change: number) => void;
  /** Each rank may open one channel of each kind. These are the pairs, as `kind * size + rank`. */
  private readonly opened = new Set<number>();
  private firstToLeave: { rank: number; collectives: number } | undefined;
  private lastCollective: Promise<unknown> | undefined;
  private closing: Promise<void> | undefined;

  constructor(
    network: Network,
    readonly plan: Plan,
    private readonly onOver: () => void,
  ) {
    const { rank, size, direct, treeWidth } = plan;
    this.hold = network.drivers[0].hold;
    this.router = new Router(network, plan, this);
    this.messages = new PointToPoint(rank, this.router, network.settings, this.hold);
    // With links only to rank 0, the tree is flat.
    this.sequencer = new Sequencer({ rank, size, width: direct ? treeWidth : size, direct: direct !== false }, this);
    this.membership = new Membership(network, plan, this.router, this);
  }

  get over(): boolean {
    return this.router.signal.aborted;
  }

  collective<T>(signature: string, program: Program<T>): Promise<T> {
    if (this.refusal) throw this.refusal;
    const promise = this.sequencer.run(signature, program);
    const release = (): void => this.hold(-1);
    this.hold(1);
    this.lastCollective = promise.then(release, release);
    this.checkLeavers();
    return promise;
  }

  /** Resolves at once if the group has failed: its operations have said so. */
  close(): Promise<void> {
    this.closing ??= this.over ? Promise.resolve() : this.leave();
    return this.closing;
  }

  /** Tells every rank that this one has a connection to, and those tell theirs. `local` is what operations here get. */
  fail(error: RinglaneError, local: RinglaneError = error): void {
    if (this.over) return;
    trace('rank %d fails its group: %s', this.plan.rank, error.message);
    this.stop(local);
    for (const control of this.router.controls) control.fail(error);
  }

  send(to: number, tag: number, signature: string, data: Uint8Array, done: () => void): void {
    const sender = this.router.senderTo(to, Kind.Collective);
    if (sender.sendNow(data, tag, signature)) done();
    else
      sender.send(data, tag, signature, Memory.Read, (error) =>
        error ? this.onSendFailed(error as RinglaneError) : done(),
      );
  }

  onLeft(rank: number, collectives: number): void {
    this.firstToLeave ??= { rank, collectives };
    this.checkLeavers();
  }

  onChannel(from: number, channel: Channel): void {
    const key = channel.kind * this.plan.size + from;
    if (this.opened.has(key)) throw new Violation('opened a second channel of one kind');
    this.opened.add(key);
    if (channel.kind === Kind.Messages) {
      this.messages.attach(from, channel);
      return;
    }
    const { sequencer } = this;
    const { window } = channel.receiver;
    channel.consumer = {
      // Credit goes back only when the collective takes a message, so a slow rank holds at most a window from each.
      onMessage: (data, tag, signature, cost) => sequencer.receive(from, tag, signature, data, () => window.free(cost)),
      place: (size) => sequencer.buffer(size),
    };
    channel.accept();
  }

  onControl(control: Control, envelope: Envelope, data: Buffer): void {
    const [verb, from, to] = envelope;
    const { rank, size } = this.plan;
    if (this.over) return;
    if (control.rank !== undefined && from !== control.rank) throw new Violation(`spoke for rank ${from}`);
    if (control.rank !== undefined || rank === 0) this.membership.onMessage(control, envelope, data);
    else if (to !== rank || from === rank || from < 1 || from >= size) throw new Violation('is not in this group');
    else if (verb === 'hello') this.router.onHello(control, from);
    else if (verb === 'welcome') this.router.connect(from, control);
    else void control.close();
  }

  onFailure(control: Control, error: RinglaneError): void {
    // A rank that gives up before the group has formed may come again.
    if (this.plan.rank === 0 && control.rank === undefined) void control.close();
    else this.fail(error);
  }

  onEnded(control: Control, cause: RinglaneError): void {
    this.router.controls.delete(control);
    if (control.rank === undefined) {
      this.membership.onStrangerGone(control);
    } else if (control.connection.failure || control.rank === 0 || this.membership.state !== 'leaving') {
      // Another rank may be released, and close its connections, before the word reaches this one.
      if (this.membership.state !== 'released') this.lose(control.rank, cause);
    }
  }

  lose(rank: number, cause: RinglaneError): void {
    this.fail(new RinglaneError('ERR_PEER_LOST', `rank ${rank} was lost: ${cause.message}`, { cause, ranks: [rank] }));
  }

  /** Any other cause ends the connection, and that names the rank. */
  private onSendFailed({ code, message }: RinglaneError): void {
    if (code === 'ERR_INVALID_ARGUMENT') this.fail(new RinglaneError(code, message, { ranks: [this.plan.rank] }));
  }

  private checkLeavers(): void {
    if (!this.firstToLeave || this.sequencer.started <= this.firstToLeave.collectives) return;
    const { rank, collectives } = this.firstToLeave;
    const problem = `rank ${rank} left the group after ${collectives} collectives, but rank ${this.plan.rank} called another`;
    this.fail(new RinglaneError('ERR_COLLECTIVE_MISMATCH', problem, { ranks: [rank] }));
  }

  private async leave(): Promise<void> {
    const closed = new RinglaneError('ERR_CLOSED', 'the group is closed');
    this.refusal = closed;
    await this.membership.leave(this.finishWork());
    this.stop(closed);
    await Promise.all(Array.from(this.router.controls, (control) => control.close()));
  }

  private async finishWork(): Promise<number> {
    await this.lastCollective;
    await this.router.flush();
    return this.sequencer.started;
  }

  private stop(error: RinglaneError): void {
    this.refusal = error;
    this.router.stop(error);
    this.membership.stop();
    this.sequencer.stop(error);
    this.messages.mailbox.close(error);
    this.onOver();
  }
}
