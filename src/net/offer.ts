import { OPTION_KINDS, type Settings } from '../base/options.js';
import { parseObject, protocolError } from './handshake-socket.js';

/** How a peer's data travels. */
export type TransportName = 'ucx-shm' | 'ucx-net' | 'tcp';

/** The ways to use UCX, fastest first. */
export const ROUTES = ['shm', 'rdma', 'tcp'] as const;
export type Route = (typeof ROUTES)[number];

export function transportOf(route: Route): TransportName {
  return route === 'shm' ? 'ucx-shm' : 'ucx-net';
}

/** What each end tells the other about itself. Both work out the same plan from the two. */
export interface Offer extends Pick<Settings, 'transport' | 'window' | 'maxMessageSize' | 'peerTimeout'> {
  /** The runtime's id, which is random, an underscore, and the engine's index. */
  engine: string;
  /** Equal at two ends that can share memory through UCX. */
  host: string;
  /** Its `now()` when it made the offer. */
  clock: number;
  ucxVersion: string;
  /** For each route, why this end cannot use it, or '' if it can. */
  obstacles: Record<Route, string>;
}

export function parseOffer(text: unknown): Offer {
  const offer = parseObject(text) as unknown as Offer;
  const texts = [offer.engine, offer.host, offer.ucxVersion, ...ROUTES.map((route) => offer.obstacles?.[route])];
  const limits = ['transport', 'window', 'maxMessageSize', 'peerTimeout'] as const;
  if (
    texts.some((value) => typeof value !== 'string' || value.length > 2000) ||
    !Number.isFinite(offer.clock) ||
    !/^\w+$/.test(offer.engine) ||
    limits.some((name) => offer[name] === undefined || OPTION_KINDS[name].check(offer[name]) !== offer[name])
  ) {
    throw protocolError('it sent a malformed offer');
  }
  return offer;
}

/** Why the two ends cannot use a route, or '' if they can try it. */
export function obstacleTo(route: Route, mine: Offer, theirs: Offer): string {
  const apart = route === 'shm' && mine.host !== theirs.host;
  const reasons = [
    firstObstacle(route, mine, theirs),
    apart && 'the peer has another host, user, /dev/shm, or IPC, PID or network namespace',
  ];
  return reasons.filter(Boolean).join('; ');
}

function firstObstacle(route: Route, mine: Offer, theirs: Offer): string {
  if (mine.obstacles[route]) return `here, ${mine.obstacles[route]}`;
  if (theirs.obstacles[route]) return `at the peer, ${theirs.obstacles[route]}`;
  if (mine.ucxVersion !== theirs.ucxVersion)
    return `UCX is ${mine.ucxVersion} here and ${theirs.ucxVersion} at the peer`;
  return '';
}
