import { messageOf, RinglaneError } from '../../base/errors.js';
import type { Settings } from '../../base/options.js';
import { addon } from '../../ring/addon.js';
import type { Route } from './offer.js';

export interface Ucx {
  readonly version: string;
  readonly path: string;
  /** The `transport/device` pairs that the user's settings allow. */
  readonly resources: readonly string[];
}

const TRANSPORTS: Record<Route, RegExp> = { shm: /^(posix|sysv)$/, rdma: /^(rc_|dc_|ud_|srd)/, tcp: /^tcp$/ };

/** Over shared memory, UCX's own queue carries only the wire-up and the probe, so it is small. */
const SEGMENT_BYTES = 8192;
/** Room in a segment for UCX's headers and ours. */
const HEADROOM = 128;

/** The most that goes in one UCX message. A larger one would be cut up, and copied once more to rejoin it. */
export const PIECE_BYTES: Record<Route, number> = {
  shm: SEGMENT_BYTES - HEADROOM,
  rdma: 8192 - HEADROOM,
  tcp: 64 * 1024 - HEADROOM,
};

const COMMON = {
  // Heartbeats are ours: UCX's take 20 s, and count a stopped process as alive.
  KEEPALIVE_INTERVAL: 'inf',
  // A send is then a copy that is over when it returns, and needs no registered memory.
  ZCOPY_THRESH: 'inf',
  MAX_EAGER_RAILS: '1',
};

const TUNING: Record<Route, Record<string, string>> = {
  shm: {
    // Without it, asking for error reports silently swaps shared memory for TCP.
    MM_ERROR_HANDLING: 'y',
    // When /dev/shm fills, UCX otherwise falls back to the heap, and then crashes on the missing handle.
    MM_ALLOC: 'md',
    MM_SEG_SIZE: String(SEGMENT_BYTES),
    MM_FIFO_SIZE: '4',
    MM_RX_BUFS_GROW: '8',
    // A mapping of huge pages cannot be made a second time.
    MM_HUGETLB_MODE: 'n',
  },
  rdma: {},
  tcp: { TCP_CONN_NB: 'y', TCP_TX_SEG_SIZE: '64k', TCP_RX_SEG_SIZE: '64k' },
};

/** Before 1.17, UCX takes a transport's setting only without its prefix, and after that only with it. */
function spellings(name: string): string[] {
  return [...new Set([name, name.replace(/^(MM|POSIX|SYSV|TCP)_/, '')])];
}

function userLines(user: Settings['ucx']): string[] {
  return Object.entries(user).flatMap(([name, value]) => {
    const names = spellings(name);
    return names.map((spelling) => `${names.length > 1 ? '?' : '!'}${spelling}=${value}`);
  });
}

/** Loads UCX, and finds out what it can use. Throws the reason if there is no usable UCX. */
export function loadUcx(user: Settings['ucx']): Ucx {
  const { describeUcx, loadUcx: load } = addon();
  try {
    const library = load(process.env.RINGLANE_UCX_LIBRARY?.trim() || 'libucp.so.0');
    const description = describeUcx(userLines(user).join('\n'));
    return {
      ...library,
      resources: Array.from(description.matchAll(/resource \d+.* (\S+\/\S+)$/gm), (match) => match[1]),
    };
  } catch (cause) {
    const problem = messageOf(cause);
    if (problem.includes('accept the setting')) throw new RinglaneError('ERR_INVALID_OPTION', `option ucx: ${problem}`);
    const advice = problem.includes('cannot open') ? "; install it with 'apt install libucx0'" : '';
    throw new RinglaneError('ERR_UCX_UNAVAILABLE', `UCX is not available: ${problem}${advice}`, { cause });
  }
}

/** The UCX transports that a route may use. */
export function transportsFor(route: Route, ucx: Ucx): string[] {
  const names = new Set(ucx.resources.map((resource) => resource.split('/')[0]));
  const usable = [...names].filter((name) => TRANSPORTS[route].test(name)).sort();
  return route === 'shm' ? usable.slice(0, 1) : usable;
}

/** The settings of a route's workers, as the addon takes them. `device` is the one that the link's socket uses. */
export function settingsFor(route: Route, ucx: Ucx, user: Settings['ucx'], device: string | undefined): string {
  const chosen = new Set(
    [...Object.keys(user), ...Object.keys(process.env).flatMap((name) => /^UCX_(.*)/.exec(name)?.[1] ?? [])].flatMap(
      spellings,
    ),
  );
  const ours = Object.entries({ ...COMMON, ...TUNING[route], ...(route === 'tcp' && { NET_DEVICES: device }) })
    .filter(([name]) => !spellings(name).some((spelling) => chosen.has(spelling)))
    .flatMap(([name, value]) => spellings(name).map((spelling) => `?${spelling}=${value}`));
  // The user's TLS has already narrowed `ucx.resources`. Narrowing it further keeps a shared-memory worker
  // off the network, and keeps the shared network worker free of a FIFO that one dead peer could block.
  return [...ours, ...userLines(user), `!TLS=${transportsFor(route, ucx).join(',')}`].join('\n');
}
