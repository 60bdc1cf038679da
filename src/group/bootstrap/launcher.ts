// Which launcher started this process. Variables are inherited, so those of several may be set.
import { readFileSync } from 'node:fs';
import { RinglaneError } from '../../base/errors.js';
import { isLoopback } from '../../net/address.js';

type Environment = Readonly<Record<string, string | undefined>>;

/** What a launcher's variables say about this process. */
export interface Launch {
  readonly launcher: string;
  /** The names of the variables that hold the rank and the size. */
  readonly rank: string;
  readonly size: string;
  /** The same on every rank of this job, and on no other job that could reach the same addresses. */
  readonly job: string | undefined;
  /** Undefined if the launcher does not say. */
  readonly oneHost: boolean | undefined;
  /** Whether the ranks found their launcher at a loopback address, which jobs on other hosts may be using too. */
  readonly loopback: boolean;
  /** RINGLANE_RANK and RINGLANE_SIZE are set too, but for a job around this one. */
  readonly outranksOurs?: boolean;
}

/** A process above this one, nearest first. */
export interface Ancestor {
  readonly words: readonly string[];
  readonly env: Environment;
}

interface Launcher {
  readonly launcher: string;
  readonly rank: string;
  readonly size: string;
  /** A variable that only the real thing sets. Other programs set the rank and the size in its manner. */
  readonly proof: readonly string[];
  job(env: Environment, ancestors: () => readonly Ancestor[]): string | undefined;
  oneHost(env: Environment): boolean | undefined;
  /** The variable that holds the launcher's address. */
  readonly address?: string;
}

function joined(...parts: (string | undefined)[]): string | undefined {
  return parts.filter(Boolean).join('-') || undefined;
}

function same(value: string | undefined, other: string | undefined): boolean | undefined {
  return value === undefined ? undefined : value.trim() === other?.trim();
}

/** MPICH's Hydra names no job in the environment, but each rank descends from a proxy that was told where mpiexec listens. */
function controlPort(ancestors: readonly Ancestor[]): string | undefined {
  const words = ancestors.find((each) => each.words[0].endsWith('hydra_pmi_proxy'))?.words ?? [];
  return words.includes('--control-port') ? words[words.indexOf('--control-port') + 1] : undefined;
}

/** Where two say the same, the earlier names the job. */
const LAUNCHERS: readonly Launcher[] = [
  {
    launcher: 'torchrun',
    rank: 'RANK',
    size: 'WORLD_SIZE',
    proof: ['TORCHELASTIC_RUN_ID'],
    // Not the restart count: each node's agent has its own.
    job: (env) => joined(env.TORCHELASTIC_RUN_ID, env.MASTER_ADDR, env.MASTER_PORT),
    oneHost: (env) => same(env.LOCAL_WORLD_SIZE, env.WORLD_SIZE),
    address: 'MASTER_ADDR',
  },
  {
    launcher: 'Open MPI',
    rank: 'OMPI_COMM_WORLD_RANK',
    size: 'OMPI_COMM_WORLD_SIZE',
    proof: ['OMPI_COMM_WORLD_LOCAL_SIZE'],
    job: (env) => joined(env.PMIX_NAMESPACE ?? env.OMPI_MCA_ess_base_jobid, env.OMPI_MCA_orte_precondition_transports),
    oneHost: (env) => same(env.OMPI_COMM_WORLD_LOCAL_SIZE, env.OMPI_COMM_WORLD_SIZE),
  },
  {
    launcher: 'Hydra',
    rank: 'PMI_RANK',
    size: 'PMI_SIZE',
    proof: ['MPI_LOCALNRANKS', 'I_MPI_HYDRA_UUID'],
    job: (env, ancestors) => env.I_MPI_HYDRA_UUID ?? controlPort(ancestors()) ?? env.PMI_JOBID,
    oneHost: (env) => same(env.MPI_LOCALNRANKS, env.PMI_SIZE),
  },
  {
    launcher: 'Slurm',
    rank: 'SLURM_PROCID',
    size: 'SLURM_STEP_NUM_TASKS',
    proof: [],
    job: (env) => joined(env.SLURM_CLUSTER_NAME, env.SLURM_JOB_ID, env.SLURM_STEP_ID),
    oneHost: (env) => same(env.SLURM_STEP_NUM_NODES, '1'),
  },
];

