import { trace } from '../../base/diagnostics.js';
import { messageOf, type RinglaneError } from '../../base/errors.js';
import { Channel } from '../../channel/channel.js';
import { Connection } from '../../channel/connection.js';
import { Kind } from '../../channel/kinds.js';
import type { DirectConnection } from '../../channel/stats.js';
import type { Evidence } from '../../link/transport.js';
import { now } from '../../loop/timers.js';
import { isLoopback, isWildcard, parseInetAddress } from '../../net/address.js';
import { dial } from '../../net/dial.js';
import type { Network } from '../../net/network.js';
import { parseFields, Violation } from '../../protocol/frames.js';
import { Control, type ControlOwner, type Envelope } from './control.js';
import { type Entry, entryOf, isEntry } from './entry.js';
import { Route } from './route.js';
import { relay, Tunnel } from './tunnel.js';

export interface RouterOwner extends ControlOwner {
  /** The rank that relays. No link to it may be a tunnel. */
  readonly hub: number;
  onLinked(rank: number): void;
  /** A tunnel needs the link to the hub. */
  onRelaying(): void;
  /** A rank has opened a group's channel for messages, or for collectives. */
  onChannel(from: number, channel: Channel): void;
  lose(rank: number, cause: RinglaneError, evidence?: Evidence): void;
  /** Its host has answered that nothing listens at its address. */
  onRefused(rank: number, cause: RinglaneError): void;
}

interface Position {
  readonly rank: number;
  readonly size: number;
  readonly direct: unknown;
  readonly timeout: number;
}

const QUICK_FAILURE_MS = 1000;
const DATA_KINDS = [Kind.RankMessages, Kind.Collective] as const;
export type DataKind = (typeof DATA_KINDS)[number];

/** This rank's connections to the others of its job: direct, or tunnelled through the hub. */
export class Router {
  /** One for every direct connection, also those that are not yet, or will not be, part of the job. */
  readonly controls = new Set<Control>();
  /** Those that are part of it now, by rank. */
  readonly linked = new Map<number, Control>();
  readonly routes = new Map<number, Route<Connection>>();
  table: readonly Entry[] = [];
  /** The address at which this rank has reached rank 0's host. */
  rootHost = '';
  /** The name by which it knows rank 0. */
  rootName = '';
  secret: string | undefined;
  /** Messages that this rank has passed on, as the hub. */
  relayed = 0;
  private readonly tunnels = new Map<number, Tunnel>();
  /** At the hub: the directions that it relays, as `from * size + to`. */
  private readonly relays = new Set<number>();
  private readonly dials = new AbortController();

  constructor(
    private readonly network: Network,
    private readonly position: Position,
    private readonly owner: RouterOwner,
  ) {
    this.secret = network.settings.secret;
  }

  get signal(): AbortSignal {
    return this.dials.signal;
  }

  /** Ends the dials and tunnels that are under way. */
  stop(reason: RinglaneError): void {
    this.dials.abort(reason);
    for (const { state } of this.routes.values()) if (state.is === 'relayed') state.connection.destroy(reason);
  }

  /** Ends the tunnel to one rank, or else all of them, so that their routes are chosen anew. Returns those ranks. */
  dropTunnels(reason: RinglaneError, only: number | undefined): number[] {
    const ranks = [...this.tunnels.keys()].filter((rank) => only === undefined || rank === only);
    for (const rank of ranks) {
      const { connection } = this.route(rank);
      this.tunnels.delete(rank);
      this.routes.delete(rank);
      connection?.destroy(reason);
    }
    return ranks;
  }

  /** Ranks dial each other's addresses, so a certificate may also have the rank's own name, or rank 0's for the whole job. */
  namesOf(host: string, name: string): string[] {
    return [...new Set([host, name, this.rootName, isLoopback(host) ? 'localhost' : ''])].filter(Boolean);
  }

  forget(control: Control): void {
    this.controls.delete(control);
    if (this.linked.get(control.rank ?? -1) === control) this.linked.delete(control.rank as number);
  }

  adopt(connection: DirectConnection): Control {
    const control = new Control(connection, this.owner);
    this.controls.add(control);
    return control;
  }

  route(rank: number): Route<Connection> {
    let route = this.routes.get(rank);
    if (route) return route;
    route = new Route(this.position.rank < rank, {
      dial: () => void this.dial(rank),
      tunnel: () => this.openTunnel(rank, this.table[rank]),
    });
    this.routes.set(rank, route);
    return route;
  }

  /** Makes a connection part of the job. Until then, the channels that its peer opens are refused. */
  connect(rank: number, control: Control): void {
    const { connection } = control;
    control.rank = rank;
    this.linked.set(rank, control);
    this.serve(rank, connection);
    connection.serve(Kind.Tunnel, (channel) => this.onTunnel(rank, channel));
    this.owner.onLinked(rank);
    this.route(rank).connect(connection);
  }

  /** The first use opens a route. The channel keeps its sends in order meanwhile. */
  open(rank: number, channel: Channel): Channel {
    const route = this.route(rank);
    route.whenSettled((connection) => channel.over || connection.open(channel));
    if (this.position.direct || this.mustLink(rank)) route.dial();
    else route.relay();
    return channel;
  }

