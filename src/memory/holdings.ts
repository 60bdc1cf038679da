// Who holds a pool's loans, for `stats()` and for the error of a loan that has waited too long.
import type { Lease } from './claim.js';
import type { Holder } from './segment.js';

/** What one process holds of a pool. A frame that has several holders counts for each. */
export interface Holding {
  /** The peer's address, or `'here'`. A peer answers for whoever it has passed a loan on to. */
  holder: string;
  name?: string;
  pid?: number;
  loans: number;
  bytes: number;
}

/** One pool's counters. */
export interface LoanStats {
  /** `'runtime'`, `'client'`, or `'peer'` or `'topic'` followed by a space and its address or name. */
  pool: string;
  /** How much counts against `maxLoanBytes` now. */
  loanedBytes: number;
  /** Calls of `loan` that wait. */
  waiting: number;
  /** The one that has most comes first. */
  holders: Holding[];
}

const HERE: Holder = { remoteAddress: 'here' };
const MOST_NAMED = 8;

export function holdingsOf(leases: Iterable<Lease>): Holding[] {
  const holdings = new Map<Holder, Holding>();
  for (const { segment, claims } of leases) {
    const peers = [...segment.dependants].flatMap(({ holder }) => holder ?? []);
    for (const holder of new Set(claims > peers.length ? [...peers, HERE] : peers)) {
      const { remoteAddress, name, pid } = holder;
      const who = { holder: remoteAddress, ...(name && { name }), ...(pid && { pid }) };
      const holding = holdings.get(holder) ?? ({ ...who, loans: 0, bytes: 0 } as Holding);
      holdings.set(holder, holding);
      holding.loans++;
      holding.bytes += segment.size;
    }
  }
  return [...holdings.values()].sort((a, b) => b.bytes - a.bytes);
}

export function describeHoldings(holdings: readonly Holding[]): string {
  const named = holdings.slice(0, MOST_NAMED).map(({ holder, name, pid, loans, bytes }) => {
    const peer = `${name ? `'${name}'` : 'the peer'} at ${holder}${pid ? ` (pid ${pid})` : ''}`;
    return `${holder === HERE.remoteAddress ? 'this process' : peer} holds ${loans} (${bytes} bytes)`;
  });
  if (holdings.length > MOST_NAMED) named.push(`${holdings.length - MOST_NAMED} others hold the rest`);
  return named.join('; ');
}
