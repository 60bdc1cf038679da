// Facts about this host that decide which transports can work.
import { createHash, randomUUID } from 'node:crypto';
import {
  accessSync,
  constants,
  existsSync,
  readdirSync,
  readFileSync,
  readlinkSync,
  statfsSync,
  statSync,
} from 'node:fs';
import { networkInterfaces } from 'node:os';
import { addon } from '../../addon/addon.js';
import { messageOf, unlessItThrows } from '../../base/errors.js';

/** A link takes about 7 descriptors and 2.2 MiB. The rest is left for the application and for links in progress. */
const SPARE_DESCRIPTORS = 64;
/** UCX 1.22 itself wants 16 MiB to stay free. */
export const SPARE_SHM_BYTES = 20 << 20;

export const RDMA_DEVICES = '/sys/class/infiniband';
const CLOCK_OFFSETS = '/proc/self/timens_offsets';

/**
 * Shared memory needs all of these to match. With another network namespace, UCX loses wake-ups silently, and with
 * another clock, calls would expire at the wrong time.
 */
function hostFacts(): unknown[] {
  return [
    readFileSync('/proc/sys/kernel/random/boot_id', 'utf8'),
    ['ipc', 'pid', 'net', 'user'].map((kind) => readlinkSync(`/proc/self/ns/${kind}`)),
    [process.geteuid?.(), process.getegid?.(), statSync('/dev/shm').dev],
    existsSync(CLOCK_OFFSETS) && readFileSync(CLOCK_OFFSETS, 'utf8'),
  ];
}

/** If the facts cannot be read, it matches no other. */
export function hostIdentity(): string {
  const facts = unlessItThrows(hostFacts);
  return facts ? createHash('sha256').update(JSON.stringify(facts)).digest('hex') : randomUUID();
}

/** What keeps this process from sharing memory with any other, or else ''. */
export function shmBarrier(): string {
  try {
    hostFacts();
    accessSync('/dev/shm', constants.W_OK);
    // Peers open shared memory through /proc/PID/fd, which the kernel gives to root when a process changes its user.
    if (statSync('/proc/self/fd').uid === process.geteuid?.()) return '';
    return 'the process has changed its user or group (setuid), which closes its memory to peers; start it as that user';
  } catch (error) {
    return `it needs /proc, and a /dev/shm that it can write: ${messageOf(error)}`;
  }
}

export function freeShmBytes(): number {
  const { bavail, bsize } = statfsSync('/dev/shm');
  return bavail * bsize;
}

/** What there is too little of for one more shared-memory link, or for a loan of `bytes`, or else ''. */
export function shmShortage(bytes: number = 0): string {
  try {
    const needed = SPARE_SHM_BYTES + bytes;
    if (freeShmBytes() < needed) return `/dev/shm has under ${Math.ceil(needed / 2 ** 20)} MiB free`;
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
