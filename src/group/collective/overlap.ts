// By address, since two SharedArrayBuffers may be the same memory.
import { addon } from '../../addon/addon.js';

/** How many bytes after `b` it is that `a` starts. */
export function distance(a: Uint8Array, b: Uint8Array): number {
  const { addressOf } = addon();
  return a.buffer === b.buffer ? a.byteOffset - b.byteOffset : addressOf(a) - addressOf(b);
}

export function overlap(a: Uint8Array, b: Uint8Array): boolean {
  const ahead = distance(a, b);
  return ahead < b.length && -ahead < a.length;
}
