import type { SegmentExchange } from '../link/segment-exchange.js';
import { Claim, Fate, type Segment } from '../memory/segment.js';
import { Frame, Violation } from '../protocol/frames.js';
import { MOST_SEGMENTS } from './kinds.js';
import { CONNECTION, type Output } from './output.js';

export interface Export {
  readonly id: number;
  readonly segment: Segment;
  state: 'offered' | 'mapped' | 'refused';
  /** While the peer has the segment: what ends this end's claim on it. */
  endClaim: ((fate: Fate) => void) | undefined;
  readonly forget: () => void;
}

/** The segments that this end has asked the peer to map: its own, and those of messages that it passes on. */
export class Exports {
  private readonly bySegment = new Map<Segment, Export>();
  private readonly byId = new Map<number, Export>();
  private lastId = 0;

  constructor(
    private readonly output: Output,
    private readonly exchange: SegmentExchange | undefined,
  ) {}

  get full(): boolean {
    return this.byId.size >= MOST_SEGMENTS;
  }

  /** Offers the segment, unless that has been done. Returns undefined if the peer cannot have it. */
  offer(segment: Segment): Export | undefined {
    const { exchange } = this;
    const known = this.bySegment.get(segment);
    if (known || segment.fd < 0 || segment.readers !== exchange?.readers || this.full || !this.output.open)
      return known;
    // An offer overtakes the frames, so an id must not be one that the peer has yet to forget.
    do this.lastId = (this.lastId + 1) >>> 0;
    while (this.byId.has(this.lastId));
    const forget = (): void => this.forget(entry);
    const entry: Export = { id: this.lastId, segment, state: 'offered', endClaim: undefined, forget };
    this.bySegment.set(segment, entry);
    this.byId.set(entry.id, entry);
    segment.dependants.add(forget);
    exchange?.offer(entry.id, segment);
    return entry;
  }

  onMapped(id: number, mapped: boolean): void {
    const entry = this.byId.get(id) as Export;
    entry.state = mapped ? 'mapped' : 'refused';
    entry.segment.reusable &&= mapped;
    if (!this.bySegment.has(entry.segment)) this.forget(entry);
    this.output.resume();
  }

  onReturn(id: number, reusable: boolean): void {
    const entry = this.lent(id);
    if (!reusable) this.remove(entry);
    this.takeClaim(entry)(reusable ? Fate.Reuse : Fate.Drop);
  }

  /** The peer has sent one of these back as a message. */
  onSentBack(id: number, size: number): Claim {
    const entry = this.lent(id);
    if (size > entry.segment.size) throw new Violation('sent a loan that is larger than its memory');
    return new Claim(entry.segment, size, this.takeClaim(entry));
  }

  /** The peer may go on reading what it has borrowed. */
  close(): void {
    for (const entry of [...this.byId.values()]) {
      this.remove(entry);
      if (entry.endClaim) this.takeClaim(entry)(Fate.Drop);
    }
  }

  private lent(id: number): Export {
    const entry = this.byId.get(id);
    if (!entry?.endClaim) throw new Violation('gave back a loan that it did not have');
    return entry;
  }

  private takeClaim(entry: Export): (fate: Fate) => void {
    const endClaim = entry.endClaim as (fate: Fate) => void;
    entry.endClaim = undefined;
    return endClaim;
  }

  private forget(entry: Export): void {
    this.bySegment.delete(entry.segment);
    // Until it has answered, the peer may have nothing to forget.
    if (entry.state === 'offered') return;
    this.remove(entry);
    if (entry.state === 'mapped') this.output.note(CONNECTION, Frame.Forget, entry.id, 0, false);
  }

  private remove(entry: Export): void {
    this.bySegment.delete(entry.segment);
    this.byId.delete(entry.id);
    entry.segment.dependants.delete(entry.forget);
  }
}
