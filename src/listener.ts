import { checkNoOptions, signalIn } from './base/arguments.js';
import { warn } from './base/diagnostics.js';
import { RinglaneError } from './base/errors.js';
import { List, type Node } from './base/list.js';
import type { Handlers } from './calls/handlers.js';
import { type DirectConnection, sum } from './channel/stats.js';
import { Waiters } from './loop/waiters.js';
import type { Address } from './net/address.js';
import type { Network } from './net/network.js';
import { Server } from './net/server.js';
import type { Peer } from './peer.js';

/** How many peers that have gone are kept for a server that may never accept them, and how much that they left unread. */
const MOST_DEPARTED = 128;
const MOST_DEPARTED_BYTES = 16 << 20;

/**
 * Where other runtimes connect. Failed handshakes and health probes never show here.
 *
 * Until a connection has proved itself, its bytes are parsed only by OpenSSL and in TypeScript, 64 KiB at most for each
 * message, and under `connectTimeout`. After that, a peer that lies about lengths or ignores its window is dropped.
 */
export class Listener implements AsyncIterable<Peer>, AsyncDisposable {
  readonly #server: Server;
  readonly #handlers: Handlers;
  readonly #ready = new List<Peer>();
  /** Those in `ready` that have gone and may be forgotten, oldest first, with how much each left unread. */
  readonly #departed = new Map<Node<Peer>, number>();
  readonly #accepts = new Waiters<Peer>();
  #everAccepted = false;
  #warned = false;
  #error: RinglaneError | undefined;

  /** @internal */
  constructor(network: Network, handlers: Handlers, adopt: (connection: DirectConnection) => Peer) {
    const { secret, maxPeers } = network.settings;
    this.#handlers = handlers;
    this.#server = new Server(network, secret, {
      clustered: true,
      // Peers that have gone keep their unread messages here, so they still count.
      refusal: () =>
        this.#ready.size - this.#departed.size >= maxPeers
          ? `${maxPeers} peers wait to be accepted (maxPeers)`
          : undefined,
      onConnection: (connection) => this.#onPeer(adopt(connection)),
      onClosed: (reason) => this.#onClosed(reason),
    });
  }

  /** A string for {@link Runtime.connect}. After a wildcard bind, it has the host's name. */
  get address(): string {
    return this.#server.address;
  }

  /**
   * Resolves to the oldest peer that has not been accepted. Rejects with `ERR_CLOSED` once there will be none.
   *
   * Peers that have gone can still be accepted. Of those that left nothing to read, the latest 128 are kept. Those that
   * left something are kept until `maxPeers` wait, and new connections are then refused. But a server that has handlers
   * and has never accepted keeps only 128 of them, or 16 MiB, and forgets the oldest with the warning
   * `RINGLANE_DATA_LOST`.
   */
  async accept(options?: { signal?: AbortSignal }): Promise<Peer> {
    const signal = signalIn(options);
    if (!this.#everAccepted) for (const [node, unread] of this.#departed) if (unread > 0) this.#departed.delete(node);
    this.#everAccepted = true;
    if (this.#ready.head) this.#departed.delete(this.#ready.head);
    const peer = this.#ready.shift();
    if (peer) return peer;
    if (this.#error) throw this.#error;
    return this.#accepts.wait({ signals: [signal] });
  }

  /** Yields peers until the listener is closed. */
  async *[Symbol.asyncIterator](): AsyncGenerator<Peer, void> {
    try {
      for (;;) yield await this.accept();
    } catch (error) {
      if (error !== this.#error || this.#error?.code !== 'ERR_CLOSED') throw error;
    }
  }

  /** Stops listening, and leaves its peers open. */
  async close(...none: []): Promise<void> {
    checkNoOptions('close', none);
    this.#server.close();
  }

  /** The same as {@link close}. */
  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  /** @internal */
  async start(address: Address): Promise<this> {
    await this.#server.listen(address);
    return this;
  }

  #onClosed(reason: RinglaneError | undefined): void {
    this.#error ??= reason ?? new RinglaneError('ERR_CLOSED', `the listener on ${this.address} is closed`);
    this.#accepts.rejectAll(this.#error);
  }

  #onPeer(peer: Peer): void {
    if (this.#accepts.resolveOne(peer)) return;
    const node = this.#ready.push(peer);
    void peer.closed.then(() => this.#ready.has(node) && this.#onDeparted(node));
  }

  /** What a peer left unread is kept for good, unless this server has handlers and has never accepted anyone. */
  #onDeparted(node: Node<Peer>): void {
    const departed = this.#departed;
    const { unreadCost } = node.value;
    if (unreadCost > 0 && (this.#everAccepted || this.#handlers.size === 0)) return;
    departed.set(node, unreadCost);
    for (const [oldest, unread] of departed) {
      if (oldest === node || (departed.size <= MOST_DEPARTED && sum(departed.values(), Number) <= MOST_DEPARTED_BYTES))
        return;
      departed.delete(oldest);
      this.#ready.remove(oldest);
      if (unread > 0) this.#warnOfLoss();
    }
  }

  #warnOfLoss(): void {
    if (this.#warned) return;
    this.#warned = true;
    const problem = `nothing accepts peers on ${this.address}, so the messages and streams of those that have gone are dropped`;
    warn('RINGLANE_DATA_LOST', `${problem}; call accept() to read them`);
  }
}