const OURS = { rank: 'RINGLANE_RANK', size: 'RINGLANE_SIZE' };

/** They end at the first whose environment this user may not read. */
function readAncestors(): Ancestor[] {
  const ancestors: Ancestor[] = [];
  try {
    for (let pid = process.ppid; pid > 0; ) {
      const read = (name: string): string => readFileSync(`/proc/${pid}/${name}`, 'utf8');
      const entries = read('environ')
        .split('\0')
        .map((entry) => entry.split(/=(.*)/s));
      ancestors.push({ words: read('cmdline').split('\0'), env: Object.fromEntries(entries) });
      pid = Number(/^PPid:\s*(\d+)/m.exec(read('status'))?.[1]);
    }
  } catch {
    // What is known so far is all that can be known.
  }
  return ancestors;
}

/**
 * The innermost launcher, which is the one whose variables the fewest ancestors had too. If that cannot be told and they
 * disagree, it throws, unless the rank and the size are not `needed`.
 */
export function detectLauncher(
  env: Environment = process.env,
  needed: boolean = true,
  getAncestors: () => readonly Ancestor[] = readAncestors,
): Launch | undefined {
  type Variables = Pick<Launcher, 'rank' | 'size'>;
  let known: readonly Ancestor[] | undefined;
  const ancestors = (): readonly Ancestor[] => (known ??= getAncestors());
  const isSet = ({ rank, size }: Variables): boolean => Boolean(env[rank]?.trim() && env[size]?.trim());
  const agree = (a: Variables, b: Variables): boolean =>
    Boolean(same(env[a.rank], env[b.rank]) && same(env[a.size], env[b.size]));
  const isProven = ({ proof }: Launcher): boolean => proof.some((name) => env[name]);
  const depthOf = ({ rank, size }: Variables): number => {
    const depth = ancestors().findIndex((each) => each.env[rank] !== env[rank] || each.env[size] !== env[size]);
    return depth < 0 ? ancestors().length : depth;
  };

  let found = LAUNCHERS.filter(isSet);
  if (found.length > 1) {
    const least = Math.min(...found.map(depthOf));
    found = found.filter((each) => depthOf(each) === least);
  }
  if (found.length === 0) return undefined;
  // The others run inside Slurm's allocations. But srun itself sets Hydra's variables, and scripts set torchrun's.
  const slurm = found.find(({ launcher }) => launcher === 'Slurm');
  const proven = found.filter(isProven);
  const chosen = proven[0] ?? slurm ?? found[0];
  const rival = found.find((each) => !agree(each, chosen) && !(each === slurm && proven.length > 0));
  const outranksOurs = isSet(OURS) && depthOf(chosen) < depthOf(OURS);
  if (rival && needed && (outranksOurs || !isSet(OURS))) {
    const describe = ({ launcher, rank, size }: Launcher): string =>
      `${launcher}'s ${rank}=${env[rank]} and ${size}=${env[size]}`;
    throw new RinglaneError(
      'ERR_INVALID_OPTION',
      `two launchers disagree, and neither is known to be the inner one: ${describe(chosen)}, but ${describe(rival)}. ` +
        'Unset the variables that are left over, or set RINGLANE_RANK and RINGLANE_SIZE.',
    );
  }
  const { launcher, rank, size, address } = chosen;
  const host = (address && env[address]?.trim()) || '';
  const loopback = host === 'localhost' || isLoopback(host);
  return {
    launcher,
    rank,
    size,
    job: chosen.job(env, ancestors),
    oneHost: chosen.oneHost(env),
    loopback,
    outranksOurs,
  };
}
