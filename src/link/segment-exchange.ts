import type { Driver } from '../engine/driver.js';
import type { PoolReader } from '../memory/readers.js';
import { Segment } from '../memory/segment.js';
import { Command, Parcel } from '../protocol/engine-layout.js';
import { Violation } from '../protocol/frames.js';

/** How the two ends of a Unix socket come to map the same loans. A segment's id is its owner's choice. */
export class SegmentExchange implements PoolReader {
  private readonly unanswered = new Set<number>();

  constructor(
    private readonly driver: Driver,
    private readonly link: number,
    readonly ownUser: boolean,
  ) {}

  /** The other process answers with the sink's `onMapped`, whether or not its JavaScript is running. */
  offer(id: number, segment: Segment): void {
    const { driver, link } = this;
    this.unanswered.add(id);
    driver.handoff.native.give(link, Parcel.File + id, segment.file());
    driver.command(Command.Offer, link, { segment: id });
    driver.commit(1);
  }

  onAnswered(id: number): void {
    if (!this.unanswered.delete(id)) throw new Violation('mapped memory that was never offered');
  }

  /** What the other end offered and this process has mapped. Each is given once. */
  take(id: number): Segment | undefined {
    const native = id < 2 ** 32 ? this.driver.handoff.native.takeMapped(this.link, id) : undefined;
    return native && new Segment(native.size, native, true);
  }
}
