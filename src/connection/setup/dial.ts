import { once } from 'node:events';
import { Socket } from 'node:net';
import { watchAbort } from '../../base/abort.js';
import { type Address, formatAddress } from '../../base/address.js';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { retry } from '../../time/retry.js';
import { after } from '../../time/timers.js';
import { HandshakeSocket } from '../../transport/setup/handshake-socket.js';
import { type Adopt, establish } from './establish.js';
import type { Network } from './network.js';

export interface DialOptions {
  readonly secret: string | undefined;
  readonly signal?: AbortSignal | undefined;
  readonly retry?: boolean | undefined;
  /** In place of `connectTimeout`, how long to wait for a listener whose host has answered. Its JavaScript may be busy. */
  readonly patience?: number | undefined;
  /** Waiting for an answer does not keep the process alive. */
  readonly background?: boolean;
}

/** Node drops a connection without a word when it has no descriptor for it. */
const SILENT_DROP = ' before it said a word, as a listener does that is out of file descriptors (ulimit -n)';

async function dialOnce<T>(
  network: Network,
  address: Address,
  { secret, patience, background }: DialOptions,
  signal: AbortSignal,
  adopt: Adopt<T>,
): Promise<T> {
  const { connectTimeout } = network.settings;
  const socket = new Socket();
  const handshake = new HandshakeSocket(socket);
  const attempt = new AbortController();
  const abort = (reason: unknown): void => {
    attempt.abort(reason);
    handshake.abort(reason);
  };
  const late = (): void =>
    abort(new RinglaneError('ERR_CONNECT', `no answer within ${connectTimeout} ms (connectTimeout)`));
  let cancelTimer = after(connectTimeout, late, !background);
  if (background) socket.unref();
  const unwatch = watchAbort(signal, abort);
  try {
    await once(socket.connect({ ...address, autoSelectFamily: true }), 'connect', { signal: attempt.signal });
    // With nobody listening, the kernel may give a local dialler the very port that it is dialling.
    if (socket.localPort === socket.remotePort && socket.localAddress === socket.remoteAddress) {
      throw new Error('nothing is listening');
    }
    if (patience !== undefined && patience > connectTimeout) {
      cancelTimer();
      cancelTimer = after(patience, late);
    }
    return await establish(network, handshake, { role: 'dialler', secret }, adopt);
  } catch (error) {
    socket.destroy();
    signal.throwIfAborted();
    const cause: unknown = attempt.signal.reason ?? error;
    const problem = cause instanceof AggregateError ? cause.errors.map(messageOf).join('; ') : messageOf(cause);
    const code = cause instanceof RinglaneError ? cause.code : 'ERR_CONNECT';
    const hint = !handshake.heard && /hung up|ECONNRESET|EPIPE/.test(problem) ? SILENT_DROP : '';
    throw new RinglaneError(code, `cannot connect to ${formatAddress(address)}: ${problem}${hint}`, { cause });
  } finally {
    cancelTimer();
    unwatch();
  }
}

/** Only ERR_CONNECT is retried: a wrong secret or version does not heal. */
export async function dial<T>(network: Network, address: Address, options: DialOptions, adopt: Adopt<T>): Promise<T> {
  const either = new AbortController();
  const unwatch = [network.signal, options.signal].map((signal) => {
    if (signal?.aborted) either.abort(signal.reason);
    return signal && watchAbort(signal, (reason) => either.abort(reason));
  });
  const { signal } = either;
  let last: RinglaneError | undefined;
  const mayHeal = (error: RinglaneError): boolean => {
    last = error;
    return options.retry === true && error.code === 'ERR_CONNECT';
  };
  try {
    return await retry(signal, () => dialOnce(network, address, options, signal, adopt), mayHeal);
  } catch (error) {
    // Callers compare the error with the signal's reason, so the platform's bare one is given a cause and not wrapped.
    if (last && error instanceof DOMException && !('cause' in error)) Reflect.set(error, 'cause', last);
    throw error;
  } finally {
    for (const stop of unwatch) stop?.();
  }
}
