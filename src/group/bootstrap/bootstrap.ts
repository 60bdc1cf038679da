// How ranks find each other: where each listens, and how the others reach rank 0.
import { randomBytes } from 'node:crypto';
import { messageOf, type RinglaneError } from '../../base/errors.js';
import { retry } from '../../loop/retry.js';
import { formatAddress, isLoopback, isWildcard, parseInetAddress } from '../../net/address.js';
import { dial } from '../../net/dial.js';
import type { Network } from '../../net/network.js';
import { Server } from '../../net/server.js';
import { CertificateError } from '../../net/tls/session.js';
import type { Control } from '../router/control.js';
import type { Router } from '../router/router.js';
import { anyAddress, hostAddresses, listeningAddress, namedAddress, nameOfHost } from './addresses.js';
import type { Plan } from './plan.js';
import { look, publish } from './rendezvous.js';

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
    const { router, network } = this;
    if (root) {
      // An orchestrator may publish rank 0's name only once it is running.
      const unresolved = (error: Error): boolean => (error.cause as { syscall?: string })?.syscall === 'getaddrinfo';
      const open = network.mayListenOpenly(router.secret);
      const name = host ?? root.host;
      const listen = (ip: string): Promise<number> => this.listen(isWildcard(ip) ? ip : name, root.port);
      await this.retry(() => listeningAddress(name, open).then(listen), unresolved);
      return;
    }
    router.secret = randomBytes(32).toString('hex');
    const ip = host
      ? await listeningAddress(host, true)
      : oneHost
        ? '127.0.0.1'
        : ((await namedAddress()) ?? anyAddress());
    const port = await this.listen(ip, 0);
    const hosts = isWildcard(ip) ? await hostAddresses(ip) : [ip];
    this.unpublish = publish(
      file,
      hosts.map((each) => formatAddress({ host: each, port })),
      router.secret,
      nameOfHost(host),
    );
  }

  /** Another rank's part. Returns its connection to rank 0, and its own address. */
  async attend(): Promise<{ control: Control; address: string }> {
    const { root, file, direct } = this.plan;
    const { router } = this;
    let attempts = 0;
    const reach = async (): Promise<Control> => {
      const { addresses, secret, name } = root
        ? { addresses: [root], secret: router.secret, name: root.host }
        : await look(file);
      router.secret = secret;
      router.rootName = name;
      const address = addresses[attempts++ % addresses.length];
      const names = router.namesOf(address.host, '');
      return dial(this.network, address, { secret, names, signal: router.signal }, (connection) =>
        router.adopt(connection),
      );
    };
    // A stale file leads nowhere, or to a stranger, until rank 0 replaces it.
    const control = await this.retry(reach, ({ code, cause }) =>
      root ? code === 'ERR_CONNECT' : code !== 'ERR_UCX_UNAVAILABLE' && !(cause instanceof CertificateError),
    );
    const { localAddress, remoteAddress } = control.connection.terms.info;
    router.rootHost = parseInetAddress(remoteAddress).host;
    // Without `direct` it listens only in case the hub is lost, so it can do without.
    const address = await this.advertise(parseInetAddress(localAddress).host).catch((error) =>
      direct ? Promise.reject(error) : '',
    );
    return { control, address };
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

  /**
   * Listens, and returns where the others should dial. `local` is this end of the connection to rank 0. If that is loopback,
   * the ranks of other hosts cannot use it, and a wildcard tells them to dial where they found rank 0.
   */
  private async advertise(local: string): Promise<string> {
    const { host, root } = this.plan;
    const open = this.network.mayListenOpenly(this.router.secret);
    let ip: string;
    if (host) ip = await listeningAddress(host, open);
    else if (isLoopback(local)) ip = root && isWildcard(await listeningAddress(root.host, open)) ? anyAddress() : local;
    else ip = (await namedAddress()) ?? local;
    const port = await this.listen(ip, 0);
    return formatAddress({ host: isWildcard(ip) && !isLoopback(local) ? local : ip, port });
  }

  /** Resolves to the port. */
  private async listen(host: string, port: number): Promise<number> {
    const server = new Server(this.network, this.router.secret, {
      onConnection: (connection) => void this.router.adopt(connection),
    });
    await server.listen({ host, port });
    server.unref();
    this.server = server;
    if (this.router.signal.aborted) server.close();
    this.router.signal.throwIfAborted();
    return parseInetAddress(server.address).port;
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
