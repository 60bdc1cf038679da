import { watchAbort } from '../base/abort.js';
import { trace } from '../base/diagnostics.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { ignore } from '../channel/sender.js';
import { Backoff } from '../loop/retry.js';
import { defer, now } from '../loop/timers.js';
import { formatAddress } from '../net/address.js';
import type { Backend, Backends, PeerParts, ServerKeeper } from './backends.js';
import type { Outliers } from './outliers.js';
import type { Resolved, ResolverSettings } from './resolver.js';
import { ServerLoad } from './server-load.js';

/** A server that drops connections sooner than this is not dialled again any sooner than before. */
const STABLE_MS = 1000;

/** Keeps one address connected. */
export class Subchannel implements ServerKeeper {
  backend: Backend | undefined = undefined;
  failure: RinglaneError | undefined = undefined;
  /** When the server was last asked for a sign of life that it then gave, by `now()`. */
  private confirmedAt = 0;
  /** Takes the connection out of use until the server has answered. */
  private confirm: () => void = ignore;
  private readonly stopping = new AbortController();

  constructor(
    private readonly address: Resolved,
    private readonly owner: Backends,
    private readonly outliers: Outliers,
    private readonly settings: Pick<ResolverSettings, 'dial' | 'balance'>,
  ) {
    void this.run(this.stopping.signal);
  }

  /** Its connection is closed once the calls on it have ended. */
  retire(): void {
    this.stopping.abort();
  }

  /**
   * Whether `backend` can take a call. While this process was stopped, the server may have given it up, and a call that
   * found out so could not say whether it had run.
   */
  vouch(): boolean {
    const { stops } = (this.backend as Backend).connection.transport;
    if (!stops || stops.thawedAt <= this.confirmedAt) return true;
    this.confirm();
    return false;
  }

  private offer(backend: Backend | undefined): void {
    this.backend = backend;
    this.failure = undefined;
    this.owner.onChange(this);
  }

  private async run(signal: AbortSignal): Promise<void> {
    for (const backoff = new Backoff(false); !signal.aborted; await backoff.wait(signal)) {
      try {
        const backend = await this.settings.dial(this.address, signal);
        this.owner.onConnected(backend.connection);
        const start = now();
        await this.use(backend, signal);
        if (now() - start > STABLE_MS) backoff.reset();
      } catch (error) {
        if (signal.aborted) return;
        trace('will try again: %s', messageOf(error));
        this.failure = error as RinglaneError;
        this.owner.onChange(this);
      }
    }
  }

  /** Resolves when the connection takes no more calls. */
  private async use(parts: PeerParts, signal: AbortSignal): Promise<void> {
    const { connection, calls } = parts;
    const backend = { ...parts, calls: new ServerLoad(calls, this.outliers, this.settings.balance) };
    const close = (): void => void connection.close().catch(ignore);
    this.confirmedAt = now();
    // A server that closes in mid-handshake drops the connection without a goodbye, and a call on it would seem to have
    // been lost. One that has acknowledged anything is past that.
    await connection.flush().catch((cause: unknown) => {
      throw new RinglaneError('ERR_CONNECT', `cannot connect to ${formatAddress(this.address)}: ${messageOf(cause)}`, {
        cause,
      });
    });
    if (signal.aborted || connection.workRefusal) return close();
    return new Promise((resolve) => {
      let left = false;
      const leave = (): void => {
        if (left) return;
        left = true;
        unwatch();
        this.outliers.remove(backend.calls.health);
        this.offer(undefined);
        resolve();
      };
      this.confirm = (): void => {
        this.confirmedAt = now();
        this.offer(undefined);
        connection.acknowledgements.mark(false, () => left || connection.ended || this.offer(backend));
      };
      const unwatch = watchAbort(signal, () => {
        leave();
        calls.onIdle = (): void => defer(close);
        if (calls.size === 0) close();
      });
      this.outliers.add(backend.calls.health);
      connection.observers.push({ onRefusing: leave, onPeerClosing: leave });
      this.offer(backend);
    });
  }
}
