import { parseAddress } from '../../base/address.js';
import { trace } from '../../base/diagnostics.js';
import { messageOf, type RinglaneError } from '../../base/errors.js';
import { Channel } from '../../connection/channel.js';
import { Connection } from '../../connection/connection.js';
import { Kind } from '../../connection/kinds.js';
import type { Sender } from '../../connection/sender.js';
import { dial } from '../../connection/setup/dial.js';
import type { Network } from '../../connection/setup/network.js';
import type { DirectConnection } from '../../connection/stats.js';
import { parseFields, Violation } from '../../transport/frames.js';
import { sharedCapabilities } from '../../transport/setup/offer.js';
import { Control, type ControlOwner } from './control.js';
import { type Entry, entryOf, isEntry } from './entry.js';
import { Route } from './route.js';
import { relay, Tunnel } from './tunnel.js';

export interface RouterOwner extends ControlOwner {
  /** A rank has opened its channel for messages, or for collectives. */
  onChannel(from: number, channel: Channel): void;
  lose(rank: number, cause: RinglaneError): void;
}

interface Position {
  readonly rank: number;
  readonly size: number;
  readonly direct: unknown;
}

const DATA_KINDS = [Kind.Messages, Kind.Collective] as const;

/** This rank's connections to the others: direct, or tunnelled through rank 0. */
export class Router {
  /** One for every direct connection, also those that are not yet, or will not be, part of the group. */
  readonly controls = new Set<Control>();
  readonly routes = new Map<number, Route<Connection>>();
  table: readonly Entry[] = [];
  secret: string | undefined;
  /** Messages that this rank has passed on, if it is rank 0. */
  relayed = 0;
  /** The channels that this rank sends on, by `2 * rank`, plus 1 for collectives. */
  private readonly channels = new Map<number, Channel>();
  private readonly tunnels = new Map<number, Tunnel>();
  /** At rank 0: the directions that it relays, as `from * size + to`. */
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

  /** Ends the dials, sends and tunnels that are under way. */
  stop(reason: RinglaneError): void {
    this.dials.abort(reason);
    for (const { sender } of this.channels.values()) sender.stop(reason);
    for (const { state } of this.routes.values()) if (state.is === 'relayed') state.connection.destroy(reason);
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

  /** Makes a connection part of the group. Until then, the channels that its peer opens are refused. */
  connect(rank: number, control: Control): void {
    const { connection } = control;
    control.rank = rank;
    this.serve(rank, connection);
    if (rank === 0 || this.position.rank === 0)
      connection.serve(Kind.Tunnel, (channel) => this.onTunnel(rank, channel));
    this.route(rank).connect(connection);
  }

  /** The first use opens a route, and sends wait in order meanwhile. */
  senderTo(rank: number, kind: (typeof DATA_KINDS)[number]): Sender {
    const key = 2 * rank + Number(kind === Kind.Collective);
    const known = this.channels.get(key);
    if (known) return known.sender;
    const channel = new Channel(kind);
    const route = this.route(rank);
    this.channels.set(key, channel);
    route.whenSettled((connection) => connection.open(channel));
    if (this.position.direct) route.dial();
    else route.relay();
    return channel.sender;
  }

  /** Resolves once there is a route to each of these ranks, which must all ask for this one too. */
  async wire(ranks: readonly number[]): Promise<void> {
    const settled = ranks.map((rank) => new Promise((resolve) => this.route(rank).whenSettled(resolve)));
    for (const rank of ranks) if (rank > this.position.rank) this.route(rank).dial();
    await Promise.all(settled);
  }

  /** Resolves once all that this rank has sent has reached its destination, or has failed. */
  async flush(): Promise<void> {
    await Promise.all(
      Array.from(this.channels.values(), ({ sender }) => new Promise((sent) => sender.afterQueued(sent))),
    );
    await Promise.allSettled(Array.from(this.routes.values(), ({ connection }) => connection?.flush()));
  }

  onHello(control: Control, from: number): void {
    const accepted = this.route(from).accepts();
    control.tell([accepted ? 'welcome' : 'refuse', this.position.rank, from, null]);
    if (accepted) this.connect(from, control);
  }

  private serve(rank: number, connection: Connection): void {
    for (const kind of DATA_KINDS) connection.serve(kind, (channel) => this.owner.onChannel(rank, channel));
  }

  private openTunnel(rank: number, [, remoteWindow, limit, capabilities]: Entry): Connection {
    const { settings } = this.network;
    const label = JSON.stringify([this.position.rank, rank, entryOf('', settings)]);
    const tunnel = new Tunnel(this.route(0).connection as Connection, label);
    const connection = new Connection(tunnel, {
      remoteAddress: `rank ${rank}`,
      dialled: this.position.rank < rank,
      window: settings.window,
      remoteWindow,
      ownLimit: settings.maxMessageSize,
      maxMessageSize: Math.min(settings.maxMessageSize, limit),
      closeTimeout: settings.closeTimeout,
      maxLoanBytes: settings.maxLoanBytes,
      capabilities: sharedCapabilities(capabilities),
    });
    this.tunnels.set(rank, tunnel);
    this.serve(rank, connection);
    connection.observers.push({ onEnded: (error) => this.owner.lose(rank, error) });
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
    if ((rank === 0 ? from !== via : to !== rank) || this.relays.has(from * size + to)) {
      throw new Violation(`opened a tunnel from rank ${from} to rank ${to}`);
    }
    const destination = rank === 0 && this.route(to).connection;
    if (destination) {
      this.relays.add(from * size + to);
      relay(channel, destination, () => this.relayed++);
      return;
    }
    if (!this.signal.aborted) this.route(from).relay(() => this.openTunnel(from, entry));
    const tunnel = this.tunnels.get(from);
    if (tunnel) {
      tunnel.attach(channel);
    } else {
      channel.accept();
      channel.reset();
    }
  }

  private async dial(rank: number): Promise<void> {
    const failed = (error: unknown): void => {
      if (this.signal.aborted || this.route(rank).connection) return;
      trace('rank %d will reach rank %d through the relay: %s', this.position.rank, rank, messageOf(error));
      this.route(rank).relay();
    };
    try {
      const options = { secret: this.secret, signal: this.signal };
      await dial(this.network, parseAddress(this.table[rank][0]), options, (connection) => {
        this.adopt(connection).tell(['hello', this.position.rank, rank, null]);
        // After a refusal this end closes the connection, and waits for the other rank's.
        connection.observers.push({ onEnded: (error) => error.code === 'ERR_CLOSED' || failed(error) });
      });
    } catch (error) {
      failed(error);
    }
  }
}
