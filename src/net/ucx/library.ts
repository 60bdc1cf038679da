import { existsSync, readlinkSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { addon } from '../../addon/addon.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import type { Settings } from '../../base/options.js';
import { UcxFeature } from '../../protocol/engine-layout.js';

export const RDMA_DEVICES = '/sys/class/infiniband';

/** The ways to use UCX, fastest first. */
export const MEDIA = ['shm', 'rdma', 'tcp'] as const;
export type Medium = (typeof MEDIA)[number];

export interface Ucx {
  readonly version: string;
  readonly path: string;
  /** The `transport/device` pairs that the user's settings allow. */
  readonly resources: readonly string[];
}

const TRANSPORTS: Record<Medium, RegExp> = { shm: /^(posix|sysv)$/, rdma: /^(rc_|dc_|ud_|srd)/, tcp: /^tcp$/ };

const SEGMENT_BYTES = 32 * 1024;
/** Room in a segment for UCX's headers and ours. */
const HEADROOM = 128;

/**
 * The most that goes in one UCX message. A larger one would be cut up, and copied once more to rejoin it. Over `ud` and
 * `srd`, where a segment is one MTU, that happens to these too.
 */
export const PIECE_BYTES: Record<Medium, number> = {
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

const TUNING: Record<Medium, Record<string, string>> = {
  shm: {
    // Without it, asking for error reports silently swaps shared memory for TCP.
    MM_ERROR_HANDLING: 'y',
    // When /dev/shm fills, UCX otherwise falls back to the heap, and then crashes on the missing handle.
    MM_ALLOC: 'md',
    MM_SEG_SIZE: String(SEGMENT_BYTES),
    MM_FIFO_SIZE: '32',
    MM_FIFO_ELEM_SIZE: '256',
    MM_RX_BUFS_GROW: '40',
    // One message for each call, so that the engine can pause before a large message's bytes.
    MM_FIFO_MAX_POLL: '1',
  },
  // Gets and puts from this size move in place, as native/ucx/rma.h expects. No piece is as large.
  rdma: { ZCOPY_THRESH: '16384' },
  tcp: { TCP_CONN_NB: 'y', TCP_TX_SEG_SIZE: '64k', TCP_RX_SEG_SIZE: '64k' },
};

/** A worker that only shows that the peer can be reached needs few buffers, and each one is locked memory. */
const TRIAL = { IB_RX_QUEUE_LEN: '256', IB_TX_BUFS_GROW: '128' };

/** A request can outlive its worker, and holds a key, so keys must not come from the worker's pool. */
const FIXED = ['!RKEY_MPOOL_MAX_MD=-1'];

/** The prefixes of the settings of each medium's transports. */
const PREFIXES: Record<Medium, RegExp> = {
  shm: /^(MM|POSIX|SYSV)_/,
  rdma: /^IB_|(?<=^(RC|UD))_(VERBS|MLX5)/,
  tcp: /^TCP_/,
};

/** Before 1.17, UCX takes a transport's setting only without its prefix, and after that only with it. */
function spellings(name: string, medium: Medium): string[] {
  return [...new Set([name, name.replace(PREFIXES[medium], '')])];
}

function userLines(user: Settings['ucx'], medium: Medium): string[] {
  return Object.entries(user).flatMap(([name, value]) =>
    spellings(name, medium).map(
      (spelling) => `${MEDIA.some((each) => PREFIXES[each].test(name)) ? '?' : '!'}${spelling}=${value}`,
    ),
  );
}

/** Before 1.21, UCX takes any name without a word. Its manual has them all. */
function checkNames(user: Settings['ucx'], version: string): void {
  const given = Object.keys(user);
  if (given.length === 0) return;
  const names = Array.from(
    addon()
      .describeUcxSettings()
      .matchAll(/(?:^|(?<=inherits:.*) )UCX_(\w+)/gm),
    ([, name]) => name,
  );
  const known = new Set(names.flatMap((name) => MEDIA.flatMap((medium) => spellings(name, medium))));
  const unknown = given.find((name) => !known.has(name));
  if (unknown === undefined) return;
  const problem = `option ucx: UCX ${version} has no setting ${unknown}; 'ucx_info -f' lists those that it has`;
  throw new RinglaneError('ERR_INVALID_OPTION', problem);
}

/**
 * Only a reliable connection is used for gets and puts. `ud` has none, and over `dc` and `srd`, closing an endpoint does
 * not stop the peer from reading memory that has gone back to the application.
 */
export function isReliable(resource: string): boolean {
  return resource.startsWith('rc_');
}

/** EFA has no wake-up events, so a context that asks for them cannot use it. */
export function isPolled(resource: string): boolean {
  const [transport, device] = resource.split(/[/:]/);
  const driver = `${RDMA_DEVICES}/${device}/device/driver`;
  return transport === 'srd' || (existsSync(driver) && readlinkSync(driver).endsWith('/efa'));
}

/** UcxFeature bits. */
export function featuresFor(medium: Medium, { resources }: Ucx): number {
  if (medium !== 'rdma') return 0;
  return (resources.some(isReliable) ? UcxFeature.Rma : 0) | (resources.some(isPolled) ? UcxFeature.Polled : 0);
}

/**
 * From 1.16, UCX's protocols have no atomics on an endpoint that reports errors. The endpoint still lists a lane for them,
 * and the first one would end the link.
 */
export function hasDeviceAtomics({ version }: Ucx): boolean {
  return /^1\.1[0-5]\./.test(version);
}

/** Loads UCX, and finds out what it can use. Throws the reason if there is no usable UCX. */
export function loadUcx(user: Settings['ucx']): Ucx {
  const { describeUcx, loadUcx: load } = addon();
  try {
    const library = load(process.env.RINGLANE_UCX_LIBRARY?.trim() || 'libucp.so.0');
    // A context loads the modules, which bring their settings.
    if (Object.keys(user).length > 0) describeUcx('!TLS=self');
    checkNames(user, library.version);
    const description = describeUcx(userLines(user, 'rdma').join('\n'));
    return {
      ...library,
      resources: Array.from(description.matchAll(/resource \d+.* (\S+\/\S+)$/gm), (match) => match[1]),
    };
  } catch (cause) {
    if (cause instanceof RinglaneError) throw cause;
    const problem = messageOf(cause);
    if (problem.includes('accept the setting')) throw new RinglaneError('ERR_INVALID_OPTION', `option ucx: ${problem}`);
    const advice = problem.includes('cannot open') ? "; install it with 'apt install libucx0'" : '';
    throw new RinglaneError('ERR_UCX_UNAVAILABLE', `UCX is not available: ${problem}${advice}`, { cause });
  }
}

/** The `transport/device` pairs that a medium may use. */
export function resourcesFor(medium: Medium, ucx: Ucx): string[] {
  return ucx.resources.filter((resource) => TRANSPORTS[medium].test(resource.split('/')[0]));
}

/** The UCX transports that a medium may use. */
export function transportsFor(medium: Medium, ucx: Ucx): string[] {
  const usable = [...new Set(resourcesFor(medium, ucx).map((resource) => resource.split('/')[0]))].sort();
  return medium === 'shm' ? usable.slice(0, 1) : usable;
}

function deviceWith(ip: string): string | undefined {
  if (ip.startsWith('127.')) return 'lo';
  const devices = Object.entries(networkInterfaces());
  return devices.find(([, addresses]) => addresses?.some(({ address }) => address === ip))?.[0];
}

/**
 * The settings of a medium's workers, as the addon takes them. `ip` is this end of the link's socket. A `trial`
 * worker carries nothing but the probe.
 */
export function settingsFor(
  medium: Medium,
  ucx: Ucx,
  user: Settings['ucx'],
  ip: string,
  trial: boolean = false,
): string {
  const variables = Object.keys(process.env).flatMap((name) => /^UCX_(.*)/.exec(name)?.[1] ?? []);
  const chosen = new Set([...Object.keys(user), ...variables].flatMap((name) => spellings(name, medium)));
  const ours = Object.entries({
    ...COMMON,
    ...TUNING[medium],
    ...(medium === 'tcp' && { NET_DEVICES: deviceWith(ip) }),
    ...(trial && TRIAL),
  })
    .filter(([name]) => !spellings(name, medium).some((spelling) => chosen.has(spelling)))
    .flatMap(([name, value]) => spellings(name, medium).map((spelling) => `?${spelling}=${value}`));
  // The user's TLS has already narrowed `ucx.resources`. Narrowing it further keeps a shared-memory worker
  // off the network, and keeps the shared network worker free of a FIFO that one dead peer could block.
  return [...ours, ...userLines(user, medium), ...FIXED, `!TLS=${transportsFor(medium, ucx).join(',')}`].join('\n');
}
