import { Buffer } from 'node:buffer';
import { RinglaneError } from '../base/errors.js';
import { List } from '../base/list.js';
import type { Run } from '../link/run.js';
import type { Transport } from '../link/transport.js';
import { Fate } from '../memory/segment.js';
import { Frame, numberIn, Violation } from '../protocol/frames.js';
import { Acknowledgements } from './acknowledgements.js';
import type { Budget } from './budget.js';
import { Channel } from './channel.js';
import { Input } from './input.js';
import { Kind, MOST_UNACCEPTED, shareOf } from './kinds.js';
import { Loans } from './loans.js';
import { Output } from './output.js';
import type { Terms } from './terms.js';

export interface MultiplexerOwner {
  /** The error for what will not reach the peer. */
  loss(): RinglaneError;
  /** A channel has no more unsent data. */
  onDrained(): void;
}

/** The channels of one kind that wait to be accepted. */
interface Quota {
  /** Those that this end has opened, and those that it will open when there is room. */
  opened: number;
  readonly waiting: List<Channel>;
  /** Those that the peer has opened. */
  received: number;
}

/** Ids stay small integers, and come round again only after 2^29 channels. */
const ID_MASK = 0x3fffffff;

/** The channels of one connection: it opens them, hands each its frames, and forgets those that are over. */
export class Multiplexer {
  readonly output: Output;
  readonly input: Input;
  readonly acknowledgements: Acknowledgements;
  readonly loans: Loans;
  readonly channels = new Map<number, Channel>();
  /** For each kind that this end serves, what takes the peer's channels. It must set a consumer and call `accept`. */
  readonly services = new Map<Kind, (channel: Channel) => void>();
  /** The channels of the peer's messages. Their unread ones can outlast them. */
  private messages: Channel[] = [];
  private pruneAt = 0;
  private readonly quotas = new Map<number, Quota>();
  private lastId: number;
  private selectedId = -1;
  private selected: Channel | undefined = undefined;
  private stopped: RinglaneError | undefined = undefined;

  constructor(
    transport: Transport,
    readonly terms: Terms,
    private readonly owner: MultiplexerOwner,
    budget: Budget,
  ) {
    this.output = new Output(transport, shareOf(terms.remoteWindow), budget);
    this.input = new Input(this.output, shareOf(terms.window));
    this.acknowledgements = new Acknowledgements(this.output);
    this.loans = new Loans(this.output, terms);
    this.lastId = terms.dialled ? 0 : 1;
  }

  /** Whether the selected channel's messages may be the transport's own memory. */
  get borrows(): boolean {
    return this.selected?.receiver.borrows === true;
  }

  /** What the peer's unread messages take of their windows. */
  get unreadBytes(): number {
    return this.messages.reduce((sum, { receiver }) => sum + receiver.window.unread, 0);
  }

  watchUnread(channel: Channel): void {
    if (this.messages.length >= this.pruneAt) {
      this.messages = this.messages.filter(({ over }) => !over);
      this.pruneAt = 2 * this.messages.length;
    }
    this.messages.push(channel);
  }

  /** Takes no round trip: the channel's messages may follow at once. */
  open(channel: Channel): Channel {
    channel.multiplexer = this;
    if (this.stopped) {
      channel.over = true;
      channel.onCut(this.stopped);
    } else {
      channel.node = this.quotaOf(channel.kind).waiting.push(channel);
      this.openWaiting(channel.kind);
      this.review(channel);
    }
    return channel;
  }

  accept(channel: Channel): void {
    channel.accepted = true;
    this.quotaOf(channel.kind).received--;
    this.output.note(channel.id, Frame.Accept, channel.kind, 0, false);
  }

  review(channel: Channel): void {
    const { unsent } = this.acknowledgements;
    if (channel.unsent) unsent.add(channel);
    else if (unsent.delete(channel)) this.owner.onDrained();
  }

  loss(): RinglaneError {
    return this.owner.loss();
  }

  sendEnd(channel: Channel): void {
    channel.note(Frame.End, 0, 0);
    channel.endSent = true;
    this.acknowledgements.onEndSent(channel);
    if (channel.endReceived) this.forget(channel);
  }

  sendReset(channel: Channel, reason: string): void {
    if (channel.id >= 0) this.writeText(channel.id, Frame.Reset, 0, reason);
    this.forget(channel);
  }

  /** Fails all that is unsent, and whatever is sent from now on. */
  stopSending(error: RinglaneError): void {
    this.stopped ??= error;
    this.output.waiting.clear();
    for (const channel of this.all()) channel.sender.stop(error);
  }

  /** Call once the transport has ended. */
  close(error: RinglaneError): void {
    this.input.close();
    this.output.account.close();
    this.loans.close();
    for (const channel of this.all()) {
      this.forget(channel);
      channel.onCut(error);
    }
  }

  onMessage(data: Buffer, tag: number): void {
    this.input.onMessage(this.selected?.receiver, data, tag);
  }

  onMessages(run: Run, largest: number, last: number): void {
    this.input.onMessages(this.selected?.receiver, run, largest, last);
  }

