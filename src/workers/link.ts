// The link between a parent and a worker. It needs no handshake, since the parent makes both ends and gives the worker
// its own options. So it can be used at once, even by a thread that goes on to block, and nobody else can come to hold it.
// Nor has it heartbeats: each end's socket closes when that end dies, and a pause of either harms nothing.
import { addon, type Descriptor, type Handle } from '../addon/addon.js';
import { EMPTY } from '../base/bytes.js';
import type { Settings } from '../base/options.js';
import { Connection } from '../channel/connection.js';
import { ignore } from '../channel/sender.js';
import type { DirectConnection } from '../channel/stats.js';
import type { PeerInfo } from '../channel/terms.js';
import type { Driver } from '../engine/driver.js';
import { EngineLink } from '../link/engine-link.js';
import { RingLink } from '../link/ring-link.js';
import { RingPair, type RingSizes } from '../link/ring-pair.js';
import { Segment } from '../memory/segment.js';
import { inboundLimitOf, NO_BEATS, outboundLimitOf, ringBlocksOf } from '../net/limits.js';
import type { Network } from '../net/network.js';
import { Sharing } from '../protocol/engine-layout.js';
import { LACKS } from '../protocol/lacks.js';
import { Dossier } from './dossier.js';

/** What one end has of a link. */
export interface LinkEnd {
  readonly socket: Handle;
  /** Python has the socket alone. */
  readonly rings?: { readonly bell: Handle; readonly memory: Segment } | undefined;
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
export function makeLink(
  settings: Settings,
  dossier: Dossier,
  withRings: boolean,
): { own: LinkEnd; parcel: Descriptor } {
  const { socketPair, transmit, release } = addon();
  const handles = new Set<Handle>();
  const pair = (): Descriptor[] => socketPair().filter(({ handle }) => handles.add(handle));
  const memory = withRings ? Segment.create(RingPair.bytesFor(ringSizesOf(settings))) : undefined;
  try {
    const [[socket, theirSocket], [sender, parcel], [bell, theirBell]] = [pair(), pair(), memory ? pair() : []];
    const passed = [theirSocket, dossier.segment, ...(memory ? [theirBell, memory] : [])];
    transmit(sender.handle, Uint8Array.of(0), ...passed.map(({ fd }) => fd));
    for (const kept of [socket, parcel, bell]) handles.delete(kept?.handle);
    return { own: { socket: socket.handle, rings: memory && { bell: bell.handle, memory } }, parcel };
  } finally {
    for (const handle of handles) release(handle);
    for (const segment of [memory, dossier.segment]) segment?.closeFile();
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
  const socket = takeSocket(handle, false).handle;
  const dossier = new Dossier(nextSegment());
  const own = { socket, rings: { bell: takeSocket(handle, false).handle, memory: nextSegment() } };
  release(handle);
  return { own, dossier };
}

export function attachLink(
  network: Network,
  driver: Driver,
  { socket, rings }: LinkEnd,
  { id, isParent, name, ...other }: OtherEnd,
): DirectConnection {
  const { settings } = network;
  const { window, maxMessageSize, closeTimeout, maxLoanBytes } = settings;
  const info: PeerInfo = {
    ...{
      transport: rings ? 'shm' : 'unix',
      sharesMemory: true,
      uid: process.geteuid?.(),
      ...(name && { name }),
      ...other,
    },
    ...{ lanes: [], oneSided: false, deviceAtomics: false, passedOver: [], maxMessageSize, remoteWindow: window },
  };
  const linkSettings = {
    ...{ overUcx: 0, sharing: Sharing.OwnUser, offeredAt: 0, clockOffset: 0, serves: 0, ...NO_BEATS },
    ...{ inboundLimit: inboundLimitOf(settings), outboundLimit: outboundLimitOf(window) },
  };
  const remains = { socket, session: undefined, unread: EMPTY };
  addon().expectDescriptors(socket);
  const link = rings
    ? new RingLink(
        driver,
        linkSettings,
        remains,
        new RingPair(rings.memory, rings.bell, ringSizesOf(settings), isParent),
      )
    : new EngineLink(driver, driver.newId(), linkSettings, remains);
  // A parent that is itself a worker may have no progress thread yet.
  if (!rings) network.start().catch(ignore);
  const terms = { ...info, info, remoteRuntime: id, window, closeTimeout, maxLoanBytes, ownLimit: maxMessageSize };
  const roles = { dialled: isParent, toWorker: !isParent, lacks: rings ? undefined : LACKS };
  const connection = new Connection(link, { ...terms, ...roles }, network.budget);
  network.track(connection);
  return connection;
}
