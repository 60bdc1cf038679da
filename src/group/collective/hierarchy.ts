// How boards and messages work together: a host's ranks meet at their board, and its leader speaks to the other hosts.
//
// That is so in a barrier, broadcast, allgather, allreduce, reduce and reduceScatter. In the other collectives, each
// rank sends its own parts.
//
// Unless the engines run it, a collective starts with the leaders' fence, which goes up a tree and down again. Up to 32
// KiB travels with the fence, and needs nothing more. Larger data follows in segments of 256 KiB, so that a rank
// forwards one while the next arrives. A rank that is slow holds at most a `window` of them from each other rank.
import type { Buffer } from 'node:buffer';
import { EMPTY } from '../../base/bytes.js';
import { exchange } from './exchange.js';
import * as byMessages from './move-by-messages.js';
import type { Place, Program, Site } from './program.js';
import { Schedule } from './schedule.js';

/** Runs a program whose ranks are the hosts. Only a leader may. */
export function* amongLeaders<T>(site: Site, make: (place: Place) => Program<T>): Program<T> {
  const { leaders, own } = site.hosts;
  const { width, direct } = site;
  const program = make({
    rank: own,
    size: leaders.length,
    width,
    direct,
    send: (to, data) => site.send(leaders[to], data),
  });
  for (let next = program.next(); ; ) {
    if (next.done) return next.value;
    const want = next.value;
    next = program.next(
      yield typeof want === 'symbol' || want instanceof Schedule
        ? want
        : { ...want, from: leaders[want.from], among: want.among?.map((host) => leaders[host]) ?? [] },
    );
  }
}

export function* meet({ hosts }: Site): Program<void> {
  if (hosts.seats > 1) yield new Schedule().meet();
}

/** Gives the data of one seat to the others that `receive`, in `into` if it fits. */
export function* share(
  site: Site,
  from: number,
  data: Uint8Array | undefined,
  receives: boolean,
  into?: Buffer,
): Program<Buffer | undefined> {
  if (site.hosts.seats === 1) return undefined;
  const parts = site.hosts.seat === from ? [data ?? EMPTY] : [];
  return (yield* exchange(site, { senders: [from], dealt: false, parts, receives, guess: into?.length, into }))?.[0];
}

/**
 * Every collective starts as this does: at the board, and then with the leaders' fence. So ranks that call different things
 * always meet and find out.
 */
export function* barrier(site: Site): Program<void> {
  const { hosts } = site;
  if (hosts.flat) return yield* byMessages.barrier(site);
  if (hosts.seats > 1) yield new Schedule().meet();
  if (hosts.single) return;
  if (hosts.seat === 0) yield* amongLeaders(site, byMessages.barrier);
  yield* meet(site);
}

/** Runs a program in which every rank sends its own messages, and which starts with a fence of its own. */
export function* unled<T>(site: Site, program: Program<T>): Program<T> {
  if (!site.hosts.flat) yield* barrier(site);
  return yield* program;
}
