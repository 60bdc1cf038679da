import type { Place } from './program.js';

/**
 * A tree suits small data and a ring large data. For `broadcast` and `reduce`, the ring is a chain. `'auto'` uses each
 * host's shared memory, and between hosts takes the ring from 16 KiB for each host, and else the tree. `'tree'` and
 * `'ring'` run among all the ranks, by messages, even on one host.
 */
export type Algorithm = 'auto' | 'tree' | 'ring';

/** Data up to this size travels with the fence, and needs no other message. */
export const INLINE_BYTES = 32 * 1024;
/** A ring takes a hop for each rank, which pays only if each hop carries this much. */
const RING_BYTES_PER_RANK = 16 * 1024;

/** `bytes` must be something that all ranks agree on. Through the relay, a ring would double rank 0's load. */
export function usesRing(
  { size, direct }: Pick<Place, 'size' | 'direct'>,
  algorithm: Algorithm,
  bytes: number,
): boolean {
  return size > 1 && (algorithm === 'ring' || (algorithm === 'auto' && direct && bytes >= size * RING_BYTES_PER_RANK));
}
