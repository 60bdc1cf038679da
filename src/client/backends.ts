import { throwIfAborted } from '../base/abort.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Connection } from '../channel/connection.js';
import type { Limits } from '../loop/deadline.js';
import { defer } from '../loop/timers.js';
import { Waiters } from '../loop/waiters.js';
import { PoolReaders } from '../memory/readers.js';
import { type Addresses, type Resolved, Resolver } from './resolver.js';
import { type Backend, Subchannel } from './subchannel.js';

/** How a client chooses among the servers that are ready. */
export type Balance = 'least-busy' | 'round-robin';

export interface BackendsSettings {
  readonly balance: Balance;
  readonly waitForReady: boolean;
  /** Milliseconds between lookups, and how long one may take. */
  readonly interval: number;
  readonly patience: number;
  readonly dial: (address: Resolved, signal: AbortSignal) => Promise<Backend>;
  readonly hold: (change: number) => void;
}

/** A client's servers: it finds them, keeps them connected, and picks one. */
export class Backends {
  /** Why no call is taken any more. */
  closed: RinglaneError | undefined = undefined;
  closedCleanly = false;
  /** How many connections it has made. */
  connects = 0;
  /** Each that has not ended, though it may take no more calls. */
  private readonly connections = new Set<Connection>();
  /** The same, as those who may map the client's loans. */
  readonly readers = new PoolReaders();
  readonly subchannels = new Map<string, Subchannel>();
  /** Those that take calls now, and once that is needed, the same in the order of their addresses. */
  private readonly open = new Set<Subchannel>();
  private listed: readonly Subchannel[] | undefined = undefined;
  /** Those whose latest attempt has failed, and of these, the ones that waiting does not mend. */
  private readonly failed = new Set<Subchannel>();
  private readonly hopeless = new Set<Subchannel>();
  private readonly resolver: Resolver;
  private readonly waiters = new Waiters<void>();
  private readonly stopping = new AbortController();
  /** Set once the addresses have been looked up, with why some are missing. */
  private lookup: { problem: RinglaneError | undefined } | undefined = undefined;
  private turn = 0;

  constructor(
    addresses: Addresses,
    readonly settings: BackendsSettings,
  ) {
    this.resolver = new Resolver(addresses, this);
    void this.resolver.run(this.stopping.signal);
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
  pick(except?: ReadonlySet<Backend>): Backend | undefined {
    const best = this.choose(except);
    if (!best || best.vouch()) return best?.backend;
    // A pause is the whole process's.
    for (const subchannel of this.usable) subchannel.vouch();
    return this.choose(except)?.backend;
  }

  /** Call when no server is ready. Resolves when that may have changed, and throws if waiting is of no use. */
  change(patient: boolean | undefined, limits: Limits): Promise<void> {
    limits.signals?.forEach(throwIfAborted);
    const verdict = this.verdict(patient ?? this.settings.waitForReady);
    if (verdict) throw verdict;
    return this.waiters.wait({ ...limits, hold: this.settings.hold });
  }

  /** For the error of a wait that ran out of time. */
  timedOut(what: string, timeout: number): RinglaneError {
    const { problem: cause } = this;
    const why = cause ? `: ${messageOf(cause)}` : '';
    return new RinglaneError('ERR_TIMEOUT', `${what} found no server ready within ${timeout} ms${why}`, { cause });
  }

  close(reason: RinglaneError): Promise<PromiseSettledResult<void>[]> {
    this.closedCleanly ||= !this.closed;
    this.refuse(reason);
    return Promise.allSettled(Array.from(this.connections, (connection) => connection.close()));
  }

  destroy(reason: RinglaneError): void {
    this.closed ??= reason;
    for (const connection of this.connections) connection.destroy(reason);
    this.refuse(reason);
  }

  /** `problem` says why some addresses may be missing. */
  onResolved(addresses: ReadonlyMap<string, Resolved>, problem: RinglaneError | undefined): void {
    const { subchannels } = this;
    this.lookup = { problem };
    for (const [key, address] of addresses)
      if (!subchannels.has(key)) subchannels.set(key, new Subchannel(address, this));
    for (const [key, subchannel] of subchannels) {
      if (addresses.has(key)) continue;
      subchannels.delete(key);
      subchannel.retire();
      this.failed.delete(subchannel);
      this.hopeless.delete(subchannel);
    }
    this.wakeWaiters();
  }

  async dial(address: Resolved, signal: AbortSignal): Promise<Backend> {
    const backend = await this.settings.dial(address, signal);
    const { connection } = backend;
    this.connects++;
    if (connection.ended) return backend;
    this.connections.add(connection);
    connection.observers.push({ onEnded: () => this.connections.delete(connection) });
    connection.observers.push({ onEnded: this.readers.add(connection.transport.exchange) });
    return backend;
  }

  /** Its `backend` or `failure` has changed. This runs no user code. */
  onChange(subchannel: Subchannel): void {
    const { backend, failure } = subchannel;
    if (backend) this.open.add(subchannel);
    else if (this.open.delete(subchannel)) defer(() => this.resolver.hurry());
    this.listed = undefined;
    this.failed[failure ? 'add' : 'delete'](subchannel);
    this.hopeless[failure && failure.code !== 'ERR_CONNECT' ? 'add' : 'delete'](subchannel);
    this.wakeWaiters();
  }

  private get usable(): readonly Subchannel[] {
    this.listed ??= [...this.subchannels.values()].filter(({ backend }) => backend);
    return this.listed;
  }

  /** Equals take turns. */
  private choose(except: ReadonlySet<Backend> | undefined): Subchannel | undefined {
    const { usable } = this;
    const start = this.turn;
    let best: Subchannel | undefined;
    let least = Infinity;
    for (let i = 0; i < usable.length; i++) {
      const at = (start + i) % usable.length;
      const backend = usable[at].backend as Backend;
      if (except?.has(backend) || least <= backend.calls.size) continue;
      best = usable[at];
      least = backend.calls.size;
      this.turn = at + 1;
      if (least === 0 || this.settings.balance === 'round-robin') break;
    }
    return best;
  }

  private wakeWaiters(): void {
    if (!this.starved || this.verdict(this.settings.waitForReady)) this.waiters.resolveAll();
  }

  private refuse(reason: RinglaneError): void {
    this.closed ??= reason;
    this.stopping.abort();
    this.onResolved(new Map(), undefined);
  }

  /** As in gRPC, even a call that does not wait for readiness waits for first attempts that are under way. */
  private verdict(patient: boolean): RinglaneError | undefined {
    if (this.closed) return this.closed;
    if (!this.lookup || this.failed.size < this.subchannels.size) return undefined;
    const problem = this.problem ?? new RinglaneError('ERR_CONNECT', "the client's list of addresses is empty");
    return patient && problem.code === 'ERR_CONNECT' ? undefined : problem;
  }
}
