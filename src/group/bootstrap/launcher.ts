import { readFileSync } from 'node:fs';

/** What a launcher's variables say about this process. */
export interface Launch {
  readonly launcher: string;
  /** The names of the variables that hold the rank and the size. */
  readonly rank: string;
  readonly size: string;
  /** The same on every rank of this job, and on no other job. */
  readonly job: string | undefined;
  /** Undefined if the launcher does not say. */
  readonly oneHost: boolean | undefined;
}

type Environment = Readonly<Record<string, string | undefined>>;

function joined(...parts: (string | undefined)[]): string | undefined {
  return parts.filter(Boolean).join('-') || undefined;
}

function same(value: string | undefined, other: string | undefined): boolean | undefined {
  return value === undefined ? undefined : value.trim() === other?.trim();
}

/** Hydra names no job in the environment, but each rank descends from a proxy that was told where mpiexec listens. */
function hydraJob(): string | undefined {
  try {
    for (let pid = process.ppid; pid > 1; ) {
      const words = readFileSync(`/proc/${pid}/cmdline`, 'utf8').split('\0');
      if (words[0].endsWith('hydra_pmi_proxy')) return words[words.indexOf('--control-port') + 1];
      pid = Number(/^PPid:\s*(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]);
    }
  } catch {
    // Without /proc the job has no name, and join says what to set.
  }
  return undefined;
}

/** Slurm comes last, because the others inherit its variables when they run inside an allocation. */
export function detectLauncher(env: Environment = process.env): Launch | undefined {
  const slurmJob = joined(env.SLURM_CLUSTER_NAME, env.SLURM_JOB_ID, env.SLURM_STEP_ID);
  const found = (
    launcher: string,
    rank: string,
    size: string,
    localSize: string,
    job: () => string | undefined,
  ): Launch | undefined =>
    env[rank] && env[size] ? { launcher, rank, size, job: job(), oneHost: same(env[localSize], env[size]) } : undefined;
  return (
    found('torchrun', 'RANK', 'WORLD_SIZE', 'LOCAL_WORLD_SIZE', () =>
      joined(env.TORCHELASTIC_RUN_ID, env.TORCHELASTIC_RESTART_COUNT, env.MASTER_ADDR, env.MASTER_PORT),
    ) ??
    found('Open MPI', 'OMPI_COMM_WORLD_RANK', 'OMPI_COMM_WORLD_SIZE', 'OMPI_COMM_WORLD_LOCAL_SIZE', () =>
      joined(env.PMIX_NAMESPACE ?? env.OMPI_MCA_ess_base_jobid, env.OMPI_MCA_orte_precondition_transports),
    ) ??
    found('Hydra', 'PMI_RANK', 'PMI_SIZE', 'MPI_LOCALNRANKS', () => hydraJob() ?? env.PMI_JOBID ?? env.SLURM_JOB_ID) ??
    (env.SLURM_PROCID && env.SLURM_STEP_NUM_TASKS
      ? {
          launcher: 'Slurm',
          rank: 'SLURM_PROCID',
          size: 'SLURM_STEP_NUM_TASKS',
          job: slurmJob,
          oneHost: same(env.SLURM_STEP_NUM_NODES, '1'),
        }
      : undefined)
  );
}
