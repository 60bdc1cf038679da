// A suite is a list of cases, which run in turn, round after round, and of targets, which compare them.
import type { Sample } from './trials/trial.js';

type Round = Readonly<Record<string, Sample>>;

export interface Ratio {
  /** Those that it needs. */
  readonly cases: readonly string[];
  /** Computed within each round, so that a slow spell of the machine touches both sides. */
  of(round: Round): number;
}

export interface Target {
  readonly goal: string;
  readonly ratio: Ratio;
  readonly atLeast?: number;
  readonly atMost?: number;
}

/** A bar of the headline chart: one of ringlane's cases, beside the best of its rivals. */
export interface Contest {
  readonly measure: string;
  readonly figure: string;
  readonly ours: string;
  readonly rivals: readonly string[];
  readonly lowerWins?: boolean;
}

export interface Suite {
  readonly title: string;
  /** For each figure to show, its heading. The first is the one that is charted. */
  readonly columns: Readonly<Record<string, string>>;
  readonly cases: Readonly<Record<string, () => Promise<Sample>>>;
  readonly targets: readonly Target[];
  readonly contests?: readonly Contest[];
  /** For each case that cannot run everywhere: why it cannot here, or ''. */
  readonly obstacles?: Readonly<Record<string, () => string>>;
  /** For a suite that is slow and steady. */
  readonly mostRounds?: number;
  /** The cases that --quick runs. */
  readonly headline?: readonly string[];
}

export interface Spread {
  median: number;
  least: number;
  most: number;
}

export interface Outcome extends Pick<Suite, 'title' | 'columns'> {
  readonly cases: Record<string, Record<string, Spread>>;
  readonly targets: (Omit<Target, 'ratio'> & Spread & { met: boolean })[];
  /** Above 1, ringlane wins. */
  readonly contests: (Spread & { measure: string; rival: string })[];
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

/** A figure of one case by itself, in units of `unit`. */
export function figureOf(figure: string, name: string, unit: number = 1): Ratio {
  return { cases: [name], of: (round) => round[name][figure] / unit };
}

/** A figure of one case, divided by the highest that any of the others has. */
export function ratio(figure: string, name: string, ...others: string[]): Ratio {
  return {
    cases: [name, ...others],
    of: (round) => round[name][figure] / Math.max(...others.map((other) => round[other][figure])),
  };
}

/** Some of the suite's cases, and the targets that need no others. */
export function partOf(
  { title, columns, cases, targets, mostRounds = Infinity }: Suite,
  names: readonly string[],
): Suite {
  return {
    title,
    columns,
    mostRounds,
    cases: Object.fromEntries(names.map((name) => [name, cases[name]])),
    targets: targets.filter((target) => target.ratio.cases.every((name) => names.includes(name))),
  };
}

function judge({ measure, figure, ours, rivals, lowerWins }: Contest, rounds: Round[]): Outcome['contests'][number] {
  const results = rivals.map((rival) => {
    const lead = lowerWins ? ratio(figure, rival, ours) : ratio(figure, ours, rival);
    return { measure, rival, ...spreadOf(rounds.map(lead.of)) };
  });
  return results.reduce((nearest, other) => (other.median < nearest.median ? other : nearest));
}

export async function runSuite(
  { title, columns, cases, targets, contests = [] }: Suite,
  count: number,
): Promise<Outcome> {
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
    contests: contests.map((contest) => judge(contest, rounds)),
    targets: targets.map(({ ratio: { of }, ...target }) => {
      const spread = spreadOf(rounds.map(of));
      return {
        ...target,
        ...spread,
        met: spread.median >= (target.atLeast ?? 0) && spread.median <= (target.atMost ?? Infinity),
      };
    }),
  };
}
