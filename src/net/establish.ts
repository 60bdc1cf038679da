// From a socket whose ends have greeted each other to a connection: the proofs, the choice of transport, and the handover to the engine.
import { trace } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { Connection } from '../channel/connection.js';
import type { DirectConnection } from '../channel/stats.js';
import type { PeerInfo, TransportName } from '../channel/terms.js';
import { EngineLink } from '../link/engine-link.js';
import type { LinkSettings } from '../link/link.js';
import { RingLink } from '../link/ring-link.js';
import { now } from '../loop/timers.js';
import { Sharing } from '../protocol/engine-layout.js';
import { protocolError } from '../protocol/frames.js';
import { formatAddress } from './address.js';
import { type Role, shakeHands } from './handshake.js';
import type { HandshakeSocket } from './handshake-socket.js';
import { beatsFor, inboundLimitOf, NO_BEATS, outboundLimitOf } from './limits.js';
import { type Network, type Reservation, runtimesHere } from './network.js';
import type { Offer } from './offer.js';
import { Routing } from './routing.js';
import { SecretSession } from './tls/secret-session.js';
import { onUnregistered } from './ucx/fabric.js';
import { checkUser, isLocal, isOwnUser, type Neighbour, neighbourAt } from './users.js';

/** Takes a new connection before any of its data is read. */
export type Adopt<T> = (connection: DirectConnection) => T;

interface Side {
  readonly role: Role;
  readonly secret: string | undefined;
  readonly nonces: string;
  /** Why the listener will refuse the dialler, once that has proved itself. */
  readonly refusal?: string | undefined;
}

class Establishment {
  private reservation: Reservation | undefined;
  private routing: Routing | undefined;
  private neighbour: Neighbour = {};
  private readonly localAddress: string;
  private readonly remoteAddress: string;

  constructor(
    private readonly network: Network,
    private readonly handshake: HandshakeSocket,
    private readonly side: Side,
  ) {
    this.localAddress = formatAddress(handshake.ends.local);
    this.remoteAddress = formatAddress(handshake.ends.remote);
  }

  async run<T>(adopt: Adopt<T>): Promise<T> {
    const { handshake } = this;
    const inboundLimit = inboundLimitOf(this.network.settings);
    const { role } = this.side;
    try {
      const { mine, theirs } = await shakeHands(handshake, { ...this.side, makeOffer: () => this.makeOffer() });
      const clocks = { offeredAt: mine.clock, clockOffset: now() - theirs.clock };
      trace('%s shook hands as %s; it offers %j', this.remoteAddress, role, theirs);
      this.checkLacks(theirs);
      const parties = { role, mine, theirs, inboundLimit };
      this.routing = new Routing(this.network, this.reservation as Reservation, handshake, parties);
      const transport = await this.routing.choose();
      await this.encryptUnprovenPath(mine, theirs);
      await handshake.flushed();
      this.identify(mine, theirs);
      return adopt(this.attach(transport, mine, theirs, clocks));
    } catch (error) {
      trace('%s failed: %s', this.remoteAddress, messageOf(error));
      this.routing?.cancel();
      this.reservation?.release();
      throw error;
    }
  }

  private makeOffer(): Offer {
    const { network, handshake, localAddress, remoteAddress } = this;
    const { role, secret, refusal } = this.side;
    handshake.signal.throwIfAborted();
    this.neighbour = neighbourAt(handshake);
    if (role === 'listener' && !network.mayListenOpenly(secret)) checkUser(this.neighbour, network.settings.allowUsers);
    if (refusal) throw new RinglaneError('ERR_CONNECT', refusal);
    const trust = { ownUser: isOwnUser(this.neighbour), hasSecret: secret !== undefined };
    this.reservation = network.reserve(trust, handshake.ends);
    const ends = role === 'dialler' ? `${localAddress} ${remoteAddress}` : `${remoteAddress} ${localAddress}`;
    return { ...this.reservation.offer, ends, clock: now() };
  }

  /** No proof covers the hello, so the offer must agree with it. */
  private checkLacks({ lacks }: Offer): void {
    const { plain, ends } = this.handshake;
    if (plain !== Boolean(lacks?.includes('encryption'))) throw protocolError('its hello and its offer disagree');
    if (lacks?.includes('heartbeats') && !isLocal(ends))
      throw protocolError('it sends no heartbeats, and is not on this host');
  }

