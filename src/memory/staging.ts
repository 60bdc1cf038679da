// Ordinary memory can be transferred or shrunk under a native pointer, so the engine never sees it.
// A large message is copied through these blocks instead, which no user holds.
import { Buffer } from 'node:buffer';
import { addon } from '../ring/addon.js';

export interface Block {
  readonly bytes: Buffer;
  readonly address: number;
}

export const BLOCK_BYTES = 128 * 1024;
/** How many one channel may have with the engine, and how many a thread keeps spare. */
export const MOST_BLOCKS = 32;

const spare: Block[] = [];

export function takeBlock(): Block {
  const block = spare.pop();
  if (block) return block;
  const bytes = Buffer.allocUnsafeSlow(BLOCK_BYTES);
  return { bytes, address: addon().addressOf(bytes) };
}

export function returnBlock(block: Block): void {
  if (spare.length < MOST_BLOCKS) spare.push(block);
}
