// The ways to read a peer's messages that are built on its mailbox.
import { RinglaneError } from '../base/errors.js';
import { FINISHED, type Iteration } from '../channel/item-reader.js';
import { doneWith } from '../loop/pump.js';
import { owned } from '../memory/claim.js';
import type { Inbox } from './inbox.js';
import type { MessageInfo } from './options.js';
import { Receive, type Shape } from './receive.js';

/** A received message. The receiver owns `data` for good. */
export interface Message {
  /**
   * Its `byteOffset` is a multiple of 8, so a `Float64Array` can view it. Up to 64 KiB, it may share its `.buffer` with
   * other messages. That one cannot be detached: a byte stream, `transfer` or a transfer list throws, or takes a copy.
   * `new Uint8Array(data)` makes one that can.
   */
  data: Buffer;
  tag: number;
}

export function asMessage(data: Buffer, tag: number): Message {
  return { data: owned(data), tag };
}

export function asInfo(data: Buffer, tag: number): MessageInfo {
  return { tag, size: data.length };
}

function asIteration(data: Buffer, tag: number): Iteration<Message> {
  return { value: { data: owned(data), tag }, done: false };
}

export function receiveSync(
  inbox: Inbox,
  key: number,
  into: Buffer | undefined,
  timeout: number,
  shape: Shape<Message>,
): Message {
  if (key !== 0 || into || !inbox.unclaimed) return postAndBlock(inbox, key, into, timeout, shape);
  // No user code runs meanwhile, so nobody else can come to want the next message.
  const came = inbox.awaitNews(timeout);
  return inbox.takeUnrouted(shape) ?? postAndBlock(inbox, key, into, timeout, shape, came ? timeout : 0);
}

function postAndBlock(
  inbox: Inbox,
  key: number,
  into: Buffer | undefined,
  timeout: number,
  shape: Shape<Message>,
  timeLeft: number = timeout,
): Message {
  const { mailbox, connection } = inbox;
  let message: Message | undefined;
  let failure: unknown;
  const receive = new Receive(
    key,
    into,
    shape,
    (value) => (message = value),
    (error) => (failure = error),
  ) as Receive;
  const isDone = (): boolean => {
    inbox.settle();
    return receive.node === undefined;
  };
  if (mailbox.post(receive) && !connection.scheduler.block(isDone, timeLeft)) {
    const why = inbox.full ? '; the window is full of unread messages with other tags' : '';
    mailbox.cancel(receive, new RinglaneError('ERR_TIMEOUT', `recvSync got no message within ${timeout} ms${why}`));
    // A device may still be writing to `into`.
    connection.scheduler.block(() => failure !== undefined, Infinity);
  }
  if (message) return message;
  throw failure;
}

export function iterate(inbox: Inbox): AsyncIterableIterator<Message> {
  const { mailbox, connection } = inbox;
  let receives: Receive[] = [];
  return {
    next(): Promise<Iteration<Message>> {
      const unrouted = inbox.takeUnrouted(asIteration);
      if (unrouted) return doneWith(unrouted);
      const message = mailbox.backlog.oldest(0);
      if (message) {
        mailbox.backlog.remove(message);
        return doneWith(asIteration(message.data, message.tag));
      }
      return new Promise((resolve, reject) => {
        const end = (error: unknown): void => (error && connection.failure ? reject(error) : resolve(FINISHED));
        const receive = new Receive(0, undefined, asIteration, resolve, end) as Receive;
        if (!receives.at(-1)?.node) receives = [];
        if (mailbox.post(receive)) receives.push(receive);
      });
    },
    // Readable.from leaves while a `next` is waiting, which must not swallow a message.
    async return(): Promise<Iteration<Message>> {
      for (const receive of receives) mailbox.cancel(receive, undefined);
      return FINISHED;
    },
    [Symbol.asyncIterator](): AsyncIterableIterator<Message> {
      return this;
    },
  };
}
