// The ways to read a peer's messages that are built on its mailbox.
import { RinglaneError } from '../base/errors.js';
import type { Link } from '../connection/connection.js';
import { doneWith } from '../driver/pump.js';
import { Channel } from '../transport/frames.js';
import type { Inbox } from './inbox.js';
import { Reader } from './mailbox.js';

/** A received message. The receiver owns `data` for good. */
export interface Message {
  data: Buffer;
  tag: number;
}

type Iteration = IteratorResult<Message, undefined>;

const FINISHED: Iteration = Object.freeze({ value: undefined, done: true });

export function asMessage(data: Buffer, tag: number): Message {
  return { data, tag };
}

function asIteration(data: Buffer, tag: number): Iteration {
  return { value: { data, tag }, done: false };
}

export function receiveSync(link: Link, inbox: Inbox, key: number, into: Buffer | undefined, timeout: number): Message {
  let message: Message | undefined;
  let failure: unknown;
  const reader = new Reader(
    key,
    into,
    asMessage,
    (value) => (message = value),
    (error) => (failure = error),
  ) as Reader;
  const isDone = (): boolean => {
    inbox.routeQuietly();
    return reader.node === undefined;
  };
  if (inbox.mailbox.post(reader) && !link.engine.block(isDone, timeout)) {
    const why = link.receivers[Channel.Messages].window.full
      ? '; the window is full of unread messages with other tags'
      : '';
    inbox.mailbox.cancel(
      reader,
      new RinglaneError('ERR_TIMEOUT', `recvSync got no message within ${timeout} ms${why}`),
    );
  }
  if (message) return message;
  throw failure;
}

export function iterate(link: Link, inbox: Inbox): AsyncIterableIterator<Message> {
  const { mailbox } = inbox;
  let readers: Reader[] = [];
  return {
    next(): Promise<Iteration> {
      const unrouted = inbox.takeUnrouted(asIteration);
      if (unrouted) return unrouted;
      const message = mailbox.backlog.oldest(0);
      if (message) {
        mailbox.backlog.remove(message);
        return doneWith(asIteration(message.data, message.tag));
      }
      return new Promise((resolve, reject) => {
        const end = (error: unknown): void => (error && link.failure ? reject(error) : resolve(FINISHED));
        const reader = new Reader(0, undefined, asIteration, resolve, end) as Reader;
        if (!readers.at(-1)?.node) readers = [];
        if (mailbox.post(reader)) readers.push(reader);
      });
    },
    // Readable.from leaves while a `next` is waiting, which must not swallow a message.
    async return(): Promise<Iteration> {
      for (const reader of readers) mailbox.cancel(reader, undefined);
      return FINISHED;
    },
    [Symbol.asyncIterator](): AsyncIterableIterator<Message> {
      return this;
    },
  };
}
