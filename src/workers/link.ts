// The ring link between a parent and a worker. It needs no handshake, since the parent makes both ends and gives the worker
// its own options. So it can be used at once, even by a thread that goes on to block, and nobody else can come to hold it.
// Nor has it heartbeats: each end's socket closes when that end dies, and a pause of either harms nothing.
import { addon, type Descriptor, type Handle } from '../addon/addon.js';
import { EMPTY } from '../base/bytes.js';
import type { Settings } from '../base/options.js';
import { Connection } from '../channel/connection.js';
import type { DirectConnection } from '../channel/stats.js';
import type { PeerInfo } from '../channel/terms.js';
import type { Driver } from '../engine/driver.js';
import { RingLink } from '../link/ring-link.js';
import { RingPair, type RingSizes } from '../link/ring-pair.js';
import { Segment } from '../memory/segment.js';
import { inboundLimitOf, outboundLimitOf, ringBlocksOf } from '../net/limits.js';
import type { Network } from '../net/network.js';
import { Sharing } from '../protocol/engine-layout.js';
import { Dossier } from './dossier.js';

/** What one end has of a link. */
export interface LinkEnd {
  readonly socket: Handle;
  readonly bell: Handle;
  readonly rings: Segment;
}

export interface OtherEnd extends Pick<PeerInfo, 'localAddress' | 'remoteAddress' | 'name' | 'pid'> {
  /** Its runtime's. */
  readonly id: string;
  readonly isParent: boolean;
}

function ringSizesOf({ window, maxMessageSize }: Settings): RingSizes {
  const blocks = ringBlocksOf(window, maxMessageSize);
  return { dialler: blocks, listener: blocks };
}

/** The worker's end waits in the socket `parcel`, with the dossier, and closes with it if the worker never starts. */
export function makeLink(settings: Settings, dossier: Dossier): { own: LinkEnd; parcel: Descriptor } {
  const { socketPair, transmit, release } = addon();
  const handles = new Set<Handle>();
  const pair = (): Descriptor[] => socketPair().filter(({ handle }) => handles.add(handle));
  const rings = Segment.create(RingPair.bytesFor(ringSizesOf(settings)));
  try {
    const [[socket, theirSocket], [bell, theirBell], [sender, parcel]] = [pair(), pair(), pair()];
    transmit(sender.handle, Uint8Array.of(0), theirSocket.fd, theirBell.fd, rings.fd, dossier.segment.fd);
    for (const { handle } of [socket, bell, parcel]) handles.delete(handle);
    return { own: { socket: socket.handle, bell: bell.handle, rings }, parcel };
  } finally {
    for (const handle of handles) release(handle);
    for (const segment of [rings, dossier.segment]) segment.closeFile();
  }
}

export function openParcel(fd: number): { own: LinkEnd; dossier: Dossier } {
  const { adoptSocket, expectDescriptors, receive, takeSocket, takeSegment, release } = addon();
  const { handle } = adoptSocket(fd);
  const nextSegment = (): Segment => {
    const native = takeSegment(handle);
    return new Segment(native.size, native);
  };
  expectDescriptors(handle);
  receive(handle);
  const own = {
    socket: takeSocket(handle, false).handle,
    bell: takeSocket(handle, false).handle,
    rings: nextSegment(),
  };
  const dossier = new Dossier(nextSegment());
  release(handle);
  return { own, dossier };
}

export function attachLink(
  network: Network,
  driver: Driver,
  own: LinkEnd,
  { id, isParent, name, ...other }: OtherEnd,
): DirectConnection {
  const { settings } = network;
  const { window, maxMessageSize, closeTimeout, maxLoanBytes } = settings;
  const info: PeerInfo = {
    ...{ transport: 'shm', sharesMemory: true, uid: process.geteuid?.(), ...(name && { name }), ...other },
    ...{ lanes: [], oneSided: false, deviceAtomics: false, passedOver: [], maxMessageSize, remoteWindow: window },
  };
  const linkSettings = {
    ...{
      overUcx: 0,
      sharing: Sharing.OwnUser,
      offeredAt: 0,
      clockOffset: 0,
      beatMs: 0,
      timeoutMs: 0,
      peerTimeoutMs: 0,
      serves: 0,
    },
    ...{ inboundLimit: inboundLimitOf(settings), outboundLimit: outboundLimitOf(window) },
  };
  const rings = new RingPair(own.rings, own.bell, ringSizesOf(settings), isParent);
  addon().expectDescriptors(own.socket);
  const link = new RingLink(driver, linkSettings, { socket: own.socket, session: undefined, unread: EMPTY }, rings);
  const terms = { ...info, info, remoteRuntime: id, window, closeTimeout, maxLoanBytes, ownLimit: maxMessageSize };
  const connection = new Connection(link, { ...terms, dialled: isParent, toWorker: !isParent }, network.budget);
  network.track(connection);
  return connection;
}
