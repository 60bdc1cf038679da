// The wire format of groups: what ranks say on their Control channels, at a board, round the leaders' ring and through
// a tunnel. docs/wire-format.md describes the packets, frames and channels that carry it.
//
// Entries and ids. A rank's entry is `{ address, window, maxMessageSize, host, sharesMemory }`, and with TLS a `name`
// that its certificate may have. A wildcard in `address` stands for rank 0's host. The id of the whole job's group is
// empty, and a subgroup's is a hash that its ranks derive from their parent's.
//
// Channels. Each end opens its own to send on. These are their kinds:
//
//   3 Control       Its tag is 0, and its heads are described below.
//   4 Collective    Its label is the group's id, and a message's head is the collective in words. The tag is the
//                   collective's number modulo 1024, times 2^20, plus the message's place among those that its sender
//                   sends to this rank in that collective.
//   5 Tunnel        Its label is `[from, to, entry]`, with the opener's entry. Its tags and heads are described below.
//   6 RankMessages  Its label is the group's id, its tags are the user's, and it has no heads. A Signal says that the
//                   sender is leaving, and has no message for the pulled tag that the Signal carries.
//
// Control channels. The head of each message is `[verb, from, to, detail]`.
//
//   hello            Joins, or opens a connection between two ranks. To rank 0, its detail is
//                    `{ size, direct, treeWidth, entry }`.
//   welcome, refuse  Answers a rank's `hello`. When both dial, the lower rank's connection survives.
//   table            All have joined. The payload is each rank's entry.
//   late             Asks rank 0 to say who is missing.
//   report           The payload is one of the four reports below, in JSON.
//
//   ['lost', rank, { why, departed, dead, afterStop }]
//       A rank is gone. If it `departed`, it had closed all its groups. Unless it is `dead`, it may live on. With
//       `afterStop`, it gave up a rank that had been stopped, and a receiver that was not stopped too gives up the
//       sender instead.
//   ['notice', { group, from, failure, left }, onward]
//       A group has failed, or a rank has left it, and `left` is then `{ collectives, receivers }`. The hub passes the
//       notice to the ranks in `onward`.
//   ['vote', key, voters, decision]
//       To the hub: this rank has come to an agreement, and perhaps holds an earlier hub's decision. The empty key ends
//       the job.
//   ['decision', key, { present, absent }]
//       From the hub: those that came, and those that are lost but not known to be dead.
//
// A rank that gives up the job, or gives another up for lost, resets its Control channel with a failure, `[code,
// message, ranks]`. A reset never waits behind data.
//
// Boards. src/protocol/board-layout.ts owns their layout. In the group's first collective, a host's leader gives out a
// `{ name, token }`, and the other ranks connect to the abstract socket `ringlane-<name>` and write the token there. To
// each rank that comes, the leader sends a byte with two descriptors: the board's bell, which is a datagram socket that
// is connected to itself, and the board's file.
//
// The leaders' ring. Once all of a group's leaders have agreed to it, their engines pass large reductions round the
// ring in Piece packets. Each has two u64, and then up to 64 KiB. The first is the group's key, which is the first 6
// bytes of the SHA-256 of its id. A piece with an unknown key is dropped. The second is its kind:
//
//   0 Data
//   1 Greeting  Starts a collective: its number, a space, and the call in words.
//   2 Credit    To the previous leader: 8 pieces have been taken. At most 32 may be outstanding.
//
// Tunnels. Two ranks without a direct connection each open a Tunnel channel to the hub, which opens one to the other
// rank and passes the messages on unchanged. Those carry a connection in which the lower rank counts as the dialler.
//
//   Head                       Tag                       Carries
//   A frame's kind, in digits  The frame's               Its payload
//   more, last, abandoned      The slot                  Up to 256 KiB of a large message
//   mark                       0                         Nothing. It asks for an `ack`.
//   ack                        How many marks have come  Nothing
import { EMPTY } from '../../base/bytes.js';
import type { RinglaneError } from '../../base/errors.js';
import { Channel } from '../../channel/channel.js';
import { Kind } from '../../channel/kinds.js';
import type { Consumer } from '../../channel/receiver.js';
import { ignore, Memory } from '../../channel/sender.js';
import type { DirectConnection } from '../../channel/stats.js';
import { parseFields, Violation } from '../../protocol/frames.js';
import { errorOf, type Failure, failureOf, isFailure } from './failure.js';

/** The head of a control message. */
export type Envelope = readonly [
  verb: 'hello' | 'welcome' | 'refuse' | 'table' | 'late' | 'report',
  from: number,
  to: number,
  detail: unknown,
];

export interface ControlOwner {
  onControl(control: Control, envelope: Envelope, data: Buffer): void;
  /** The other end has given up the job, or has given this rank up. */
  onFailure(control: Control, error: RinglaneError): void;
  onEnded(control: Control, error: RinglaneError): void;
}

/** The control channels of a connection between two ranks, one each way: for joining, and for the coordinator's reports. */
export class Control implements Consumer {
  /** The other end's rank, once it is part of the group. */
  rank: number | undefined;
  /** The rank that this end has dialled, if it has. */
  sought: number | undefined;
  private readonly outgoing = new Channel(Kind.Control);
  private incoming: Channel | undefined;

  constructor(
    readonly connection: DirectConnection,
    private readonly owner: ControlOwner,
  ) {
    connection.open(this.outgoing);
    connection.serve(Kind.Control, (channel) => {
      if (this.incoming) throw new Violation('opened a second control channel');
      this.incoming = channel;
      channel.consumer = this;
      channel.accept();
    });
    connection.observers.push({ onEnded: (error) => owner.onEnded(this, error) });
  }

  /** It leaves now, in case the process exits. Nobody may change `data` afterwards. */
  tell(envelope: Envelope, data: Buffer = EMPTY): void {
    const { transport } = this.connection;
    transport.hurry();
    this.outgoing.sender.send(data, 0, JSON.stringify(envelope), Memory.Lend, ignore);
    transport.settle();
  }

  /** Says why the link must end, and closes. A reset waits behind no data, and leaves now, in case the process exits. */
  fail(error: RinglaneError): void {
    const { transport } = this.connection;
    transport.hurry();
    this.outgoing.reset(JSON.stringify(failureOf(error)));
    transport.settle();
    void this.close();
  }

  close(): Promise<void> {
    return this.connection.close().catch(ignore);
  }

  onMessage(data: Buffer, _tag: number, head: string, cost: number): void {
    this.incoming?.receiver.window.free(cost);
    const envelope = parseFields<Envelope>(head, ([, from, to]) => Number.isInteger(from) && Number.isInteger(to));
    this.owner.onControl(this, envelope, data);
  }

  onCut(_error: RinglaneError, reason: string | undefined): void {
    if (reason !== undefined) this.owner.onFailure(this, errorOf(parseFields<Failure>(reason, isFailure)));
  }
}
