import { OPTION_KINDS, type Settings } from '../base/options.js';
import { protocolError } from '../protocol/frames.js';
import type { Lack } from '../protocol/lacks.js';
import { parseObject } from './handshake-socket.js';
import { MEDIA } from './ucx/library.js';

/** What two ends may agree on: passing descriptors, a ring link, and each of UCX's media. */
export const MEANS = ['descriptors', 'rings', ...MEDIA] as const;
export type Means = (typeof MEANS)[number];

/** What each end tells the other about itself. Both work out the same plan from the two. */
export interface Offer
  extends Pick<Settings, 'name' | 'transport' | 'window' | 'maxMessageSize' | 'peerTimeout' | 'insecure'> {
  /** The runtime's id, which is random, an underscore, and the engine's index. */
  engine: string;
  /** Its `now()` when it made the offer. */
  clock: number;
  /** The socket's ends as it sees them, the dialler's first. Across a forward, the two offers differ here. */
  ends: string;
  /** How far its windows are open at first. By default, all the way. */
  firstWindow?: number;
  pid: number;
  /** Its `namespaceId` for each of these, and its `posixIdentity`. Each is '' if it is not known. */
  network: string;
  pids: string;
  posix: string;
  ucxVersion: string;
  /** Why this end cannot use each, or '' if it can. */
  obstacles: Record<Means, string>;
  lacks?: Lack[];
}

export function parseOffer(text: unknown): Offer {
  const offer = parseObject(text) as unknown as Offer;
  const { engine, ends, network, pids, posix, ucxVersion, obstacles } = offer;
  const texts = [engine, ends, network, pids, posix, ucxVersion, ...MEANS.map((means) => obstacles?.[means])];
  const limits = ['transport', 'window', 'maxMessageSize', 'peerTimeout'] as const;
  if (
    texts.some((value) => typeof value !== 'string' || value.length > 2000) ||
    !Number.isFinite(offer.clock) ||
    !Number.isInteger(offer.pid) ||
    !Array.isArray(offer.lacks ?? []) ||
    OPTION_KINDS.window.check(offer.firstWindow) !== offer.firstWindow ||
    !/^\w+$/.test(engine) ||
    OPTION_KINDS.name.check(offer.name) !== offer.name ||
    limits.some((name) => offer[name] === undefined || OPTION_KINDS[name].check(offer[name]) !== offer[name])
  ) {
    throw protocolError('it sent a malformed offer');
  }
  return offer;
}

/** Why the two offers rule it out, or ''. */
export function obstacleTo(means: Means, mine: Offer, theirs: Offer): string {
  if (mine.obstacles[means]) return `here, ${mine.obstacles[means]}`;
  if (theirs.obstacles[means]) return `at the peer, ${theirs.obstacles[means]}`;
  if (means === 'descriptors' || means === 'rings') return '';
  if (means === 'shm' && (mine.posix !== theirs.posix || !mine.posix))
    return 'the peer has another host, user, /dev/shm, or IPC, PID or network namespace';
  return mine.ucxVersion === theirs.ucxVersion
    ? ''
    : `UCX is ${mine.ucxVersion} here and ${theirs.ucxVersion} at the peer`;
}
