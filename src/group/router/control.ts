import { EMPTY } from '../../base/bytes.js';
import { type ErrorCode, RinglaneError } from '../../base/errors.js';
import { Channel } from '../../connection/channel.js';
import { Kind } from '../../connection/kinds.js';
import type { Consumer } from '../../connection/receiver.js';
import { ignore, Memory } from '../../connection/sender.js';
import type { DirectConnection } from '../../connection/stats.js';
import { parseFields, Violation } from '../../transport/frames.js';

/** The head of a control message. docs/wire-format.md says what each verb carries. */
export type Envelope = readonly [
  verb: 'hello' | 'welcome' | 'refuse' | 'table' | 'late' | 'leave' | 'left' | 'released',
  from: number,
  to: number,
  detail: unknown,
];

export interface ControlOwner {
  onControl(control: Control, envelope: Envelope, data: Buffer): void;
  /** The other end has failed the group. */
  onFailure(control: Control, error: RinglaneError): void;
  onEnded(control: Control, error: RinglaneError): void;
}

/** Both fit in the one frame that carries a failure. */
const MOST_RANKS = 4096;
const MOST_CHARACTERS = 4096;

/** The control channels of a connection between two ranks, one each way: for joining, leaving and failing. */
export class Control implements Consumer {
  /** The other end's rank, once it is part of the group. */
  rank: number | undefined;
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

  /** Nobody may change `data` afterwards. */
  tell(envelope: Envelope, data: Buffer = EMPTY): void {
    this.outgoing.sender.send(data, 0, JSON.stringify(envelope), Memory.Lend, ignore);
  }

  /** Says why the group fails, and closes. A reset waits behind no data, and leaves now, in case the process exits. */
  fail({ code, message, ranks = [] }: RinglaneError): void {
    const { transport } = this.connection;
    transport.hurry();
    this.outgoing.reset(JSON.stringify([code, message.slice(0, MOST_CHARACTERS), ranks.slice(0, MOST_RANKS)]));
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
    if (reason === undefined) return;
    const [code, message, ranks] = parseFields<[ErrorCode, string, number[]]>(
      reason,
      ([code, message, ranks]) => typeof code === 'string' && typeof message === 'string' && Array.isArray(ranks),
    );
    this.owner.onFailure(this, new RinglaneError(code, message, { ranks }));
  }
}
