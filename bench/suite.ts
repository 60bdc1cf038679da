// A suite is a list of cases, which run in turn, round after round, and of targets, which compare them.
import type { Sample } from './trials/trial.js';

export interface Target {
  readonly goal: string;
  /** Computed within each round, so that a slow spell of the machine touches both sides of a ratio. */
  ratio(round: Readonly<Record<string, Sample>>): number;
  readonly atLeast?: number;
  readonly atMost?: number;
}

export interface Suite {
  readonly title: string;
  /** For each figure to show, its heading. The first is the one that is charted. */
  readonly columns: Readonly<Record<string, string>>;
  readonly cases: Readonly<Record<string, () => Promise<Sample>>>;
  readonly targets: readonly Target[];
}

export interface Spread {
  median: number;
  least: number;
  most: number;
}

export interface Outcome extends Pick<Suite, 'title' | 'columns'> {
  readonly cases: Record<string, Record<string, Spread>>;
  readonly targets: (Omit<Target, 'ratio'> & Spread & { met: boolean })[];
}

function spreadOf(values: number[]): Spread {
  const sorted = values.toSorted((a, b) => a - b);
  const median = (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2;
  return { median, least: sorted[0], most: sorted[sorted.length - 1] };
}

export function mapValues<A, B>(
  record: Readonly<Record<string, A>>,
  map: (value: A, key: string) => B,
): Record<string, B> {
  return Object.fromEntries(Object.entries(record).map(([key, value]) => [key, map(value, key)]));
}

/** A figure of one case, divided by the highest that any of the others has. */
export function ratio(figure: string, name: string, ...others: string[]): Target['ratio'] {
  return (round) => round[name][figure] / Math.max(...others.map((other) => round[other][figure]));
}

export async function runSuite({ title, columns, cases, targets }: Suite, count: number): Promise<Outcome> {
  const rounds: Record<string, Sample>[] = [];
  while (rounds.length < count) {
    const round: Record<string, Sample> = {};
    for (const [name, run] of Object.entries(cases)) round[name] = await run();
    rounds.push(round);
  }
  return {
    title,
    columns,
    cases: mapValues(rounds[0], (sample, name) =>
      mapValues(sample, (_, figure) => spreadOf(rounds.map((round) => round[name][figure]))),
    ),
    targets: targets.map(({ ratio: compute, ...target }) => {
      const spread = spreadOf(rounds.map(compute));
      return {
        ...target,
        ...spread,
        met: spread.median >= (target.atLeast ?? 0) && spread.median <= (target.atMost ?? Infinity),
      };
    }),
  };
}
