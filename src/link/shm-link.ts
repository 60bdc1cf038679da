import { addon } from '../addon/addon.js';
import type { Driver } from '../engine/driver.js';
import type { RingReader } from '../engine/ring-reader.js';
import { Mapping } from '../memory/mapping.js';
import { shmShortage } from '../net/ucx/posix.js';
import { Command, Completion } from '../protocol/engine-layout.js';
import { Frame, Violation } from '../protocol/frames.js';
import { Link, type LinkSettings } from './engine-link.js';
import type { Rings } from './rings.js';
import type { Sharing, TransportSink } from './transport.js';

/** Up to this size, memory is allocated sooner on this thread than by way of the thread pool. */
const QUICK_BYTES = 256 * 1024;

/** A link over shared memory. In this form, which `assist: false` gets, the engine alone touches the peer's rings. */
export class ShmLink extends Link implements Sharing {
  readonly sharing: Sharing = this;
  readonly domain: string;
  /** This keeps their memory alive until the engine has read them. */
  private readonly offeredKeys = new Map<number, Buffer>();

  constructor(
    scheduler: Driver,
    id: number,
    settings: LinkSettings,
    unread: Uint8Array,
    protected readonly rings: Rings,
  ) {
    super(scheduler, id, settings, unread);
    this.domain = rings.settings;
  }

  override start(sink: TransportSink): void {
    // The peer has mapped it.
    this.rings.inbound.mapping.unregister();
    this.scheduler.command(Command.UseRings, this.id, this.rings.fields);
    super.start(sink);
  }

  async allocate(size: number): Promise<Mapping> {
    const shortage = shmShortage(size);
    if (shortage) throw new Error(shortage);
    const { allocate, allocateLater } = addon();
    return new Mapping(size <= QUICK_BYTES ? allocate(this.domain, size) : await allocateLater(this.domain, size));
  }

  offer(segment: number, key: Buffer): void {
    this.offeredKeys.set(segment, key);
    this.scheduler.command(Command.Offer, this.id, { address: addon().addressOf(key), length: key.length, segment });
    this.scheduler.commit(1);
  }

  take(segment: number): Mapping | undefined {
    const mapping = this.scheduler.handoff.native.takeMapping(this.id, segment);
    return mapping && new Mapping(mapping);
  }

  override onLinkFrame(kind: number, tag: number, payload: Buffer): boolean {
    return kind !== Frame.Skip && super.onLinkFrame(kind, tag, payload);
  }

  protected override dispatch(record: RingReader): void {
    if (record.kind === Completion.Data) this.parser.parseAll(record, record.start + 8, record.end);
    else if (record.kind !== Completion.Mapped) super.dispatch(record);
    else if (this.offeredKeys.delete(record.number(0))) this.sink.onMapped(record.number(0), record.number(1) > 0);
    else throw new Violation('mapped memory that was never offered');
  }

  protected override onReleased(): void {
    this.scheduler.handoff.native.dropMappings(this.id);
    this.rings.closeOutbound();
    this.closeInbound();
  }

  protected closeInbound(): void {
    this.rings.closeInbound();
  }
}
