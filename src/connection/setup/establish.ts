// From a connected socket to a connection: the handshake, the choice of transport, and the handover to the engine.
import { closeSync } from 'node:fs';
import { formatAddress } from '../../base/address.js';
import { trace } from '../../base/diagnostics.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import type { Driver } from '../../driver/driver.js';
import { addon } from '../../ring/addon.js';
import { Link } from '../../transport/link.js';
import { type Role, shakeHands } from '../../transport/setup/handshake.js';
import type { HandshakeSocket } from '../../transport/setup/handshake-socket.js';
import { deviceWith, lockedMemoryAdvice, unmapped } from '../../transport/setup/host.js';
import {
  type Offer,
  obstacleTo,
  ROUTES,
  type Route,
  sharedCapabilities,
  transportOf,
} from '../../transport/setup/offer.js';
import type { Turn } from '../../transport/setup/shared-worker.js';
import { featuresFor, PIECE_BYTES, settingsFor, type Ucx } from '../../transport/setup/ucx.js';
import { Wireup, type WireupPlan } from '../../transport/setup/wireup.js';
import { DirectLink } from '../../transport/shm/direct-link.js';
import { ShmLink } from '../../transport/shm/shm-link.js';
import { Connection } from '../connection.js';
import { CONTROL_BYTES, SHARES, shareOf } from '../kinds.js';
import type { DirectConnection } from '../stats.js';
import type { PeerInfo } from '../terms.js';
import type { Network, Reservation } from './network.js';

/** Takes a new connection before any of its data is read. */
export type Adopt<T> = (connection: DirectConnection) => T;

interface Side {
  readonly role: Role;
  readonly secret: string | undefined;
  /** Why the listener will refuse the dialler, once that has proved itself. */
  readonly refusal?: string | undefined;
}

interface Sharing extends Partial<Pick<WireupPlan, 'worker' | 'passive'>> {
  readonly trial?: boolean;
}

/** How much of `connectTimeout` a route may spend in waiting for its probe. */
const PROBE_SHARE = 0.3;
const LONGEST_PROBE_MS = 10_000;
/** Waiting for a busy receiver delays only the sender, and saves two copies. It is 20 ms by default. */
const HOLDS_PER_TIMEOUT = 500;
const BEATS_PER_TIMEOUT = 4;
/** Beyond the windows: control frames, and the engine's own bookkeeping. */
const SLACK_BYTES = 16 << 20;

class Establishment {
  private reservation: Reservation | undefined;
  private wireup: Wireup | undefined;
  /** The engine's own descriptor of the socket, until it is handed over. */
  private socket = -1;
  private readonly passedOver: PeerInfo['passedOver'] = [];
  private readonly localIp: string;
  private readonly remoteIp: string;
  private readonly localAddress: string;
  private readonly remoteAddress: string;

  constructor(
    private readonly network: Network,
    private readonly handshake: HandshakeSocket,
  ) {
    const { localAddress = '', localPort = 0, remoteAddress = '', remotePort = 0 } = handshake.socket;
    this.localIp = unmapped(localAddress);
    this.localAddress = formatAddress({ host: this.localIp, port: localPort });
    this.remoteIp = unmapped(remoteAddress);
    this.remoteAddress = formatAddress({ host: this.remoteIp, port: remotePort });
  }

  async run<T>({ role, secret, refusal }: Side, adopt: Adopt<T>): Promise<T> {
    const makeOffer = (): Offer => {
      if (refusal) throw new RinglaneError('ERR_CONNECT', refusal);
      // A malformed UCX address aborts the process, so only those who could do that anyway may send one.
      const trusted = secret !== undefined || addon().peerUid(this.handshake.fd) === process.geteuid?.();
      this.duplicateSocket();
      this.reservation = this.network.reserve(trusted, this.remoteIp);
      return this.reservation.offer;
    };
    try {
      const { mine, theirs } = await shakeHands(this.handshake, { role, secret, makeOffer });
      trace('%s shook hands as %s; it offers %j', this.remoteAddress, role, theirs);
      const route = await this.chooseRoute(role, mine, theirs);
      await this.handshake.flushed();
      return adopt(this.attach(role, route, theirs));
    } catch (error) {
      trace('%s failed: %s', this.remoteAddress, messageOf(error));
      this.cancelWireup();
      this.reservation?.release();
      if (this.socket >= 0) closeSync(this.socket);
      await this.handshake.flushed();
      throw error;
    }
  }

  private get driver(): Driver {
    return (this.reservation as Reservation).driver;
  }

  /** Far more than an honest peer can have in the engine while this thread is busy. */
  private get inboundLimit(): number {
    const { window, maxMessageSize } = this.network.settings;
    return 1.25 * (SHARES + 1) * (shareOf(window) + Math.max(maxMessageSize, CONTROL_BYTES)) + SLACK_BYTES;
  }

  /** Before this end makes its offer, so that a lack of descriptors is a refusal and not a lost peer. */
  private duplicateSocket(): void {
    try {
      this.socket = addon().duplicate(this.handshake.fd);
    } catch (cause) {
      const problem = `the process has no file descriptors to spare; raise ulimit -n (${messageOf(cause)})`;
      throw new RinglaneError('ERR_CONNECT', this.handshake.fd < 0 ? 'the socket was closed' : problem, { cause });
    }
  }

