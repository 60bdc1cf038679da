// What `ulimit -l` leaves for RDMA. UCX spins for ever if it cannot lock a new worker's buffers, so that must be known first.
//
// A new worker needs 48 MiB of room for each `rc` or `dc` transport on each device, and 24 MiB for each other. Without
// that the link uses TCP. On soft-RoCE, a worker really locks 56 MiB for `rc_verbs` with `ud_verbs`, and 8 MiB for
// `ud_verbs` alone.
import { readFileSync } from 'node:fs';
import { addon } from '../../addon/addon.js';

/** About what a worker locks for each of its transports and devices, with some to spare. */
const CONNECTED_BYTES = 48 << 20;
const DATAGRAM_BYTES = 24 << 20;
const TRIAL_BYTES = 6 << 20;

/** For the wire-ups under way on this thread, whose workers may not have locked it yet. */
let promisedBytes = 0;

/** In bytes. It is infinite for a process to which it does not apply. */
export function lockedMemoryLimit(): number {
  if (addon().lockableBytes() === Infinity) return Infinity;
  return Number(/^Max locked memory +(\d+)/m.exec(readFileSync('/proc/self/limits', 'utf8'))?.[1]);
}

/** What to add to the description of a failure that the limit could explain. */
export function lockedMemoryAdvice(): string {
  const limit = lockedMemoryLimit();
  return limit === Infinity ? '' : `; locked memory is limited to ${limit / 1024} KiB, so set ulimit -l unlimited`;
}

/** `resources` are the `transport/device` pairs of RDMA. */
export function workerBytes(resources: readonly string[], trial: boolean): number {
  const each = (resource: string): number => (/^(rc|dc)_/.test(resource) ? CONNECTED_BYTES : DATAGRAM_BYTES);
  return resources.reduce((total, resource) => total + (trial ? TRIAL_BYTES : each(resource)), 0);
}

/** Sets `bytes` aside while `use` runs. That gets '', or else the reason why it must make no worker. */
export async function withLockedMemory<T>(bytes: number, use: (shortage: string) => Promise<T>): Promise<T> {
  if (bytes > 0 && addon().lockableBytes() - promisedBytes < bytes)
    return use(`an RDMA worker needs to lock about ${bytes >> 20} MiB`);
  promisedBytes += bytes;
  try {
    return await use('');
  } finally {
    promisedBytes -= bytes;
  }
}
