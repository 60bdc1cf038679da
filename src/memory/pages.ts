import { Buffer } from 'node:buffer';
import { addon } from '../addon/addon.js';

/**
 * Zeroed pages that an RDMA device registers once, when it first needs them. Only `exposable` ones can become a region,
 * and those a peer on this host can map.
 */
export function allocatePages(size: number, exposable: boolean = false): Buffer {
  try {
    return Buffer.from(addon().allocatePages(size, exposable));
  } catch (cause) {
    throw new RangeError(`could not allocate ${size} bytes`, { cause });
  }
}
