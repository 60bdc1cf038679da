import { OPTION_KINDS, type Settings } from '../../base/options.js';
import { CAPABILITIES } from '../../transport/setup/offer.js';

/** What every rank learns of every other at join. */
export type Entry = readonly [
  address: string,
  window: number,
  maxMessageSize: number,
  capabilities: readonly unknown[],
];

export function entryOf(address: string, { window, maxMessageSize }: Settings): Entry {
  return [address, window, maxMessageSize, CAPABILITIES];
}

export function isEntry(entry: unknown): entry is Entry {
  const [address, window, maxMessageSize, capabilities] = Array.isArray(entry) ? entry : [];
  return (
    typeof address === 'string' &&
    address.length < 64 &&
    OPTION_KINDS.window.check(window) === Number(window) &&
    OPTION_KINDS.maxMessageSize.check(maxMessageSize) === Number(maxMessageSize) &&
    Array.isArray(capabilities)
  );
}
