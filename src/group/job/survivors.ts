import type { Coordinator } from './coordinator.js';
import type { Decision } from './reports.js';

export interface Survivors<G> {
  readonly created: G;
  /** Those of its ranks that have been lost, or have given up, since they were counted. */
  readonly missing: readonly number[];
  /** The ranks that may live on elsewhere, if they could outvote these. */
  readonly outvotedBy: readonly number[] | undefined;
}

/** Of two sides that have no rank in common, this holds for at most one. `order` has the old group's ranks. */
function hasQuorum({ present, absent }: Decision, order: readonly number[]): boolean {
  if (present.length !== absent.length) return present.length > absent.length;
  return order.indexOf(present[0]) < order.indexOf(absent[0]);
}

/**
 * The agreement behind `shrink`. `remaining` lists the old group's `members` that have not left it, and `create` makes the
 * new group.
 *
 * The second round is a barrier. Nobody uses the new group before all have made it, and nobody returns before all that
 * live hold the same decision, so even a rank that dies just afterwards has seen the list that the others see. It is also
 * the round that needs a quorum, since a rank that was counted in the first may be cut off before it hears so, and be
 * counted again on the other side.
 */
export async function agreeOnSurvivors<G>(
  coordinator: Coordinator,
  group: { readonly id: string; readonly members: readonly number[] },
  remaining: () => readonly number[],
  create: (survivors: readonly number[]) => G,
): Promise<Survivors<G>> {
  const { present, absent } = await coordinator.agree(`${group.id} survivors`, remaining);
  const created = create(present);
  const voters = new Set([...present, ...absent]);
  const second = await coordinator.agree(`${group.id} ready`, () => remaining().filter((rank) => voters.has(rank)));
  const ready = new Set(second.present);
  return {
    created,
    missing: present.filter((rank) => !ready.has(rank)),
    outvotedBy: hasQuorum(second, group.members) ? undefined : second.absent,
  };
}
