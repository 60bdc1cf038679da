import { OPTION_KINDS, type Settings } from '../../base/options.js';
import { loopbackName } from '../../base/place.js';
import type { Network } from '../../net/network.js';

/** What every rank learns of every other at join. */
export interface Entry extends Pick<Settings, 'window' | 'maxMessageSize'> {
  readonly address: string;
  /** The same for the ranks of one host. */
  readonly host: string;
  readonly sharesMemory: boolean;
  /** With TLS: a name that its certificate may have. */
  readonly name?: string;
}

export function entryOf(address: string, { settings, sharesMemory, credentials }: Network, name: string = ''): Entry {
  const { window, maxMessageSize } = settings;
  return {
    address,
    window,
    maxMessageSize,
    host: loopbackName(),
    sharesMemory,
    name: credentials && name,
  };
}

export function isEntry(entry: unknown): entry is Entry {
  const { address, window, maxMessageSize, host, name = '' } = Object(entry);
  return (
    [address, host, name].every((text) => typeof text === 'string') &&
    address.length < 64 &&
    OPTION_KINDS.window.check(window) === Number(window) &&
    OPTION_KINDS.maxMessageSize.check(maxMessageSize) === Number(maxMessageSize)
  );
}
