import { throwIfAborted } from '../base/abort.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Call, Carrier } from '../calls/call.js';
import type { OutgoingCalls } from '../calls/outgoing-calls.js';
import type { Connection } from '../channel/connection.js';
import { ignore } from '../channel/sender.js';
import type { Scheduler } from '../link/transport.js';
import type { Limits } from '../loop/deadline.js';
import { Waiters } from '../loop/waiters.js';
import { PoolReaders } from '../memory/readers.js';
import type { OutgoingSubscriptions } from '../topics/outgoing-subscriptions.js';

/** How a client chooses among the servers that are ready. */
export type Balance = 'least-busy' | 'round-robin';

/** The calls that a client has at one server. */
export interface BackendCalls extends Carrier {
  /** A call goes where this is least, and at once where it is 0. Infinity says that there is no room for it. */
  loadFor(call: Call | undefined): number;
  /** Why it is avoided, if it is. */
  readonly problem?: string | undefined;
}

/** A connection to one of a client's servers, with the parts of its peer that the client uses. */
export interface Backend<Calls extends Carrier = BackendCalls> {
  readonly peer: object;
  readonly connection: Connection;
  readonly calls: Calls;
  readonly subscriptions: OutgoingSubscriptions;
}

export type PeerParts = Backend<OutgoingCalls>;

/** Keeps one of a client's servers there: by dialling its address, or by starting it. */
export interface ServerKeeper {
  /** Set while it takes calls. */
  readonly backend: Backend | undefined;
  /** Why the latest attempt failed, until one succeeds. */
  readonly failure: RinglaneError | undefined;
  /** Whether `backend` can take a call now. If not, that has become undefined. */
  vouch(): boolean;
  /** The client no longer wants it. */
  retire(): void;
}

/** Where a client's servers come from: addresses, or a pool of workers. It tells `Backends.onListed` of them. */
export interface ServerSource {
  /** Why a call that blocks this thread seems never to get a server, if it does. */
  readonly obstacle: string | undefined;
  /** The client has closed. Resolves once all that the source has started has ended. */
  stop(): Promise<void> | void;
  /** A server has gone. This must not run user code. */
  onLoss?(): void;
  /** Resolves once it has listed the servers anew. */
  refresh?(): Promise<void>;
  /** Does what its timers would, while this thread is blocked. */
  tend?(): void;
  /** Whether `ready()` should wait for more servers. */
  readonly starting?: boolean;
  /** Calls that wait at a server, and can still be taken back. */
  readonly sentAhead?: number;
}

export interface BackendsSettings {
  readonly waitForReady: boolean;
  /** For calls that have none of their own. */
  readonly timeout?: number;
  /** Set for workers. */
  readonly pool?: {
    /** How many calls may be running or waiting. */
    readonly capacity: number;
    /** `close` first lets the calls that wait have their turns, as long as one ends this often. */
    readonly closeTimeout: number;
  };
  readonly scheduler: Scheduler;
}

/** A client's servers: which are ready, why the others are not, and which one gets a call. */
export class Backends {
  readonly source: ServerSource;
  /** Called when a call that found no server may find one, or a verdict. It must not run user code. */
  onRoom: () => void = ignore;
  /** Why no call is taken any more. */
  closed: RinglaneError | undefined = undefined;
  closedCleanly = false;
  /** How many connections it has made. */
  connects = 0;
  /** Each that has not ended, though it may take no more calls. */
  readonly connections = new Set<Connection>();
  /** The same, as those who may map the client's loans. */
  readonly readers = new PoolReaders();
  readonly keepers = new Map<string, ServerKeeper>();
  /** Those that take calls now, and once that is needed, the same in the order of their addresses. */
  private readonly open = new Set<ServerKeeper>();
  private listed: readonly ServerKeeper[] | undefined = undefined;
  /** Those whose latest attempt has failed, and of these, the ones that waiting does not mend. */
  private readonly failed = new Set<ServerKeeper>();
  private readonly hopeless = new Set<ServerKeeper>();
  private readonly waiters = new Waiters<void>();
  /** Set once the source has listed the servers, with why some are missing. */
  private lookup: { problem: RinglaneError | undefined } | undefined = undefined;
  private turn = 0;
  /** Where the turns began after the latest failure. */
  private afterFailure = 0;

  constructor(
    readonly settings: BackendsSettings,
    sourceFor: (backends: Backends) => ServerSource,
  ) {
    this.source = sourceFor(this);
  }

  get ready(): Backend[] {
    return this.usable.map(({ backend }) => backend as Backend);
  }

  get starved(): boolean {
    return this.open.size === 0;
  }

  /** The most telling reason why no server is ready. Only ERR_CONNECT may pass by itself. */
  get problem(): RinglaneError | undefined {
    const [[hopeless], [failed]] = [this.hopeless, this.failed];
    const problems = [this.lookup?.problem, hopeless?.failure, failed?.failure];
    return problems.find((each) => each && each.code !== 'ERR_CONNECT') ?? problems.find(Boolean);
  }

