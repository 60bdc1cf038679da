// The counting of a loan's holders. Each process counts its own and the peers that it has passed the loan to, and answers
// for them all to whoever it had the loan from.
import { BufferView, clone } from '../base/bytes.js';
import type { Node } from '../base/list.js';
import type { PathCounts } from './paths.js';
import { Fate, type Segment } from './segment.js';
import { ownCopy, SLAB_BYTES } from './slab.js';

/** Whoever a lease came from: a pool, or a peer. */
export interface Lender {
  /** Whether a `loan` is waiting for its leases to end. */
  readonly starved?: boolean;
  onEnded(lease: Lease): void;
  onExcused(lease: Lease): void;
}

/** One use of a segment. It ends with its last claim. */
export class Lease {
  claims = 0;
  fate = Fate.Reuse;
  excused = false;
  /** Whether this process has written to a copy-on-write segment, so that its file does not have the message. */
  diverged = false;
  /** Its place among its pool's. */
  node: Node<Lease> | undefined = undefined;

  /** Bytes that are `frozen` have other readers, and nobody may change them. */
  constructor(
    readonly segment: Segment,
    readonly size: number,
    readonly lender: Lender,
    readonly frozen: boolean = false,
  ) {}

  /** It may stay out for long, and something else bounds how many do. So its pool no longer waits for it. */
  excuse(): void {
    if (this.excused || this.claims === 0) return;
    this.excused = true;
    this.lender.onExcused(this);
  }

  /** Ends one claim. */
  drop(fate: Fate): void {
    if (fate > this.fate) this.fate = fate;
    if (--this.claims === 0) this.lender.onEnded(this);
  }
}

/** A message's bytes in a segment, and one holder's right to them. Users never see one: they get a Loan, or a copy. */
export class Claim extends BufferView {
  /** Those of the connection on which it came. */
  paths: PathCounts | undefined = undefined;
  readonly lease: Lease;
  private held = true;

  constructor(lease: Lease) {
    super(lease.segment.memory, 0, lease.size);
    this.lease = lease;
    lease.claims++;
  }

  /** Makes `end` do nothing. The caller now owes the lease a `drop`. */
  pass(): Lease {
    this.held = false;
    return this.lease;
  }

  end(fate: Fate = Fate.Reuse): void {
    if (this.held) this.pass().drop(fate);
  }

  /** A claim for one of several readers. `onEnded` hears when that reader, and whoever it has passed it to, is done. */
  freeze(onEnded: () => void): Claim {
    const { lease } = this;
    lease.claims++;
    const end = ({ fate }: Lease): void => {
      onEnded();
      lease.drop(fate);
    };
    return new Claim(new Lease(lease.segment, lease.size, { onEnded: end, onExcused: () => lease.excuse() }, true));
  }
}

// These are for a message that may be a claim, and may be plain memory.

export function discard(data: unknown): void {
  if (data instanceof Claim) data.end();
}

export function excuse(data: unknown): void {
  if (data instanceof Claim) data.lease.excuse();
}

/** The same bytes, for one more holder to discard. */
export function share<T>(data: T): T | Claim {
  return data instanceof Claim ? new Claim(data.lease) : data;
}

/** For data that may wait a long time: a small message must not keep a whole slab alive. A claim stays where it is. */
export function compact(data: Buffer): Buffer {
  return data.length * 4 < data.buffer.byteLength && !(data instanceof Claim) ? clone(data) : data;
}

/** A received message, as one that its reader owns for good. */
export function owned(data: Buffer): Buffer {
  return data instanceof Claim ? copyOut(data) : data;
}

function copyOut(claim: Claim): Buffer {
  const data = ownCopy(claim);
  if (claim.length > SLAB_BYTES && claim.paths) claim.paths.copied += claim.length;
  claim.end();
  return data;
}
