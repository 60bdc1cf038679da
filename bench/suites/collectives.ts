import { type Case, execute, isolated, pathOf, sampleOf } from '../cases.js';
import { ratio, type Suite } from '../suite.js';

function ours(ranks: number): Case {
  return () =>
    sampleOf([
      process.execPath,
      pathOf('../src/cli/main.js'),
      'run',
      '-n',
      String(ranks),
      pathOf('trials/collectives.js'),
    ]);
}

function openMpi(ranks: number): Case {
  return async () => {
    const program = pathOf('mpi');
    await execute(['mpicc.openmpi', '-O2', '-o', program, pathOf('../../bench/mpi.c')]);
    const flags = ['--allow-run-as-root', '--oversubscribe', '--mca', 'oob_tcp_if_include', 'lo'];
    return sampleOf(isolated(['mpirun.openmpi', ...flags, '-n', String(ranks), program]));
  };
}

export const collectives: Suite = {
  title: 'Collectives',
  columns: { allreduce: '1 MiB allreduce, µs', barrier: 'Barrier, µs', allgather: '1 KiB allgather, µs' },
  cases: {
    'ringlane, 2 ranks': ours(2),
    'Open MPI, 2 ranks': openMpi(2),
    'ringlane, 8 ranks': ours(8),
    'Open MPI, 8 ranks': openMpi(8),
  },
  targets: (
    [
      ['allreduce', 2, 2],
      ['allreduce', 8, 2],
      ['barrier', 8, 5],
      ['allgather', 8, 5],
    ] as const
  ).map(([figure, ranks, atMost]) => ({
    goal: `${figure} at ${ranks} ranks, over Open MPI's time`,
    ratio: ratio(figure, `ringlane, ${ranks} ranks`, `Open MPI, ${ranks} ranks`),
    atMost,
  })),
};
