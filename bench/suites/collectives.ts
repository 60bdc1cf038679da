import { type Case, execute, isolated, pathOf, sampleOf } from '../cases.js';
import { ratio, type Suite, type Target } from '../suite.js';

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
  coldBarrier: 'The first 12,000 barriers',
  coldAllgather: 'The next 4,000 allgathers of 1 KiB',
  coldAllreduce: 'The next 240 allreduces of 1 MiB',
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
      ['coldBarrier', 8, 1.5],
      ['coldAllgather', 8, 1.5],
      ['coldAllreduce', 8, 1],
      ['barrier', 8, 1],
      ['allgather', 8, 1],
      ['scalar', 8, 1],
      ['allreduce', 8, 1],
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
