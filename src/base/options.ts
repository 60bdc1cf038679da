import { totalmem } from 'node:os';
import { readTlsOptions, readTlsVariables, type TlsOptions, type TlsSettings } from './tls-options.js';
import { boolean, choice, integer, listOf, milliseconds, readOptions, secret, size, type ValueKind } from './values.js';

/**
 * Options of {@link createRuntime}. Each but `ucx` also has a variable, such as `RINGLANE_RING_SIZE`. Code wins, and an
 * empty variable counts as unset.
 *
 * A size may be text such as `'64KiB'` or `'4m'`, where K, KB and KiB all mean 1024. In a variable, a boolean is
 * `true`, `1`, `yes` or `on`, or their opposites, in any case, and a list has commas.
 */
export interface RuntimeOptions {
  /**
   * What its peers know it as, in `peer.info().name` and `ringlane top`: one line of up to 200 characters. It is a
   * label, and proves nothing.
   */
  name?: string;
  /**
   * Progress threads, up to 64. Each has its own engine and rings. A new peer goes to the one with the fewest, and
   * stays there. Default 1.
   */
  threads?: number;
  /**
   * Bytes in each of a progress thread's two rings: a power of two, from 4 KiB to 256 MiB. It never limits a message's
   * size, and messages over `shm` do not use these rings. Default 1 MiB: smaller rings cut messages up, and larger ones
   * gain little while the application keeps up.
   */
  ringSize?: number | string;
  /**
   * Whether the application thread may step the engine, and use `shm`'s rings, itself. That makes a round trip several
   * times faster, since no thread has to be woken. With `false`, only the progress thread moves messages, and
   * `createRuntime` waits for it to start. Default true.
   */
  assist?: boolean;
  /**
   * The longest a thread polls before it sleeps. 0 never polls. A send that finds its `shm` reader behind polls for ten
   * times as long, up to 1 ms. Default 50: less makes round trips slower, and more gains little and may delay timers
   * and I/O by as much.
   */
  spinMicros?: number;
  /** CPUs to pin the progress threads to, in turn. */
  cpus?: readonly number[];
  /**
   * `'auto'`, the default, takes the fastest that works. On one host that is `shm`, then `ucx-shm`, then the socket.
   * Between hosts it is `ucx-net` where both have RDMA, and else `tcp`.
   *
   * `'ucx'` insists on UCX: `ucx-shm`, or failing that `ucx-net`, which may then use UCX's own TCP. That opens a port
   * without authentication, on the device of the connection's socket.
   *
   * `'tcp'` never loads UCX, and gives `tcp`, or `unix` for a path. See {@link Peer.transport} for what each needs.
   */
  transport?: 'auto' | 'ucx' | 'tcp';
  /**
   * Both ends prove that they hold it. This, or `tls.ca`, is needed to listen beyond loopback.
   *
   * It encrypts every socket that may leave the host: TCP, and a path that may be a forward. TLS 1.3 takes its
   * pre-shared key from the secret, and adds an ephemeral exchange. It does not encrypt RDMA or UCX's TCP, nor shared
   * memory or a Unix socket that has passed a descriptor, which cannot leave the host.
   *
   * It is UTF-8 text, and may be a file's contents: space at either end, a byte order mark and the kind of line ending
   * do not count. UTF-16 and raw bytes are refused.
   */
  secret?: string | ArrayBufferView;
  /**
   * Puts TLS 1.3 on every connection, and rules out `ucx-net`. The engine encrypts with Node's own OpenSSL, so messages
   * move while JavaScript is busy. It replaces all five `RINGLANE_TLS_` variables, and `false` ignores them.
   */
  tls?: TlsOptions | false;
  /**
   * Without a secret or `tls.ca`, a listener admits its own user, root, and these uids, as its own user namespace
   * numbers them. Anyone else gets `ERR_AUTH`. A user whom that namespace does not map looks like 65534, and gets in
   * only if that is listed.
   */
  allowUsers?: readonly number[];
  /** Admits anyone, from any host, without a secret or `tls.ca`. At both ends, it stops a secret from encrypting. */
  insecure?: boolean;
  /**
   * How much unread data one peer may have here before its sends wait. Up to 1 GiB; default 4 MiB.
   *
   * A message costs its size plus 128 bytes. A loan costs the same until it is received, but in a call without a
   * stream, one that passes by reference counts as 256 KiB at most. A window may hold one message beyond its size, and
   * one more after a receive was aborted behind a full window.
   */
  window?: number | string;
  /**
   * What may be queued here for, or from, all peers together: unread data, calls that wait for a handler, copies that
   * wait to leave, and what has left but the peer's JavaScript has not taken in. At least 1 MiB; by default a quarter
   * of the container's limit, or of the host's memory. Each runtime has its own, a worker's too.
   *
   * A peer's share is a sixteenth of it, divided among the peers. While memory is plentiful, a peer's windows open a
   * share at a time, up to `window`. Memory is tight from half of the limit, less 128 KiB for each peer, but never
   * below an eighth. Then:
   *
   * - A peer's windows open up to its share, and further only as they are read. Those whose readers keep up stay open
   *   further, from an eighth of the limit that they all share.
   * - A peer is sent up to its share, and its handlers and generators run only that far. Each time that it has shown
   *   that it reads, it gets an eighth of the room that is left, or one message. Past the limit, such peers take turns,
   *   with one message each.
   *
   * The smaller costs, beside those in docs/guarantees.md:
   *
   * - A runtime has one descriptor and a small thread that watches its event loop, for `ringlane top`.
   * - Unread small messages keep Buffers alive, up to twice their window plus 1 MiB. Past that, they are copied out.
   * - Replies that wait for their window take a copy for each call that was running when it filled.
   * - A subscriber holds its window plus one item, and one more when its publisher closes. The publisher holds 64 MiB
   *   of items and keys for it, or one larger item. Each small item takes up to 4 bytes more.
   * - Large ordinary messages to a peer that borrows, and copies of loans, take shared memory: up to the peer's
   *   `window` plus two messages.
   * - Accesses to one peer's remote memory take up to 4 MiB here, and 2 MiB at the owner.
   * - A group's board grows as collectives use it, and takes a descriptor in each rank. Between hosts, a leader's
   *   engine holds up to 2 MiB more each way, for each group.
   * - Most of a `shm` peer's address space is for `maxMessageSize`. The pages that it has filled in its ring are
   *   outside this limit, and are given back after 1 to 2 s.
   * - A peer over TLS has an OpenSSL session. One over UCX's TCP takes about 6 descriptors and under 1 MiB.
   */
  maxMemory?: number | string;
  /** The sender is refused above the smaller of both ends' limits. Up to 4 GiB; default 256 MiB. */
  maxMessageSize?: number | string;
  /**
   * How much of one pool may be on loan before `loan` waits. One larger loan is granted if it is alone. A size is
   * rounded up to 4 KiB, or by up to an eighth, and spare memory is given back after 1 to 2 s. Default 256 MiB.
   */
  maxLoanBytes?: number | string;
  /** Past this many peers, connections are refused. Default 4096. */
  maxPeers?: number;
  /**
   * Past this many peers that share memory, connections use their sockets alone. 0 turns all sharing off. By default
   * there is no limit.
   */
  maxShmPeers?: number;
  /**
   * Milliseconds to connect and shake hands. Default 10 000.
   *
   * When more connect at once than a listener can greet, it finishes the handshakes that it has begun, and the rest
   * wait in order. Once the wait is half of this time, the newest go first. Past 1024 unfinished handshakes, it drops
   * those that have not advanced for 3 s. Past 8192, or half of `ulimit -n`, it drops the oldest that has said nothing,
   * or else the newest.
   */
  connectTimeout?: number;
  /**
   * Milliseconds of silence before a peer counts as lost. No core is spent meanwhile. At least 50; default 10 000.
   *
   * Time in which this process is stopped, frozen or suspended does not count, here or in a handshake or a close. A
   * peer that has given it up meanwhile is `ERR_PEER_LOST`, which says that this process was stopped.
   *
   * Heartbeats also tell each end the offset of the other's clock. A call's deadline is taken from the caller's clock,
   * and errs late by about the shortest trip between the two. If that clock stands still, as in some migrations,
   * deadlines are early by as much, for up to half of this time.
   */
  peerTimeout?: number;
  /** Milliseconds to drain on close. Default 10 000. */
  closeTimeout?: number;
  /**
   * UCX settings, by name without the prefix. They, and `UCX_*` variables, win over ringlane's. A name that the loaded
   * UCX lacks is refused.
   */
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
