import { EMPTY } from '../../base/bytes.js';
import type { RinglaneError } from '../../base/errors.js';
import { Channel } from '../../channel/channel.js';
import { Kind } from '../../channel/kinds.js';
import type { Consumer } from '../../channel/receiver.js';
import { ignore, Memory } from '../../channel/sender.js';
import type { DirectConnection } from '../../channel/stats.js';
import { parseFields, Violation } from '../../protocol/frames.js';
import { errorOf, type Failure, failureOf, isFailure } from './failure.js';

/** The head of a control message. docs/wire-format.md says what each verb carries. */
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