  /** It waits for a direct connection. */
  tell(rank: number, envelope: Envelope, data: Buffer): void {
    const tell = (): void => this.linked.get(rank)?.tell(envelope, data);
    if (this.linked.has(rank)) tell();
    else this.route(rank).whenSettled(tell);
  }

  /** Resolves once there is a route to each of these ranks, which must all ask for this one too. */
  async wire(ranks: readonly number[]): Promise<void> {
    const settled = ranks.map((rank) => new Promise((resolve) => this.route(rank).whenSettled(resolve)));
    for (const rank of ranks) if (rank > this.position.rank) this.route(rank).dial();
    await Promise.all(settled);
  }

  onHello(control: Control, from: number): void {
    const accepted = this.route(from).accepts();
    control.tell([accepted ? 'welcome' : 'refuse', this.position.rank, from, null]);
    if (accepted) this.connect(from, control);
  }

  private serve(rank: number, connection: Connection): void {
    for (const kind of DATA_KINDS) connection.serve(kind, (channel) => this.owner.onChannel(rank, channel));
  }

  private openTunnel(rank: number, { window: remoteWindow, maxMessageSize: limit }: Entry): Connection {
    const { settings, drivers } = this.network;
    const { hub } = this.owner;
    const label = JSON.stringify([this.position.rank, rank, entryOf('', this.network)]);
    const tunnel = new Tunnel(
      this.route(hub).connection?.scheduler ?? drivers[0],
      this.open(hub, new Channel(Kind.Tunnel, label)),
    );
    this.owner.onRelaying();
    const terms = {
      remoteAddress: `rank ${rank}`,
      dialled: this.position.rank < rank,
      window: settings.window,
      remoteWindow,
      ownLimit: settings.maxMessageSize,
      maxMessageSize: Math.min(settings.maxMessageSize, limit),
      closeTimeout: settings.closeTimeout,
      maxLoanBytes: settings.maxLoanBytes,
    };
    const connection = new Connection(tunnel, terms, this.network.budget);
    this.tunnels.set(rank, tunnel);
    this.serve(rank, connection);
    connection.observers.push({
      onEnded: (error) => this.tunnels.get(rank) === tunnel && this.owner.lose(rank, error),
    });
    return connection;
  }

  /** The opener's entry comes along, because a tunnel can overtake a large table. */
  private onTunnel(via: number, channel: Channel): void {
    const { rank, size } = this.position;
    const isOther = (each: unknown): boolean => Number.isInteger(each) && Number(each) > 0 && Number(each) < size;
    const [from, to, entry] = parseFields<[number, number, Entry]>(
      channel.label,
      ([from, to, entry]) => isOther(from) && isOther(to) && from !== to && isEntry(entry),
    );
    if ((to !== rank && from !== via) || this.relays.has(from * size + to)) {
      throw new Violation(`opened a tunnel from rank ${from} to rank ${to}`);
    }
    if (to !== rank) {
      this.relays.add(from * size + to);
      const onward = new Channel(Kind.Tunnel, channel.label);
      this.route(to).whenSettled((connection) => connection.open(onward));
      this.owner.onRelaying();
      relay(channel, onward, () => this.relayed++);
      return;
    }
    if (!this.signal.aborted && via === this.owner.hub) this.route(from).relay(() => this.openTunnel(from, entry));
    const tunnel = this.tunnels.get(from);
    if (tunnel) {
      tunnel.attach(channel);
    } else {
      channel.accept();
      channel.reset();
    }
  }

  private mustLink(rank: number): boolean {
    return this.owner.hub === rank || this.owner.hub === this.position.rank;
  }

  private async dial(rank: number, again: boolean = false): Promise<void> {
    // Nothing can take the place of a link to the hub, so that dial outwaits a rank whose JavaScript is busy.
    const patience = this.mustLink(rank) ? this.position.timeout : undefined;
    const start = now();
    const failed = (error: RinglaneError): void => {
      if (this.signal.aborted || this.route(rank).connection) return;
      if (!this.mustLink(rank)) {
        trace('rank %d will reach rank %d through the relay: %s', this.position.rank, rank, messageOf(error));
        this.route(rank).relay();
      } else if (!patience) void this.dial(rank);
      else if ((error.cause as NodeJS.ErrnoException | undefined)?.code === 'ECONNREFUSED')
        this.owner.onRefused(rank, error);
      // A handshake that broke off does not say whether the rank has died, and the next dial does.
      else if (!again && now() - start < QUICK_FAILURE_MS) void this.dial(rank, true);
      else this.owner.lose(rank, error);
    };
    try {
      const { address, name = '' } = this.table[rank];
      const { host: advertised, port } = parseInetAddress(address);
      const host = isWildcard(advertised) ? this.rootHost : advertised;
      const options = { secret: this.secret, signal: this.signal, patience, names: this.namesOf(host, name) };
      await dial(this.network, { host, port }, options, (connection) => {
        const control = this.adopt(connection);
        control.sought = rank;
        control.tell(['hello', this.position.rank, rank, null]);
        // After a refusal this end closes the connection, and waits for the other rank's.
        connection.observers.push({ onEnded: (error) => error.code === 'ERR_CLOSED' || failed(error) });
      });
    } catch (error) {
      failed(error as RinglaneError);
    }
  }
}
