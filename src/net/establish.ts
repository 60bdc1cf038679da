// From a socket whose ends have greeted each other to a connection: the proofs, the choice of route, and the handover to the engine.
import { closeSync } from 'node:fs';
import { addon } from '../addon/addon.js';
import { trace } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { Connection } from '../channel/connection.js';
import { CONTROL_BYTES, SHARES, shareOf } from '../channel/kinds.js';
import type { DirectConnection } from '../channel/stats.js';
import type { PeerInfo } from '../channel/terms.js';
import { Link, type LinkSettings } from '../link/engine-link.js';
import { DirectLink } from '../link/ring-link.js';
import { ShmLink } from '../link/shm-link.js';
import { now } from '../loop/timers.js';
import { formatAddress } from './address.js';
import { type Role, shakeHands } from './handshake.js';
import type { HandshakeSocket } from './handshake-socket.js';
import type { Network, Reservation } from './network.js';
import { type Offer, type Route, transportOf } from './offer.js';
import { Routing } from './routing.js';
import { unmapped } from './ucx/posix.js';

/** Takes a new connection before any of its data is read. */
export type Adopt<T> = (connection: DirectConnection) => T;

interface Side {
  readonly role: Role;
  readonly secret: string | undefined;
  readonly nonces: string;
  /** Why the listener will refuse the dialler, once that has proved itself. */
  readonly refusal?: string | undefined;
}

const BEATS_PER_TIMEOUT = 4;
/** Beyond the windows: control frames, and the engine's own bookkeeping. */
const SLACK_BYTES = 16 << 20;

class Establishment {
  private reservation: Reservation | undefined;
  private routing: Routing | undefined;
  /** The engine's own descriptor of the socket, until it is handed over. */
  private socket = -1;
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

  async run<T>({ role, secret, nonces, refusal }: Side, adopt: Adopt<T>): Promise<T> {
    const makeOffer = (): Offer => {
      if (refusal) throw new RinglaneError('ERR_CONNECT', refusal);
      // A malformed UCX address aborts the process, so only those who could do that anyway may send one.
      const trusted = secret !== undefined || addon().peerUid(this.handshake.fd) === process.geteuid?.();
      this.duplicateSocket();
      this.reservation = this.network.reserve(trusted, this.remoteIp);
      return { ...this.reservation.offer, clock: now() };
    };
    try {
      const { mine, theirs } = await shakeHands(this.handshake, { role, secret, nonces, makeOffer });
      const clocks = { offeredAt: mine.clock, clockOffset: now() - theirs.clock };
      trace('%s shook hands as %s; it offers %j', this.remoteAddress, role, theirs);
      const { localIp, remoteIp, inboundLimit } = this;
      const ends = { role, mine, theirs, localIp, remoteIp, inboundLimit };
      this.routing = new Routing(this.network, this.reservation as Reservation, this.handshake, ends);
      const route = await this.routing.choose();
      await this.handshake.flushed();
      return adopt(this.attach(role, route, theirs, clocks));
    } catch (error) {
      trace('%s failed: %s', this.remoteAddress, messageOf(error));
      this.routing?.cancel();
      this.reservation?.release();
      if (this.socket >= 0) closeSync(this.socket);
      throw error;
    }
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

  private attach(
    role: Role,
    route: Route | undefined,
    theirs: Offer,
    clocks: Pick<LinkSettings, 'offeredAt' | 'clockOffset'>,
  ): DirectConnection {
    const { driver } = this.reservation as Reservation;
    const { wireup, passedOver } = this.routing as Routing;
    const { assist, window, closeTimeout, maxLoanBytes, maxMessageSize, peerTimeout } = this.network.settings;
    if (wireup?.problem) throw new RinglaneError('ERR_CONNECT', wireup.problem);
    const { unread, session, tls } = this.handshake.surrender();
    const info: PeerInfo = {
      transport: route ? transportOf(route) : 'tcp',
      lanes: wireup?.lanes ?? [],
      oneSided: wireup?.oneSided ?? false,
      deviceAtomics: wireup?.deviceAtomics ?? false,
      passedOver,
      localAddress: this.localAddress,
      remoteAddress: this.remoteAddress,
      maxMessageSize: Math.min(maxMessageSize, theirs.maxMessageSize),
      remoteWindow: theirs.window,
      ...(tls && { tls }),
    };
    trace('%s uses %j', this.remoteAddress, info);
    const settings = {
      socket: this.socket,
      tls: session,
      overUcx: Number(wireup !== undefined),
      oneSided: info.oneSided,
      ...clocks,
      // Beats also tell the peer that this end still hears it, which it must know well within this end's timeout.
      beatMs: Math.min(peerTimeout, theirs.peerTimeout) / BEATS_PER_TIMEOUT,
      timeoutMs: peerTimeout,
      peerTimeoutMs: theirs.peerTimeout,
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
