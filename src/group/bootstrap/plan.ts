import { homedir } from 'node:os';
import { join } from 'node:path';
import { messageOf, RinglaneError, unlessItThrows } from '../../base/errors.js';
import { loopbackName } from '../../base/place.js';
import { choice, integer, milliseconds, readOptions, readText, text } from '../../base/values.js';
import { type InetAddress, parseInetAddress } from '../../net/address.js';
import { detectLauncher, type Launch } from './launcher.js';
import { fileNameOf } from './rendezvous.js';

/**
 * Options of {@link Runtime.join}. They override variables such as `RINGLANE_RANK`, which override the launcher.
 *
 * Variables are inherited, so those of several launchers may be set. The innermost launcher wins, which is the one
 * whose variables the fewest of the process's ancestors had. Where that cannot be told and they disagree, `join` fails
 * and names both.
 *
 * All ranks must agree on `size`, `direct` and `treeWidth`. A disagreement or a duplicate rank fails the join, and the
 * error names it.
 */
export interface JoinOptions {
  /** This process's number, from 0. */
  rank?: number;
  /** How many processes the job has. */
  size?: number;
  /**
   * Rank 0's `host:port`. Without it, rank 0 leaves its address and a fresh secret in a file that only the user can
   * read. It replaces a stale file, and removes its own once all have joined.
   */
  root?: string;
  /**
   * When two ranks connect: `'lazy'`, the default, at first use; `'early'`, at join for neighbours in the tree and the
   * ring; or `false`, never, so that rank 0 relays. Sends wait in order while a link opens.
   */
  direct?: 'lazy' | 'early' | false;
  /** The most children that a rank has in the tree. Default 16. */
  treeWidth?: number;
  /**
   * Milliseconds for which joining retries, not counting time in which this process was stopped or this thread blocked.
   * The error lists the missing ranks. Default 300 000.
   */
  timeout?: number;
  /**
   * The address on which this rank listens for the others.
   *
   * By default, ranks listen on loopback when all are on one host. Otherwise a rank uses the address of its host's
   * name, if that is one of its own and is not loopback, as Debian's `127.0.1.1` is. Failing that, or if `host` is
   * `0.0.0.0` or `::`, it advertises the address from which it reached rank 0.
   */
  host?: string;
  /**
   * Names the rendezvous file. By default it is the launcher's name for the job. A launcher's name for a job on one
   * host may be in use on another, so the file's name then also says which host, and which network namespace.
   *
   * Two sets of ranks that each join a group smaller than the launcher's job need a `job` each. Where they could get
   * each other's members without one, `join` refuses. {@link Group.split} needs no names.
   */
  job?: string;
  /**
   * Where that file goes. All ranks must see it. Default `~/.ringlane`.
   *
   * A rank lists the directory before each look, because NFS remembers for a minute that a name was missing. That has
   * not run on NFS.
   */
  rendezvousDir?: string;
}

export interface Plan extends Required<Pick<JoinOptions, 'rank' | 'size' | 'direct' | 'treeWidth' | 'timeout'>> {
  /** Where rank 0 is, or else the file that will say. A group of one needs neither. */
  readonly root: InetAddress | undefined;
  readonly file: string;
  readonly host: string | undefined;
  readonly oneHost: boolean | undefined;
}

type RankAndSize = Pick<JoinOptions, 'rank' | 'size'>;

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

function invalid(problem: string): RinglaneError {
  return new RinglaneError('ERR_INVALID_OPTION', problem);
}

function parseRoot(root: string): InetAddress {
  try {
    const address = parseInetAddress(root, 'option root (RINGLANE_ROOT)');
    if (address.port === 0) throw new Error(`option root (RINGLANE_ROOT) needs a port above 0, but is '${root}'`);
    return address;
  } catch (error) {
    throw invalid(messageOf(error));
  }
}

function defaultDirectory(): string {
  const home = unlessItThrows(homedir);
  if (home) return join(home, '.ringlane');
  throw invalid(
    'join cannot find rank 0, because HOME is not set and this user has no home directory: set RINGLANE_RENDEZVOUS_DIR ' +
      "to one that all ranks see, or RINGLANE_ROOT to rank 0's 'host:port'",
  );
}

