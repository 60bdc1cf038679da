import { addon } from './addon/addon.js';
import {
  checkBoolean,
  checkInteger,
  checkNoOptions,
  checkOptions,
  checkSignal,
  limitsIn,
  withoutOptions,
} from './base/arguments.js';
import { channels } from './base/diagnostics.js';
import { RinglaneError } from './base/errors.js';
import { type RuntimeOptions, resolveOptions, type Settings } from './base/options.js';
import { invalidTls, readTlsOptions, type TlsOptions } from './base/tls-options.js';
import { type HandleOptions, Handlers, type StreamHandleOptions } from './calls/handlers.js';
import type { ModuleHandler } from './calls/pool-settings.js';
import { ignore } from './channel/sender.js';
import { addTraffic, type DirectConnection } from './channel/stats.js';
import { checkSize } from './channel/terms.js';
import type { Backends, PeerParts } from './client/backends.js';
import type { Addresses, Resolved } from './client/resolver.js';
import { backendsAt, Client, type ClientOptions } from './client.js';
import type { JoinOptions } from './group/bootstrap/plan.js';
import type { Group } from './group/group.js';
import { Groups } from './group/groups.js';
import type { BorrowingStreamHandler, CallHandler, Implementation, Interceptor, StreamHandler } from './handling.js';
import { Listener } from './listener.js';
import { arrangeLastCollection } from './loop/last-collection.js';
import type { Borrowing, Loan, MaybeBorrowing } from './memory/loan.js';
import { allocatePages } from './memory/pages.js';
import { type LoanOptions, type PoolHost, SegmentPool } from './memory/pool.js';
import { PoolReaders } from './memory/readers.js';
import { parseAddress, parseDialAddress } from './net/address.js';
import { dial } from './net/dial.js';
import { unwatchExit, watchExit } from './net/exit.js';
import { Network } from './net/network.js';
import { Credentials } from './net/tls/credentials.js';
import { Peer } from './peer.js';
import { type ExposeOptions, Region } from './regions/region.js';
import { type ServeOptions, serve } from './services/serve.js';
import type { Service } from './services/service.js';
import { type Stats, threadStats } from './stats.js';
import type { Topic, TopicOptions } from './topics/topic.js';
import { Topics } from './topics/topics.js';
import type { Briefing } from './workers/dossier.js';
import { identity } from './workers/identity.js';
import { attachLink, type LinkEnd } from './workers/link.js';
import { type SpawnOptions, spawnSettingsOf } from './workers/options.js';
import { startPool } from './workers/pool.js';

/** Options of {@link Runtime.connect}. */
export interface ConnectOptions {
  signal?: AbortSignal;
  /**
   * Resolves the name again and backs off, until it connects or `signal` aborts. The `TimeoutError` or `AbortError`
   * then has the last failure as its `cause`. A wrong secret, certificate or version is not retried.
   */
  retry?: boolean;
}

function poolHostOf(network: Network): PoolHost {
  const { maxLoanBytes, maxMessageSize } = network.settings;
  const limits = { maxMessageSize, ownLimit: maxMessageSize };
  return {
    maxLoanBytes,
    checkSize: (size) => checkSize(size, limits),
    hold: (change) => network.drivers[0].hold(change),
    catchUp(): void {
      for (const driver of network.drivers) driver.catchUp();
    },
  };
}

/** Progress threads, and the listeners, peers and groups that live on them. */
export class Runtime implements AsyncDisposable {
  readonly #network: Network;
  readonly #handlers: Handlers;
  readonly #topics: Topics;
  readonly #poolHost: PoolHost;
  readonly #pool: SegmentPool;
  /** How many peers get this runtime's loans as copies. */
  #outsiders = 0;
  readonly #clients = new Set<Client>();
  /** Made when it is first needed, so that a worker need not load it. */
  #groups: Groups | undefined;
  readonly #peers = new Map<DirectConnection, Peer>();
  #regions = 0;
  /** Whether there is a handler or a region. With an open peer, that keeps the process alive. */
  #serving = false;
  #closing: Promise<void> | undefined;

