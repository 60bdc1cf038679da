import { randomBytes } from 'node:crypto';
import { trace } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { Settings } from '../base/options.js';
import { namespaceId } from '../base/place.js';
import { Budget, shareAmong } from '../channel/budget.js';
import { addTraffic, type DirectConnection, linkStats, type Traffic } from '../channel/stats.js';
import { Counters } from '../counters/counters.js';
import { Driver } from '../engine/driver.js';
import type { Ends } from './handshake-socket.js';
import type { Offer } from './offer.js';
import { Credentials } from './tls/credentials.js';
import { Fabric } from './ucx/fabric.js';
import { loadUcx, type Medium, transportsFor, type Ucx } from './ucx/library.js';
import { posixBarrier, posixIdentity } from './ucx/posix.js';
import { SharedWorker } from './ucx/shared-worker.js';
import { isLocal } from './users.js';

/** A place for one connection, counted against `maxPeers` and `maxShmPeers` from the handshake to its end. */
export interface Reservation {
  readonly driver: Driver;
  readonly sharedWorker: SharedWorker;
  readonly offer: Omit<Offer, 'clock' | 'ends'>;
  /** Set for a link on the shared worker. */
  onRelease?: () => void;
  releaseShm(): void;
  release(): void;
  fill(connection: DirectConnection): void;
}

/** A malformed UCX address aborts the process, so UCX is offered only to those who are one of these. */
export interface Trust {
  readonly ownUser: boolean;
  readonly hasSecret: boolean;
}

/** The ids of this thread's runtimes. */
export const runtimesHere = new Set<string>();

export function newRuntimeId(): string {
  return randomBytes(12).toString('hex');
}

/** What all the connections of one runtime share: its engines, UCX, and its limits. */
export class Network {
  readonly drivers: Driver[] = [];
  readonly connections = new Set<DirectConnection>();
  /** For each engine, the totals of its connections that have ended. */
  readonly pastTraffic: Traffic[];
  ucx: Ucx | undefined;
  /** Why there is no `ucx`. */
  ucxProblem = "transport is 'tcp'";
  readonly fabric = new Fabric();
  readonly budget: Budget;
  readonly counters: Counters;
  /** Those for new connections, if they have TLS. */
  credentials: Credentials | undefined;
  stopped = false;
  private readonly sharedWorkers: SharedWorker[];
  private readonly closing = new AbortController();
  private starting: Promise<void> | undefined;
  private reserved = 0;
  private shmReserved = 0;

  /** Call `start` before it makes any connection but that of a worker to its parent. */
  constructor(
    readonly settings: Settings,
    onFailure: (error: RinglaneError) => void,
    readonly id: string = newRuntimeId(),
  ) {
    this.credentials = settings.tls ? new Credentials(settings.tls) : undefined;
    this.pastTraffic = Array.from({ length: settings.threads }, () => addTraffic([]));
    this.sharedWorkers = this.pastTraffic.map((_, index) => new SharedWorker(`${id}_${index}`));
    this.budget = new Budget(settings.maxMemory);
    this.counters = new Counters(settings, id, this.budget);
    try {
      while (this.drivers.length < settings.threads)
        this.drivers.push(new Driver(this.drivers.length, settings, onFailure, this.counters));
      this.counters.watch(this.drivers);
    } catch (cause) {
      const error = new RinglaneError('ERR_RUNTIME_FAILED', `an engine did not start: ${messageOf(cause)}`, { cause });
      this.stop(error);
      throw error;
    }
    runtimesHere.add(id);
  }

  /** Aborts when the runtime stops taking connections. Its reason says why. */
  get signal(): AbortSignal {
    return this.closing.signal;
  }

  /** Whether the settings let this runtime share memory with other processes at all. */
  get sharesMemory(): boolean {
    return this.settings.transport !== 'tcp' && this.settings.maxShmPeers > 0;
  }

  /** Whether a listener with this secret lets in those who have proved themselves, whatever their host and their user. */
  mayListenOpenly(secret: string | undefined): boolean {
    return secret !== undefined || this.credentials?.demandsCertificate || this.settings.insecure;
  }

  /** Loads UCX and starts the progress threads, unless that has been done. */
  start(): Promise<void> {
    this.starting ??= this.startThreads();
    return this.starting;
  }

  /** Counts a connection's traffic. */
  track(connection: DirectConnection): void {
    const { index } = connection.scheduler;
    this.connections.add(connection);
    this.counters.add(connection);
    const onEnded = (): void => {
      this.connections.delete(connection);
      this.pastTraffic[index] = addTraffic([this.pastTraffic[index], linkStats(connection)]);
    };
    connection.observers.push({ onEnded });
  }

