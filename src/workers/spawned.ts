import { addon } from '../addon/addon.js';
import { EMPTY } from '../base/bytes.js';
import { RinglaneError } from '../base/errors.js';
import type { Channel } from '../channel/channel.js';
import { Kind } from '../channel/kinds.js';
import { NO_CONSUMER } from '../channel/receiver.js';
import type { DirectConnection } from '../channel/stats.js';
import type { Backend, PeerParts } from '../client/backends.js';
import type { Driver } from '../engine/driver.js';
import { after, type Cancel, now } from '../loop/timers.js';
import { type Network, newRuntimeId } from '../net/network.js';
import { Dossier } from './dossier.js';
import { type Exit, type Launched, launch } from './launch.js';
import { attachLink, makeLink } from './link.js';
import { obituaryOf } from './obituary.js';
import type { SpawnSettings } from './options.js';
import { ticketsFor, Workload, type WorkloadOwner } from './workload.js';

/** Node tells how a worker has ended a little after its socket does. */
const EXIT_MS = 500;
/** Terminating a thread in mid-load can abort the process, so it has this long to find that its link has gone. */
const LOADING_MS = 1000;
/** A worker that is not blocked gives a sign of life within this. */
const LEAST_ANSWER_MS = 100;

/** What a pool has from its runtime. */
export interface PoolPlace {
  readonly network: Network;
  readonly driver: Driver;
  /** Makes the peer. It runs user code. */
  adopt(connection: DirectConnection): PeerParts;
}

/** None of these may run user code. */
export interface SpawnedOwner extends WorkloadOwner {
  /** `backend` has changed. */
  onChange(): void;
  /** Its connection has ended. */
  onEnded(): void;
}

/** One worker, from its start to its end. */
export class Spawned {
  /** Set while it takes calls. */
  backend: Backend | undefined = undefined;
  /** Whether it ever has. */
  loaded = false;
  readonly workload: Workload;
  readonly connection: DirectConnection;
  /** Resolves once its thread or process has ended. */
  readonly exited: Promise<void>;
  private readonly name: string;
  private readonly dossier: Dossier;
  private readonly launched: Launched;
  private readonly startedAt = now();
  private pulse: Channel | undefined = undefined;
  /** When it was asked for a sign of life that it has yet to give. */
  private askedAt = Infinity;
  private lost = false;
  private exit: Exit | undefined = undefined;
  private cancelTimer: Cancel | undefined = undefined;

  constructor(
    private readonly place: PoolPlace,
    private readonly settings: SpawnSettings,
    index: number,
    private readonly owner: SpawnedOwner,
  ) {
    const { network, driver } = place;
    const { source, concurrency, data } = settings;
    const { name: parentName } = network.settings;
    const id = newRuntimeId();
    this.name = `worker ${index}`;
    const name = parentName ? `${parentName.slice(0, 180)} ${this.name}` : this.name;
    const own = { name, tls: network.credentials?.settings, threads: 1, assist: true, cpus: undefined };
    const parent = { id: network.id, pid: process.pid, name: parentName };
    const briefing = { source, index, concurrency, id, parent, settings: { ...network.settings, ...own } };
    this.dossier = Dossier.create(ticketsFor(concurrency), briefing, 'bytes' in data ? data.bytes : EMPTY);
    const link = makeLink(network.settings, this.dossier, settings.kind !== 'python');
    let onExited!: () => void;
    this.exited = new Promise((resolve) => (onExited = resolve));
    try {
      this.launched = launch(settings, this.name, link.parcel, (exit) => {
        this.onExit(exit);
        onExited();
      });
    } catch (error) {
      for (const handle of [link.parcel.handle, link.own.socket, link.own.rings?.bell])
        if (handle) addon().release(handle);
      throw error;
    }
    const addresses = { localAddress: 'parent', remoteAddress: this.name };
    this.connection = attachLink(network, driver, link.own, {
      ...addresses,
      id,
      name,
      pid: this.launched.pid,
      isParent: false,
    });
    this.connection.onLost = (): void => this.onLost();
    this.connection.observers.push({
      onRefusing: () => this.leave(),
      onPeerClosing: () => this.leave(),
      onEnded: () => this.onEnded(),
    });
    this.connection.serve(Kind.Pulse, (channel) => this.onLoaded(channel, parts));
    const parts = place.adopt(this.connection);
    this.workload = new Workload(parts.calls, this.dossier.tickets, concurrency, owner);
  }

