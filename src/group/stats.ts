import { type DirectConnection, type LinkStats, linkStats } from '../channel/stats.js';
import type { Communicator } from './communicator/communicator.js';

/** One group's counters, as this rank sees them. The groups of one job share their links and their relay. */
export interface GroupStats {
  rank: number;
  size: number;
  /** The ranks to which this one has a link of its own. */
  links: (LinkStats & { rank: number })[];
  /** The ranks that it reaches through the relay. */
  relayedRanks: number[];
  /** Messages that it has passed on, if it is the relay. */
  relayedMessages: number;
  /** Collectives that have finished. */
  collectives: number;
  /** The ranks that speak for their host in collectives. A rank that shares memory with none speaks for itself. */
  leaders: number[];
}

export function groupStats({ rank, size, members, job, collectives, sequencer }: Communicator): GroupStats {
  const states = members.map((member) => job.router.routes.get(member)?.state);
  return {
    rank,
    size,
    links: states.flatMap((state, rank) =>
      state?.is === 'direct' ? { rank, ...linkStats(state.connection as DirectConnection) } : [],
    ),
    relayedRanks: states.flatMap((state, rank) => (state?.is === 'relayed' ? rank : [])),
    relayedMessages: job.router.relayed,
    collectives: collectives - sequencer.uncounted,
    leaders: [...sequencer.hosts.leaders],
  };
}
