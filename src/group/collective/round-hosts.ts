// A large allreduce or reduceScatter between hosts: each board folds its ranks' arrays, the leaders pass the sums round their
// ring, and each board spreads the result. Once the engines have the ring, all that is one schedule.
//
// The group's first such collective opens the ring, and so needs JavaScript. The engines take the ring over only if
// none of its links is relayed, and with several `threads`, only if all of them are on the first progress thread.
import { Buffer } from 'node:buffer';
import { copy, slice } from '../../base/bytes.js';
import { INLINE_BYTES, usesRing } from './choice.js';
import { divide } from './elements.js';
import { foldAll } from './fold.js';
import { amongLeaders } from './hierarchy.js';
import { type Place, type Program, SENT, type Site } from './program.js';
import type { Goal, Operands } from './reduce.js';
import { allreduce } from './reduce-by-messages.js';
import { scheduleRingAllreduce } from './ring.js';
import { ALIGNED, BANK_BYTES, Schedule } from './schedule.js';
import { fence } from './tree.js';

/** Every rank comes to the same answer. */
export function goesRoundHosts({ hosts, direct }: Site, { algorithm, length }: Operands, goal: Goal): boolean {
  const forAll = goal.is === 'allreduce' || goal.is === 'reduceScatter';
  const leaders = { size: hosts.leaders.length, direct };
  return forAll && algorithm === 'auto' && length > INLINE_BYTES && usesRing(leaders, algorithm, length);
}

export function* reduceRoundHosts(site: Site, operands: Operands, goal: Goal, divisor: number): Program<void> {
  const { hosts } = site;
  const { length } = operands;
  const out = goal.out as Buffer;
  const from = goal.is === 'reduceScatter' ? goal.offsets[site.rank] : 0;
  const sum = hosts.seat > 0 ? undefined : goal.is === 'allreduce' ? out : Buffer.allocUnsafeSlow(length);
  const local = sum && hosts.seats > 1 ? { ...operands, input: sum } : operands;
  let schedule = hosts.seats > 1 ? foldAll(hosts, operands, sum, 1) : new Schedule(operands);
  if (sum && site.ringJoined) {
    scheduleRingAllreduce({ rank: hosts.own, size: hosts.leaders.length }, schedule, local, sum, divisor);
  } else if (sum) {
    if (hosts.seats > 1) yield schedule;
    yield* amongLeaders(site, (place) => allreduce(place, local, sum));
    if (site.ringJoined === undefined) yield* amongLeaders(site, (place) => joinRing(site, place));
    yield SENT;
    divide(operands.type, sum, divisor);
    if (hosts.seats === 1) return sum === out ? undefined : copy(out, 0, slice(sum, from, from + out.length));
    schedule = new Schedule();
  }

  const [source, target] = [schedule.use(sum ?? out), schedule.use(out)];
  if (sum && sum !== out) schedule.copy(target, 0, source, from, out.length);
  for (let at = 0; hosts.seats > 1 && at < length; at += BANK_BYTES / 2) {
    const end = Math.min(length, at + BANK_BYTES / 2);
    if (sum) schedule.copy(~0, ALIGNED, source, at, end - at);
    schedule.meet();
    const [first, last] = [Math.max(at, from), Math.min(end, from + out.length)];
    if (!sum && first < last) schedule.copy(target, first - from, ~0, ALIGNED + first - at, last - first);
  }
  yield schedule;
}

/** The ring's links are open by now. The engines take it over only if they all can. */
function* joinRing(site: Site, leaders: Place): Program<void> {
  const own = Uint8Array.of(Number(site.offerRing()));
  const [all] = yield* fence(leaders, own, (parts) => Buffer.of(Number(parts.every(([can]) => can))));
  site.ringJoined = all === 1;
}
