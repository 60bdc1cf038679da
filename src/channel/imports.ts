import type { SegmentExchange } from '../link/segment-exchange.js';
import { Claim, Lease, type Lender } from '../memory/claim.js';
import { Fate, type Segment } from '../memory/segment.js';
import { PRIVATE_SEGMENT } from '../protocol/engine-layout.js';
import { Frame, Returned, Violation } from '../protocol/frames.js';
import { MOST_SEGMENTS } from './kinds.js';
import { CONNECTION, type Output } from './output.js';

/** One of the peer's segments, mapped here. */
class Import implements Lender {
  /** Whether this end has a lease on it. */
  borrowed = false;

  constructor(
    readonly id: number,
    readonly segment: Segment,
    readonly owner: Imports,
  ) {}

  onExcused(): void {
    this.owner.output.note(CONNECTION, Frame.Return, this.id, Returned.Excused);
  }

  onEnded({ fate, size, diverged }: Lease): void {
    const { owner, segment } = this;
    this.borrowed = false;
    owner.output.note(CONNECTION, Frame.Return, this.id, fate === Fate.Reuse ? Returned.Reusable : Returned.Spent);
    if (fate !== Fate.Reuse || owner.closed) owner.end(this, fate);
    // A page that was written here would hide the next frame's.
    else if (diverged || segment.diverges(size)) segment.revert(size);
  }
}

/**
 * The peer's segments that this end has mapped. One that is borrowed stays, whatever becomes of the peer.
 *
 * A topic's frame has other readers, but a read-only mapping would crash JavaScript that writes to it. So each
 * subscription maps it privately, and a page that is written here stops following the file. /proc/self/pagemap tells
 * whether any was. Only then are the pages dropped, or is the frame copied when it is passed on. Where that file cannot
 * be read, as after `setuid`, every frame counts as written: it is faulted in anew, and is passed on as a copy.
 */
export class Imports {
  closed = false;
  private readonly byId = new Map<number, Import>();

  constructor(
    readonly output: Output,
    private readonly exchange: SegmentExchange | undefined,
  ) {}

  /** Whether it came from this peer. */
  lent({ lease: { lender } }: Claim): boolean {
    return lender instanceof Import && lender.owner === this;
  }

  /** Whether sending it to the peer is all that giving it back takes. */
  canSendBack(claim: Claim): boolean {
    return this.lent(claim) && claim.lease.claims === 1 && !claim.lease.frozen && claim.lease.fate === Fate.Reuse;
  }

  onLoan(id: number, size: number): Claim {
    const entry = this.idle(id);
    const { segment } = entry;
    if (size > segment.size) throw new Violation('sent a loan that is larger than its memory');
    entry.borrowed = true;
    return new Claim(new Lease(segment, size, entry, segment.copyOnWrite));
  }

  /** Ends a claim that goes back to its lender as a message. Returns the segment's id. */
  sendBack(claim: Claim): number {
    const lease = claim.pass();
    const entry = lease.lender as Import;
    lease.claims = 0;
    entry.borrowed = false;
    return entry.id;
  }

  onForget(id: number): void {
    this.end(this.idle(id), Fate.Drop);
  }

  close(): void {
    this.closed = true;
    for (const entry of [...this.byId.values()]) if (!entry.borrowed) this.end(entry, Fate.Drop);
  }

  end(entry: Import, fate: Fate): void {
    this.byId.delete(entry.id);
    entry.segment.end(fate);
  }

  private idle(id: number): Import {
    const entry = this.byId.get(id) ?? this.add(id);
    if (entry.borrowed) throw new Violation('used a loan that had not been given back');
    return entry;
  }

  private add(id: number): Import {
    const segment = this.closed || this.byId.size >= MOST_SEGMENTS ? undefined : this.exchange?.take(id);
    if (!segment) throw new Violation('named memory that it had not shared');
    const entry = new Import(id, segment, this);
    segment.copyOnWrite = (id & PRIVATE_SEGMENT) !== 0;
    this.byId.set(id, entry);
    return entry;
  }
}
