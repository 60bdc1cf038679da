import { Channel } from '../transport/frames.js';
import type { Link, Transport } from './connection.js';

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
  transport: Transport;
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

export function linkStats({ info, engine, senders, receivers }: Link): LinkStats {
  return {
    remoteAddress: info.remoteAddress,
    transport: info.transport,
    thread: engine.index,
    messagesSent: sum(senders, (sender) => sender.messages),
    messagesReceived: sum(receivers, (receiver) => receiver.messages),
    bytesSent: sum(senders, (sender) => sender.bytes),
    bytesReceived: sum(receivers, (receiver) => receiver.bytes),
    windowStalls: sum(senders, (sender) => sender.stalls),
    queuedSends: sum(senders, (sender) => sender.queued),
    unreadBytes: receivers[Channel.Messages].window.unread,
  };
}