function rendezvousFile(directory: string | undefined, job: string | undefined, part: string): string {
  if (job === undefined && directory === undefined) {
    throw invalid(
      "join cannot find rank 0: set RINGLANE_ROOT to its 'host:port', or, if the ranks share a home directory, " +
        'set RINGLANE_JOB to a name that only this job has',
    );
  }
  return join(directory ?? defaultDirectory(), `${fileNameOf(job ?? 'job')}${part}.1.json`);
}

/**
 * What sets the file of a group that is smaller than its job apart. Nothing can tell two such groups of one size from each
 * other, so where the job has room for two, only the one whose ranks keep their numbers may do without a name.
 */
function partOf(rank: number, size: number, whole: RankAndSize): string {
  if (whole.size === undefined || size >= whole.size) return '';
  if (2 * size > whole.size || rank === whole.rank) return `.of-${size}`;
  throw invalid(
    `rank ${whole.rank} of a job of ${whole.size} joins a group of ${size} as rank ${rank}, and could meet the ranks of ` +
      'another such group. Give each its own job option, or join the whole job and use group.split.',
  );
}

/** The launcher's word. RINGLANE_RANK and RINGLANE_SIZE are one more launcher's, and either alone overrides it. */
function positionOf(launch: Launch | undefined, options: JoinOptions): RankAndSize {
  const read = (name: keyof RankAndSize): number | undefined => {
    const variable = `RINGLANE_${name.toUpperCase()}`;
    const [source, written] =
      launch && (launch.outranksOurs || !process.env[variable]?.trim())
        ? [`${launch[name]} (from ${launch.launcher})`, process.env[launch[name]]]
        : [`${variable} (option ${name})`, process.env[variable]];
    if (!written?.trim()) return undefined;
    // A variable that an option overrides may hold anything.
    return options[name] === undefined ? readText(source, KINDS[name], written) : KINDS[name].check(Number(written));
  };
  return { rank: read('rank'), size: read('size') };
}

export function makePlan(given: unknown): Plan {
  const options = readOptions<JoinOptions>(KINDS, given);
  const { rank: ownRank, size: ownSize } = given as JoinOptions;
  const launch = detectLauncher(process.env, ownRank === undefined || ownSize === undefined);
  const whole = positionOf(launch, { rank: ownRank, size: ownSize });
  const rank = ownRank ?? whole.rank;
  const size = ownSize ?? whole.size;
  if (rank === undefined || size === undefined) {
    throw invalid(
      `join does not know this process's ${rank === undefined ? 'rank' : 'size'}. Start it with 'ringlane run -n N', ` +
        'srun, mpirun or torchrun, or set RINGLANE_RANK, RINGLANE_SIZE and RINGLANE_ROOT.',
    );
  }
  if (rank >= size) throw invalid(`rank must be below the size, which is ${size}, but is ${rank}`);
  const root = options.root === undefined ? undefined : parseRoot(options.root);
  // A launcher speaks only of its own processes.
  const ours = size <= (whole.size ?? 0) && (launch?.outranksOurs || !process.env.RINGLANE_SIZE?.trim());
  const oneHost = ours ? launch?.oneHost : undefined;
  // A job on one host may have a name that means something only there, and other hosts may share the directory.
  const local = ours && (oneHost || launch?.loopback);
  const suffix = (): string => partOf(rank, size, whole) + (local ? `.on-${loopbackName()}` : '');
  return {
    rank,
    size,
    root,
    file:
      root || size === 1
        ? ''
        : rendezvousFile(options.rendezvousDir, options.job ?? launch?.job, options.job === undefined ? suffix() : ''),
    host: options.host?.replace(/^\[(.*)\]$/, '$1'),
    oneHost,
    direct: options.direct ?? 'lazy',
    treeWidth: options.treeWidth ?? 16,
    timeout: options.timeout ?? 300_000,
  };
}
