import { once } from 'node:events';
import { Socket } from 'node:net';
import { addon, type Handle } from '../addon/addon.js';
import { watchAbort } from '../base/abort.js';
import { messageOf, RinglaneError } from '../base/errors.js';
import { deadline, RUNNING_TIME } from '../loop/deadline.js';
import { Pace } from '../loop/pace.js';
import { retry } from '../loop/retry.js';
import type { Cancel } from '../loop/timers.js';
import { type Address, formatAddress, type InetAddress } from './address.js';
import { type Adopt, establish } from './establish.js';
import { greet } from './greeting.js';
import { type Ends, endsOf, HandshakeSocket, takeOver } from './handshake-socket.js';
import { raceAddresses } from './lookup.js';
import type { Network } from './network.js';

export interface DialOptions {
  readonly secret: string | undefined;
  readonly signal?: AbortSignal | undefined;
  readonly retry?: boolean | undefined;
  /** In place of `connectTimeout`, how long to wait for a listener whose host has answered. Its JavaScript may be busy. */
  readonly patience?: number | undefined;
  /** The names that the listener's certificate may have, in place of the address's host. */
  readonly names?: readonly string[];
  /** Waiting for an answer does not keep the process alive. */
  readonly background?: boolean;
}

interface Greeted {
  readonly handshake: HandshakeSocket;
  readonly nonces: string;
}

/** Node drops a connection without a word when it has no descriptor for it. */
const SILENT_DROP = 'before it said a word, as a listener does that is out of file descriptors (ulimit -n)';

/** A thread that began a thousand at once would finish none of them for seconds. */
const pace = new Pace(4);

/** One attempt to connect to a name or an address. */
class Dial {
  private readonly attempt = new AbortController();
  private readonly failures: unknown[] = [];
  private endDeadline: Cancel;

  constructor(
    private readonly network: Network,
    private readonly address: Address,
    private readonly options: DialOptions,
    private readonly signal: AbortSignal,
  ) {
    this.endDeadline = this.expireAfter(network.settings.connectTimeout);
  }

  async run<T>(adopt: Adopt<T>): Promise<T> {
    const { network, address, attempt, failures, signal } = this;
    try {
      // Only the winner goes beyond the greeting, so a listener that several addresses reach gets one peer.
      const greeted =
        'path' in address
          ? await this.greet(
              addon().connectUnix(address.path).handle,
              { local: address, remote: address },
              attempt.signal,
            )
          : await raceAddresses(address.host, {
              signal: attempt.signal,
              timeout: network.settings.connectTimeout,
              attempt: (host, lost) => this.greetAt({ host, port: address.port }, lost),
              failures,
            });
      if (greeted) {
        const side = { role: 'dialler', secret: this.options.secret, nonces: greeted.nonces } as const;
        return await establish(network, greeted.handshake, side, adopt);
      }
      if (attempt.signal.aborted) failures.push(attempt.signal.reason);
    } catch (error) {
      failures.splice(0, Infinity, attempt.signal.reason ?? error);
      attempt.abort(error);
    } finally {
      this.endDeadline();
    }
    signal.throwIfAborted();
    throw this.verdict();
  }

  private expireAfter(timeout: number): Cancel {
    const problem = `no answer within ${this.network.settings.connectTimeout} ms (connectTimeout)`;
    const late = (): RinglaneError => new RinglaneError('ERR_CONNECT', problem);
    const limits = { signals: [this.signal], timeout, late, clock: RUNNING_TIME, background: this.options.background };
    return deadline(limits, (reason) => this.attempt.abort(reason));
  }

  private async greetAt(address: InetAddress, signal: AbortSignal): Promise<Greeted> {
    const socket = new Socket().on('error', () => {});
    if (this.options.background) socket.unref();
    try {
      await once(socket.connect(address), 'connect', { signal });
      const ends = endsOf(socket);
      // With nobody listening, the kernel may give a local dialler the very port that it is dialling.
      if (formatAddress(ends.local) === formatAddress(ends.remote)) throw new Error('nothing is listening');
      return await this.greet(takeOver(socket), ends, signal);
    } finally {
      socket.destroy();
    }
  }

  private async greet(socket: Handle, ends: Ends, signal: AbortSignal): Promise<Greeted> {
    const { secret, patience = 0, names = ['host' in this.address ? this.address.host : 'localhost'] } = this.options;
    const { credentials, settings, drivers } = this.network;
    const handshake = new HandshakeSocket(socket, ends, drivers[0].handoff.sockets);
    watchAbort(signal, (reason) => handshake.abort(reason));
    try {
      signal.throwIfAborted();
      if ('path' in ends.remote) addon().expectDescriptors(socket);
      if (patience > settings.connectTimeout) {
        this.endDeadline();
        this.endDeadline = this.expireAfter(patience);
      }
      const openTls = credentials && (() => credentials.dial(names));
      return {
        handshake,
        nonces: await greet(handshake, { role: 'dialler', secret, insecure: settings.insecure, openTls }),
      };
    } catch (cause) {
      handshake.abort(cause);
      if (handshake.heard > 0 || !/hung up|ECONNRESET/.test(messageOf(cause))) throw cause;
      throw new RinglaneError('ERR_CONNECT', `${messageOf(cause)} ${SILENT_DROP}`, { cause });
    }
  }

  /** An address that answered, and refused, says more than those that did not. */
  private verdict(): RinglaneError {
    const { failures } = this;
    const refusal = failures.find(
      (each): each is RinglaneError => each instanceof RinglaneError && each.code !== 'ERR_CONNECT',
    );
    const cause = refusal ?? (failures.length === 1 ? failures[0] : new AggregateError(failures));
    const problem = (refusal ? [refusal] : failures).map(messageOf).join('; ');
    return new RinglaneError(
      refusal?.code ?? 'ERR_CONNECT',
      `cannot connect to ${formatAddress(this.address)}: ${problem}`,
      { cause },
    );
  }
}

/** Only ERR_CONNECT is retried: a wrong secret or version does not heal. */
export async function dial<T>(network: Network, address: Address, options: DialOptions, adopt: Adopt<T>): Promise<T> {
  const either = new AbortController();
  const unwatch = deadline({ signals: [network.signal, options.signal] }, (reason) => either.abort(reason));
  const { signal } = either;
  let last: RinglaneError | undefined;
  const mayHeal = (error: RinglaneError): boolean => {
    last = error;
    return options.retry === true && error.code === 'ERR_CONNECT';
  };
  const attempt = async (): Promise<T> => {
    await pace.next(signal);
    return new Dial(network, address, options, signal).run(adopt);
  };
  try {
    await network.start();
    return await retry(signal, attempt, mayHeal);
  } catch (error) {
    // Callers compare the error with the signal's reason, so the platform's bare one is given a cause and not wrapped.
    if (last && error instanceof DOMException && !('cause' in error)) Reflect.set(error, 'cause', last);
    throw error;
  } finally {
    unwatch();
  }
}
