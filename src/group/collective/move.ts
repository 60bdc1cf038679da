// The collectives that move bytes, each by the route that suits the group's hosts.
//
// Each returns the parts that this rank has received, or undefined if it receives none or they are in `into` already.
import { Buffer } from 'node:buffer';
import { clone } from '../../base/bytes.js';
import type { Algorithm } from './choice.js';
import { exchange } from './exchange.js';
import { amongLeaders, barrier, meet, share, unled } from './hierarchy.js';
import * as byMessages from './move-by-messages.js';
import { encodeLength, type Program, type Site, spaced } from './program.js';

export type Moved = Program<Buffer[] | undefined>;

/** The checked arguments of any of them. */
export interface Move<T extends ArrayBufferView = Buffer> {
  /** What this rank gives: nothing, one part, or one for each rank. */
  readonly parts: readonly Uint8Array[];
  readonly root: number;
  readonly algorithm: Algorithm;
  /** Undefined at a rank that receives nothing. */
  readonly into: T | undefined;
}

export type Mover = (site: Site, move: Move) => Moved;

/** Each part behind its length, and padded to 8 bytes. */
function pack(parts: readonly Uint8Array[]): Buffer {
  return byMessages.concatenate(parts.flatMap((part) => [encodeLength(part.length), part]));
}

function unpack(packed: Buffer): Buffer[] {
  const parts: Buffer[] = [];
  for (let at = 0; at < packed.length; ) {
    const length = packed.readDoubleLE(at);
    parts.push(packed.subarray(at + 8, at + 8 + length));
    at += 8 + spaced(length);
  }
  return parts;
}

export function broadcast(site: Site, { parts, root, algorithm, into }: Move): Moved {
  if (!site.hosts.single || algorithm !== 'auto') return broadcastAcross(site, parts.at(0), root, algorithm);
  return exchange(site, { senders: [root], dealt: false, parts, receives: true, guess: into?.length, into });
}

function* broadcastAcross(site: Site, data: Uint8Array | undefined, root: number, algorithm: Algorithm): Moved {
  const { hosts } = site;
  if (hosts.flat || algorithm !== 'auto')
    return [yield* unled(site, byMessages.broadcast(site, data, root, algorithm))];
  const source = hosts.hostOf(root);
  const atSource = source === hosts.own;
  let bytes: Buffer | undefined;
  if (atSource) bytes = (yield* share(site, hosts.seatOf(root), data, true)) ?? clone(data as Uint8Array);
  else yield* meet(site);
  if (hosts.seat === 0)
    bytes = yield* amongLeaders(site, (place) => byMessages.broadcast(place, bytes, source, algorithm));
  if (atSource) yield* meet(site);
  else bytes = (yield* share(site, 0, bytes, hosts.seat > 0)) ?? bytes;
  return [bytes as Buffer];
}

export function allgather(site: Site, { parts, algorithm, into }: Move): Moved {
  const { hosts } = site;
  if (hosts.flat || algorithm !== 'auto') return unled(site, byMessages.allgather(site, parts[0], algorithm));
  if (!hosts.single) return allgatherAcross(site, parts[0]);
  return exchange(site, { senders: hosts.everySeat, dealt: false, parts, receives: true, into });
}

function* allgatherAcross(site: Site, data: Uint8Array): Moved {
  const { everySeat, seat, seats, lists } = site.hosts;
  const terms = { senders: everySeat, dealt: false, parts: [data], receives: seat === 0 };
  const local = seats > 1 ? yield* exchange(site, terms) : [data];
  const hosts = local && (yield* amongLeaders(site, (place) => byMessages.allgather(place, pack(local), 'auto')));
  const shared = yield* share(site, 0, hosts && seats > 1 ? Buffer.concat(hosts) : undefined, seat > 0);
  const inHostOrder = (hosts ?? [shared as Buffer]).flatMap(unpack);
  const parts = new Array<Buffer>(site.size);
  for (const [index, rank] of lists.flat().entries()) parts[rank] = inHostOrder[index];
  return parts;
}

// In the rest, each part crosses the network once, so a leader could save nothing.

export function* gather(site: Site, { parts, root, into }: Move): Moved {
  const { single, everySeat } = site.hosts;
  const receives = site.rank === root;
  if (single) return yield* exchange(site, { senders: everySeat, dealt: false, parts, receives, into });
  yield* barrier(site);
  return yield* byMessages.gather(site, parts[0], root);
}

export function* scatter(site: Site, { parts, root, into }: Move): Moved {
  if (site.hosts.single)
    return yield* exchange(site, { senders: [root], dealt: true, parts, receives: true, guess: into?.length, into });
  yield* barrier(site);
  return [yield* byMessages.scatter(site, parts, root)];
}

export function* alltoall(site: Site, { parts, into }: Move): Moved {
  const { single, everySeat } = site.hosts;
  if (single) return yield* exchange(site, { senders: everySeat, dealt: true, parts, receives: true, into });
  yield* barrier(site);
  return yield* byMessages.alltoall(site, parts);
}