  /** Returns undefined for plain TCP. */
  private async chooseRoute(role: Role, mine: Offer, theirs: Offer): Promise<Route | undefined> {
    for (const route of ROUTES) {
      const reason =
        obstacleTo(route, mine, theirs) ||
        (await (route === 'rdma' ? this.tryRdma(role, mine, theirs) : this.wireUp(route)));
      if (route === 'shm' && reason) this.reservation?.releaseShm();
      if (!reason) return route;
      if (this.passedOver.at(-1)?.reason !== reason || route === 'rdma') {
        this.passedOver.push({ transport: transportOf(route), reason });
      }
    }
    if (mine.transport !== 'ucx' && theirs.transport !== 'ucx') return undefined;
    const reasons = this.passedOver.map(({ transport, reason }) => `${transport}: ${reason}`).join('; ');
    const who = mine.transport === 'ucx' ? 'this end' : 'the peer';
    throw new RinglaneError(
      'ERR_UCX_UNAVAILABLE',
      `${who} has transport 'ucx', but no UCX transport works (${reasons})`,
    );
  }

  /** Only an RDMA worker is too costly for a link to keep for itself. */
  private async tryRdma(role: Role, mine: Offer, theirs: Offer): Promise<string> {
    const { sharedWorker } = this.reservation as Reservation;
    const share = async (turn: Turn): Promise<string> => {
      // A request that a shared worker could not answer would crash it, so each end first shows that it reaches the other.
      const unreachable = turn.proven ? '' : await this.wireUp('rdma', { trial: true });
      if (unreachable) return unreachable;
      this.cancelWireup();
      const problem = await this.wireUp('rdma', { worker: turn.begin(), passive: role === 'dialler' });
      if (!problem) turn.onPaired();
      return problem;
    };
    // The two ends of a link cannot be on one worker.
    const problem = await (mine.engine === theirs.engine
      ? this.wireUp('rdma')
      : sharedWorker.inTurn(theirs.engine, role, this.handshake, share));
    if (!problem) this.network.fabric.onWorked(this.remoteIp);
    else if (!this.network.signal.aborted) this.network.fabric.onFailed(this.remoteIp, problem);
    return problem;
  }

  private async wireUp(route: Route, { worker = 0, passive = false, trial = false }: Sharing = {}): Promise<string> {
    const { settings, ucx } = this.network;
    const wireup = new Wireup(this.driver, this.handshake);
    this.wireup = wireup;
    const device = route === 'tcp' ? deviceWith(this.localIp) : undefined;
    const problem = await wireup.run({
      settings: settingsFor(route, ucx as Ucx, settings.ucx, device, trial),
      features: featuresFor(route, ucx as Ucx),
      worker,
      passive,
      rings: route === 'shm',
      pieceBytes: PIECE_BYTES[route],
      inboundLimit: this.inboundLimit,
      probeTimeoutMs: Math.min(settings.connectTimeout * PROBE_SHARE, LONGEST_PROBE_MS),
      holdMs: settings.peerTimeout / HOLDS_PER_TIMEOUT,
      advice: route === 'rdma' ? lockedMemoryAdvice() : '',
    });
    if (problem) this.cancelWireup();
    return problem;
  }

  private cancelWireup(): void {
    this.wireup?.cancel();
    this.wireup = undefined;
  }

  private attach(role: Role, route: Route | undefined, theirs: Offer): DirectConnection {
    const { driver, wireup } = this;
    const { assist, window, closeTimeout, maxLoanBytes, maxMessageSize, peerTimeout } = this.network.settings;
    if (wireup?.problem) throw new RinglaneError('ERR_CONNECT', wireup.problem);
    const unread = this.handshake.surrender();
    const info: PeerInfo = {
      transport: route ? transportOf(route) : 'tcp',
      lanes: wireup?.lanes ?? [],
      oneSided: wireup?.oneSided ?? false,
      passedOver: this.passedOver,
      localAddress: this.localAddress,
      remoteAddress: this.remoteAddress,
      maxMessageSize: Math.min(maxMessageSize, theirs.maxMessageSize),
      remoteWindow: theirs.window,
      capabilities: sharedCapabilities(theirs.capabilities),
    };
    trace('%s uses %j', this.remoteAddress, info);
    const settings = {
      socket: this.socket,
      overUcx: Number(wireup !== undefined),
      oneSided: info.oneSided,
      beatMs: theirs.peerTimeout / BEATS_PER_TIMEOUT,
      timeoutMs: peerTimeout,
      inboundLimit: this.inboundLimit,
      outboundLimit: 1.25 * SHARES * shareOf(theirs.window) + SLACK_BYTES,
    };
    this.socket = -1;
    const link = wireup?.rings
      ? new (assist ? DirectLink : ShmLink)(driver, wireup.id, settings, unread, wireup.rings)
      : new Link(driver, wireup?.id ?? driver.newId(), settings, unread);
    const connection = new Connection(link, {
      ...info,
      info,
      remoteRuntime: theirs.engine.split('_')[0],
      window,
      closeTimeout,
      maxLoanBytes,
      ownLimit: maxMessageSize,
      dialled: role === 'dialler',
    });
    this.reservation?.fill(connection);
    return connection;
  }
}

/** The caller sets the deadline, and destroys the socket on failure. */
export function establish<T>(network: Network, handshake: HandshakeSocket, side: Side, adopt: Adopt<T>): Promise<T> {
  return new Establishment(network, handshake).run(side, adopt);
}
