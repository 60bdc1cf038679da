import { EMPTY } from '../../base/bytes.js';
import { type ErrorCode, RinglaneError } from '../../base/errors.js';
import type { Link, Service } from '../../connection/connection.js';
import type { Consumer } from '../../connection/receiver.js';
import type { Done, Sender } from '../../connection/sender.js';
import { Channel, parseHead, Violation } from '../../transport/frames.js';

/** docs/wire-format.md says what each kind carries. */
export type Kind =
  | 'data'
  | 'credit'
  | 'step'
  | 'relay'
  | 'hello'
  | 'welcome'
  | 'refuse'
  | 'table'
  | 'late'
  | 'leave'
  | 'left'
  | 'released'
  | 'fail';

/** A group message's head. */
export type Envelope = readonly [kind: Kind, from: number, to: number, detail: unknown];

export interface LineOwner {
  onMessage(line: Line, envelope: Envelope, tag: number, data: Buffer): void;
  /** May name memory for a large message. */
  place(line: Line, envelope: Envelope, tag: number, size: number): Uint8Array | undefined;
  onEnded(line: Line, error: RinglaneError): void;
}

export function headOf(...envelope: Envelope): string {
  return JSON.stringify(envelope);
}

export function ignore(): void {}

/** The error that a 'fail' message carries. */
export function parseFailure(detail: unknown): RinglaneError {
  const { code, message, ranks } = (detail ?? {}) as Partial<RinglaneError>;
  if (typeof code !== 'string' || typeof message !== 'string' || !Array.isArray(ranks)) {
    throw new Violation('sent a malformed failure');
  }
  return new RinglaneError(code as ErrorCode, message, { ranks });
}

/** A link between two ranks. */
export class Line implements Consumer, Service {
  /** The other end's rank, once it is part of the group. */
  rank: number | undefined;
  /** The head of the latest message, which the relay passes on as it is. */
  head = '';
  readonly sender: Sender;
  /** Called if the message that was placed will not come. */
  abandoned: () => void = ignore;
  private envelope: Envelope | undefined;

  constructor(
    readonly link: Link,
    private readonly owner: LineOwner,
  ) {
    this.sender = link.senders[Channel.Group];
    link.receivers[Channel.Group].consumer = this;
    // A failure has a channel to itself, so that it never waits behind data.
    link.receivers[Channel.Requests].consumer = {
      receive: (data, tag, head) => owner.onMessage(this, this.parse(head), tag, data),
    };
    link.services.push(this);
  }

  send(head: string, tag: number, data: Uint8Array, done: Done): void {
    if (this.sender.sendNow(data, tag, head)) done();
    else this.sender.send({ data, tag, head, lend: false, done });
  }

  tell(...envelope: Envelope): void {
    this.send(headOf(...envelope), 0, EMPTY, ignore);
  }

  /** Drops what is queued, says why, and closes. The reason leaves now, in case the process exits next. */
  fail(from: number, error: RinglaneError): void {
    const { link } = this;
    const { code, message, ranks = [] } = error;
    this.sender.stop(error);
    link.engine.handoff.hurry();
    link.senders[Channel.Requests].sendNow(
      EMPTY,
      0,
      headOf('fail', from, -1, { code, message, ranks: ranks.slice(0, 4096) }),
    );
    link.engine.handoff.settle();
    void this.close();
  }

  close(): Promise<void> {
    return this.link.close().catch(ignore);
  }

  evacuate(): void {
    this.link.receivers[Channel.Group].evacuate();
  }

  receive(data: Buffer, tag: number, head: string, cost: number): void {
    // Point-to-point credit is end to end, and a collective's fence bounds the rest.
    this.link.receivers[Channel.Group].window.free(cost);
    this.owner.onMessage(this, this.parse(head), tag, data);
  }

  place(size: number, tag: number, head: string): Uint8Array | undefined {
    this.abandoned = ignore;
    return this.owner.place(this, this.parse(head), tag, size);
  }

  onEnded(error: RinglaneError): void {
    this.owner.onEnded(this, error);
  }

  private parse(head: string): Envelope {
    if (head !== this.head || !this.envelope) {
      this.envelope = parseHead<Envelope>(head, ([, from, to]) => Number.isInteger(from) && Number.isInteger(to));
      this.head = head;
    }
    return this.envelope;
  }
}
