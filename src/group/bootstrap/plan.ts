import { homedir } from 'node:os';
import { join } from 'node:path';
import { type Address, parseAddress } from '../../base/address.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { choice, integer, milliseconds, readOptions, readText, text } from '../../base/values.js';
import { detectLauncher } from './launcher.js';

/** Options of {@link Runtime.join}. They override variables such as `RINGLANE_RANK`, which override the launcher. */
export interface JoinOptions {
  /** This process's number, from 0. */
  rank?: number;
  /** How many processes the job has. */
  size?: number;
  /** Rank 0's `host:port`. Without it, rank 0 leaves its address and a fresh secret in a file. */
  root?: string;
  /** When ranks connect to each other: at first use (the default), neighbours at join, or never. */
  direct?: 'lazy' | 'early' | false;
  /** The most children that a rank has in the tree. Default 16. */
  treeWidth?: number;
  /** Milliseconds that joining, and leaving, may take. Default 300 000. */
  timeout?: number;
  /** The address on which this rank listens for the others. */
  host?: string;
  /** Names the rendezvous file, if the launcher names no job. */
  job?: string;
  /** Where that file goes. All ranks must see it. Default `~/.ringlane`. */
  rendezvousDir?: string;
}

export interface Plan extends Required<Pick<JoinOptions, 'rank' | 'size' | 'direct' | 'treeWidth' | 'timeout'>> {
  /** Where rank 0 is, or else the file that will say. A group of one needs neither. */
  readonly root: Address | undefined;
  readonly file: string;
  readonly host: string | undefined;
  readonly oneHost: boolean | undefined;
}

const MOST_RANKS = 16_384;

const KINDS = {
  rank: integer(0, MOST_RANKS - 1),
  size: integer(1, MOST_RANKS),
  root: text,
  direct: choice<Plan['direct']>('lazy', 'early', false),
  treeWidth: integer(2, 2 ** 31),
  timeout: milliseconds(1),
  host: text,
  job: text,
  rendezvousDir: text,
};

/** A process may join several groups of one job. Each rank's nth join belongs to the same group. */
const joins = new Map<string, number>();

function invalid(problem: string): RinglaneError {
  return new RinglaneError('ERR_INVALID_OPTION', problem);
}

function parseRoot(root: string): Address {
  try {
    const address = parseAddress(root, 'option root (RINGLANE_ROOT)');
    if (address.port === 0) throw new Error(`option root (RINGLANE_ROOT) needs a port above 0, but is '${root}'`);
    return address;
  } catch (error) {
    throw invalid(messageOf(error));
  }
}

function rendezvousFile(directory: string | undefined, job: string | undefined): string {
  if (job === undefined && directory === undefined) {
    throw invalid(
      "join cannot find rank 0: set RINGLANE_ROOT to its 'host:port', or, if the ranks share a home directory, " +
        'set RINGLANE_JOB to a name that only this job has',
    );
  }
  const name = join(directory ?? join(homedir(), '.ringlane'), (job ?? 'job').replace(/[^\w.-]/g, '_').slice(0, 200));
  const count = (joins.get(name) ?? 0) + 1;
  joins.set(name, count);
  return `${name}.${count}.json`;
}

export function makePlan(given: unknown): Plan {
  const options = readOptions<JoinOptions>(KINDS, given);
  const launch = detectLauncher();
  const fromLauncher = (name: 'rank' | 'size'): number | undefined =>
    launch && readText(`${launch[name]} (from ${launch.launcher})`, KINDS[name], process.env[launch[name]] ?? '');
  const rank = options.rank ?? fromLauncher('rank');
  const size = options.size ?? fromLauncher('size');
  if (rank === undefined || size === undefined) {
    throw invalid(
      `join does not know this process's ${rank === undefined ? 'rank' : 'size'}. Start it with 'ringlane run -n N', ` +
        'srun, mpirun or torchrun, or set RINGLANE_RANK, RINGLANE_SIZE and RINGLANE_ROOT.',
    );
  }
  if (rank >= size) throw invalid(`rank must be below the size, which is ${size}, but is ${rank}`);
  const root = options.root === undefined ? undefined : parseRoot(options.root);
  return {
    rank,
    size,
    root,
    file: root || size === 1 ? '' : rendezvousFile(options.rendezvousDir, options.job ?? launch?.job),
    host: options.host?.replace(/^\[(.*)\]$/, '$1'),
    // A launcher speaks only of its own processes.
    oneHost: options.size === undefined ? launch?.oneHost : undefined,
    direct: options.direct ?? 'lazy',
    treeWidth: options.treeWidth ?? 16,
    timeout: options.timeout ?? 300_000,
  };
}
