import type { Address } from './base/address.js';
import { checkOptions, checkSignal } from './base/arguments.js';
import { RinglaneError } from './base/errors.js';
import { List, type Node } from './base/list.js';
import { Waiters } from './base/waiters.js';
import type { Link } from './connection/connection.js';
import type { Network } from './connection/setup/network.js';
import { Server } from './connection/setup/server.js';
import type { Peer } from './peer.js';

/** A server that only handles calls never accepts, so only this many peers that left nothing to read are kept. */
const MOST_DEPARTED = 128;

/** Where other runtimes connect. Failed handshakes and health probes never show here. */
export class Listener implements AsyncIterable<Peer>, AsyncDisposable {
  readonly #server: Server;
  readonly #ready = new List<Peer>();
  readonly #departed = new List<Node<Peer>>();
  readonly #accepts = new Waiters<Peer>();
  #error: RinglaneError | undefined;

  /** @internal */
  constructor(network: Network, adopt: (link: Link) => Peer) {
    const { secret, maxPeers } = network.settings;
    this.#server = new Server(network, secret, {
      // Peers that have left keep their unread messages here, so they still count.
      refusal: () =>
        this.#ready.size - this.#departed.size >= maxPeers
          ? `${maxPeers} peers wait to be accepted (maxPeers)`
          : undefined,
      onLink: (link) => this.#onPeer(adopt(link)),
      onClosed: (reason) => this.#onClosed(reason),
    });
  }

  /** A string for {@link Runtime.connect}. After a wildcard bind, it has the host's name. */
  get address(): string {
    return this.#server.address;
  }

  /** Resolves to the oldest peer that has not been accepted. Rejects with `ERR_CLOSED` once there will be none. */
  async accept(options?: { signal?: AbortSignal }): Promise<Peer> {
    const { signal } = checkOptions(options, ['signal']);
    checkSignal(signal);
    const peer = this.#ready.shift();
    if (peer) return peer;
    if (this.#error) throw this.#error;
    return this.#accepts.wait(signal);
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
  async close(): Promise<void> {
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
    void peer.closed.then(() => {
      if (peer.hasUnread || !this.#ready.has(node)) return;
      this.#departed.push(node);
      if (this.#departed.size > MOST_DEPARTED) this.#ready.remove(this.#departed.shift() as Node<Peer>);
    });
  }
}
