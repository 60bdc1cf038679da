import type { RinglaneError } from '../base/errors.js';
import type { Node } from '../base/list.js';
import { Frame } from '../protocol/frames.js';
import { type Kind, TRAITS, type Traits } from './kinds.js';
import type { Multiplexer } from './multiplexer.js';
import { type Consumer, NO_CONSUMER, Receiver } from './receiver.js';
import { type Done, Sender } from './sender.js';

/** Holds data that the user has written and a channel has not yet been given. A Sender is one too. */
export interface Queue {
  readonly queued: number;
  /** Calls `done` once all that it holds now is with the transport. Returns the function that cancels this. */
  afterQueued(done: Done): () => void;
}

/**
 * The one thing that a connection carries: messages in order, each way, under flow control. It is over once both ends
 * have ended it, either has reset it, or the connection has ended. Sends may be queued before it is opened.
 */
export class Channel {
  readonly traits: Traits;
  readonly sender: Sender = new Sender(this);
  readonly receiver: Receiver = new Receiver(this);
  consumer: Consumer = NO_CONSUMER;
  /** A queue in front of the sender's, if the consumer has one. */
  upstream: Queue | undefined = undefined;
  /** Set once it has been given to a connection, and `id` once it has been opened there. */
  multiplexer: Multiplexer | undefined = undefined;
  id = -1;
  /** Its place among those that wait to be opened. */
  node: Node<Channel> | undefined = undefined;
  /** Whether the end that did not open it has taken it up. */
  accepted = false;
  endSent = false;
  endReceived = false;
  over = false;
  onOpened: (() => void) | undefined = undefined;

  /** `label` tells the other end's service what this one is for. */
  constructor(
    readonly kind: Kind,
    readonly label: string = '',
  ) {
    this.traits = TRAITS[kind];
  }

  /** Whether some of what the user has written is not yet with the transport. */
  get unsent(): boolean {
    return !this.over && this.sender.queued + (this.upstream?.queued ?? 0) > 0;
  }

  /** How many of its bytes count against the window, for a message that passes by reference. */
  costOfLoan(size: number): number {
    return Math.min(size, this.traits.loanBytes ?? 0);
  }

  /** Call when `unsent` may have changed. */
  review(): void {
    this.multiplexer?.review(this);
  }

  /** Calls `action` now, or else when the channel has been opened. It keeps only one. */
  whenOpen(action: () => void): void {
    if (this.id >= 0) action();
    else this.onOpened = action;
  }

  /** Lets the end that opened it open another. Call once. */
  accept(): void {
    this.multiplexer?.accept(this);
  }

  /** A word for the other end's consumer. It needs no credit, and passes the messages that wait for some. */
  signal(tag: number, value: number = 0): void {
    this.note(Frame.Signal, tag, value);
  }

  /** Says, behind what is queued, that this end will send no more. */
  end(done?: Done): void {
    this.sender.afterQueued((error) => {
      if (!error && !this.over && !this.endSent) this.multiplexer?.sendEnd(this);
      done?.(error);
    });
  }

  /** Gives up both directions at once. Queued sends are dropped without an error, and the other end gets `reason`. */
  reset(reason: string = ''): void {
    if (this.over) return;
    this.over = true;
    this.sender.stop(undefined);
    this.multiplexer?.sendReset(this, reason);
  }

  /** Writes a frame that carries one number, if the channel is open. */
  note(frame: Frame, tag: number, value: number, urgent: boolean = true): void {
    if (this.id >= 0 && !this.over) this.multiplexer?.output.note(this.id, frame, tag, value, urgent);
  }

  /** The other end has reset it, and gave `reason`, or the connection has ended. */
  onCut(error: RinglaneError, reason?: string): void {
    this.sender.stop(error);
    this.consumer.onCut?.(error, reason);
  }
}
