// Ordinary memory can be transferred or shrunk under a native pointer, so the engine never sees it.
// A large message is copied through these blocks instead, which no user holds.

import { after } from '../loop/timers.js';
import { allocatePages } from './pages.js';

export const BLOCK_BYTES = 128 * 1024;
/** How many one connection may have with its transport, and how many a thread keeps spare for good. */
export const MOST_BLOCKS = 32;
/** More are kept for this long, because a new block must be registered again. */
const SPARE_MS = 5000;

const spare: Buffer[] = [];
let trimming = false;

function trim(): void {
  trimming = false;
  spare.splice(MOST_BLOCKS);
}

export function takeBlock(): Buffer {
  return spare.pop() ?? allocatePages(BLOCK_BYTES);
}

export function returnBlock(block: Buffer): void {
  if (spare.push(block) <= MOST_BLOCKS || trimming) return;
  trimming = true;
  after(SPARE_MS, trim, false);
}
