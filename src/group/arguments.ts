// Checks of what callers pass to a group's methods. Each throws ERR_INVALID_ARGUMENT.
import { checkInteger } from '../base/arguments.js';
import { isPlainBytes, toBytes } from '../base/bytes.js';
import { invalidArgument } from '../base/errors.js';
import type { Algorithm } from './collective/choice.js';
import { evenOffsets } from './collective/fold.js';
import type { Color } from './communicator/subgroups.js';

export function checkAlgorithm(algorithm: unknown = 'auto'): Algorithm {
  if (algorithm === 'auto' || algorithm === 'tree' || algorithm === 'ring') return algorithm;
  throw invalidArgument('algorithm', algorithm, "'auto', 'tree' or 'ring'");
}

export function checkParts(parts: unknown, size: number): Uint8Array[] {
  if (!Array.isArray(parts) || parts.length !== size) {
    throw invalidArgument('parts', parts, `an array of ${size}, one for each rank`);
  }
  return Array.from(parts, (part, rank) => (isPlainBytes(part) ? part : toBytes(part, `parts[${rank}]`)));
}

export function checkColor(options: { color?: unknown }): Color {
  const { color } = options;
  if ('color' in options && (color === undefined || color === 'host' || Number.isSafeInteger(color)))
    return color as Color;
  throw invalidArgument('color', color, "given, as an integer, 'host', or undefined for a rank that joins no group");
}

export function checkKey(key: unknown): number {
  if (Number.isFinite(key)) return key as number;
  throw invalidArgument('key', key, 'a finite number');
}

/** Returns the element at which each rank's block starts, and the length. Without `counts`, the blocks are nearly equal. */
export function checkCounts(counts: ArrayLike<number> | undefined, length: number, size: number): number[] {
  if (counts === undefined) return evenOffsets(length, 1, size);
  const listed = (Array.isArray(counts) || ArrayBuffer.isView(counts)) && counts.length === size;
  const starts = [0];
  for (let rank = 0; listed && rank < size; rank++)
    starts.push(starts[rank] + checkInteger(`counts[${rank}]`, counts[rank], 0, length));
  if (listed && starts[size] === length) return starts;
  throw invalidArgument(
    'counts',
    counts,
    `${size} counts, one for each rank, that add up to the array's length, ${length}`,
  );
}
