import { RinglaneError } from '../base/errors.js';
import type { PeerInfo } from '../channel/terms.js';
import type { Role } from './handshake.js';
import type { HandshakeSocket } from './handshake-socket.js';
import type { Network, Reservation } from './network.js';
import { type Offer, obstacleTo, ROUTES, type Route, transportOf } from './offer.js';
import { featuresFor, hasDeviceAtomics, PIECE_BYTES, resourcesFor, settingsFor, type Ucx } from './ucx/library.js';
import { lockedMemoryAdvice, withLockedMemory, workerBytes } from './ucx/locked-memory.js';
import { deviceWith } from './ucx/posix.js';
import type { Turn } from './ucx/shared-worker.js';
import { Wireup } from './ucx/wireup.js';

interface Ends {
  readonly role: Role;
  readonly mine: Offer;
  readonly theirs: Offer;
  readonly localIp: string;
  readonly remoteIp: string;
  readonly inboundLimit: number;
}

/** By default, a link has a worker of its own. */
interface WorkerChoice {
  /** The number of a worker to share, and whether that has been made already. */
  readonly worker?: number;
  readonly exists?: boolean;
  /** Whether it carries nothing but the probe. */
  readonly trial?: boolean;
}

/** How much of `connectTimeout` a route may spend in waiting for its probe. */
const PROBE_SHARE = 0.3;
const LONGEST_PROBE_MS = 10_000;
/** Waiting for a busy receiver delays only the sender, and saves two copies. It is 20 ms by default. */
const HOLDS_PER_TIMEOUT = 500;

/** Tries each route to one peer, fastest first, in step with the other end. */
export class Routing {
  /** That of the route which worked. */
  wireup: Wireup | undefined;
  readonly passedOver: PeerInfo['passedOver'] = [];

  constructor(
    private readonly network: Network,
    private readonly reservation: Reservation,
    private readonly handshake: HandshakeSocket,
    private readonly ends: Ends,
  ) {}

  /** Returns undefined for plain TCP. */
  async choose(): Promise<Route | undefined> {
    const { mine, theirs } = this.ends;
    for (const route of ROUTES) {
      const reason =
        obstacleTo(route, mine, theirs) || (await (route === 'rdma' ? this.tryRdma() : this.wireUp(route)));
      if (route === 'shm' && reason) this.reservation.releaseShm();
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

  cancel(): void {
    this.wireup?.cancel();
    this.wireup = undefined;
  }

  /** Only an RDMA worker is too costly for a link to keep for itself. */
  private async tryRdma(): Promise<string> {
    const { role, mine, theirs, remoteIp } = this.ends;
    const { fabric, signal } = this.network;
    // The two ends of a link cannot be on one worker.
    const problem = await (mine.engine === theirs.engine
      ? this.wireUp('rdma')
      : this.reservation.sharedWorker.inTurn(theirs.engine, role, this.handshake, (turn) => this.share(turn)));
    if (!problem) fabric.onWorked(remoteIp);
    else if (!signal.aborted) fabric.onFailed(remoteIp, problem);
    return problem;
  }

  /** A request that a shared worker could not answer would crash it, so each end first shows that it reaches the other. */
  private async share(turn: Turn): Promise<string> {
    const unreachable = turn.proven ? '' : await this.wireUp('rdma', { trial: true });
    if (unreachable) return unreachable;
    this.cancel();
    const problem = await this.wireUp('rdma', turn.begin());
    if (!problem) this.reservation.onRelease = turn.onPaired();
    return problem;
  }

  private async wireUp(
    route: Route,
    { worker = 0, exists = false, trial = false }: WorkerChoice = {},
  ): Promise<string> {
    const { settings } = this.network;
    const { role, localIp, inboundLimit } = this.ends;
    const ucx = this.network.ucx as Ucx;
    const plan = {
      settings: settingsFor(route, ucx, settings.ucx, route === 'tcp' ? deviceWith(localIp) : undefined, trial),
      features: featuresFor(route, ucx),
      worker,
      passive: worker !== 0 && role === 'dialler',
      rings: route === 'shm',
      pieceBytes: PIECE_BYTES[route],
      inboundLimit,
      probeTimeoutMs: Math.min(settings.connectTimeout * PROBE_SHARE, LONGEST_PROBE_MS),
      atomics: hasDeviceAtomics(ucx),
      holdMs: settings.peerTimeout / HOLDS_PER_TIMEOUT,
      advice: route === 'rdma' ? lockedMemoryAdvice() : '',
    };
    const bytes = route === 'rdma' && !exists ? workerBytes(resourcesFor(route, ucx), trial) : 0;
    const problem = await withLockedMemory(bytes, (shortage) => {
      this.wireup = new Wireup(this.reservation.driver, this.handshake);
      this.wireup.problem ||= shortage;
      return this.wireup.run(plan);
    });
    if (problem) this.cancel();
    return problem;
  }
}
