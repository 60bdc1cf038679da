import { RinglaneError } from '../base/errors.js';
import type { Settings } from '../base/options.js';
import type { Lack } from '../protocol/lacks.js';

/** How a peer's data travels. */
export type TransportName = 'shm' | 'unix' | 'ucx-shm' | 'ucx-net' | 'tcp';

/** What TLS settled for a connection. */
export interface TlsInfo {
  /** Always `TLSv1.3`. */
  protocol: string;
  cipher: string;
  /** Of the other end's certificate, such as `CN=api`, with a line for each attribute. Undefined if it showed none. */
  subject: string | undefined;
}

/** What the handshake settled. */
export interface PeerInfo {
  transport: TransportName;
  /** The other runtime's `name`, if it has one. */
  name?: string;
  /** Whether loans and regions reach it without a copy. */
  sharesMemory: boolean;
  /** On one host: its user and its process, as far as this process's namespaces show them. */
  uid?: number;
  pid?: number;
  /** UCX's transports and devices, such as `posix/memory`. Empty without UCX. */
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
  /** Set if the handshake had TLS, by certificates or by the secret. */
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
  /** How far each end's windows are open at first. By default, all the way. */
  readonly firstWindow?: number;
  readonly remoteFirstWindow?: number;
  readonly info?: PeerInfo;
  /** Whether the other end is a runtime of this very thread. */
  readonly sameThread?: boolean;
  /** Whether the peer is a worker of this runtime's, which ends when this thread does. */
  readonly toWorker?: boolean;
  /** Set for a peer that is not Node. */
  readonly lacks?: readonly Lack[] | undefined;
}

/** Those of a connection that the runtime has made itself. */
export interface DirectTerms extends Terms {
  readonly info: PeerInfo;
  /** The id of the peer's runtime, with which the keys of its regions start. */
  readonly remoteRuntime: string;
}

type SizeLimits = Pick<Terms, 'maxMessageSize' | 'ownLimit'>;

export function checkSize(size: number, limits: SizeLimits): void {
  if (size > limits.maxMessageSize) throw tooLarge(size, limits);
}

function tooLarge(size: number, { maxMessageSize, ownLimit }: SizeLimits): RinglaneError {
  const end = ownLimit === maxMessageSize ? 'this end' : 'the peer';
  return new RinglaneError(
    'ERR_MESSAGE_TOO_LARGE',
    `the message has ${size} bytes, and maxMessageSize at ${end} is ${maxMessageSize}; raise it, or use a stream`,
  );
}