  /**
   * Only a descriptor that has crossed it shows that a path is no forward to another host. Over TCP in the clear, the two
   * signed offers must show the same ends in the same network namespace, or a relay could have taken the invitation.
   */
  private async encryptUnprovenPath(mine: Offer, theirs: Offer): Promise<void> {
    const { handshake } = this;
    const { role, secret, nonces } = this.side;
    if (secret === undefined || handshake.tlsInfo || (mine.insecure && theirs.insecure)) return;
    const direct = 'path' in handshake.ends.remote || (mine.network !== '' && mine.network === theirs.network);
    if (this.routing?.sharesMemory && direct) return;
    if (handshake.plain) {
      const fix = "a secret needs a Unix socket, or loopback with no forward and no transport: 'tcp'";
      throw new RinglaneError('ERR_AUTH', `it cannot encrypt, so ${fix}`);
    }
    handshake.startTls(new SecretSession(role === 'listener', secret, nonces));
    await handshake.secured();
  }

  /** Over TCP, the kernel knows too little. A Unix socket that was found from there says more, and else the offer may. */
  private identify(mine: Offer, theirs: Offer): void {
    const { handshake } = this;
    handshake.signal.throwIfAborted();
    const moved = this.routing?.sharesMemory;
    if ('path' in handshake.ends.remote) {
      // A path names the process that began to listen, such as a cluster's primary. The one that answered made this socket.
      const { pid } = moved && this.side.role === 'dialler' ? neighbourAt(handshake) : {};
      if (pid) this.neighbour = { ...this.neighbour, pid };
    } else if (moved) this.neighbour = neighbourAt(handshake);
    else if (mine.pids && mine.pids === theirs.pids && mine.ends === theirs.ends && 'uid' in this.neighbour)
      this.neighbour = { ...this.neighbour, pid: theirs.pid };
  }

  private attach(
    transport: TransportName,
    mine: Offer,
    theirs: Offer,
    clocks: Pick<LinkSettings, 'offeredAt' | 'clockOffset'>,
  ): DirectConnection {
    const { driver } = this.reservation as Reservation;
    const { rings, wireup, sharesMemory, passedOver } = this.routing as Routing;
    const { window, closeTimeout, maxLoanBytes, maxMessageSize, peerTimeout } = this.network.settings;
    const { tlsInfo: tls } = this.handshake;
    if (wireup?.problem) throw new RinglaneError('ERR_CONNECT', wireup.problem);
    const info: PeerInfo = {
      transport,
      ...(theirs.name && { name: theirs.name }),
      sharesMemory,
      ...this.neighbour,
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
      overUcx: Number(wireup !== undefined),
      sharing: !sharesMemory ? Sharing.Nobody : isOwnUser(this.neighbour) ? Sharing.OwnUser : Sharing.OtherUser,
      ...clocks,
      serves: Number(this.side.role === 'listener'),
      ...(theirs.lacks?.includes('heartbeats') ? NO_BEATS : beatsFor(peerTimeout, theirs.peerTimeout)),
      inboundLimit: inboundLimitOf(this.network.settings),
      outboundLimit: outboundLimitOf(theirs.window),
    };
    const remains = this.handshake.surrender();
    const link = rings
      ? new RingLink(driver, settings, remains, rings)
      : new EngineLink(driver, wireup?.id ?? driver.newId(), settings, remains);
    if (link instanceof EngineLink && info.oneSided) link.device = { onUnregistered };
    const [remoteRuntime] = theirs.engine.split('_');
    const sameThread = runtimesHere.has(remoteRuntime);
    if (rings) rings.sameThread = sameThread;
    const terms = {
      ...info,
      info,
      remoteRuntime,
      sameThread,
      window,
      firstWindow: mine.firstWindow,
      remoteFirstWindow: theirs.firstWindow,
      closeTimeout,
      maxLoanBytes,
      ownLimit: maxMessageSize,
      dialled: this.side.role === 'dialler',
      lacks: theirs.lacks,
    };
    const connection = new Connection(link, terms, this.network.budget);
    this.reservation?.fill(connection);
    return connection;
  }
}

/** The caller sets the deadline, and aborts the handshake on failure. */
export function establish<T>(network: Network, handshake: HandshakeSocket, side: Side, adopt: Adopt<T>): Promise<T> {
  return new Establishment(network, handshake, side).run(adopt);
}
