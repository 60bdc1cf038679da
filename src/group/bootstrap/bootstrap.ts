// How ranks find each other: where each listens, and how the others reach rank 0.
import { randomBytes } from 'node:crypto';
import { lookup } from 'node:dns/promises';
import { hostname } from 'node:os';
import { setTimeout as sleep } from 'node:timers/promises';
import { isLoopback, parseAddress } from '../../base/address.js';
import { trace } from '../../base/diagnostics.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { dial } from '../../connection/setup/dial.js';
import type { Network } from '../../connection/setup/network.js';
import { Server } from '../../connection/setup/server.js';
import type { Line } from '../router/control.js';
import type { Router } from '../router/router.js';
import type { Plan } from './plan.js';
import { look, publish } from './rendezvous.js';

const FIRST_PAUSE_MS = 10;
const LONGEST_PAUSE_MS = 500;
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

  /** Another rank's part. Returns its line to rank 0, and its own address. */
  async attend(): Promise<{ line: Line; address: string }> {
    const { root, file, host, direct } = this.plan;
    const { router } = this;
    const reach = async (): Promise<Line> => {
      const { address, secret } = root ? { address: root, secret: router.secret } : await look(file);
      router.secret = secret;
      return dial(this.network, address, { secret, signal: router.signal }, (link) => router.adopt(link));
    };
    // A stale file leads nowhere, or to a stranger, until rank 0 replaces it.
    const line = await this.retry(reach, ({ code }) =>
      root ? code === 'ERR_CONNECT' : code !== 'ERR_UCX_UNAVAILABLE',
    );
    if (!direct) return { line, address: '' };
    const local = parseAddress(line.link.info.localAddress).host;
    return {
      line,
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
    const server = new Server(this.network, this.router.secret, { onLink: (link) => void this.router.adopt(link) });
    await server.listen({ host, port });
    server.unref();
    this.server = server;
    if (this.router.signal.aborted) server.close();
    this.router.signal.throwIfAborted();
    return server.address;
  }

  private async retry<T>(attempt: () => Promise<T>, mayHeal: (error: RinglaneError) => boolean): Promise<T> {
    const { signal } = this.router;
    for (let pause = FIRST_PAUSE_MS; ; pause = Math.min(1.5 * pause, LONGEST_PAUSE_MS)) {
      try {
        const result = await attempt();
        this.obstacle = '';
        return result;
      } catch (error) {
        if (signal.aborted || this.network.signal.aborted || !mayHeal(error as RinglaneError)) throw error;
        this.obstacle = messageOf(error);
        trace('rank %d will try again: %s', this.plan.rank, this.obstacle);
      }
      await sleep(pause, undefined, { signal });
    }
  }
}
