// Facts about this host that decide which transports can work.
import { createHash, randomUUID } from 'node:crypto';
import { readdirSync, readFileSync, readlinkSync, statfsSync, statSync } from 'node:fs';
import { networkInterfaces } from 'node:os';
import { messageOf } from '../../base/errors.js';
import { addon } from '../../ring/addon.js';

/** A link takes about 7 descriptors and 3 MiB. The rest is left for the application and for links in progress. */
const SPARE_DESCRIPTORS = 64;
/** UCX 1.22 itself wants 16 MiB to stay free. */
export const SPARE_SHM_BYTES = 20 << 20;

let identity: string | undefined;

/** UCX's shared memory needs all of these to match. With another network namespace, it loses wake-ups silently. */
export function hostIdentity(): string {
  if (identity) return identity;
  try {
    const facts = [
      readFileSync('/proc/sys/kernel/random/boot_id', 'utf8'),
      ['ipc', 'pid', 'net', 'user'].map((kind) => readlinkSync(`/proc/self/ns/${kind}`)),
      [process.geteuid?.(), process.getegid?.(), statSync('/dev/shm').dev],
    ];
    identity = createHash('sha256').update(JSON.stringify(facts)).digest('hex');
    return identity;
  } catch {
    return randomUUID();
  }
}

export function freeShmBytes(): number {
  const { bavail, bsize } = statfsSync('/dev/shm');
  return bavail * bsize;
}

/** What there is too little of for one more shared-memory link, or ''. */
export function shmShortage(): string {
  try {
    if (freeShmBytes() < SPARE_SHM_BYTES) return `/dev/shm has under ${SPARE_SHM_BYTES >> 20} MiB free`;
    const spare = addon().descriptorLimit() - readdirSync('/proc/self/fd').length;
    return spare < SPARE_DESCRIPTORS ? `only ${spare} file descriptors are left (ulimit -n)` : '';
  } catch (error) {
    return messageOf(error);
  }
}

/** An IPv4 address as a dual-stack socket reports it, made plain. */
export function unmapped(ip: string): string {
  return ip.replace(/^::ffff:(?=\d+\.)/, '');
}

export function deviceWith(ip: string): string | undefined {
  if (ip.startsWith('127.')) return 'lo';
  const devices = Object.entries(networkInterfaces());
  return devices.find(([, addresses]) => addresses?.some(({ address }) => address === ip))?.[0];
}
