import {
  checkBoolean,
  checkChoice,
  checkInteger,
  checkNoOptions,
  checkOptions,
  checkTimeout,
  LONGEST_TIMEOUT,
  limitsIn,
  withoutOptions,
} from './base/arguments.js';
import { RinglaneError } from './base/errors.js';
import type { Parts } from './base/gather.js';
import type { CallInput } from './calls/call.js';
import { CallMaker, type ClientCallOptions, type ClientSyncCallOptions } from './calls/call-maker.js';
import type { Interceptors } from './calls/interceptors.js';
import type { Connection } from './channel/connection.js';
import type { Items } from './channel/item-reader.js';
import { Backends, type BackendsSettings, type Balance } from './client/backends.js';
import { Failover } from './client/failover.js';
import { type Addresses, Resolver, type ResolverSettings } from './client/resolver.js';
import { Resubscription } from './client/resubscription.js';
import { now } from './loop/timers.js';
import type { Borrowing, Loan, MaybeBorrowing } from './memory/loan.js';
import { type LoanOptions, type PoolHost, SegmentPool } from './memory/pool.js';
import type { Peer } from './peer.js';
import { proxyOf, type ServiceProxy } from './services/proxy.js';
import type { Service } from './services/service.js';
import { abandonable, type BorrowedItem, readingOf, type Subscription } from './topics/outgoing-subscriptions.js';
import { checkTerms, type SubscribeOptions } from './topics/terms.js';

/** Options of {@link Runtime.client}. */
export interface ClientOptions {
  /**
   * `'least-busy'` by default: the server with the fewest of this client's calls. A call that was given up counts until
   * its handler ends, or for 8 s at most.
   *
   * A server whose JavaScript is stuck says so through its progress thread after 250 ms, and again when it runs. That
   * time counts as load: as many calls as would fit in it.
   */
  balance?: Balance;
  /**
   * Whether calls wait within their deadlines while no server can be reached, as they do by default, or fail with
   * `ERR_CONNECT` once every address has been tried. Each address is dialled again after a jittered pause, which grows
   * from 10 ms to 1 s.
   */
  waitForReady?: boolean;
  /**
   * Milliseconds between lookups of the addresses while all is well. Default 5000. They are also looked up when a
   * server goes, and while there is none, at most ten times a second. A lookup that fails, or takes over
   * `connectTimeout`, leaves the last answer in force.
   */
  lookupInterval?: number;
  /** Milliseconds for each of its calls that has no `timeout` of its own. None by default. */
  timeout?: number;
}

/** A client is `'ready'` while it has a server that takes calls. */
export type ClientState = 'connecting' | 'ready' | 'closed';

/** One client's counters. */
export interface ClientStats {
  state: ClientState;
  /** The IP addresses or the workers that it has now, each with why it cannot be reached or is avoided, if that is known. */
  servers: { address: string; ready: boolean; problem: string | undefined }[];
  /** Connections that it has made, or workers that it has started. */
  connects: number;
  /** Calls that wait for a server or a worker now, and for how long the oldest has. */
  callsWaiting: number;
  oldestWaitMs: number;
  /** How many calls have had to wait, and for how long in all. */
  callsQueued: number;
  totalWaitMs: number;
  /** How often a call went to another server because it had not run, and because it was `idempotent`. */
  callsMoved: number;
  callsRepeated: number;
}

/** @internal What a client has from its runtime. */
export interface ClientHost {
  readonly interceptors: Interceptors;
  readonly pools: PoolHost;
  onClosed(client: Client): void;
}

/** @internal The servers at some addresses, for {@link Runtime.client}. */
export function backendsAt(
  addresses: Addresses,
  options: ClientOptions | undefined,
  host: Pick<BackendsSettings, 'scheduler'> & Omit<ResolverSettings, 'interval' | 'balance'>,
): Backends {
  const {
    balance = 'least-busy',
    waitForReady = true,
    lookupInterval = 5000,
    timeout,
  } = checkOptions(options, ['balance', 'waitForReady', 'lookupInterval', 'timeout']);
  const settings = {
    ...host,
    balance: checkChoice('balance', balance, ['least-busy', 'round-robin']),
    waitForReady: checkBoolean('waitForReady', waitForReady),
    timeout: checkTimeout(timeout),
    interval: checkInteger('lookupInterval', lookupInterval, 1, LONGEST_TIMEOUT),
  };
  return new Backends(settings, (backends) => new Resolver(addresses, backends, settings));
}

