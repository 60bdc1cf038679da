// Ordinary memory can be transferred or shrunk under a native pointer, so the engine never sees it.
// A large message is copied through these blocks instead, which no user holds.
import { Buffer } from 'node:buffer';

export const BLOCK_BYTES = 128 * 1024;
/** How many one connection may have with its transport, and how many a thread keeps spare. */
export const MOST_BLOCKS = 32;

const spare: Buffer[] = [];

export function takeBlock(): Buffer {
  return spare.pop() ?? Buffer.allocUnsafeSlow(BLOCK_BYTES);
}

export function returnBlock(block: Buffer): void {
  if (spare.length < MOST_BLOCKS) spare.push(block);
}
