import type { Place } from './program.js';

/** A tree suits small data and a ring large data. For `broadcast` and `reduce`, the ring is a chain. */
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