  /** Any other frame about a channel. */
  onFrame(frame: Frame, tag: number, payload: Buffer): void {
    const channel = this.selected;
    if (frame === Frame.Select) {
      this.selectedId = tag;
      this.selected = this.channels.get(tag);
    } else if (frame === Frame.Head) this.input.onHead(channel?.receiver, payload);
    else if (frame === Frame.Begin) this.input.onBegin(channel?.receiver, tag, numberIn(payload), numberIn(payload, 8));
    else if (frame === Frame.Loan) this.onLoan(channel, tag, payload);
    else if (frame === Frame.Credit) channel?.sender.grant(numberIn(payload));
    else if (frame === Frame.Signal) channel?.consumer.onSignal?.(tag, numberIn(payload));
    else if (frame === Frame.Pull) channel?.sender.onPull(tag, numberIn(payload) > 0);
    else if (frame === Frame.Pulled) channel?.receiver.onPulled(numberIn(payload));
    else if (frame === Frame.Due) channel?.consumer.onDue?.(numberIn(payload));
    else if (frame === Frame.Borrow) channel?.sender.onBorrowing();
    else if (frame === Frame.Open) this.onOpen(this.selectedId, tag, payload.toString());
    else if (frame === Frame.Accept) this.onAccept(channel, tag);
    else if (frame === Frame.End) this.onEnd(channel);
    else if (frame === Frame.Reset) this.onReset(channel, payload.toString());
    else throw new Violation(`sent a frame of kind ${frame}`);
  }

  private onLoan(channel: Channel | undefined, tag: number, payload: Buffer): void {
    if (channel && !channel.traits.loanBytes) throw new Violation('sent a loan where none belongs');
    const size = numberIn(payload);
    const segment = numberIn(payload, 8);
    const { exports, imports } = this.loans;
    const claim = numberIn(payload, 16) ? exports.onSentBack(segment, size) : imports.onLoan(segment, size);
    claim.paths = this.output.paths;
    try {
      this.input.onLoan(channel?.receiver, claim, tag);
    } catch (violation) {
      claim.end(Fate.Drop);
      throw violation;
    }
    // It has crossed its channel's reset.
    if (!channel) claim.end();
  }

  private onOpen(id: number, kind: Kind, label: string): void {
    if (id < 0 || this.selected || this.isOwn(id)) throw new Violation('opened a channel with a bad id');
    const service = this.services.get(kind);
    if (!service) {
      this.output.note(id, Frame.Accept, kind, 0);
      this.writeText(id, Frame.Reset, 0, '');
      return;
    }
    if (++this.quotaOf(kind).received > MOST_UNACCEPTED) throw new Violation('opened channels without end');
    const channel = new Channel(kind, label);
    channel.multiplexer = this;
    this.start(channel, id);
    service(channel);
  }

  private onAccept(channel: Channel | undefined, kind: number): void {
    const quota = this.quotas.get(kind);
    if (!quota?.opened) throw new Violation('accepted a channel that was never opened');
    if (channel) channel.accepted = true;
    quota.opened--;
    this.openWaiting(kind);
  }

  private onEnd(channel: Channel | undefined): void {
    this.input.serial++;
    this.input.ends++;
    if (!channel) return;
    if (channel.endReceived || channel.receiver.transfer) throw new Violation('ended a channel out of turn');
    channel.endReceived = true;
    if (channel.endSent) this.forget(channel);
    channel.consumer.onEnd?.();
  }

  private onReset(channel: Channel | undefined, reason: string): void {
    if (!channel) return;
    const { essential } = channel.traits;
    if (essential && this.isOwn(channel.id)) throw new Violation(`takes no ${essential}; is the address right?`);
    const what = channel.kind === Kind.Stream ? 'the stream' : 'a channel';
    const problem = `the peer at ${this.terms.remoteAddress} destroyed or refused ${what}`;
    if (!channel.traits.endsByReset) this.acknowledgements.onDropping(channel, true);
    // The consumer hears of it first: once the channel is forgotten, a close may go ahead.
    channel.over = true;
    channel.onCut(new RinglaneError('ERR_PEER_CLOSED', problem), reason);
    this.forget(channel);
  }

  private isOwn(id: number): boolean {
    return (id & 1) === (this.lastId & 1);
  }

  private openWaiting(kind: Kind): void {
    const quota = this.quotaOf(kind);
    while (quota.waiting.size > 0 && quota.opened < MOST_UNACCEPTED && !this.stopped) {
      const channel = quota.waiting.shift() as Channel;
      quota.opened++;
      do this.lastId = (this.lastId + 2) & ID_MASK;
      while (this.channels.has(this.lastId));
      this.writeText(this.lastId, Frame.Open, kind, channel.label);
      this.start(channel, this.lastId);
    }
  }

  private start(channel: Channel, id: number): void {
    const { firstWindow, pieceBytes } = channel.traits;
    const { window, maxMessageSize, remoteWindow, remoteFirstWindow = remoteWindow } = this.terms;
    channel.id = id;
    this.channels.set(id, channel);
    if (id === this.selectedId) this.selected = channel;
    const [size, first] = firstWindow ? [firstWindow, firstWindow] : [window, this.terms.firstWindow ?? window];
    channel.receiver.start(size, first, pieceBytes ?? maxMessageSize, this.output.account);
    if (this.stopped) channel.sender.stop(this.stopped);
    channel.sender.start(this.output, this.loans, firstWindow ?? remoteFirstWindow);
    channel.onOpened?.();
  }

  private forget(channel: Channel): void {
    channel.over = true;
    if (this.channels.delete(channel.id)) channel.receiver.window.close();
    if (channel.node) this.quotaOf(channel.kind).waiting.remove(channel.node);
    if (this.selected === channel) this.selected = undefined;
    this.review(channel);
  }

  private writeText(id: number, frame: Frame, tag: number, text: string): void {
    if (!this.output.open) return;
    this.output.frame(id, frame, tag, Buffer.from(text));
    this.output.transport.commit(1);
  }

  private quotaOf(kind: Kind): Quota {
    const quota = this.quotas.get(kind) ?? { opened: 0, waiting: new List<Channel>(), received: 0 };
    this.quotas.set(kind, quota);
    return quota;
  }

  private all(): Channel[] {
    return [...this.channels.values(), ...[...this.quotas.values()].flatMap((quota) => [...quota.waiting])];
  }
}
