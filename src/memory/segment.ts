import { BufferView } from '../base/bytes.js';
import type { Mapping } from './mapping.js';
import { allocatePages } from './pages.js';
import type { PathCounts } from './paths.js';
import { ownCopy, SLAB_BYTES } from './slab.js';

/** What becomes of a segment when a claim on it ends. */
export const enum Fate {
  /** Nobody is reading it any more. */
  Reuse = 0,
  /** Another process may still be reading it, so it must never be written again. */
  Drop = 1,
  /** The same, but that process may be this one, so the pages stay until the collector takes them. */
  Leave = 2,
}

/** The memory of one loan at a time. Without a mapping it is private, and its bytes travel like any others. */
export class Segment {
  /** Each is called when the segment ends. */
  readonly dependants = new Set<() => void>();
  private buffer: ArrayBufferLike | undefined = undefined;

  /** `domain` is that of the links which can map it. */
  constructor(
    readonly size: number,
    readonly mapping?: Mapping,
    readonly domain?: string,
  ) {}

  /** User code gets only what `lend` makes of it. */
  get memory(): ArrayBufferLike {
    this.buffer ??= this.mapping?.view() ?? allocatePages(this.size).buffer;
    return this.buffer;
  }

  end(fate: Fate): void {
    for (const onEnd of this.dependants) onEnd();
    if (fate === Fate.Leave) this.mapping?.unregister();
    else this.mapping?.retire();
  }
}

/** A message's bytes in a segment, and the sole right to them. Users never see one: they get a Loan, or a copy. */
export class Claim extends BufferView {
  /** Those of the connection on which it came. */
  paths: PathCounts | undefined = undefined;
  /** Undefined once the claim has ended, or has passed to a peer. */
  private onEnd: ((fate: Fate) => void) | undefined;

  constructor(
    readonly segment: Segment,
    size: number,
    onEnd: (fate: Fate) => void,
  ) {
    super(segment.memory, 0, size);
    this.onEnd = onEnd;
  }

  /** Makes `end` do nothing, and returns what it would have called. */
  pass(): (fate: Fate) => void {
    const onEnd = this.onEnd as (fate: Fate) => void;
    this.onEnd = undefined;
    return onEnd;
  }

  end(fate: Fate): void {
    if (this.onEnd) this.pass()(fate);
  }
}

/** A received message, as one that its reader owns for good. */
export function owned(data: Buffer): Buffer {
  return data instanceof Claim ? copyOut(data) : data;
}

function copyOut(claim: Claim): Buffer {
  const data = ownCopy(claim);
  if (claim.length > SLAB_BYTES && claim.paths) claim.paths.copied += claim.length;
  claim.end(Fate.Reuse);
  return data;
}
