// Opens node:net and node:tls sockets that read through `onread`, at the end that dials and at the end that accepts.
import { once } from 'node:events';
import { type AddressInfo, connect, createServer, type OnReadOpts, Socket } from 'node:net';
import tls from 'node:tls';

export function dial(address: string, onread?: OnReadOpts, secure?: tls.SecureContextOptions): Socket {
  if (secure) return tls.connect({ ...secure, host: '127.0.0.1', port: Number(address), ...{ onread } }).setNoDelay();
  return address.startsWith('\0')
    ? connect({ path: address, onread })
    : connect({ host: '127.0.0.1', port: Number(address), noDelay: true, onread });
}

/**
 * A server cannot give `onread` to the sockets that it accepts, so this moves the handle of one that has not begun to
 * read into a new Socket. `_handle` and `handle` are not documented: the run fails if data takes the usual way.
 */
function withOnread(accepted: Socket, onread: OnReadOpts): Socket {
  const inner = accepted as Socket & { _handle: unknown };
  const options = { handle: inner._handle, allowHalfOpen: true, onread };
  inner._handle = null;
  return new Socket(options).on('data', () => {
    throw new Error('the accepted socket does not read through onread');
  });
}

/** Resolves to the address. `onConnection` calls `open` once, with its way of reading, to get the socket. */
export async function listen(
  unix: boolean,
  onConnection: (open: (onread: OnReadOpts) => Socket) => void,
  secure?: tls.SecureContextOptions,
): Promise<string> {
  const accept = (accepted: Socket): void =>
    onConnection((onread) => withOnread(accepted, onread).on('error', () => process.exit()));
  const server = secure
    ? tls.createServer({ ...secure, noDelay: true, requestCert: true }, accept)
    : createServer({ noDelay: true, pauseOnConnect: true }, accept);
  const path = `\0ringlane-bench-${process.pid}`;
  await once(unix ? server.listen(path) : server.listen(0, '127.0.0.1'), 'listening');
  return unix ? path : String((server.address() as AddressInfo).port);
}
