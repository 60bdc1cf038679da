import { BlockList, isIPv6 } from 'node:net';
import { invalidArgument } from '../base/errors.js';

export interface Address {
  host: string;
  port: number;
}

const loopback = new BlockList();
loopback.addSubnet('127.0.0.0', 8);
loopback.addAddress('::1', 'ipv6');

export function isLoopback(ip: string): boolean {
  return loopback.check(ip, isIPv6(ip) ? 'ipv6' : 'ipv4');
}

export function isWildcard(ip: string): boolean {
  return ip === '0.0.0.0' || (isIPv6(ip) && /^[0:]+$/.test(ip));
}

export function parseAddress(text: unknown, name: string = 'address'): Address {
  const match = typeof text === 'string' && /^(?:\[([^\]]+)\]|([\w.-]+)):(\d{1,5})$/.exec(text.trim());
  if (!match || Number(match[3]) > 65535 || (match[1] !== undefined && !isIPv6(match[1]))) {
    throw invalidArgument(name, text, "'host:port' or '[IPv6]:port' with a port up to 65535, as in '127.0.0.1:7000'");
  }
  return { host: match[1] ?? match[2], port: Number(match[3]) };
}

/** The address of something to connect to. */
export function parseDialAddress(text: unknown): Address {
  const address = parseAddress(text);
  if (address.port === 0) throw invalidArgument('address', text, 'that of a listener, with a port above 0');
  return address;
}

export function formatAddress({ host, port }: Address): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}
