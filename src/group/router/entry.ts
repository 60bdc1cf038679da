import { OPTION_KINDS } from '../../base/options.js';
import type { Network } from '../../connection/setup/network.js';
import { hostIdentity } from '../../transport/setup/host.js';
import { CAPABILITIES } from '../../transport/setup/offer.js';

/** What every rank learns of every other at join. */
export type Entry = readonly [
  address: string,
  window: number,
  maxMessageSize: number,
  capabilities: readonly unknown[],
  /** The same for the ranks of one host. */
  host: string,
  sharesMemory: boolean,
];

export function entryOf(address: string, { settings, sharesMemory }: Network): Entry {
  return [address, settings.window, settings.maxMessageSize, CAPABILITIES, hostIdentity().slice(0, 16), sharesMemory];
}

export function isEntry(entry: unknown): entry is Entry {
  const [address, window, maxMessageSize, capabilities, host] = Array.isArray(entry) ? entry : [];
  return (
    typeof address === 'string' &&
    address.length < 64 &&
    OPTION_KINDS.window.check(window) === Number(window) &&
    OPTION_KINDS.maxMessageSize.check(maxMessageSize) === Number(maxMessageSize) &&
    Array.isArray(capabilities) &&
    typeof host === 'string'
  );
}
