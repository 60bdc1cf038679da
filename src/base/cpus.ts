// Node 20 ignores a control group's CPU quota, and later versions ignore one of less than a CPU.
import { readFileSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import { join } from 'node:path';
import { unlessItThrows } from './errors.js';

function read(...path: string[]): string {
  return unlessItThrows(() => readFileSync(join(...path), 'utf8')) ?? '';
}

/** In CPUs, by either version's files. */
function quotaIn(folder: string): number {
  const text = read(folder, 'cpu.max') || `${read(folder, 'cpu.cfs_quota_us')} ${read(folder, 'cpu.cfs_period_us')}`;
  const [quota, period] = text.trim().split(/\s+/).map(Number);
  return quota / period > 0 ? quota / period : Infinity;
}

/** The CPUs that this process may use, quota included. `root` is that of the file system. */
export function usableCpus(root: string = '/'): number {
  let cpus = availableParallelism();
  for (const [, controllers, group] of read(root, 'proc/self/cgroup').matchAll(/^\d+:(|(?:.*,)?cpu(?:,.*)?):(.*)$/gm)) {
    const names = group.split('/');
    // Each group above it has a quota too. A container sees its own group at the top.
    for (let depth = 1; depth <= names.length; depth++)
      cpus = Math.min(cpus, Math.ceil(quotaIn(join(root, 'sys/fs/cgroup', controllers, ...names.slice(0, depth)))));
  }
  return cpus;
}
