// How ranks find each other: where each listens, and how the others reach rank 0.
import { randomBytes } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import { hostname } from 'node:os';
import { isLoopback, parseAddress } from '../../base/address.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { retry } from '../../base/retry.js';
import { dial } from '../../connection/setup/dial.js';
import type { Network } from '../../connection/setup/network.js';
import { Server } from '../../connection/setup/server.js';
import type { Control } from '../router/control.js';
import type { Router } from '../router/router.js';
import type { Plan } from './plan.js';
import { look, publish } from './rendezvous.js';

const LOOPBACK = '127.0.0.1';

/** The address of the host's name, unless other hosts could not use it. */
async function publicAddress(): Promise<string | undefined> {
  const addresses = await lookup(hostname(), { all: true }).catch(() => []);
  return addresses.find(({ address }) => !isLoopback(address) && !address.startsWith('fe80'))?.address;
}

export class Bootstrap {
  /** Why the latest attempt failed, for the message if joining times out. */
  obstacle = '';
  private server: Server | undefined;
  private unpublish: (() => void) | undefined;

  constructor(
    private readonly network: Network,
    private readonly plan: Plan,
    private readonly router: Router,
  ) {}

  /** Rank 0's part. */
  async host(): Promise<void> {
    const { root, host, file, oneHost } = this.plan;
    if (root) {
      // An orchestrator may publish rank 0's name only once it is running.
      const unresolved = (error: Error): boolean => (error.cause as { syscall?: string })?.syscall === 'getaddrinfo';
      await this.retry(() => this.listen(host ?? root.host, root.port), unresolved);
      return;
    }
    const address = host ?? (oneHost ? LOOPBACK : await publicAddress());
    if (!address && oneHost === false) {
      throw new RinglaneError(
        'ERR_LISTEN',
        `the name ${hostname()} has no address that other hosts can reach; set RINGLANE_HOST`,
      );
    }
    this.router.secret = randomBytes(32).toString('hex');
    this.unpublish = publish(file, await this.listen(address ?? LOOPBACK, 0), this.router.secret);
  }

  /** Another rank's part. Returns its connection to rank 0, and its own address. */
  async attend(): Promise<{ control: Control; address: string }> {
    const { root, file, host, direct } = this.plan;
    const { router } = this;
    const reach = async (): Promise<Control> => {
      const { address, secret } = root ? { address: root, secret: router.secret } : await look(file);
      router.secret = secret;
      return dial(this.network, address, { secret, signal: router.signal }, (connection) => router.adopt(connection));
    };
    // A stale file leads nowhere, or to a stranger, until rank 0 replaces it.
    const control = await this.retry(reach, ({ code }) =>
      root ? code === 'ERR_CONNECT' : code !== 'ERR_UCX_UNAVAILABLE',
    );
    if (!direct) return { control, address: '' };
    const local = parseAddress(control.connection.terms.info.localAddress).host;
    return {
      control,
      address: await this.listen(host ?? (isLoopback(local) ? local : ((await publicAddress()) ?? local)), 0),
    };
  }

  /** Nobody else will need to find rank 0. */
  withdraw(): void {
    this.unpublish?.();
    this.unpublish = undefined;
  }

  close(): void {
    this.withdraw();
    this.server?.close();
  }

  private async listen(host: string, port: number): Promise<string> {
    const server = new Server(this.network, this.router.secret, {
      onConnection: (connection) => void this.router.adopt(connection),
    });
    await server.listen({ host, port });
    server.unref();
    this.server = server;
    if (this.router.signal.aborted) server.close();
    this.router.signal.throwIfAborted();
    return server.address;
  }

  private async retry<T>(attempt: () => Promise<T>, mayHeal: (error: RinglaneError) => boolean): Promise<T> {
    const result = await retry(this.router.signal, attempt, (error) => {
      this.obstacle = messageOf(error);
      return !this.network.signal.aborted && mayHeal(error);
    });
    this.obstacle = '';
    return result;
  }
}