  refuseConnections(reason: RinglaneError): void {
    this.closing.abort(reason);
  }

  /** Ends the engines, and with them every connection that is left. */
  stop(reason: RinglaneError): void {
    this.stopped = true;
    runtimesHere.delete(this.id);
    this.refuseConnections(reason);
    for (const driver of this.drivers) driver.stop(reason);
    this.counters.close();
  }

  reserve(trust: Trust, ends: Ends): Reservation {
    const { name, maxPeers, transport, window, maxMessageSize, peerTimeout, insecure } = this.settings;
    if (this.reserved >= maxPeers)
      throw new RinglaneError('ERR_CONNECT', `the runtime has ${maxPeers} peers (maxPeers)`);
    const driver = this.drivers.reduce((best, other) => (other.reserved < best.reserved ? other : best));
    const obstacles = this.obstacles(trust, ends);
    let shm = !obstacles.descriptors || !obstacles.shm;
    this.reserved++;
    driver.reserved++;
    if (shm) this.shmReserved++;

    const releaseShm = (): void => {
      if (shm) this.shmReserved--;
      shm = false;
    };
    const release = (): void => {
      releaseShm();
      reservation.onRelease?.();
      this.reserved--;
      driver.reserved--;
    };
    const reservation: Reservation = {
      driver,
      sharedWorker: this.sharedWorkers[driver.index],
      offer: {
        ...{ name, transport, window, maxMessageSize, peerTimeout, insecure, obstacles, pid: process.pid },
        firstWindow: Math.min(window, shareAmong(this.reserved, this.settings.maxMemory)),
        engine: `${this.id}_${driver.index}`,
        network: namespaceId('net'),
        pids: namespaceId('pid'),
        posix: obstacles.shm ? '' : posixIdentity(),
        ucxVersion: this.ucx?.version ?? '',
      },
      releaseShm,
      release,
      fill: (connection: DirectConnection): void => {
        this.track(connection);
        connection.observers.push({ onEnded: release });
      },
    };
    return reservation;
  }

  private async startThreads(): Promise<void> {
    const { transport, ucx, cpus } = this.settings;
    try {
      if (transport !== 'tcp') this.ucx = loadUcx(ucx);
    } catch (error) {
      if (transport === 'ucx' || (error as RinglaneError).code !== 'ERR_UCX_UNAVAILABLE') throw error;
      this.ucxProblem = (error as RinglaneError).message;
    }
    trace('UCX: %j', this.ucx ?? this.ucxProblem);
    const starts = await Promise.allSettled(this.drivers.map((driver, i) => driver.start(cpus?.[i % cpus.length])));
    for (const start of starts) if (start.status === 'rejected') throw start.reason;
  }

  private obstacles({ ownUser, hasSecret }: Trust, ends: Ends): Offer['obstacles'] {
    const { transport, assist, maxShmPeers } = this.settings;
    const { remote } = ends;
    const full =
      this.shmReserved >= maxShmPeers ? `no more than ${maxShmPeers} peers may share memory (maxShmPeers)` : '';
    const trusted = ownUser || hasSecret;
    const chosen = transport === 'auto' ? '' : `transport is '${transport}'`;
    const apart = isLocal(ends) ? '' : 'the peer is on another host, or in another network namespace';
    return {
      descriptors: apart || (transport === 'tcp' && 'host' in remote ? chosen : full),
      rings: chosen || (assist ? '' : 'assist is false'),
      shm:
        this.obstacleTo('shm', true) ||
        (ownUser ? '' : 'the peer is another user, or on another host') ||
        full ||
        posixBarrier(),
      rdma: this.obstacleTo('rdma', trusted) || this.fabric.obstacleTo('host' in remote ? remote.host : '127.0.0.1'),
      tcp: this.obstacleTo('tcp', trusted),
    };
  }

  private obstacleTo(medium: Medium, trusted: boolean): string {
    const { ucx, settings } = this;
    if (!ucx) return this.ucxProblem;
    if (medium !== 'shm' && this.credentials) return 'UCX cannot encrypt, and the tls option is set';
    if (!trusted) return 'UCX is offered only with a secret, or to the same user on the same host';
    if (medium === 'tcp' && settings.transport !== 'ucx') return "UCX's own TCP is used only under transport 'ucx'";
    if (transportsFor(medium, ucx).length > 0) return '';
    return medium === 'rdma' ? 'UCX finds no RDMA device' : `UCX's settings allow no ${medium} transport`;
  }
}