  private constructor(settings: Settings, id?: string) {
    addon();
    arrangeLastCollection();
    this.#network = new Network(settings, (error) => this.#stop(error), id);
    this.#handlers = new Handlers(settings.closeTimeout, () => this.#reviewServing());
    this.#poolHost = poolHostOf(this.#network);
    this.#pool = new SegmentPool('runtime', this.#poolHost, new PoolReaders());
    this.#topics = new Topics(this.#poolHost);
    watchExit(this.#network, () => this.#groups?.leaveAtExit() === true);
  }

  /** @internal */
  static async start(options: RuntimeOptions): Promise<Runtime> {
    const runtime = new Runtime(resolveOptions(options));
    try {
      await runtime.#network.start();
    } catch (error) {
      runtime.#stop(error as RinglaneError);
      throw error;
    }
    return runtime;
  }

  /** @internal A worker's runtime. It has no progress thread until it needs one for other peers than its parent. */
  static inWorker({ settings, id, parent, index, source }: Briefing, own: LinkEnd): { runtime: Runtime; parent: Peer } {
    const runtime = new Runtime(settings, id);
    const network = runtime.#network;
    const other = { ...parent, isParent: true, localAddress: `worker ${index}`, remoteAddress: 'parent' };
    Object.assign(identity ?? {}, { runtime, url: source.url });
    return { runtime, parent: runtime.#adopt(attachLink(network, network.drivers[0], own, other)) };
  }

  /**
   * Listens on `host:port`, `[IPv6]:port`, `unix:path` or `unix:@name`. Port 0 takes a free one. Beyond loopback, it
   * needs a `secret` or `tls.ca`. It binds each address of a name that is this host's, so `localhost` answers on both
   * families.
   *
   * A socket's file has mode 0666, since the handshake decides who gets in. One that a crash left behind is replaced.
   * Closing the listener removes it, unless a successor has put its own there. An abstract name belongs to the network
   * namespace.
   *
   * The workers of a `node:cluster` share a fixed port, but not an abstract name, and with port 0 each gets its own.
   * When a worker is disconnected, its listeners close and their loops end.
   */
  async listen(address: string = '127.0.0.1:0', ...none: []): Promise<Listener> {
    checkNoOptions('listen', none);
    const parsed = parseAddress(address);
    this.#network.signal.throwIfAborted();
    return new Listener(this.#network, this.#handlers, (connection) => this.#adopt(connection)).start(parsed);
  }

  /**
   * Resolves once the transport is settled. A peer never reconnects by itself.
   *
   * It tries a name's addresses 250 ms apart, gives none up before `connectTimeout`, and takes the first on which
   * ringlane answers. If descriptors have run out at either end, the error says so.
   */
  async connect(address: string, options?: ConnectOptions): Promise<Peer> {
    const parsed = parseDialAddress(address);
    const { signal, retry = false } = checkOptions(options, ['signal', 'retry']);
    checkBoolean('retry', retry);
    checkSignal(signal);
    const { secret } = this.#network.settings;
    return dial(this.#network, parsed, { secret, signal, retry }, (connection) => this.#adopt(connection));
  }

  /** Spreads calls over the servers at these addresses, and keeps connecting to them. */
  client(addresses: Addresses, options?: ClientOptions): Client {
    const network = this.#network;
    const { secret, connectTimeout } = network.settings;
    network.signal.throwIfAborted();
    const dialServer = (address: Resolved, signal: AbortSignal): Promise<PeerParts> => {
      const options = { secret, signal, names: [address.name], background: true };
      return dial(network, address, options, (connection) => this.#adopt(connection).backend);
    };
    const host = { scheduler: network.drivers[0], patience: connectTimeout, dial: dialServer };
    return this.#addClient(backendsAt(addresses, options, host));
  }

  /** Starts workers, each of which passes a runtime of its own to the module's default export, and spreads calls over them. */
  spawn(module: string | URL, options?: SpawnOptions): Client {
    const network = this.#network;
    const settings = spawnSettingsOf(module, options);
    network.signal.throwIfAborted();
    if (identity?.url === settings.source.url && identity.runtime !== this) {
      const problem = 'it spawns itself as it loads, which would never end; spawn only if (!isWorker)';
      throw new RinglaneError('ERR_INVALID_ARGUMENT', problem);
    }
    // They share one, because a thread that blocks can wait for only one.
    const driver = network.drivers[this.#clients.size % network.drivers.length];
    const adopt = (connection: DirectConnection): PeerParts => this.#adopt(connection).backend;
    return this.#addClient(startPool({ network, driver, adopt }, settings));
  }

  /** Replaces these fields of the `tls` option, for new connections. If it throws, nothing has changed. */
  setSecureContext(options: TlsOptions): void {
    const network = this.#network;
    network.signal.throwIfAborted();
    if (!network.credentials) throw invalidTls('setSecureContext needs a runtime that was created with it');
    network.credentials = new Credentials({ ...network.credentials.settings, ...readTlsOptions(options) });
  }

  /**
   * Answers every peer's calls of `method`: with a function on this thread, or with a module in a thread pool. Returns
   * the function that removes the handler.
   */
  handle(method: string, handler: BorrowingStreamHandler, options: Borrowing<StreamHandleOptions>): () => void;
  handle(method: string, handler: StreamHandler, options: StreamHandleOptions): () => void;
  handle(method: string, handler: CallHandler | ModuleHandler, options?: HandleOptions): () => void;
  handle(method: string, handler: unknown, options?: HandleOptions | MaybeBorrowing<StreamHandleOptions>): () => void {
    this.#network.signal.throwIfAborted();
    return this.#handlers.add(method, handler, options);
  }

  /** Answers the calls of a typed service. Returns the function that removes its handlers. */
  serve<S, C = S>(service: Service<S, C>, implementation: Implementation<S>, options?: ServeOptions): () => void {
    this.#network.signal.throwIfAborted();
    return serve(this.#handlers, service, implementation, options);
  }

  /** Starts the threads of every module handler, and resolves once they have loaded their modules. */
  async ready(options?: { signal?: AbortSignal; timeout?: number }): Promise<void> {
    const { signal, timeout } = limitsIn(options);
    this.#network.signal.throwIfAborted();
    await this.#handlers.ready(signal, timeout);
    this.#network.signal.throwIfAborted();
  }

  /** Puts functions around every call that this runtime makes or answers. Returns the function that removes them. */
  intercept(interceptor: Interceptor, ...none: []): () => void {
    checkNoOptions('intercept', none);
    return this.#handlers.interceptors.add(interceptor);
  }

  /** The topic with this name, to which every peer can subscribe. It is the same one each time, until it is closed. */
  topic(name: string, options?: TopicOptions): Topic {
    this.#network.signal.throwIfAborted();
    return this.#topics.open(name, options);
  }

  /** Memory to fill and then send, pass to a call or publish. It reaches this user's processes on this host without a copy. */
  loan(size: number, options?: LoanOptions): Promise<Loan> {
    return this.#pool.loan(size, options);
  }

  /** Joins a job of several processes. Under a launcher it needs no options. */
  async join(options?: JoinOptions): Promise<Group> {
    this.#groups ??= new Groups(this.#network);
    return this.#groups.join(options ?? {});
  }

  /**
   * Zeroed memory in a SharedArrayBuffer, which takes whole pages and can be exposed. Above 64 KiB, a send from it
   * without `signal` or `timeout`, and a receive posted `into` it, each skip a copy or an allocation.
   */
  alloc(bytes: number, ...none: []): Buffer {
    checkNoOptions('alloc', none);
    return allocatePages(checkInteger('bytes', bytes, 0, 2 ** 32), true);
  }

  /** Opens memory from {@link alloc}, or a part of it, to the peers that are given the region's key. */
  expose(memory: ArrayBufferView, options?: ExposeOptions): Region {
    this.#network.signal.throwIfAborted();
    // Its owner's JavaScript may be busy. Should the thread not start, the region is served whenever that is not.
    this.#network.start().catch(ignore);
    const region = new Region(this.#network, memory, options, () => this.#countRegions(-1));
    this.#countRegions(1);
    return region;
  }

  /** Counters for each thread, peer, client, group, topic and pool. */
  stats(): Stats {
    const threads = this.#network.drivers.map((driver) => threadStats(this.#network, driver));
    return {
      ...addTraffic(threads),
      heldBytes: this.#network.budget.total,
      maxMemory: this.#network.budget.limit,
      threads,
      peers: Array.from(this.#peers.values(), (peer) => peer.stats()),
      clients: Array.from(this.#clients, (client) => client.stats()),
      topics: this.#topics.stats(),
      loans: this.#loanPools.flatMap((pool) => pool.stats()),
      groups: this.#groups?.stats() ?? [],
      regions: this.#network.stopped ? 0 : this.#regions,
      pools: Object.fromEntries(Array.from(this.#handlers.pools, ([method, pool]) => [method, pool.stats()])),
    };
  }

  /** Closes every listener, group, peer and client, and then ends the threads. It rejects if any of those did. */
  close(...none: []): Promise<void> {
    return withoutOptions('close', none, () => (this.#closing ??= this.#close()));
  }

  /** Drops everything now. What is pending rejects with `ERR_CLOSED`. */
  destroy(...none: []): void {
    checkNoOptions('destroy', none);
    this.#stop(new RinglaneError('ERR_CLOSED', 'the runtime was destroyed'));
  }

  /** The same as {@link close}. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  get #loanPools(): SegmentPool[] {
    return [
      this.#pool,
      ...Array.from(this.#peers.keys(), ({ multiplexer }) => multiplexer.loans.pool),
      ...Array.from(this.#clients, ({ pool }) => pool),
      ...this.#topics.pools,
    ];
  }

  async #close(): Promise<void> {
    const reason = new RinglaneError('ERR_CLOSED', 'the runtime is closed');
    this.#network.refuseConnections(reason);
    // Clients close last, because the handlers that are finishing may still call other servers.
    const ofClients = new Set([...this.#clients].flatMap((client) => [...client.connections]));
    const outcomes = await Promise.allSettled([
      ...(this.#groups?.close(reason) ?? []),
      ...[...this.#peers].flatMap(([connection, peer]) => (ofClients.has(connection) ? [] : peer.close())),
    ]);
    outcomes.push(...(await Promise.allSettled(Array.from(this.#clients, (client) => client.close()))));
    this.#stop(reason);
    for (const outcome of outcomes) if (outcome.status === 'rejected') throw outcome.reason;
  }

  #stop(reason: RinglaneError): void {
    this.#pool.close(reason);
    this.#groups?.destroy(reason);
    this.#network.stop(reason);
    for (const client of this.#clients) client.stop(reason);
    this.#topics.close();
    unwatchExit(this.#network);
    this.#handlers.destroy();
  }

  #addClient(backends: Backends): Client {
    const client = new Client(backends, {
      interceptors: this.#handlers.interceptors,
      pools: this.#poolHost,
      onClosed: (closed) => this.#clients.delete(closed),
    });
    this.#clients.add(client);
    return client;
  }

  #countRegions(change: number): void {
    this.#regions += change;
    this.#reviewServing();
  }

  #countOutsiders({ transport }: DirectConnection, change: number): void {
    if (!transport.exchange?.ownUser) this.#outsiders += change;
    this.#pool.clears = this.#outsiders > 0;
  }

  #reviewServing(): void {
    const serving = this.#handlers.size > 0 || this.#regions > 0;
    if (serving === this.#serving) return;
    this.#serving = serving;
    for (const connection of this.#peers.keys()) this.#holdFor(connection, serving ? 1 : -1);
  }

  /** Its own workers do not count as callers, or a pool would keep it alive for ever. */
  #holdFor({ scheduler, terms }: DirectConnection, change: number): void {
    if (!terms.toWorker) scheduler.hold(change);
  }

  #adopt(connection: DirectConnection): Peer {
    const peer = new Peer(connection, this.#handlers, this.#topics);
    this.#peers.set(connection, peer);
    this.#countOutsiders(connection, 1);
    if (this.#serving) this.#holdFor(connection, 1);
    const onEnded = (): void => {
      this.#peers.delete(connection);
      this.#countOutsiders(connection, -1);
      if (this.#serving) this.#holdFor(connection, -1);
    };
    connection.observers.push({ onEnded });
    if (channels.peerOpen.hasSubscribers) channels.peerOpen.publish({ peer });
    return peer;
  }
}

/**
 * Starts a runtime. Several can live in one process, and in worker threads. A Worker that ends leaves no descriptor or
 * mapping behind. The addon uses Node's V8, libuv and OpenSSL, so under Bun, Deno, Electron or NW.js this rejects with
 * an error that says so, as it does if ringlane was bundled.
 *
 * Deadlines, heartbeats and retries take their clock and timers from the addon. They keep real time whatever replaces
 * `setTimeout`, `Date` or `performance`, before or after ringlane loads. Only `context.deadline` follows `Date.now()`,
 * and nothing depends on it. Under a fake `process.nextTick`, peers that are connected go on.
 *
 * Throughout the interface:
 *
 * - Options may be frozen, inherited or from another realm. Only their own keys are checked for typos.
 * - Any number of operations may share a signal, at the cost of one listener. `stopImmediatePropagation` does not hide
 *   its abort. A polyfill's signal that has no `reason` gives an `AbortError`.
 * - Promises, errors, generators, streams and URLs are told by their shape, as in Node.
 *
 * Node itself can hang at exit when Buffers have put a small heap over its limit. So a thread that has made a runtime
 * collects garbage as it ends, if it has 4 MiB of Buffers and under 64 MiB of heap.
 */
export function createRuntime(options: RuntimeOptions = {}): Promise<Runtime> {
  return Runtime.start(options);
}
