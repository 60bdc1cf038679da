// The collectives that combine arrays with one of the addon's kernels, each by the route that suits the group's hosts.
import { Buffer } from 'node:buffer';
import { copy, slice } from '../../base/bytes.js';
import type { Algorithm } from './choice.js';
import { divide } from './elements.js';
import { foldAll, foldBlocks, foldPrefix } from './fold.js';
import { amongLeaders, barrier, meet, share, unled } from './hierarchy.js';
import { overlap } from './overlap.js';
import { type Program, SENT, type Site } from './program.js';
import * as byMessages from './reduce-by-messages.js';
import { goesRoundHosts, reduceRoundHosts } from './round-hosts.js';
import type { Arithmetic } from './schedule.js';

/** One rank's array in a reduction, and how it is combined. */
export interface Operands extends Arithmetic {
  readonly input: Uint8Array;
  /** The input's length when the collective was called. */
  readonly length: number;
  readonly elementBytes: number;
  readonly algorithm: Algorithm;
  /** Whether a sum is divided by the number of its terms. The elements are then Float32 or Float64. */
  readonly averages: boolean;
  /** Sets `out` to `left` combined with `right`, element by element. `out` may be `left`. */
  readonly combine: (out: Uint8Array, left: Uint8Array, right: Uint8Array) => void;
}

/** What one rank wants of a reduction. `out` is the input's own memory, or apart from it. */
export type Goal =
  | { readonly is: 'allreduce'; readonly out: Buffer }
  /** Only the root has an `out`. */
  | { readonly is: 'reduce'; readonly out: Buffer | undefined; readonly root: number }
  /** Rank r gets the bytes from `offsets[r]` to `offsets[r + 1]`. Here `out` is always apart from the input. */
  | { readonly is: 'reduceScatter'; readonly out: Buffer; readonly offsets: readonly number[] }
  /** `identity` is given if the scan is exclusive, and makes what rank 0 gets. */
  | { readonly is: 'scan'; readonly out: Buffer; readonly identity: (() => Uint8Array) | undefined };

/** How many ranks' arrays go into this rank's result. */
export function termsOf(goal: Goal, { rank, size }: Site): number {
  return goal.is === 'scan' ? rank + Number(!goal.identity) : size;
}

/** Whether `reduce` will yield one schedule, and nothing else. */
export function isOneSchedule(site: Site, operands: Operands, goal: Goal): boolean {
  if (site.hosts.single) return operands.algorithm === 'auto';
  return goesRoundHosts(site, operands, goal) && (site.hosts.seat > 0 || site.ringJoined === true);
}

export function* reduce(site: Site, operands: Operands, goal: Goal): Program<void> {
  const { hosts } = site;
  const divisor = operands.averages ? termsOf(goal, site) : 1;
  if (site.size === 1) {
    const own = goal.is === 'scan' && goal.identity ? goal.identity() : operands.input;
    if (!overlap(own, goal.out as Buffer)) copy(goal.out as Buffer, 0, own);
  } else if (!hosts.single && goesRoundHosts(site, operands, goal)) {
    yield* reduceRoundHosts(site, operands, goal, divisor);
  } else if (!hosts.single || operands.algorithm !== 'auto') {
    yield* reduceAcross(site, operands, goal);
    yield SENT;
    if (goal.out) divide(operands.type, goal.out, divisor);
  } else if (goal.is === 'reduceScatter') {
    yield foldBlocks(hosts, operands, goal.offsets, goal.out, false, divisor);
  } else if (goal.is === 'scan') {
    const identity = site.rank === 0 ? goal.identity?.() : undefined;
    const schedule = foldPrefix(hosts, operands, identity ? undefined : goal.out, termsOf(goal, site), divisor);
    if (identity) schedule.copy(schedule.use(goal.out), 0, schedule.use(identity), 0, operands.length);
    yield schedule;
  } else {
    yield foldAll(hosts, operands, goal.out, divisor);
  }
}

function* reduceAcross(site: Site, operands: Operands, goal: Goal): Program<void> {
  if (goal.is === 'scan') {
    yield* barrier(site);
    yield* byMessages.scan(site, operands, goal.out, goal.identity !== undefined);
    if (goal.identity && site.rank === 0) copy(goal.out, 0, goal.identity());
  } else if (goal.is === 'reduceScatter') {
    const all = Buffer.allocUnsafeSlow(operands.length);
    yield* combine(site, operands, all, undefined);
    copy(goal.out, 0, slice(all, goal.offsets[site.rank], goal.offsets[site.rank + 1]));
  } else {
    yield* combine(site, operands, goal.out, goal.is === 'reduce' ? goal.root : undefined);
  }
}

/** Without a `root`, every rank gets the result. */
function* combine(site: Site, operands: Operands, out: Buffer | undefined, root: number | undefined): Program<void> {
  const { hosts } = site;
  if (hosts.flat || operands.algorithm !== 'auto') {
    const program =
      root === undefined
        ? byMessages.allreduce(site, operands, out as Buffer)
        : byMessages.reduce(site, operands, out, root);
    return yield* unled(site, program);
  }
  const target = root === undefined ? hosts.own : hosts.hostOf(root);
  const sum = hosts.seat === 0 ? (out ?? Buffer.allocUnsafeSlow(operands.length)) : undefined;
  if (hosts.seats > 1) yield foldAll(hosts, operands, sum, 1);
  if (sum) {
    const local = hosts.seats > 1 ? { ...operands, input: sum } : operands;
    yield* amongLeaders(site, (place) =>
      root === undefined
        ? byMessages.allreduce(place, local, sum)
        : byMessages.reduce(place, local, target === hosts.own ? sum : undefined, target),
    );
  }
  if (target !== hosts.own || root === hosts.leaders[target]) yield* meet(site);
  else yield* share(site, 0, sum, out !== undefined && !sum, out);
}
