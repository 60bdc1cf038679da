import { sum } from '../channel/stats.js';
import { Backends, type ServerSource } from '../client/backends.js';
import { within } from '../loop/deadline.js';
import { after, type Cancel, now } from '../loop/timers.js';
import { WorkerKeeper } from './keeper.js';
import type { SpawnSettings } from './options.js';
import type { PoolPlace, Spawned } from './spawned.js';

/** How often workers are reviewed while one has a call that it has not started, or that was given up. */
const REVIEW_MS = 2;
/** While no call is sent or given up, the interval grows by REVIEW_MS in so many reviews, up to a limit. */
const QUIET_REVIEWS = 8;
const LONGEST_REVIEW_MS = 50;

/**
 * A client's source of servers, when those are workers: it starts them, replaces them, and evens out their calls. The
 * parent makes both ends of each link, and calls report to callbacks, so nothing between `spawn` and an answer needs the
 * parent's event loop. That is what lets `callSync` start and replace workers.
 */
export class WorkerPool implements ServerSource {
  private readonly keepers: WorkerKeeper[];
  /** Those whose threads or processes have not ended. */
  private readonly living = new Set<Spawned>();
  private dueAt = Infinity;
  /** Whether the next review is no more than REVIEW_MS away. */
  private soon = false;
  private quietReviews = 0;
  private cancelTimer: Cancel | undefined = undefined;

  constructor(
    readonly place: PoolPlace,
    readonly settings: SpawnSettings,
    readonly backends: Backends,
  ) {
    this.keepers = Array.from({ length: settings.count }, (_, index) => new WorkerKeeper(this, index));
  }

  get starting(): boolean {
    return this.keepers.some(({ backend, failure }) => !backend && !failure);
  }

  get sentAhead(): number {
    return sum(this.workers, ({ workload }) => workload.ahead);
  }

  get obstacle(): string | undefined {
    const obstacles = this.workers.map(({ obstacle }) => obstacle);
    return obstacles.every(Boolean) ? obstacles[0] : undefined;
  }

  start(): void {
    const byName = new Map(this.keepers.map((keeper, index) => [`worker ${index}`, keeper]));
    this.backends.onListed(byName, (keeper) => keeper);
    for (const keeper of this.keepers) keeper.start();
  }

  /** A thread that is stuck in native code cannot be ended, so the wait is bounded. */
  async stop(): Promise<void> {
    const { driver, network } = this.place;
    const exits = Promise.all(Array.from(this.living, ({ exited }) => exited));
    const limits = { timeout: 3 * network.settings.closeTimeout, background: true };
    await within(this.backends.closedCleanly ? { ...limits, hold: driver.hold } : limits, exits).catch(() => {});
  }

  tend(): void {
    const time = now();
    for (const worker of this.workers) worker.tend(time);
    if (time >= this.dueAt) this.review();
  }

  onSpawned(worker: Spawned): void {
    this.living.add(worker);
    void worker.exited.then(() => this.living.delete(worker));
    this.backends.onConnected(worker.connection);
  }

  reviewSoon(): void {
    if (this.soon) return;
    this.reviewAt(now() + REVIEW_MS);
    this.soon = true;
    this.quietReviews = 0;
  }

  reviewAt(time: number): void {
    if (time >= this.dueAt) return;
    this.cancelTimer?.();
    this.dueAt = time;
    this.cancelTimer = after(time - now(), () => this.review(), false);
  }

  private get workers(): Spawned[] {
    return this.keepers.flatMap(({ worker }) => worker ?? []);
  }

  private review(): void {
    const { keepers, place } = this;
    this.cancelTimer?.();
    this.dueAt = Infinity;
    this.soon = false;
    // This thread may have been too busy to notice answers.
    place.driver.catchUp();
    const time = now();
    const { workers } = this;
    const interval = Math.min(REVIEW_MS * Math.ceil(++this.quietReviews / QUIET_REVIEWS), LONGEST_REVIEW_MS);
    const othersIdle = workers.some(({ backend, workload }) => backend && workload.free);
    for (const worker of workers) {
      const { workload } = worker;
      workload.review(othersIdle);
      if (keepers.length > 1 && workload.checkStart()) worker.ask();
      worker.reviewAbandoned(time);
      if (!worker.connection.ended && workload.unsettled) this.reviewAt(time + interval);
    }
    for (const keeper of keepers) {
      if (keeper.startAt <= time) keeper.start();
      else this.reviewAt(keeper.startAt);
    }
  }
}

/** Starts the workers of {@link Runtime.spawn}. */
export function startPool(place: PoolPlace, settings: SpawnSettings): Backends {
  const { count, concurrency, maxQueue } = settings;
  const pool = { capacity: count * concurrency + maxQueue, closeTimeout: place.network.settings.closeTimeout };
  const shape = { waitForReady: true, scheduler: place.driver, pool } as const;
  const backends = new Backends(shape, (owner) => new WorkerPool(place, settings, owner));
  (backends.source as WorkerPool).start();
  return backends;
}
