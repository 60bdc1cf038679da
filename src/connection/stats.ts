import type { TransportName } from '../transport/setup/offer.js';
import type { Connection } from './connection.js';
import type { PeerInfo, Terms } from './terms.js';

/** A connection of this runtime's own, as opposed to one that rank 0 relays. */
export type DirectConnection = Connection<Terms & { readonly info: PeerInfo }>;

/** Messages and bytes include those of calls, streams and collectives. */
export interface Traffic {
  messagesSent: number;
  messagesReceived: number;
  bytesSent: number;
  bytesReceived: number;
  /** How often a send found the other end's window full. */
  windowStalls: number;
}

/** One connection's counters. */
export interface LinkStats extends Traffic {
  remoteAddress: string;
  transport: TransportName;
  /** The index of its progress thread. */
  thread: number;
  /** Sends that are waiting now. */
  queuedSends: number;
  /** How much of this end's window unread messages take now. */
  unreadBytes: number;
}

export function sum<T>(items: Iterable<T>, count: (item: T) => number): number {
  let total = 0;
  for (const item of items) total += count(item);
  return total;
}

export function addTraffic(parts: readonly Traffic[]): Traffic {
  return {
    messagesSent: sum(parts, (part) => part.messagesSent),
    messagesReceived: sum(parts, (part) => part.messagesReceived),
    bytesSent: sum(parts, (part) => part.bytesSent),
    bytesReceived: sum(parts, (part) => part.bytesReceived),
    windowStalls: sum(parts, (part) => part.windowStalls),
  };
}

export function linkStats({ terms, scheduler, multiplexer, acknowledgements }: DirectConnection): LinkStats {
  const { output, input, messageWindow } = multiplexer;
  return {
    remoteAddress: terms.remoteAddress,
    transport: terms.info.transport,
    thread: scheduler.index,
    messagesSent: output.serial - output.ends,
    messagesReceived: input.serial - input.ends,
    bytesSent: Math.abs(output.bytes),
    bytesReceived: Math.abs(input.bytes),
    windowStalls: output.stalls,
    queuedSends: acknowledgements.queued,
    unreadBytes: messageWindow?.unread ?? 0,
  };
}
