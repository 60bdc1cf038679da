import { clone } from '../../base/bytes.js';
import { RinglaneError } from '../../base/errors.js';
import type { Channel } from '../../channel/channel.js';
import { Kind } from '../../channel/kinds.js';
import type { Scheduler } from '../../link/transport.js';
import { done } from '../../loop/pump.js';
import { NO_CREDITOR } from '../../messages/backlog.js';
import { ANY, senderOf, tagOf } from '../../messages/keys.js';
import { Mailbox } from '../../messages/mailbox.js';
import { MessageSource } from '../../messages/message-source.js';
import { sendLater } from '../../messages/outbox.js';
import { listRanks } from '../bootstrap/roster.js';
import type { Job } from '../job/job.js';
import type { Channels } from './channels.js';

/** The messages from one rank. */
class RankSource extends MessageSource {
  /** Tags that a rank which is closing has no more of, though other messages of its still wait for room here. */
  readonly spent = new Set<number>();

  constructor(
    private readonly owner: PointToPoint,
    from: number,
    private readonly channel: Channel,
  ) {
    super(owner.mailbox, from);
    this.attach(channel);
  }

  onSignal(tag: number): void {
    this.spent.add(tag);
    this.mailbox.review();
  }

  onEnd(): void {
    this.channel.end();
    this.onDue(Infinity);
    this.owner.onDrained(this.from);
  }

  /** A rank that is closing will make no room, and its sender must not wait for any. */
  review(): void {
    if (this.owner.closing && this.full) this.channel.reset();
  }

  protected override store(data: Buffer, tag: number, cost: number): void {
    super.store(data, tag, cost);
    this.review();
  }
}

export function leftGroup(ranks: number[], consequence: string): RinglaneError {
  const verb = ranks.length === 1 ? 'has' : 'have';
  return new RinglaneError('ERR_PEER_CLOSED', `${listRanks(ranks)} ${verb} left the group, ${consequence}`, { ranks });
}

/** Messages between ranks: a channel from each, and one mailbox for all. */
export class PointToPoint {
  readonly mailbox: Mailbox;
  closing = false;
  /** The ranks that have left, and whose last message is here. */
  readonly drained = new Set<number>();
  private readonly sources = new Map<number, RankSource>();

  constructor(
    private readonly rank: number,
    private readonly members: readonly number[],
    private readonly job: Job,
    private readonly channels: Channels,
    private readonly scheduler: Scheduler,
  ) {
    this.mailbox = new Mailbox(job.network.settings.window, scheduler);
    this.mailbox.obstacleTo = (key): RinglaneError | undefined => this.obstacleTo(senderOf(key), tagOf(key));
  }

  send(to: number, data: Uint8Array, tag: number, signal: AbortSignal | undefined): Promise<void> {
    const { router, network, coordinator } = this.job;
    const limit = Math.min(
      network.settings.maxMessageSize,
      router.table[this.members[to]].maxMessageSize,
      router.table[0].maxMessageSize,
    );
    if (data.length > limit) {
      const problem = `the message has ${data.length} bytes, and maxMessageSize is ${limit}`;
      throw new RinglaneError('ERR_MESSAGE_TOO_LARGE', problem);
    }
    if (to !== this.rank) {
      if (coordinator.lost.has(this.members[to])) throw leftGroup([to], 'and its process has gone');
      const sender = this.channels.senderTo(to, Kind.RankMessages);
      return sender.sendNow(data, tag, '') ? done() : sendLater(sender, this.scheduler.hold, data, tag, signal);
    }
    const own = clone(data);
    if (!this.mailbox.offer(own, to, tag)) this.mailbox.backlog.add(own, to, tag, NO_CREDITOR, 0);
    return done();
  }

  attach(from: number, channel: Channel): void {
    this.sources.set(from, new RankSource(this, from, channel));
  }

  onDrained(rank: number): void {
    this.drained.add(rank);
    this.mailbox.review();
  }

  /** Receives that are waiting may still get a message. */
  beginClosing(): void {
    this.closing = true;
    for (const source of this.sources.values()) source.review();
  }

  private obstacleTo(from: number, tag: number): RinglaneError | undefined {
    // The group's own end will settle it.
    if (this.closing) return undefined;
    const isSpent = (rank: number): boolean =>
      this.drained.has(rank) || this.sources.get(rank)?.spent.has(tag) === true;
    if (from !== ANY) return isSpent(from) ? leftGroup([from], 'and sent no message that matches') : undefined;
    const { length } = this.members;
    for (let rank = 0; rank < length; rank++) if (rank !== this.rank && !isSpent(rank)) return undefined;
    const others = [...this.members.keys()].filter((rank) => rank !== this.rank);
    return length > 1 ? leftGroup(others, 'and sent no message that matches') : undefined;
  }
}
