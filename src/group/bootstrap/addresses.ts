// The addresses of this host, as far as other hosts can use them.
import { lookup } from 'node:dns/promises';
import { isIP, isIPv6 } from 'node:net';
import { hostname, networkInterfaces } from 'node:os';
import { messageOf, RinglaneError } from '../../base/errors.js';
import { isLoopback } from '../../net/address.js';

function reachesOut(ip: string): boolean {
  return !isLoopback(ip) && !ip.startsWith('fe80');
}

function interfaceAddresses(): string[] {
  try {
    return Object.values(networkInterfaces()).flatMap((list) => list?.map(({ address }) => address) ?? []);
  } catch (cause) {
    const advice = "allow netlink sockets, or set the host option (RINGLANE_HOST) to this host's IP address";
    throw new RinglaneError('ERR_LISTEN', `cannot list this host's addresses (${messageOf(cause)}); ${advice}`, {
      cause,
    });
  }
}

/** The wildcard that covers every family that this host has. */
export function anyAddress(): string {
  return interfaceAddresses().some(isIPv6) ? '::' : '0.0.0.0';
}

/** The address of the host's name, unless other hosts could not use it or it is not this host's. */
export async function namedAddress(): Promise<string | undefined> {
  const own = interfaceAddresses();
  const addresses = await lookup(hostname(), { all: true }).catch(() => []);
  return addresses.find(({ address }) => reachesOut(address) && own.includes(address))?.address;
}

/** What this host's certificate is likely to be for. `given` is the `host` option. */
export function nameOfHost(given: string | undefined): string {
  return given && !isIP(given) ? given : hostname();
}

/** Where others may find a listener on this wildcard, the likeliest first. */
export async function hostAddresses(wildcard: string): Promise<string[]> {
  const all = new Set([(await namedAddress()) ?? [], interfaceAddresses().filter(reachesOut)].flat());
  const usable = [...all].filter((ip) => isIPv6(wildcard) || !isIPv6(ip));
  return usable.length > 0 ? usable : ['127.0.0.1'];
}

/**
 * Where to listen for ranks that dial `host`. Debian maps a host's own name to 127.0.1.1, which is not what the name means
 * on other hosts. So for such a name it is every address, if the listener may be `open` to other hosts.
 */
export async function listeningAddress(host: string, open: boolean): Promise<string> {
  if (isIP(host)) return host;
  const found = await lookup(host).catch(() => undefined);
  const local = /(^|[.-])localhost(\.|$)/i.test(host);
  return found && open && !local && isLoopback(found.address) ? anyAddress() : (found?.address ?? host);
}
