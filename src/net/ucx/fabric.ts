import { warn } from '../../base/diagnostics.js';
import { now } from '../../loop/timers.js';
import { lockedMemoryAdvice } from './locked-memory.js';

const MEMORY_MS = 60_000;
/** Once this many hosts in a row have failed, the fault is taken to be here. */
const MOST_HOSTS = 3;

/**
 * Remembers that RDMA has failed, so that a fabric which is present but broken does not delay every connection.
 *
 * An attempt costs 0.3 of `connectTimeout`, and at most 10 s. After one has failed, RDMA is not tried with that host
 * for a minute, and after three hosts in a row, not with any.
 */
export class Fabric {
  /** By the other end's IP address, the newest last. */
  private readonly failures = new Map<string, { readonly until: number; readonly problem: string }>();
  /** The hosts that have failed since one last worked. */
  private readonly streak = new Set<string>();
  private warned = false;

  /** Why RDMA is not worth trying with this host now, or ''. */
  obstacleTo(host: string, time: number = now()): string {
    for (const [each, { until }] of this.failures) {
      if (until > time) break;
      this.failures.delete(each);
      this.streak.delete(each);
    }
    const everywhere = this.streak.size >= MOST_HOSTS;
    const failure = this.failures.get(everywhere ? ([...this.streak].at(-1) as string) : host);
    if (!failure) return '';
    const where = everywhere ? `${this.streak.size} hosts in a row` : host;
    const seconds = Math.ceil((failure.until - time) / 1000);
    return `RDMA failed with ${where}, and is not tried again for ${seconds} s (${failure.problem})`;
  }

  onWorked(host: string): void {
    this.failures.delete(host);
    this.streak.clear();
  }

  onFailed(host: string, problem: string, time: number = now()): void {
    this.failures.delete(host);
    // An offer's text is bounded, and part of this comes from the peer.
    this.failures.set(host, { until: time + MEMORY_MS, problem: problem.slice(0, 1500) });
    this.streak.add(host);
    if (this.warned) return;
    this.warned = true;
    warn(
      'RINGLANE_RDMA_FAILED',
      `RDMA does not work with ${host}, so links use TCP: ${problem}. Run 'ringlane doctor'.`,
    );
  }
}

let warnedOfRegistration = false;

/** The bytes still arrive, by way of memory that UCX has registered for itself. */
export function onUnregistered(problem: string): void {
  if (warnedOfRegistration) return;
  warnedOfRegistration = true;
  warn('RINGLANE_REGISTRATION_FAILED', `RDMA copies what it could move in place: ${problem}${lockedMemoryAdvice()}`);
}
