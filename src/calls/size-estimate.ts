const LARGEST = 2 ** 30 - 1;
const GUESSED_BYTES = 1 << 20;

/** How large the next result or item may be: the largest of the latest few, or until one is `known`, a guess. */
export class SizeEstimate {
  bytes = GUESSED_BYTES;
  known = false;

  note(size: number): void {
    this.bytes = Math.max(Math.min(size, LARGEST), this.known ? this.bytes - (this.bytes >> 4) : 0);
    this.known = true;
  }
}
