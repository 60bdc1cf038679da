// What UCX's own shared-memory transport needs of the host.
import { accessSync, constants, readdirSync, statfsSync, statSync } from 'node:fs';
import { addon } from '../../addon/addon.js';
import { messageOf, unlessItThrows } from '../../base/errors.js';
import { digest, namespaceId } from '../../base/place.js';

/** A link takes about 7 descriptors. The application keeps at least these, and at least this share of them all. */
const SPARE_DESCRIPTORS = 64;
const SPARE_SHARE = 0.25;
/** UCX 1.22 itself wants 16 MiB to stay free. */
const SPARE_SHM_BYTES = 24 << 20;

/** It must be the same at both ends, and not ''. With another network namespace, UCX loses wake-ups silently. */
export function posixIdentity(): string {
  const namespaces = namespaceId('ipc', 'pid', 'net', 'user');
  const identity = (): string =>
    digest([namespaces, process.geteuid?.(), process.getegid?.(), statSync('/dev/shm').dev]);
  return (namespaces && unlessItThrows(identity)) || '';
}

/** What keeps this process from using it with any other, or else ''. */
export function posixBarrier(): string {
  try {
    accessSync('/dev/shm', constants.W_OK);
    // Peers open its memory through /proc/PID/fd, which the kernel gives to root when a process changes its user.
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

/** What there is too little of for one more link, or else ''. */
export function posixShortage(): string {
  try {
    if (freeShmBytes() < SPARE_SHM_BYTES) return `/dev/shm has under ${SPARE_SHM_BYTES >> 20} MiB free`;
    const limit = addon().descriptorLimit();
    const spare = limit - readdirSync('/proc/self/fd').length;
    const short = spare < Math.max(SPARE_DESCRIPTORS, SPARE_SHARE * limit);
    return short ? `only ${spare} file descriptors are left (ulimit -n)` : '';
  } catch (error) {
    return messageOf(error);
  }
}
