import type { Claim } from '../memory/claim.js';

/** A subscriber may pin this many frames, within `maxLoanBytes`, and the lesser number whatever their size. */
const MOST_FRAMES = 64;
const LEAST_FRAMES = 4;

/** The frames that one subscription keeps from their pools: those that wait for it, and those that it has not released. */
export class Pins {
  private frames = 0;
  private bytes = 0;

  constructor(private readonly mostBytes: number) {}

  /** A claim for this subscriber, or undefined if it must do with a copy. */
  pin(frame: Claim): Claim | undefined {
    const { length } = frame;
    const full = this.frames >= MOST_FRAMES || this.bytes + length > this.mostBytes;
    if (full && this.frames >= LEAST_FRAMES) return undefined;
    this.frames++;
    this.bytes += length;
    return frame.freeze(() => {
      this.frames--;
      this.bytes -= length;
    });
  }
}
