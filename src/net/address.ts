import { Buffer } from 'node:buffer';
import { BlockList, isIPv6 } from 'node:net';
import { resolve } from 'node:path';
import { invalidArgument, RinglaneError, show, unlessItThrows } from '../base/errors.js';

export interface InetAddress {
  readonly host: string;
  readonly port: number;
}

export interface UnixAddress {
  /** A name in the abstract namespace starts with a zero byte. */
  readonly path: string;
}

export type Address = InetAddress | UnixAddress;

const INET_FORMS = "'host:port' or '[IPv6]:port' with a port up to 65535, as in '127.0.0.1:7000'";
/** What `sun_path` holds, beside a zero byte. */
const MOST_PATH_BYTES = 107;

const loopback = new BlockList();
loopback.addSubnet('127.0.0.0', 8);
loopback.addAddress('::1', 'ipv6');

/** For a host that has been checked. Compiling the pattern of `isIPv6` takes longer than making a connection. */
function hasIPv6Form(host: string): boolean {
  return host.includes(':');
}

export function isLoopback(ip: string): boolean {
  return loopback.check(ip, hasIPv6Form(ip) ? 'ipv6' : 'ipv4');
}

export function isWildcard(ip: string): boolean {
  return ip === '0.0.0.0' || (hasIPv6Form(ip) && /^[0:]+$/.test(ip));
}

/** An IPv4 address as a dual-stack socket reports it, made plain. */
export function unmapped(ip: string): string {
  return ip.replace(/^::ffff:(?=\d+\.)/, '');
}

export function parseInetAddress(text: unknown, name: string = 'address', forms: string = INET_FORMS): InetAddress {
  const match = typeof text === 'string' && /^(?:\[([^\]]+)\]|([\w.-]+)):(\d{1,5})$/.exec(text.trim());
  if (!match || Number(match[3]) > 65535 || (match[1] !== undefined && !isIPv6(match[1])))
    throw invalidArgument(name, text, forms);
  return { host: match[1] ?? match[2], port: Number(match[3]) };
}

/** `unix:7000` is a host and a port. `unix://a` is refused, since it could mean `/a` or `./a`. */
export function parseAddress(text: unknown): Address {
  const match =
    typeof text === 'string' &&
    /^(?:unix:(?!\d+$)(?:\/\/(?=\/)|(?!\/\/))|(?=\.{0,2}\/))(?!@?$)(\P{Cc}+)$/iu.exec(text.trim());
  if (!match)
    return parseInetAddress(
      text,
      'address',
      `${INET_FORMS}, or a socket's path, as in 'unix:/run/app.sock' or './app.sock'`,
    );
  const [, given] = match;
  const abstract = given.startsWith('@');
  // An absolute path still holds after `chdir`, and in another process.
  const forms = abstract ? [given.slice(1)] : [unlessItThrows(() => resolve(given)) ?? given, given];
  const path = forms.find((form) => Buffer.byteLength(form) <= MOST_PATH_BYTES);
  if (path !== undefined) return { path: abstract ? `\0${path}` : path };
  const problem = `has ${Buffer.byteLength(forms.at(-1) as string)} bytes, and a Unix socket's may have ${MOST_PATH_BYTES}`;
  throw new RinglaneError('ERR_INVALID_ARGUMENT', `the path in ${show(text)} is too long: it ${problem}`);
}

/** The address of something to connect to. */
export function parseDialAddress(text: unknown): Address {
  const address = parseAddress(text);
  if ('port' in address && address.port === 0)
    throw invalidArgument('address', text, 'that of a listener, with a port above 0');
  return address;
}

export function formatAddress(address: Address): string {
  if ('path' in address) return `unix:${address.path.replace(/^@/, './@').replace(/^\0/, '@')}`;
  return hasIPv6Form(address.host) ? `[${address.host}]:${address.port}` : `${address.host}:${address.port}`;
}
