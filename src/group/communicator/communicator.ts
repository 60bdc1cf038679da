import { trace } from '../../base/diagnostics.js';
import { RinglaneError } from '../../base/errors.js';
import type { Network } from '../../connection/setup/network.js';
import { Violation } from '../../transport/frames.js';
import { Membership, type MembershipOwner } from '../bootstrap/membership.js';
import type { Plan } from '../bootstrap/plan.js';
import type { Program } from '../collective/program.js';
import { type Messenger, Sequencer } from '../collective/sequencer.js';
import { type Envelope, headOf, ignore, type Line, type LineOwner, parseFailure } from '../router/control.js';
import { Router } from '../router/router.js';
import { Post } from './point-to-point.js';

/** One rank's share of a group: it hands each message to its part, relays at rank 0, and ends them all together. */
export class Communicator implements LineOwner, MembershipOwner, Messenger {
  readonly router: Router;
  readonly post: Post;
  readonly sequencer: Sequencer;
  readonly membership: Membership;
  /** Why new operations are refused. */
  refusal: RinglaneError | undefined;
  /** Messages that rank 0 has passed on. */
  relayed = 0;
  private readonly hold: (change: number) => void;
  private readonly heads = new Map<number, { signature: string; head: string }>();
  private firstToLeave: { rank: number; collectives: number } | undefined;
  private lastCollective: Promise<unknown> | undefined;
  private closing: Promise<void> | undefined;

  constructor(
    network: Network,
    readonly plan: Plan,
    private readonly onOver: () => void,
  ) {
    const { rank, size, direct, treeWidth } = plan;
    this.hold = network.engines[0].hold;
    this.router = new Router(network, plan, this);
    this.post = new Post(rank, this.router, network.settings, this.hold);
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

  /** Tells every rank that this one has a line to, and those tell theirs. `local` is what operations here get. */
  fail(error: RinglaneError, local: RinglaneError = error): void {
    if (this.over) return;
    trace('rank %d fails its group: %s', this.plan.rank, error.message);
    this.stop(local);
    for (const line of this.router.lines) line.fail(this.plan.rank, error);
  }

  send(to: number, tag: number, signature: string, data: Uint8Array, done: () => void): void {
    let cached = this.heads.get(to);
    if (cached?.signature !== signature) {
      cached = { signature, head: headOf('step', this.plan.rank, to, signature) };
      this.heads.set(to, cached);
    }
    this.router.send(to, cached.head, tag, data, (error) =>
      error ? this.onSendFailed(error as RinglaneError, to) : done(),
    );
  }

  onLeft(rank: number, collectives: number): void {
    this.firstToLeave ??= { rank, collectives };
    this.checkLeavers();
  }

  place(line: Line, [kind, from, to]: Envelope, tag: number, size: number): Uint8Array | undefined {
    if (to !== this.plan.rank || line.rank === undefined || this.over) return undefined;
    if (kind === 'step') return this.sequencer.buffer(size);
    return kind === 'data' ? this.post.place(line, from, tag, size) : undefined;
  }

  onMessage(line: Line, envelope: Envelope, tag: number, data: Buffer): void {
    const [kind, from, to, detail] = envelope;
    const { rank, size } = this.plan;
    if (this.over) return;
    if (line.rank === undefined) {
      this.onStranger(line, envelope, data);
      return;
    }
    // Only the relay speaks for others.
    if ((from !== line.rank && line.rank !== 0) || from < 0 || from >= size || to >= size) {
      throw new Violation(`sent a message from rank ${from} to rank ${to}`);
    }
    if (kind === 'fail') this.fail(parseFailure(detail));
    else if (to !== rank) this.relay(line, to, tag, data);
    else if (kind === 'step') this.sequencer.receive(from, tag, String(detail), data);
    else if (kind === 'data') this.post.onData(from, tag, data);
    else if (kind === 'credit') this.post.onCredit(from, Number(detail));
    else if (kind === 'relay') this.router.pair(from).relay();
    else this.membership.onMessage(line, envelope, data);
  }

  onEnded(line: Line, cause: RinglaneError): void {
    this.router.lines.delete(line);
    if (line.rank === undefined) {
      this.membership.onStrangerGone(line);
    } else if (line.link.failure || line.rank === 0 || this.membership.state !== 'leaving') {
      // Another rank may be released, and close its lines, before the word reaches this one.
      if (this.membership.state !== 'released') this.lose(line.rank, cause);
    }
  }

  private onStranger(line: Line, envelope: Envelope, data: Buffer): void {
    const [kind, from, to, detail] = envelope;
    const { rank, size } = this.plan;
    if (rank === 0 && kind === 'fail') void line.close();
    else if (rank === 0) this.membership.onMessage(line, envelope, data);
    else if (kind === 'fail') this.fail(parseFailure(detail));
    else if (to !== rank || from === rank || from < 1 || from >= size) throw new Violation('is not in this group');
    else if (kind === 'hello') this.router.onHello(line, from);
    else if (kind === 'welcome') this.router.connect(from, line);
    else void line.close();
  }

  private relay(line: Line, to: number, tag: number, data: Buffer): void {
    if (this.plan.rank !== 0 || to < 0) throw new Violation(`sent a message for rank ${to}`);
    this.relayed++;
    this.router.lineTo(to).sender.send({ data, tag, head: line.head, lend: true, done: ignore });
  }

  private onSendFailed(error: RinglaneError, to: number): void {
    if (error.code === 'ERR_INVALID_ARGUMENT')
      this.fail(new RinglaneError(error.code, error.message, { ranks: [this.plan.rank] }));
    else if (!this.over) this.lose(this.router.lineTo(to).rank ?? to, error);
  }

  private lose(rank: number, cause: RinglaneError): void {
    this.fail(new RinglaneError('ERR_PEER_LOST', `rank ${rank} was lost: ${cause.message}`, { cause, ranks: [rank] }));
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
    await Promise.all(Array.from(this.router.lines, (line) => line.close()));
  }

  private async finishWork(): Promise<number> {
    await Promise.all([this.lastCollective, this.post.drained()]);
    await Promise.allSettled(Array.from(this.router.lines, (line) => line.link.flush()));
    return this.sequencer.started;
  }

  private stop(error: RinglaneError): void {
    this.refusal = error;
    this.router.stop(error);
    this.membership.stop();
    this.sequencer.stop(error);
    this.post.stop(error);
    this.onOver();
  }
}