/**
 * Calls and subscriptions to a set of interchangeable servers or workers, which may come and go.
 *
 * A server is ejected if it fails or times out much more often than the others: after five such calls in a row, or more
 * where the others fail some too. A bad argument, a missing handler and an abort are no failures. It is also ejected if
 * for 200 ms it answers nothing, or takes over four times as long as the others for the same method, plus 0.5 ms. A
 * stream is timed to its first item, and an upload not at all.
 *
 * An ejected server gets one call after 0.5 s, and after each failure it waits twice as long, up to 6 s. Three good
 * calls in a row bring it back. It also returns if the rest begin to fail too. Workers are not ejected.
 *
 * After this process was stopped or frozen, its servers may have given it up. So the next call waits until its server
 * has answered a probe, or there is a new connection. `runtime.close()` closes clients last, so handlers that are
 * finishing can still use them.
 */
export class Client implements AsyncDisposable {
  readonly #backends: Backends;
  readonly #failover: Failover;
  readonly #callMaker: CallMaker;
  readonly #pool: SegmentPool;
  readonly #onClosed: () => void;
  #closing: Promise<void> | undefined;

  /** @internal */
  constructor(backends: Backends, host: ClientHost) {
    this.#backends = backends;
    this.#pool = new SegmentPool('client', host.pools, this.#backends.readers);
    this.#failover = new Failover(this.#backends);
    this.#callMaker = new CallMaker(this.#failover, host.interceptors, undefined, backends.settings.timeout);
    this.#onClosed = (): void => host.onClosed(this);
  }

  get state(): ClientState {
    return this.#failover.refusal ? 'closed' : this.#backends.starved ? 'connecting' : 'ready';
  }

  /** The connections that take calls now. */
  get peers(): Peer[] {
    return this.#backends.ready.map(({ peer }) => peer as Peer);
  }

  /** Resolves once a server is ready, whatever `waitForReady` is. For workers: once each has loaded or failed to. */
  async ready(options?: { signal?: AbortSignal; timeout?: number }): Promise<void> {
    const backends = this.#backends;
    const { signal, timeout } = limitsIn(options);
    const expiry = now() + timeout;
    const late = (): RinglaneError => backends.timedOut('the client', timeout);
    while (backends.starved || backends.source.starting)
      await backends.change(true, { signals: [signal], timeout: expiry - now(), late });
  }

