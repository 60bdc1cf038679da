// What a subscriber asks for, which is its channel's label, and the ways in which a publisher ends that channel.
import { checkChoice, checkInteger, checkName, checkOptions, checkSignal, isName } from '../base/arguments.js';
import { parseFields } from '../transport/frames.js';

/** What a publisher does for a subscriber that is behind. */
export type Overflow = (typeof OVERFLOWS)[number];

/** Options of {@link Peer.subscribe} and {@link Client.subscribe}. */
export interface SubscribeOptions {
  /** `'drop-oldest'` by default. `'latest'` keeps the newest item for each key, and `'error'` ends the subscription. */
  overflow?: Overflow;
  /** How many items the publisher keeps for this subscriber, beyond those on their way. Default 1024. */
  limit?: number;
  /** Ends the subscription, whose loop then throws the signal's reason. */
  signal?: AbortSignal;
}

export type Terms = readonly [topic: string, overflow: Overflow, limit: number];

/** The reasons with which a publisher resets a subscription. */
export const enum Ending {
  TopicClosed = 'closed',
  PeerClosing = 'closing',
  Overflow = 'overflow',
  TooLarge = 'too large',
}

const OVERFLOWS = ['drop-oldest', 'latest', 'error'] as const;
const MOST_LIMIT = 1 << 20;
/** How many subscriptions one end may have at the other. */
export const MOST_SUBSCRIPTIONS = 65_536;

export function checkTerms(topic: string, options: SubscribeOptions | undefined): Terms {
  const { overflow = 'drop-oldest', limit = 1024, signal } = checkOptions(options, ['overflow', 'limit', 'signal']);
  if (signal?.aborted !== true) checkSignal(signal);
  return [
    checkName('topic', topic),
    checkChoice('overflow', overflow, OVERFLOWS),
    checkInteger('limit', limit, 1, MOST_LIMIT),
  ];
}

export function parseTerms(label: string): Terms {
  return parseFields<Terms>(
    label,
    ([topic, overflow, limit]) =>
      isName(topic) && OVERFLOWS.includes(overflow as Overflow) && Number.isInteger(limit) && (limit as number) >= 1,
  );
}
