// Memory for large messages, and for slabs. Pages that are new to the process cost more in faults than the copy into them does.
import { Buffer } from 'node:buffer';
import { addon } from '../addon/addon.js';
import { after } from '../loop/timers.js';

/** From this size, glibc maps new pages for every buffer. */
const OWN_MAPPING_BYTES = 32 << 20;
const KEEP_MS = 250;

/**
 * The collector frees many messages at once, and malloc gives back whatever is free at the top of its heap, only to
 * fault it in again for the next ones. Keeping the highest buffer alive for a moment keeps the pages below it.
 */
let highest: { address: number; bytes: Buffer } | undefined;

function letGo(): void {
  highest = undefined;
}

export function largeBuffer(size: number): Buffer {
  const bytes = Buffer.allocUnsafeSlow(size);
  if (size >= OWN_MAPPING_BYTES) {
    addon().adviseHugePages(bytes);
  } else {
    const address = addon().addressOf(bytes);
    if (!highest) after(KEEP_MS, letGo, false);
    if (!highest || address > highest.address) highest = { address, bytes };
  }
  return bytes;
}
