import type { PoolStats } from './calls/handler-pool.js';
import { addTraffic, linkStats, type Traffic } from './channel/stats.js';
import type { ClientStats } from './client.js';
import type { Driver } from './engine/driver.js';
import type { GroupStats } from './group/stats.js';
import type { LoanStats } from './memory/holdings.js';
import type { Network } from './net/network.js';
import type { PeerStats } from './peer.js';
import type { TopicStats } from './topics/topic.js';

/** One progress thread's counters. Its traffic includes that of closed peers. */
export interface ThreadStats extends Traffic {
  /** Open connections, those of groups included. */
  peers: number;
  /** How often the application thread tried to step the engine itself. */
  assists: number;
  /** How often each thread slept until there was work. */
  applicationWakeups: number;
  progressWakeups: number;
  /** System calls that the application thread made to wake the progress thread. */
  wakeupsSent: number;
  /** How often the submission ring was full. Messages over `shm` use neither this ring nor the completion ring. */
  ringStalls: number;
  /** How often the completion ring was full. */
  completionStalls: number;
  /**
   * Blocking calls that found their message only after a timed wait ran out. Anything but 0 is a bug. Waits that also
   * watch `shm` peers are not counted.
   */
  rescues: number;
}

/** What {@link Runtime.stats} returns: plain data. */
export interface Stats extends Traffic {
  /** How much counts against `maxMemory` now, and that limit. */
  heldBytes: number;
  maxMemory: number;
  threads: ThreadStats[];
  /** Open peers. */
  peers: PeerStats[];
  /**
   * A server's `problem` is that of the latest attempt to connect to it or start it, or why it is avoided.
   * `callsWaiting` includes calls that were sent ahead to a worker, but `totalWaitMs` leaves out their time there,
   * which is a few milliseconds at most.
   */
  clients: ClientStats[];
  /** By name. */
  topics: Record<string, TopicStats>;
  /** The open pools that have loans out. A published frame counts among `holders` too, once for each holder. */
  loans: LoanStats[];
  /** A job's groups share their links and the relay, and so those counters. */
  groups: GroupStats[];
  /** Regions that are exposed now. */
  regions: number;
  /** Module handlers, by method. */
  pools: Record<string, PoolStats>;
}

export function threadStats(network: Network, driver: Driver): ThreadStats {
  const open = [...network.connections].filter(({ scheduler }) => scheduler === driver).map(linkStats);
  return {
    ...addTraffic([network.pastTraffic[driver.index], ...open]),
    peers: open.length,
    ...driver.handoff.counts,
    progressWakeups: driver.handoff.progressWakeups,
  };
}
