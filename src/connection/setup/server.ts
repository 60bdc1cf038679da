import { lookup } from 'node:dns/promises';
import { once } from 'node:events';
import { type AddressInfo, createServer, type Server as NetServer, type Socket } from 'node:net';
import { hostname } from 'node:os';
import { watchAbort } from '../../base/abort.js';
import { type Address, formatAddress, isLoopback } from '../../base/address.js';
import { trace } from '../../base/diagnostics.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { after } from '../../time/timers.js';
import { HandshakeSocket } from '../../transport/setup/handshake-socket.js';
import type { DirectConnection } from '../stats.js';
import { establish } from './establish.js';
import type { Network } from './network.js';

/** Past this, the oldest handshake gives way, so connections that say nothing cannot lock others out. */
const MOST_HANDSHAKES = 1024;
const BACKLOG = 4096;

export interface ServerOwner {
  /** If it returns a reason, the next connection is refused with it. */
  refusal?(): string | undefined;
  onConnection(connection: DirectConnection): void;
  /** `reason` is set if the whole runtime is closing. */
  onClosed?(reason: RinglaneError | undefined): void;
}

/** A listening socket, whose connections become connections if their handshakes succeed. */
export class Server {
  address = '';
  private readonly socket: NetServer = createServer((socket) => void this.admit(socket));
  private readonly handshakes = new Set<HandshakeSocket>();
  private unwatch: (() => void) | undefined;

  constructor(
    private readonly network: Network,
    private readonly secret: string | undefined,
    private readonly owner: ServerOwner,
  ) {}

  async listen(address: Address): Promise<void> {
    const { signal, settings } = this.network;
    try {
      const { address: ip } = await lookup(address.host);
      if (!isLoopback(ip) && this.secret === undefined && !settings.insecure) {
        throw new Error('other hosts could reach it, so set the secret option (or insecure: true)');
      }
      // Under node:cluster, workers share a fixed port as net servers do, but each gets a free port of its own.
      this.socket.listen({ host: ip, port: address.port, backlog: BACKLOG, exclusive: address.port === 0 });
      await once(this.socket, 'listening');
      const { port } = this.socket.address() as AddressInfo;
      this.address = formatAddress({ host: ip === '0.0.0.0' || ip === '::' ? hostname() : ip, port });
    } catch (cause) {
      throw new RinglaneError('ERR_LISTEN', `cannot listen on ${formatAddress(address)}: ${messageOf(cause)}`, {
        cause,
      });
    }
    this.socket.on('error', (error) => trace('%s could not accept: %s', this.address, error.message));
    this.unwatch = watchAbort(signal, () => this.close());
    if (signal.aborted) this.close();
    signal.throwIfAborted();
  }

  unref(): void {
    this.socket.unref();
  }

  close(): void {
    this.unwatch?.();
    this.socket.close();
    for (const handshake of this.handshakes) handshake.abort(new Error('the listener closed'));
    this.owner.onClosed?.(this.network.signal.reason);
  }

  private async admit(socket: Socket): Promise<void> {
    const handshake = new HandshakeSocket(socket);
    if (this.handshakes.size === MOST_HANDSHAKES) {
      const [oldest] = this.handshakes;
      this.handshakes.delete(oldest);
      oldest.abort(new Error('too many handshakes are under way'));
    }
    this.handshakes.add(handshake);
    const late = (): void => handshake.abort(new Error('the handshake took too long'));
    const cancelTimer = after(this.network.settings.connectTimeout, late);
    try {
      await establish(
        this.network,
        handshake,
        { role: 'listener', secret: this.secret, refusal: this.owner.refusal?.() },
        (connection) => this.owner.onConnection(connection),
      );
    } catch {
      // The dialler has been told why, and so has the trace.
      socket.destroy();
    }
    cancelTimer();
    this.handshakes.delete(handshake);
  }
}
