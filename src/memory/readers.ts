import type { Segment } from './segment.js';

/** A connection that can map segments. */
export interface PoolReader {
  /** Such a process could trace this one, so memory is not kept from it. */
  readonly ownUser: boolean;
}

/** Who may map a pool's segments, beside the processes of this user: a peer, a client's servers or a topic's subscribers. */
export class PoolReaders {
  /** How often each has been added. */
  private readonly members = new Map<object, number>();

  /** If they are `readOnly`, the kernel keeps each from changing what the others see. */
  constructor(readonly readOnly: boolean = false) {}

  /** Returns the function that removes it. Call that once. */
  add(reader: PoolReader | undefined): () => void {
    const count = (change: number): void => {
      if (!reader) return;
      const left = (this.members.get(reader) ?? 0) + change;
      if (left > 0) this.members.set(reader, left);
      else this.members.delete(reader);
    };
    count(1);
    return (): void => count(-1);
  }

  has(reader: object): boolean {
    return this.members.has(reader);
  }

  /** Whether all other users who have mapped the segment may still see what is put there. */
  cover({ outsiders }: Segment): boolean {
    if (outsiders.size > 0) for (const reader of outsiders) if (!this.has(reader)) return false;
    return true;
  }
}

/** Whether a reader may have a segment's bytes by reference. If they are `frozen`, others are reading them too. */
export function mayMap(reader: PoolReader, { fd, readers, outsiders }: Segment, frozen: boolean): boolean {
  if (fd < 0) return false;
  const sealed = readers?.readOnly === true;
  // Another user that can write there could change a frame under a holder who has never heard of it.
  if (reader.ownUser && (sealed || outsiders.size === 0)) return true;
  return readers?.has(reader) === true && (sealed || !frozen);
}
