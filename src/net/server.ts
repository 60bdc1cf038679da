import { once } from 'node:events';
import { type AddressInfo, createServer, type Server as NetServer, type Socket } from 'node:net';
import { hostname } from 'node:os';
import { watchAbort } from '../base/abort.js';
import { trace } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import type { DirectConnection } from '../channel/stats.js';
import { afterRunning } from '../loop/timers.js';
import { type Address, formatAddress, isLoopback, type UnixAddress } from './address.js';
import { workerDisconnection } from './cluster.js';
import { establish } from './establish.js';
import { greet } from './greeting.js';
import { type Ends, endsOf, HandshakeSocket, takeOver } from './handshake-socket.js';
import { Lobby } from './lobby.js';
import { addressesOf } from './lookup.js';
import type { Network } from './network.js';
import { listenOnPath } from './unix/listen.js';

const BACKLOG = 4096;

export interface ServerOwner {
  /** Whether it serves as the application's `net` servers do under `node:cluster`. */
  readonly clustered?: boolean;
  /** If it returns a reason, the next connection is refused with it. */
  refusal?(): string | undefined;
  onConnection(connection: DirectConnection): void;
  /** `reason` is set if the whole runtime is closing. */
  onClosed?(reason: RinglaneError | undefined): void;
}

/** The errors for an address that this host does not have. */
const ELSEWHERE = ['EADDRNOTAVAIL', 'EAFNOSUPPORT'];

/** The listening sockets of one name, whose connections become connections if their handshakes succeed. */
export class Server {
  address = '';
  private readonly sockets: NetServer[] = [];
  private readonly lobby: Lobby;
  private readonly closing = new AbortController();
  private watches: (() => void)[] = [];

  constructor(
    private readonly network: Network,
    private readonly secret: string | undefined,
    private readonly owner: ServerOwner,
  ) {
    this.lobby = new Lobby(network.settings.connectTimeout);
  }

  async listen(address: Address): Promise<void> {
    const { signal, credentials } = this.network;
    const disconnection = this.owner.clustered ? workerDisconnection() : undefined;
    // Workers share a fixed port through their primary, but each gets a free port of its own.
    const shared = disconnection !== undefined && !('port' in address && address.port === 0);
    const endings = disconnection && (shared || !disconnection.aborted) ? [signal, disconnection] : [signal];
    this.watches = endings.map((ending) => watchAbort(ending, (reason) => this.close(reason)));
    try {
      await this.network.start();
      if (credentials && !credentials.settings.cert) throw new Error('the tls option has no key and cert');
      if ('path' in address) await this.bindPath(address, shared);
      else await this.bindAll(await addressesOf(address.host), address.port, shared);
      this.closing.signal.throwIfAborted();
    } catch (error) {
      this.close(error);
      signal.throwIfAborted();
      const cause: unknown = this.closing.signal.reason;
      throw new RinglaneError('ERR_LISTEN', `cannot listen on ${formatAddress(address)}: ${messageOf(cause)}`, {
        cause,
      });
    }
  }

  unref(): void {
    for (const socket of this.sockets) socket.unref();
  }

  close(reason: unknown = new Error('the listener closed')): void {
    this.closing.abort(reason);
    for (const unwatch of this.watches) unwatch();
    for (const socket of this.sockets.splice(0)) socket.close();
    this.lobby.close(reason);
    this.owner.onClosed?.(this.network.signal.reason);
  }

  /** The first address that this host has must work. The others get the same port, if they can. */
  private async bindAll(ips: readonly string[], port: number, shared: boolean): Promise<void> {
    let failure: unknown;
    for (const ip of ips) {
      try {
        port = await this.bind(ip, port, shared);
        this.address ||= formatAddress({ host: ip === '0.0.0.0' || ip === '::' ? hostname() : ip, port });
      } catch (error) {
        if (!this.address && !ELSEWHERE.includes((error as NodeJS.ErrnoException).code ?? '')) throw error;
        trace('not listening on %s: %s', ip, messageOf(error));
        failure ??= error;
      }
    }
    if (!this.address) throw failure;
  }

  /** Resolves to the port. */
  private async bind(ip: string, port: number, shared: boolean): Promise<number> {
    const { signal } = this.closing;
    signal.throwIfAborted();
    if (!isLoopback(ip) && !this.network.mayListenOpenly(this.secret)) {
      throw new Error('other hosts could reach it, so set the secret option or tls.ca (or insecure: true)');
    }
    const socket = this.open(endsOf);
    await once(socket.listen({ host: ip, port, backlog: BACKLOG, exclusive: !shared }), 'listening', { signal });
    return (socket.address() as AddressInfo).port;
  }

  private async bindPath(address: UnixAddress, shared: boolean): Promise<void> {
    const socket = this.open(() => ({ local: address, remote: address }));
    await listenOnPath(socket, address.path, { backlog: BACKLOG, exclusive: !shared }, this.closing.signal);
    this.address = formatAddress(address);
  }

  private open(endsOf: (accepted: Socket) => Ends): NetServer {
    const { sockets } = this.network.drivers[0].handoff;
    const socket = createServer({ pauseOnConnect: true }, (accepted) => {
      try {
        const ends = endsOf(accepted);
        void this.admit(new HandshakeSocket(takeOver(accepted), ends, sockets));
      } catch (error) {
        socket.emit('error', error);
      }
    });
    socket.on('error', (error) => trace('%s could not listen or accept: %s', this.address, error.message));
    // It may come to listen only after `close`.
    socket.on('listening', () => (this.closing.signal.aborted ? socket.close() : this.sockets.push(socket)));
    return socket;
  }

  private async admit(handshake: HandshakeSocket): Promise<void> {
    const { network, secret, owner } = this;
    const { credentials, settings } = network;
    const late = (): void => this.lobby.drop(handshake, new Error('the handshake took too long'));
    let cancelTimer = afterRunning(settings.connectTimeout, late);
    try {
      await this.lobby.enter(handshake);
      handshake.signal.throwIfAborted();
      // Its wait was none of its doing.
      cancelTimer();
      cancelTimer = afterRunning(settings.connectTimeout, late);
      const openTls = credentials && (() => credentials.accept());
      const nonces = await greet(handshake, { role: 'listener', secret, insecure: settings.insecure, openTls });
      const side = { role: 'listener', secret, nonces, refusal: owner.refusal?.() } as const;
      await establish(network, handshake, side, (connection) => owner.onConnection(connection));
    } catch (error) {
      trace('%s was not admitted: %s', formatAddress(handshake.ends.remote), messageOf(error));
      await handshake.flushed();
      // The dialler must hear why.
      if ((error as RinglaneError).code === 'ERR_AUTH') await handshake.linger();
      handshake.abort(error);
    }
    cancelTimer();
    this.lobby.leave(handshake);
  }
}