  /**
   * Looks its addresses up now. Resolves once it has the answer, or has kept the last one because the lookup failed. It
   * does not wait for connections.
   */
  refresh(...none: []): Promise<void> {
    return withoutOptions('refresh', none, async () => this.#backends.source.refresh?.());
  }

  /** @internal */
  get pool(): SegmentPool {
    return this.#pool;
  }

  /** @internal */
  get connections(): Iterable<Connection> {
    return this.#backends.connections;
  }

  /** Memory to fill and then pass to {@link call}, which any of the servers may map, whatever its user. */
  loan(size: number, options?: LoanOptions): Promise<Loan> {
    return this.#pool.loan(size, options);
  }

  /**
   * Like {@link Peer.call}. A call that never ran moves to another server. An error says whether it `mayHaveRun`. An
   * input of up to 64 KiB is copied at once, so its Buffer may be reused. A larger one is read until the call settles.
   */
  call(method: string, data: CallInput | undefined, options: Borrowing<ClientCallOptions>): Promise<Loan>;
  call(method: string, data?: CallInput, options?: ClientCallOptions): Promise<Buffer>;
  call(method: string, data?: CallInput, options?: MaybeBorrowing<ClientCallOptions>): Promise<Buffer | Loan> {
    return this.#callMaker.call(method, data, options);
  }

  /** Like {@link Peer.callSync}. It waits for workers that are starting, but cannot connect to a server. */
  callSync(method: string, data: Parts | Loan | undefined, options: Borrowing<ClientSyncCallOptions>): Loan;
  callSync(method: string, data?: Parts | Loan, options?: ClientSyncCallOptions): Buffer;
  callSync(method: string, data?: Parts | Loan, options?: MaybeBorrowing<ClientSyncCallOptions>): Buffer | Loan {
    return this.#callMaker.callSync(method, data, options);
  }

  /** Like {@link Peer.callStream}. Once an item has passed either way, the call stays with its server. */
  callStream(method: string, data: CallInput | undefined, options: Borrowing<ClientCallOptions>): Items<Loan>;
  callStream(method: string, data?: CallInput, options?: ClientCallOptions): Items<Buffer>;
  callStream(method: string, data?: CallInput, options?: MaybeBorrowing<ClientCallOptions>): Items<Buffer | Loan> {
    return this.#callMaker.open(method, data, options).items;
  }

  /** The methods of a service that the servers serve. */
  use<S, C = S>(service: Service<S, C>, ...none: []): ServiceProxy<C, ClientCallOptions> {
    checkNoOptions('use', none);
    return proxyOf(this.#callMaker, service);
  }

  /**
   * Subscribes at one server, and at another when that has gone. The next item then has `gap`, under every `overflow`.
   * If the topic is closed before any item could tell of a gap, the loop throws `ERR_OVERFLOW`.
   */
  subscribe(topic: string, options: Borrowing<SubscribeOptions>): Subscription<BorrowedItem>;
  subscribe(topic: string, options?: SubscribeOptions): Subscription;
  subscribe(topic: string, options?: MaybeBorrowing<SubscribeOptions>): Subscription {
    return abandonable(new Resubscription(this.#backends, checkTerms(topic, options), readingOf(options)));
  }

  /** This client's entry in {@link Runtime.stats}. */
  stats(): ClientStats {
    const { keepers, connects, source } = this.#backends;
    const { waiting, oldestWaitMs, queued, waitedMs, moved, repeated } = this.#failover;
    const servers = Array.from(keepers, ([address, { backend, failure }]) => ({
      address,
      ready: backend !== undefined,
      problem: failure?.message ?? backend?.calls.problem,
    }));
    return {
      ...{ state: this.state, servers, connects },
      ...{ callsWaiting: waiting + (source.sentAhead ?? 0), oldestWaitMs },
      ...{ callsQueued: queued, totalWaitMs: Math.abs(waitedMs), callsMoved: moved, callsRepeated: repeated },
    };
  }

  /**
   * Refuses new calls and those that wait for a server, and closes each peer. It rejects if any of those did. Workers first
   * answer the calls that wait for them, and have ended when it resolves.
   */
  close(...none: []): Promise<void> {
    return withoutOptions('close', none, () => (this.#closing ??= this.#close()));
  }

  /** Drops every connection now. What is pending rejects with `ERR_CLOSED`. */
  destroy(...none: []): void {
    checkNoOptions('destroy', none);
    this.stop(new RinglaneError('ERR_CLOSED', 'the client was destroyed'));
  }

  /** The same as {@link close}. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  stop(reason: RinglaneError): void {
    this.#refuse(reason);
    this.#backends.destroy(reason);
    this.#onClosed();
  }

  #refuse(reason: RinglaneError): void {
    this.#failover.refusal ??= reason;
    this.#pool.close(reason);
  }

  async #drain(patience: number): Promise<void> {
    try {
      await this.#failover.drain(patience);
    } catch (error) {
      this.stop(error as RinglaneError);
      throw error;
    }
  }

  async #close(): Promise<void> {
    const reason = new RinglaneError('ERR_CLOSED', 'the client is closed');
    const { pool } = this.#backends.settings;
    this.#refuse(reason);
    if (pool) await this.#drain(pool.closeTimeout);
    const outcomes = await this.#backends.close(reason);
    this.#onClosed();
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  }
}
