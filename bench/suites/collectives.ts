import { type Case, execute, isolated, pathOf, sampleOf } from '../cases.js';
import { figureOf, ratio, type Suite, type Target } from '../suite.js';

const RANKS = [2, 8];

function ours(ranks: number, script: string, ...args: string[]): string[] {
  return [process.execPath, pathOf('../src/cli/main.js'), 'run', '-n', String(ranks), pathOf(script), ...args];
}

async function openMpi(ranks: number, name: string, ...args: string[]): Promise<string[]> {
  const program = pathOf(name);
  await execute(['mpicc.openmpi', '-O3', '-o', program, pathOf(`../../bench/${name}.c`), '-lm']);
  const flags = ['--allow-run-as-root', '--oversubscribe', '--mca', 'oob_tcp_if_include', 'lo'];
  return isolated(['mpirun.openmpi', ...flags, '-n', String(ranks), program, ...args]);
}

function beside(ringlane: (ranks: number) => Case, peer: (ranks: number) => Case): Suite['cases'] {
  return Object.fromEntries(
    RANKS.flatMap((ranks) => [
      [`ringlane, ${ranks} ranks`, ringlane(ranks)],
      [`Open MPI, ${ranks} ranks`, peer(ranks)],
    ]),
  );
}

function target(what: string, figure: string, ranks: number, atMost: number): Target {
  return {
    goal: `${what} at ${ranks} ranks, over Open MPI's time`,
    ratio: ratio(figure, `ringlane, ${ranks} ranks`, `Open MPI, ${ranks} ranks`),
    atMost,
  };
}

const NAMES = {
  allreduce: '1 MiB allreduce',
  barrier: 'Barrier',
  allgather: '1 KiB allgather',
  scalar: '8 B allreduce',
  broadcast: '1 MiB broadcast',
  alltoall: '64 KiB alltoall',
};

export const collectives: Suite = {
  title: 'Collectives',
  columns: Object.fromEntries(Object.entries(NAMES).map(([figure, name]) => [figure, `${name}, µs`])),
  cases: beside(
    (ranks) => () => sampleOf(ours(ranks, 'trials/collectives.js')),
    (ranks) => async () => sampleOf(await openMpi(ranks, 'mpi')),
  ),
  targets: (
    [
      ['barrier', 8, 2],
      ['allgather', 8, 2],
      ['allreduce', 8, 1.2],
      ['barrier', 2, 5],
      ['allgather', 2, 5],
      ['allreduce', 2, 1],
      ['scalar', 8, 2],
      ['broadcast', 8, 2],
      ['alltoall', 8, 2],
    ] as const
  ).map(([figure, ranks, atMost]) => target(NAMES[figure], figure, ranks, atMost)),
};

const SOLVES = '100';
/** The answer of the first run, which every later one must repeat. */
let norm: string | undefined;

async function solve(argv: string[]): ReturnType<Case> {
  const [, found, milliseconds] = /\|x\| = (\S+), (\S+) ms/.exec(await execute(argv)) as RegExpExecArray;
  norm ??= found;
  if (found !== norm) throw new Error(`the solvers disagree: ${norm} and ${found}`);
  return { communication: Number(milliseconds) };
}

export const solver: Suite = {
  title: 'Conjugate gradients',
  columns: { communication: 'In collectives, ms for each solve' },
  cases: beside(
    (ranks) => () => solve(ours(ranks, '../examples/conjugate-gradient.js', SOLVES)),
    (ranks) => async () => solve(await openMpi(ranks, 'conjugate-gradient', SOLVES)),
  ),
  targets: RANKS.map((ranks) => target("The solver's communication", 'communication', ranks, 2)),
};

const MEMORIES = [
  ['Ordinary memory', { shared: false, transport: 'auto' }, 40],
  ['alloc() memory', { shared: true, transport: 'auto' }, 5],
  ['Ordinary memory, TCP', { shared: false, transport: 'tcp' }, 40],
] as const;

export const overlap: Suite = {
  title: 'A 24 MiB allreduce while JavaScript is blocked',
  columns: { percent: 'Left after 2 s, percent', left: 'Left, ms', call: 'In the call, ms', whole: 'Alone, ms' },
  cases: Object.fromEntries(
    MEMORIES.map(([name, terms]) => [name, () => sampleOf(ours(2, 'trials/overlap.js', JSON.stringify(terms)))]),
  ),
  targets: MEMORIES.map(([name, , atMost]) => ({
    goal: `${name}: percent of an allreduce that is left after 2 s of JavaScript`,
    ratio: figureOf('percent', name),
    atMost,
  })),
};
