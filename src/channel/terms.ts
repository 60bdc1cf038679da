import { RinglaneError } from '../base/errors.js';
import type { Settings } from '../base/options.js';
import type { TransportName } from '../net/offer.js';
import type { TlsInfo } from '../net/tls/session.js';

/** What the handshake settled. */
export interface PeerInfo {
  transport: TransportName;
  /** UCX's transports and devices, such as `posix/memory`. Empty over TCP. */
  lanes: string[];
  /** Whether an RDMA device moves large messages, and reaches remote memory, without the other end's CPU. */
  oneSided: boolean;
  /** Whether that device does atomics too. Otherwise a CPU does. */
  deviceAtomics: boolean;
  /** Why each faster transport was not used. */
  passedOver: { transport: TransportName; reason: string }[];
  localAddress: string;
  remoteAddress: string;
  /** The smaller of both ends' limits. */
  maxMessageSize: number;
  /** How much unread data this end may have at the other. */
  remoteWindow: number;
  /** Set if the socket has TLS. */
  tls?: TlsInfo;
}

/** All that a connection needs to know about its two ends. */
export interface Terms
  extends Pick<PeerInfo, 'remoteAddress' | 'maxMessageSize' | 'remoteWindow'>,
    Pick<Settings, 'window' | 'closeTimeout' | 'maxLoanBytes'> {
  /** True at exactly one end, whose channels get the even ids. */
  readonly dialled: boolean;
  /** This end's own `maxMessageSize`. */
  readonly ownLimit: number;
}

/** Those of a connection that the runtime has made itself. */
export interface DirectTerms extends Terms {
  readonly info: PeerInfo;
  /** The id of the peer's runtime, with which the keys of its regions start. */
  readonly remoteRuntime: string;
}

export function tooLarge(
  size: number,
  { maxMessageSize, ownLimit }: Pick<Terms, 'maxMessageSize' | 'ownLimit'>,
): RinglaneError {
  const end = ownLimit === maxMessageSize ? 'this end' : 'the peer';
  return new RinglaneError(
    'ERR_MESSAGE_TOO_LARGE',
    `the message has ${size} bytes, and maxMessageSize at ${end} is ${maxMessageSize}; raise it, or use a stream`,
  );
}
