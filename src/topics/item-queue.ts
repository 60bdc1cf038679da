import type { Claim } from '../memory/claim.js';
import type { Item, Published } from './published.js';

/** Whatever `limit` a subscriber asks for, the publisher keeps no more for it than this, or else one item. */
export const MOST_BYTES = 64 << 20;

export interface Owed extends Item {
  /** How many items were dropped between the one before it and itself. */
  readonly dropped: number;
}

/** The items that a publisher keeps for one subscriber whose window is full. */
export interface ItemQueue {
  readonly size: number;
  readonly added: number;
  /** The place of the oldest item among all that were added, or of the next one if there is none. */
  readonly oldest: number;
  /**
   * Keeps `frame`, which is a claim on the item, or else a copy. Returns false, having kept nothing, if there is no room and
   * it may not drop.
   */
  add(item: Published, frame: Claim | undefined): boolean;
  /** Makes room for this much more, for good. */
  widen(items: number, bytes: number): void;
  take(): Owed;
  /** Drops all but the newest item, if it may drop. Returns whether it may. */
  skipToNewest(): boolean;
  /** Returns how many items the subscriber will now never hear of. */
  clear(): number;
}
