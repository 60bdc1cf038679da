import { RinglaneError } from '../base/errors.js';
import type { PeerInfo, TransportName } from '../channel/terms.js';
import type { RingPair } from '../link/ring-pair.js';
import type { Role } from './handshake.js';
import type { HandshakeSocket } from './handshake-socket.js';
import { ringBlocksOf } from './limits.js';
import type { Network, Reservation } from './network.js';
import { type Offer, obstacleTo } from './offer.js';
import { Obstacle, SharingSteps } from './sharing.js';
import {
  featuresFor,
  hasDeviceAtomics,
  MEDIA,
  type Medium,
  PIECE_BYTES,
  resourcesFor,
  settingsFor,
  type Ucx,
} from './ucx/library.js';
import { lockedMemoryAdvice, withLockedMemory, workerBytes } from './ucx/locked-memory.js';
import { posixShortage } from './ucx/posix.js';
import type { Turn } from './ucx/shared-worker.js';
import { Wireup } from './ucx/wireup.js';

interface Parties {
  readonly role: Role;
  readonly mine: Offer;
  readonly theirs: Offer;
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

/** How much of `connectTimeout` a medium may spend in waiting for its probe. */
const PROBE_SHARE = 0.3;
const LONGEST_PROBE_MS = 10_000;
/** Waiting for a busy receiver delays only the sender, and saves two copies. It is 20 ms by default. */
const HOLDS_PER_TIMEOUT = 500;

/** Tries each way to one peer, fastest first, in step with the other end. */
export class Routing {
  /** Whether the handshake has moved to a socket that passes descriptors. */
  sharesMemory = false;
  /** Those of the way that worked. */
  rings: RingPair | undefined;
  wireup: Wireup | undefined;
  readonly passedOver: PeerInfo['passedOver'] = [];

  constructor(
    private readonly network: Network,
    private readonly reservation: Reservation,
    private readonly handshake: HandshakeSocket,
    private readonly parties: Parties,
  ) {}

  async choose(): Promise<TransportName> {
    const { mine, theirs } = this.parties;
    if (this.passOver('shm', await this.tryRings())) return 'shm';
    for (const medium of MEDIA) {
      const reason =
        obstacleTo(medium, mine, theirs) || (await (medium === 'rdma' ? this.tryRdma() : this.wireUp(medium)));
      if (medium === 'shm' && reason && !this.sharesMemory) this.reservation.releaseShm();
      const transport = medium === 'shm' ? 'ucx-shm' : 'ucx-net';
      if (this.passOver(transport, reason)) return transport;
    }
    if (mine.transport !== 'ucx' && theirs.transport !== 'ucx')
      return this.sharesMemory || 'path' in this.handshake.ends.remote ? 'unix' : 'tcp';
    const reasons = this.passedOver
      .slice(1)
      .map(({ transport, reason }) => `${transport}: ${reason}`)
      .join('; ');
    const who = mine.transport === 'ucx' ? 'this end' : 'the peer';
    throw new RinglaneError(
      'ERR_UCX_UNAVAILABLE',
      `${who} has transport 'ucx', but no UCX transport works (${reasons})`,
    );
  }

  cancel(): void {
    this.rings?.close();
    this.wireup?.cancel();
    this.rings = this.wireup = undefined;
  }

  /** Returns true if there is no reason to. */
  private passOver(transport: TransportName, reason: string): boolean {
    const last = this.passedOver.at(-1);
    if (reason && (last?.transport !== transport || last.reason !== reason))
      this.passedOver.push({ transport, reason });
    return !reason;
  }

  /** Loans and regions need only the socket, so that is sought even where the rings are ruled out. */
  private async tryRings(): Promise<string> {
    const { role, mine, theirs } = this.parties;
    // A forward can join a path to a port.
    const byPath = [mine, theirs].every(({ ends }) => ends.startsWith('unix:'));
    const apart = obstacleTo('descriptors', mine, theirs) || (byPath ? '' : this.detour());
    if (apart) return apart;
    const steps = new SharingSteps(this.handshake, role);
    try {
      await (byPath ? steps.passSocket() : steps.findSocket());
      this.sharesMemory = true;
      const unwanted = obstacleTo('rings', mine, theirs);
      const largest = Math.min(mine.maxMessageSize, theirs.maxMessageSize);
      const [own, other] = [mine, theirs].map(({ window }) => ringBlocksOf(window, largest));
      const sizes = role === 'dialler' ? { dialler: own, listener: other } : { dialler: other, listener: own };
      if (!unwanted) this.rings = await steps.makeRings(sizes);
      return unwanted;
    } catch (error) {
      if (error instanceof Obstacle) return error.message;
      throw error;
    } finally {
      steps.close();
    }
  }

  /** Whoever has put a forward in the way wants the bytes to pass it. And beyond one, an abstract socket is anybody's. */
  private detour(): string {
    const { mine, theirs } = this.parties;
    const elsewhere = mine.network && theirs.network && mine.network !== theirs.network;
    return mine.ends !== theirs.ends || elsewhere ? 'the connection passes through a forward or a proxy' : '';
  }

  /** A path is on this host. */
  private ipOf(end: 'local' | 'remote'): string {
    const address = this.handshake.ends[end];
    return 'host' in address ? address.host : '127.0.0.1';
  }

  /** Only an RDMA worker is too costly for a link to keep for itself. */
  private async tryRdma(): Promise<string> {
    const { role, mine, theirs } = this.parties;
    const remoteIp = this.ipOf('remote');
    const { fabric, signal } = this.network;
    // The two ends of a link cannot be on one worker.
    const problem = await (mine.engine === theirs.engine
      ? this.wireUp('rdma')
      : this.reservation.sharedWorker.inTurn(theirs.engine, role === 'dialler', this.handshake, (turn) =>
          this.share(turn),
        ));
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
    medium: Medium,
    { worker = 0, exists = false, trial = false }: WorkerChoice = {},
  ): Promise<string> {
    const { settings } = this.network;
    const { role, inboundLimit } = this.parties;
    const ucx = this.network.ucx as Ucx;
    const plan = {
      settings: settingsFor(medium, ucx, settings.ucx, this.ipOf('local'), trial),
      features: featuresFor(medium, ucx),
      worker,
      passive: worker !== 0 && role === 'dialler',
      pieceBytes: PIECE_BYTES[medium],
      inboundLimit,
      probeTimeoutMs: Math.min(settings.connectTimeout * PROBE_SHARE, LONGEST_PROBE_MS),
      atomics: hasDeviceAtomics(ucx),
      holdMs: settings.peerTimeout / HOLDS_PER_TIMEOUT,
      advice: medium === 'rdma' ? lockedMemoryAdvice() : '',
    };
    const bytes = medium === 'rdma' && !exists ? workerBytes(resourcesFor(medium, ucx), trial) : 0;
    const problem = await withLockedMemory(bytes, (shortage) => {
      this.wireup = new Wireup(this.reservation.driver, this.handshake);
      this.wireup.problem ||= medium === 'shm' ? posixShortage() : shortage;
      return this.wireup.run(plan);
    });
    if (problem) this.cancel();
    return problem;
  }
}