  /** Whether it is waiting for this thread's event loop, as far as this end can tell. */
  get obstacle(): string | undefined {
    const { outgoing } = this.workload;
    if (outgoing.streams > 0) return `${this.name} is in a streaming call of this thread`;
    return outgoing.incoming.running > 0 ? `${this.name} is waiting for a handler here` : outgoing.obstacle;
  }

  /** Replaces it, if calls that were given up have blocked it for too long. */
  reviewAbandoned(time: number): void {
    const { killAfter, concurrency } = this.settings;
    const { abandoned } = this.workload;
    if (abandoned.size === 0) return;
    const overdue = [...abandoned.values()].filter((since) => time - since >= killAfter).length;
    // While it answers, and has places left, its other calls need not suffer.
    if (overdue === concurrency || (overdue > 0 && time - this.askedAt >= Math.max(killAfter, LEAST_ANSWER_MS))) {
      const problem = `a call that was given up still blocked it after ${killAfter} ms (killAfter)`;
      this.connection.destroy(new RinglaneError('ERR_PEER_LOST', `${this.name} was ended: ${problem}`));
    } else if (concurrency > 1) {
      this.ask();
    }
  }

  /** Asks for a sign of life. */
  ask(): void {
    if (this.askedAt !== Infinity) return;
    this.askedAt = now();
    this.pulse?.signal(0);
  }

  /** For a thread that is blocked, and so will hear nothing from Node. */
  tend(time: number): void {
    const { connectTimeout } = this.place.network.settings;
    if (this.lost) this.mourn();
    else if (!this.dossier.arrived && time - this.startedAt > connectTimeout) {
      const problem = `${this.name} did not start within ${connectTimeout} ms (connectTimeout)`;
      this.connection.destroy(new RinglaneError('ERR_NO_HANDLER', problem));
    }
  }

  private onLoaded(channel: Channel, parts: PeerParts): void {
    channel.consumer = { ...NO_CONSUMER, onSignal: () => this.onPulse() };
    channel.accept();
    this.pulse = channel;
    this.loaded = true;
    if (this.connection.workRefusal) return;
    this.backend = { ...parts, calls: this.workload };
    this.owner.onChange();
  }

  private onPulse(): void {
    this.askedAt = Infinity;
    this.workload.suspect = false;
    this.owner.onRoom();
  }

  private leave(): void {
    if (!this.backend) return;
    this.backend = undefined;
    this.owner.onChange();
  }

  private onLost(): void {
    this.lost = true;
    this.leave();
    if (this.exit || this.dossier.lastWords) this.mourn();
    else this.cancelTimer = after(EXIT_MS, () => this.mourn(), false);
  }

  private onExit(exit: Exit): void {
    this.exit = exit;
    this.cancelTimer?.();
    if (this.lost) this.mourn();
  }

  private mourn(): void {
    const { name, loaded, dossier, exit, settings } = this;
    this.connection.destroy(obituaryOf(loaded ? name : undefined, settings, dossier.lastWords, exit));
  }

  /** How long it has to end by itself, once its connection has. */
  private get graceMs(): number {
    const { connection, settings } = this;
    if (!connection.failure) return connection.terms.closeTimeout;
    if (settings.kind === 'threads' && !this.loaded) return LOADING_MS;
    // It is ending, and Node may still be printing why.
    return this.dossier.lastWords ? EXIT_MS : 0;
  }

  private onEnded(): void {
    const { launched, graceMs } = this;
    this.cancelTimer?.();
    if (!this.exit && graceMs > 0) this.cancelTimer = after(graceMs, () => launched.kill(), false);
    else if (!this.exit) launched.kill();
    this.dossier.segment.end();
    this.owner.onEnded();
  }
}
