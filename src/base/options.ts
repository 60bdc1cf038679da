import { totalmem } from 'node:os';
import { readTlsOptions, readTlsVariables, type TlsOptions, type TlsSettings } from './tls-options.js';
import { boolean, choice, integer, listOf, milliseconds, readOptions, secret, size, type ValueKind } from './values.js';

/** Options of {@link createRuntime}. Each also has a variable, such as `RINGLANE_RING_SIZE`; code wins. */
export interface RuntimeOptions {
  /** What its peers know it as, in `peer.info().name`. */
  name?: string;
  /** Progress threads. Each has its own engine and rings, and a peer lives on one of them. Default 1. */
  threads?: number;
  /** Bytes in each ring: a power of two, from 4 KiB. It never limits a message's size. Default 1 MiB. */
  ringSize?: number | string;
  /** Whether a waiting application thread may step the engine itself. Default true. */
  assist?: boolean;
  /** The longest a thread polls before it sleeps. 0 never polls. Default 50. */
  spinMicros?: number;
  /** CPUs to pin the progress threads to, in turn. */
  cpus?: readonly number[];
  /** `'auto'` takes the fastest that works, `'ucx'` insists on UCX, and `'tcp'` never loads it. */
  transport?: 'auto' | 'ucx' | 'tcp';
  /**
   * Both ends prove that they hold it, and it encrypts TCP. This, or `tls.ca`, is needed to listen beyond loopback. It is text, and may be a
   * file's contents: space at either end, a byte order mark and the kind of line ending do not count.
   */
  secret?: string | ArrayBufferView;
  /** Puts TLS 1.3 on every connection, and rules out RDMA. `false` overrides the variables. */
  tls?: TlsOptions | false;
  /** Without a secret or `tls.ca`, a listener admits its own user, root, and these uids. */
  allowUsers?: readonly number[];
  /** Admits anyone, from any host, without a secret or `tls.ca`. At both ends, it stops a secret from encrypting. */
  insecure?: boolean;
  /** How much unread data one peer may have here before its sends wait. Default 4 MiB. */
  window?: number | string;
  /** What may be queued here for, or from, all peers together. By default a quarter of the container's or the host's memory. */
  maxMemory?: number | string;
  /** The sender is refused above the smaller of both ends' limits. Up to 4 GiB; default 256 MiB. */
  maxMessageSize?: number | string;
  /** How much of one pool may be on loan before `loan` waits. Default 256 MiB. */
  maxLoanBytes?: number | string;
  /** Past this many peers, connections are refused. Default 4096. */
  maxPeers?: number;
  /** Past this many peers that share memory, connections use their sockets alone. By default there is no limit. */
  maxShmPeers?: number;
  /** Milliseconds to connect and shake hands. Default 10 000. */
  connectTimeout?: number;
  /** Milliseconds of silence before a peer counts as lost. Default 10 000. */
  peerTimeout?: number;
  /** Milliseconds to drain on close. Default 10 000. */
  closeTimeout?: number;
  /** UCX settings, by name without the prefix. They, and `UCX_*` variables, win over ringlane's. */
  ucx?: Readonly<Record<string, string | number | boolean>>;
}

const DEFAULTS = {
  name: undefined as string | undefined,
  threads: 1,
  ringSize: 1 << 20,
  assist: true,
  spinMicros: 50,
  cpus: undefined as number[] | undefined,
  transport: 'auto' as 'auto' | 'ucx' | 'tcp',
  secret: undefined as string | undefined,
  tls: undefined as TlsSettings | false | undefined,
  allowUsers: [] as number[],
  insecure: false,
  window: 4 << 20,
  maxMessageSize: 256 << 20,
  maxLoanBytes: 256 << 20,
  maxPeers: 4096,
  maxShmPeers: Infinity,
  connectTimeout: 10_000,
  peerTimeout: 10_000,
  closeTimeout: 10_000,
  ucx: {} as Record<string, string>,
};

export type Settings = Readonly<typeof DEFAULTS & { maxMemory: number }>;

const ucxSettings: ValueKind<Record<string, string>> = {
  allowed: "an object of UCX settings, named without the UCX_ prefix, as in { TLS: 'tcp' }",
  check(value: unknown): Record<string, string> | undefined {
    if (typeof value !== 'object' || value === null || Array.isArray(value)) return undefined;
    const settings: Record<string, string> = {};
    for (const [name, setting] of Object.entries(value)) {
      const written = typeof setting === 'boolean' ? (setting ? 'y' : 'n') : String(setting);
      const scalar = ['string', 'number', 'boolean'].includes(typeof setting);
      if (!scalar || !/^(?!UCX_)[A-Z][A-Z0-9_]*$/.test(name) || /[\n\0]/.test(written)) return undefined;
      settings[name] = written;
    }
    return settings;
  },
  fromText: (value) => value,
};

const tlsSettings: ValueKind<TlsSettings | false> = {
  allowed:
    'false, or an object with any of key, cert, ca, passphrase and servername, whose variables are RINGLANE_TLS_KEY and so on',
  hidden: true,
  check: (value) => (value === false ? value : typeof value === 'object' ? readTlsOptions(value) : undefined),
  fromText: boolean.fromText,
};

const name: ValueKind<string> = {
  allowed: 'one line of text, of 1 to 200 characters',
  check: (value) => (typeof value === 'string' && /^\P{Cc}{1,200}$/u.test(value) ? value : undefined),
  fromText: (value) => value,
};

const someUsers = listOf(integer(0, 2 ** 32 - 2));
const users: ValueKind<number[]> = {
  allowed: "a list of uids, as in [1001, 1002]; 'id -u NAME' prints a user's",
  check: (value) => (Array.isArray(value) && value.length === 0 ? [] : someUsers.check(value)),
  fromText: (value) => someUsers.fromText(value.replace(/(?<=\d)\s+(?=\d)/g, ',')),
};

export const OPTION_KINDS = {
  name,
  threads: integer(1, 64),
  ringSize: size('4KiB', '256MiB', true),
  assist: boolean,
  spinMicros: integer(0, 1_000_000),
  cpus: listOf(integer(0, 1023)),
  transport: choice('auto', 'ucx', 'tcp'),
  secret,
  tls: tlsSettings,
  allowUsers: users,
  insecure: boolean,
  window: size('1B', '1GiB'),
  maxMemory: size('1MiB', '65536GiB'),
  maxMessageSize: size('1B', '4GiB'),
  maxLoanBytes: size('1B', '1024GiB'),
  maxPeers: integer(1, 1 << 20),
  maxShmPeers: integer(0, 1 << 20),
  connectTimeout: milliseconds(1),
  peerTimeout: milliseconds(50),
  closeTimeout: milliseconds(1),
  ucx: ucxSettings,
};

export function resolveOptions(options: unknown): Settings {
  const given = readOptions<Settings>(OPTION_KINDS, options);
  const maxMemory = Math.floor(Math.min(totalmem(), process.constrainedMemory() || Infinity) / 4);
  return { ...DEFAULTS, maxMemory, ...given, tls: given.tls ?? readTlsVariables() };
}
