import { OPTION_KINDS } from '../../base/options.js';
import type { Network } from '../../net/network.js';
import { CAPABILITIES } from '../../net/offer.js';
import { hostIdentity } from '../../net/ucx/posix.js';

/** What every rank learns of every other at join. */
export type Entry = readonly [
  address: string,
  window: number,
  maxMessageSize: number,
  capabilities: readonly unknown[],
  /** The same for the ranks of one host. */
  host: string,
  sharesMemory: boolean,
  /** With TLS: a name that its certificate may have. */
  name?: string,
];

export function entryOf(address: string, { settings, sharesMemory, credentials }: Network, name: string = ''): Entry {
  const { window, maxMessageSize } = settings;
  const entry = [address, window, maxMessageSize, CAPABILITIES, hostIdentity().slice(0, 16), sharesMemory] as const;
  return credentials ? [...entry, name] : entry;
}

export function isEntry(entry: unknown): entry is Entry {
  const [address, window, maxMessageSize, capabilities, host, , name = ''] = Array.isArray(entry) ? entry : [];
  return (
    typeof address === 'string' &&
    address.length < 64 &&
    OPTION_KINDS.window.check(window) === Number(window) &&
    OPTION_KINDS.maxMessageSize.check(maxMessageSize) === Number(maxMessageSize) &&
    Array.isArray(capabilities) &&
    typeof host === 'string' &&
    typeof name === 'string'
  );
}