  /** It may find that a server which seemed ready is not, and so leave the client starved. */
  pick(call?: Call, except?: ReadonlySet<Backend>): Backend | undefined {
    const best = this.choose(call, except);
    if (!best || best.vouch()) return best?.backend;
    // A pause is the whole process's.
    for (const keeper of this.usable) keeper.vouch();
    return this.choose(call, except)?.backend;
  }

  /** Call when a handler has thrown. If every third call is a bad one, the turns must not take them all to one server. */
  shuffleTurns(): void {
    this.turn = this.afterFailure = (this.afterFailure + 1) % Math.max(1, this.usable.length);
  }

  /** Call when no server is ready. Resolves when that may have changed, and throws if waiting is of no use. */
  change(patient: boolean | undefined, limits: Limits): Promise<void> {
    limits.signals?.forEach(throwIfAborted);
    const verdict = this.verdict(patient);
    if (verdict) throw verdict;
    return this.waiters.wait({ ...limits, hold: this.settings.scheduler.hold });
  }

  /** For the error of a wait that ran out of time. */
  timedOut(what: string, timeout: number): RinglaneError {
    if (!this.starved)
      return new RinglaneError('ERR_TIMEOUT', `${what} waited ${timeout} ms for workers that were busy`);
    const { problem: cause } = this;
    const why = cause ? `: ${messageOf(cause)}` : '';
    return new RinglaneError('ERR_TIMEOUT', `${what} found no server ready within ${timeout} ms${why}`, { cause });
  }

  async close(reason: RinglaneError): Promise<PromiseSettledResult<void>[]> {
    this.closedCleanly ||= !this.closed;
    const stopped = this.refuse(reason);
    const outcomes = await Promise.allSettled(Array.from(this.connections, (connection) => connection.close()));
    await stopped;
    return outcomes;
  }

  destroy(reason: RinglaneError): void {
    this.closed ??= reason;
    for (const connection of this.connections) connection.destroy(reason);
    void this.refuse(reason);
  }

  /** `keep` is called for each server that is new. `problem` says why some may be missing. */
  onListed<T>(servers: ReadonlyMap<string, T>, keep: (server: T) => ServerKeeper, problem?: RinglaneError): void {
    const { keepers } = this;
    this.lookup = { problem };
    for (const [key, server] of servers) if (!keepers.has(key)) keepers.set(key, keep(server));
    for (const [key, keeper] of keepers) {
      if (servers.has(key)) continue;
      keepers.delete(key);
      keeper.retire();
      this.failed.delete(keeper);
      this.hopeless.delete(keeper);
    }
    this.wakeWaiters();
  }

  onConnected(connection: Connection): void {
    this.connects++;
    if (connection.ended) return;
    this.connections.add(connection);
    connection.observers.push({ onEnded: () => this.connections.delete(connection) });
    connection.observers.push({ onEnded: this.readers.add(connection.transport.exchange) });
  }

  /** Its `backend` or `failure` has changed. This runs no user code. */
  onChange(keeper: ServerKeeper): void {
    const { backend, failure } = keeper;
    if (backend) this.open.add(keeper);
    else if (this.open.delete(keeper)) this.source.onLoss?.();
    this.listed = undefined;
    this.failed[failure ? 'add' : 'delete'](keeper);
    this.hopeless[failure && failure.code !== 'ERR_CONNECT' ? 'add' : 'delete'](keeper);
    this.wakeWaiters();
  }

  private get usable(): readonly ServerKeeper[] {
    this.listed ??= [...this.keepers.values()].filter(({ backend }) => backend);
    return this.listed;
  }

  /** Equals take turns. */
  private choose(call: Call | undefined, except: ReadonlySet<Backend> | undefined): ServerKeeper | undefined {
    const { usable } = this;
    const start = this.turn;
    let best: ServerKeeper | undefined;
    let least = Infinity;
    for (let i = 0; i < usable.length; i++) {
      const at = (start + i) % usable.length;
      const backend = usable[at].backend as Backend;
      const load = except?.has(backend) ? Infinity : backend.calls.loadFor(call);
      if (load >= least) continue;
      best = usable[at];
      least = load;
      this.turn = at + 1;
      if (least === 0) break;
    }
    return best;
  }

  private wakeWaiters(): void {
    if (this.starved && !this.verdict()) return;
    this.waiters.resolveAll();
    this.onRoom();
  }

  private refuse(reason: RinglaneError): Promise<void> | void {
    this.closed ??= reason;
    this.onListed(new Map<string, ServerKeeper>(), (keeper) => keeper);
    return this.source.stop();
  }

  /** Why waiting is of no use. As in gRPC, even a call that does not wait for readiness waits for first attempts that are under way. */
  verdict(patient: boolean = this.settings.waitForReady): RinglaneError | undefined {
    if (this.closed) return this.closed;
    if (!this.lookup || this.failed.size < this.keepers.size) return undefined;
    const problem = this.problem ?? new RinglaneError('ERR_CONNECT', "the client's list of addresses is empty");
    return patient && problem.code === 'ERR_CONNECT' ? undefined : problem;
  }
}
