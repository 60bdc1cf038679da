// What a subscriber asks for, which is its channel's label, and the ways in which a publisher ends that channel.
import {
  checkBoolean,
  checkChoice,
  checkInteger,
  checkName,
  checkOptions,
  checkSignal,
  isName,
} from '../base/arguments.js';
import type { MaybeBorrowing } from '../memory/loan.js';
import { parseFields } from '../protocol/frames.js';

/** What a publisher does for a subscriber that is behind. */
export type Overflow = (typeof OVERFLOWS)[number];

/** Options of {@link Peer.subscribe} and {@link Client.subscribe}. */
export interface SubscribeOptions {
  /**
   * The default, `'error'`, loses nothing in silence. `'drop-oldest'` drops, and `'latest'` keeps each key's newest.
   * Items come in the order in which they were published, except that under `'latest'`, a key that would otherwise
   * never reach the front keeps its place when it is updated.
   *
   * A publisher that closes waits for a subscriber that is behind, for half of `closeTimeout` at most:
   * - Under `'error'`, for as long as it reads something each second. Its loop then throws `ERR_OVERFLOW`, whose
   *   `dropped` is the number of items that it missed.
   * - Otherwise for one second. It then gets the newest item, whose `dropped` counts the rest. If the connection has no
   *   room even for that, its loop throws as above.
   */
  overflow?: Overflow;
  /**
   * How many items the publisher keeps for this subscriber once its window is full. By default any number, or 1024 if
   * it drops.
   *
   * They must also fit in 64 MiB with their keys, unless there is only one, beside as much as was retained for it. If
   * it drops, each item counts 128 bytes more. Subscribers that are behind share one copy.
   *
   * The window is the subscriber's `window` option, or 4 KiB for each item of `limit` if that is less. Under `'latest'`
   * it is 4 KiB, which is 21 items of 64 bytes.
   */
  limit?: number;
  /** The literal `true` gives each item as a `BorrowedItem`, which must be released. A loan then comes without a copy. */
  borrow?: false;
  /** Ends the subscription, whose loop then throws the signal's reason. */
  signal?: AbortSignal;
}

export type SubscriptionTerms = readonly [topic: string, overflow: Overflow, limit: number];

/** The reasons with which a publisher resets a subscription. */
export const enum SubscriptionEnd {
  TopicClosed = 'closed',
  PeerClosing = 'closing',
  Overflow = 'overflow',
  TooLarge = 'too large',
}

/** The signals from a publisher. */
export const enum News {
  Subscribed = 0,
  /** One more item follows, whatever room the window has. */
  LastItem = 1,
  /** The value is how many items the reset that follows cuts off. */
  Missed = 2,
}

const OVERFLOWS = ['drop-oldest', 'latest', 'error'] as const;
const DROPPING_LIMIT = 1024;
const MOST_LIMIT = 1 << 20;
/** More items than a publisher keeps. */
export const NO_LIMIT = 1 << 29;
/** How many subscriptions one end may have at the other. */
export const MOST_SUBSCRIPTIONS = 65_536;

export function checkTerms(topic: string, options: MaybeBorrowing<SubscribeOptions> | undefined): SubscriptionTerms {
  const {
    overflow = 'error',
    limit,
    borrow,
    signal,
  } = checkOptions(options, ['overflow', 'limit', 'borrow', 'signal']);
  if (borrow !== undefined) checkBoolean('borrow', borrow);
  if (signal?.aborted !== true) checkSignal(signal);
  const usual = overflow === 'error' ? NO_LIMIT : DROPPING_LIMIT;
  return [
    checkName('topic', topic),
    checkChoice('overflow', overflow, OVERFLOWS),
    limit === undefined ? usual : checkInteger('limit', limit, 1, MOST_LIMIT),
  ];
}

export function parseTerms(label: string): SubscriptionTerms {
  return parseFields<SubscriptionTerms>(
    label,
    ([topic, overflow, limit]) =>
      isName(topic) && OVERFLOWS.includes(overflow as Overflow) && Number.isInteger(limit) && (limit as number) >= 1,
  );
}
