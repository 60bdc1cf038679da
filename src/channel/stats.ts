import type { Connection } from './connection.js';
import type { DirectTerms, TransportName } from './terms.js';

/** A connection of this runtime's own, as opposed to one that rank 0 relays. */
export type DirectConnection = Connection<DirectTerms>;

/**
 * Messages and bytes include those of calls, streams, topics and collectives. A runtime's and a thread's include those
 * of closed peers.
 *
 * Remote memory is not traffic, and nor is what passes through a group's board. What the engines pass round a group's
 * ring counts as bytes when its collective starts, and not as messages or copies.
 */
export interface Traffic {
  messagesSent: number;
  messagesReceived: number;
  bytesSent: number;
  bytesReceived: number;
  /** Of the bytes sent and received, those that came in the transport's own stream. */
  eagerBytes: number;
  /**
   * Those that the receiver's RDMA device read from the sender's memory. A loan that passes by reference counts as
   * neither.
   */
  rendezvousBytes: number;
  /**
   * What this end has copied of messages above 64 KiB, once for each copy. It leaves out the kernel's copies, and those
   * that a group makes of what has arrived. Smaller messages are always copied.
   */
  copiedBytes: number;
  /** How often memory was registered with an RDMA device. */
  registrations: number;
  /** How often a send, of any kind, found the other end's window full. Sends that queue behind it do not count. */
  windowStalls: number;
}

/** One connection's counters. */
export interface LinkStats extends Traffic {
  remoteAddress: string;
  transport: TransportName;
  /** The index of its progress thread. */
  thread: number;
  /** Sends that are waiting now, and their bytes. */
  queuedSends: number;
  queuedBytes: number;
  /** How much of this end's window unread messages take now. */
  unreadBytes: number;
  /** How much counts against `maxMemory` for it now. It follows in steps, so an idle peer may show up to 2 MiB. */
  heldBytes: number;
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
    eagerBytes: sum(parts, (part) => part.eagerBytes),
    rendezvousBytes: sum(parts, (part) => part.rendezvousBytes),
    copiedBytes: sum(parts, (part) => part.copiedBytes),
    registrations: sum(parts, (part) => part.registrations),
    windowStalls: sum(parts, (part) => part.windowStalls),
  };
}

export function linkStats({ terms, scheduler, multiplexer, acknowledgements }: DirectConnection): LinkStats {
  const { output, input } = multiplexer;
  const { paths } = output;
  return {
    remoteAddress: terms.remoteAddress,
    transport: terms.info.transport,
    thread: scheduler.index,
    messagesSent: output.serial - output.ends,
    messagesReceived: input.serial - input.ends,
    bytesSent: Math.abs(output.bytes),
    bytesReceived: Math.abs(input.bytes),
    eagerBytes: Math.abs(paths.eager + (output.bytes - output.unframedBytes) + (input.bytes - input.unframedBytes)),
    rendezvousBytes: Math.abs(paths.rendezvous),
    copiedBytes: Math.abs(paths.copied),
    registrations: paths.registrations,
    windowStalls: output.stalls,
    queuedSends: acknowledgements.queued,
    queuedBytes: sum(acknowledgements.unsent, ({ sender }) => sender.queuedBytes),
    unreadBytes: multiplexer.unreadBytes,
    heldBytes: output.account.held,
  };
}
