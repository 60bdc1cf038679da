import type { SegmentExchange } from '../link/segment-exchange.js';
import { deadline } from '../loop/deadline.js';
import { Claim, type Lease } from '../memory/claim.js';
import { mayMap } from '../memory/readers.js';
import { type Dependant, Fate, type Holder, type Segment } from '../memory/segment.js';
import { PRIVATE_SEGMENT } from '../protocol/engine-layout.js';
import { Frame, Returned, Violation } from '../protocol/frames.js';
import { MOST_SEGMENTS } from './kinds.js';
import { CONNECTION, type Output } from './output.js';

/**
 * The peer's engine answers an offer whatever its JavaScript is doing. So after this long the whole process is stopped, or the
 * peer is a busy worker that has no progress thread.
 */
const ANSWER_MS = 250;

/** One mapping of a segment at the peer. It serves one loan at a time, so that no two holders see each other's writes. */
export class Export implements Dependant {
  state: 'offered' | 'mapped' | 'refused' = 'offered';
  /** Set while the peer has a claim. */
  lease: Lease | undefined = undefined;
  /** Whether its segment has ended. */
  orphaned = false;

  constructor(
    readonly id: number,
    readonly segment: Segment,
    private readonly owner: Exports,
  ) {}

  get holder(): Holder | undefined {
    return this.lease && this.owner.peer;
  }

  onSegmentEnded(): void {
    this.orphaned = true;
    this.owner.forget(this);
  }
}

/** The segments that this end has asked the peer to map: its own, and those of messages that it passes on. */
export class Exports {
  private readonly bySegment = new Map<Segment, Export[]>();
  private readonly byId = new Map<number, Export>();
  private lastId = 0;
  private unanswered = 0;
  private cancelTimer: (() => void) | undefined = undefined;
  /** While an answer is overdue, no message waits for a mapping. */
  private overdue = false;

  constructor(
    private readonly output: Output,
    private readonly exchange: SegmentExchange | undefined,
    readonly peer: Holder,
  ) {}

  /** The leases on which the peer has a claim. */
  get leases(): Lease[] {
    return [...this.byId.values()].flatMap(({ lease }) => lease ?? []);
  }

  /**
   * A mapping that is free for a message, or one that has been offered for it. Undefined if the message must be copied.
   * `frozen` bytes have other readers.
   */
  mappingFor(segment: Segment, frozen: boolean): Export | undefined {
    const { exchange } = this;
    if (!exchange || !mayMap(exchange, segment, frozen)) return undefined;
    const kind = frozen || segment.readers?.readOnly ? PRIVATE_SEGMENT : 0;
    const entries = this.bySegment.get(segment);
    if (entries) {
      for (const entry of entries) {
        if (entry.lease || (entry.id & PRIVATE_SEGMENT) !== kind) continue;
        if (entry.state === 'offered' && this.overdue) return undefined;
        if (entry.state !== 'refused') return entry;
        // What the peer lacked may not be short for long, so the next message asks again.
        this.remove(entry);
        return undefined;
      }
    }
    return this.byId.size < MOST_SEGMENTS && this.output.open && !this.overdue
      ? this.offer(exchange, segment, kind)
      : undefined;
  }

  onMapped(id: number, mapped: boolean): void {
    const entry = this.byId.get(id) as Export;
    entry.state = mapped ? 'mapped' : 'refused';
    if (entry.orphaned) this.forget(entry);
    this.unanswered--;
    this.awaitAnswer();
    this.output.resume();
  }

  onReturn(id: number, how: Returned): void {
    const entry = this.lent(id);
    const lease = entry.lease as Lease;
    if (how === Returned.Excused) {
      lease.excuse();
      return;
    }
    entry.lease = undefined;
    if (how !== Returned.Reusable) this.remove(entry);
    lease.drop(how === Returned.Reusable ? Fate.Reuse : Fate.Drop);
  }

  /** The peer has sent one of these back as a message. */
  onSentBack(id: number, size: number): Claim {
    const entry = this.lent(id);
    const lease = entry.lease as Lease;
    if (size !== lease.size || id & PRIVATE_SEGMENT) throw new Violation('sent back a loan that was not its to send');
    const claim = new Claim(lease);
    entry.lease = undefined;
    lease.drop(Fate.Reuse);
    return claim;
  }

  /** The peer may go on reading what it has borrowed. */
  close(): void {
    const { leases } = this;
    this.cancelTimer?.();
    for (const entry of [...this.byId.values()]) this.remove(entry);
    for (const lease of leases) lease.drop(Fate.Drop);
  }

  forget(entry: Export): void {
    // Until it has answered, the peer may have nothing to forget.
    if (entry.state === 'offered') return;
    this.remove(entry);
    if (entry.state === 'mapped') this.output.note(CONNECTION, Frame.Forget, entry.id, 0, false);
  }

  private offer(exchange: SegmentExchange, segment: Segment, kind: number): Export {
    // An offer overtakes the frames, so an id must not be one that the peer has yet to forget.
    do this.lastId = (this.lastId + 2) >>> 0;
    while (this.byId.has(this.lastId + kind));
    const entry = new Export(this.lastId + kind, segment, this);
    this.bySegment.set(segment, [...(this.bySegment.get(segment) ?? []), entry]);
    this.byId.set(entry.id, entry);
    segment.dependants.add(entry);
    if (!exchange.ownUser) segment.outsiders.add(exchange);
    exchange.offer(entry.id, segment);
    if (this.unanswered++ === 0) this.awaitAnswer();
    return entry;
  }

  private awaitAnswer(): void {
    this.cancelTimer?.();
    this.overdue = false;
    if (this.unanswered === 0) return;
    this.cancelTimer = deadline({ timeout: ANSWER_MS, clock: this.output.transport.scheduler }, () => {
      this.overdue = true;
      this.output.resume();
    });
  }

  private lent(id: number): Export {
    const entry = this.byId.get(id);
    if (!entry?.lease) throw new Violation('gave back a loan that it did not have');
    return entry;
  }

  private remove(entry: Export): void {
    const { segment } = entry;
    const others = (this.bySegment.get(segment) ?? []).filter((other) => other !== entry);
    if (others.length > 0) this.bySegment.set(segment, others);
    else this.bySegment.delete(segment);
    this.byId.delete(entry.id);
    segment.dependants.delete(entry);
  }
}
