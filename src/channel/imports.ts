import type { SegmentExchange } from '../link/segment-exchange.js';
import { Claim, Fate, type Segment } from '../memory/segment.js';
import { Frame, Violation } from '../protocol/frames.js';
import { MOST_SEGMENTS } from './kinds.js';
import { CONNECTION, type Output } from './output.js';

interface Import {
  readonly id: number;
  readonly segment: Segment;
  /** Whether this end has a claim on it. */
  borrowed: boolean;
}

/** The peer's segments that this end has mapped. One that is borrowed stays, whatever becomes of the peer. */
export class Imports {
  private readonly byId = new Map<number, Import>();
  private readonly bySegment = new Map<Segment, Import>();
  private closed = false;

  constructor(
    private readonly output: Output,
    private readonly exchange: SegmentExchange | undefined,
  ) {}

  has(segment: Segment): boolean {
    return this.bySegment.has(segment);
  }

  onLoan(id: number, size: number): Claim {
    const entry = this.idle(id);
    if (size > entry.segment.size) throw new Violation('sent a loan that is larger than its memory');
    entry.borrowed = true;
    return new Claim(entry.segment, size, (fate) => {
      entry.borrowed = false;
      this.output.note(CONNECTION, Frame.Return, id, Number(fate === Fate.Reuse));
      if (fate !== Fate.Reuse || this.closed) this.end(entry, fate);
    });
  }

  /** Ends a claim that goes back to its lender as a message. Returns the segment's id. */
  sendBack(claim: Claim): number {
    const entry = this.bySegment.get(claim.segment) as Import;
    claim.pass();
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

  private idle(id: number): Import {
    const entry = this.byId.get(id) ?? this.add(id);
    if (entry.borrowed) throw new Violation('used a loan that had not been given back');
    return entry;
  }

  private add(id: number): Import {
    const segment = this.closed || this.byId.size >= MOST_SEGMENTS ? undefined : this.exchange?.take(id);
    if (!segment) throw new Violation('named memory that it had not shared');
    const entry = { id, segment, borrowed: false };
    this.byId.set(id, entry);
    this.bySegment.set(entry.segment, entry);
    return entry;
  }

  private end(entry: Import, fate: Fate): void {
    this.byId.delete(entry.id);
    this.bySegment.delete(entry.segment);
    entry.segment.end(fate);
  }
}
