import { warn } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Backend, ServerKeeper } from '../client/backends.js';
import { LONGEST_RESTART_PAUSE_MS, restartPause } from '../loop/retry.js';
import { defer, now } from '../loop/timers.js';
import type { WorkerPool } from './pool.js';
import { Spawned, type SpawnedOwner } from './spawned.js';

/** Keeps a worker at one index of a pool. */
export class WorkerKeeper implements ServerKeeper, SpawnedOwner {
  failure: RinglaneError | undefined = undefined;
  worker: Spawned | undefined = undefined;
  /** When to start the next, by `now()`. */
  startAt = 0;
  /** How many in a row have ended without starting a call. */
  private fruitless = 0;
  private loadedAt = Infinity;
  private retired = false;

  constructor(
    private readonly pool: WorkerPool,
    private readonly index: number,
  ) {}

  get backend(): Backend | undefined {
    return this.worker?.backend;
  }

  vouch(): true {
    return true;
  }

  retire(): void {
    this.retired = true;
    this.startAt = Infinity;
    const { worker } = this;
    // It has had no call, and may be long in loading.
    if (worker && !worker.loaded) worker.connection.destroy();
  }

  start(): void {
    const { place, settings } = this.pool;
    this.startAt = this.loadedAt = Infinity;
    try {
      this.worker = new Spawned(place, settings, this.index, this);
      this.pool.onSpawned(this.worker);
    } catch (cause) {
      const problem = `cannot start a worker for ${settings.source.path}: ${messageOf(cause)}`;
      this.startAgain(new RinglaneError('ERR_NO_HANDLER', problem, { cause }), false);
    }
  }

  onRoom(): void {
    this.pool.backends.onRoom();
  }

  onUnsettled(): void {
    this.pool.reviewSoon();
  }

  onChange(): void {
    if (this.backend) {
      this.failure = undefined;
      this.loadedAt = now();
    }
    this.pool.backends.onChange(this);
  }

  onEnded(): void {
    const { connection, workload, loaded } = this.worker as Spawned;
    this.worker = undefined;
    if (this.retired || connection.failure?.code === 'ERR_RUNTIME_FAILED') return;
    if (workload.used || now() - this.loadedAt > LONGEST_RESTART_PAUSE_MS) this.fruitless = 0;
    this.startAgain(connection.loss(), loaded, workload.used);
  }

  private startAgain(why: RinglaneError, loaded: boolean, used: boolean = false): void {
    if (!used) this.fruitless++;
    // A module that always dies soon after it has loaded is no better than one that does not load.
    const failed = !loaded || this.fruitless > 1;
    const pause = failed ? restartPause(this.fruitless) : 0;
    if (!this.failure) this.report(why);
    this.failure = failed ? why : undefined;
    this.startAt = now() + pause;
    this.pool.backends.onChange(this);
    this.pool.reviewAt(this.startAt);
  }

  /** No call may be there to hear of it. */
  private report(why: RinglaneError): void {
    if (why.code === 'ERR_CLOSED' || why.code === 'ERR_PEER_CLOSED') return;
    defer(() => warn('RINGLANE_WORKER', `${why.message}; another will be started`));
  }
}
