import type { Coordinator } from './coordinator.js';

/**
 * The agreement behind `shrink`. `remaining` lists the old group's ranks that have not left it, and `create` makes the new
 * group. Resolves to that, and to those of its ranks that have been lost, or have given up, since they were counted.
 *
 * The second round is a barrier. Nobody uses the new group before all have made it, and nobody returns before all that
 * live hold the same decision, so even a rank that dies just afterwards has seen the list that the others see.
 */
export async function agreeOnSurvivors<G>(
  coordinator: Coordinator,
  group: string,
  remaining: () => readonly number[],
  create: (survivors: readonly number[]) => G,
): Promise<{ created: G; missing: number[] }> {
  const survivors = new Set(await coordinator.agree(`${group} survivors`, remaining));
  const created = create([...survivors]);
  const ready = new Set(
    await coordinator.agree(`${group} ready`, () => remaining().filter((rank) => survivors.has(rank))),
  );
  return { created, missing: [...survivors].filter((rank) => !ready.has(rank)) };
}
