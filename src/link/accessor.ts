import { addon } from '../addon/addon.js';
import type { Driver } from '../engine/driver.js';
import type { RingReader } from '../engine/ring-reader.js';
import { Segment } from '../memory/segment.js';
import { Command } from '../protocol/engine-layout.js';
import { Outcome, Path, REGION_SEGMENTS, STATUS_SEGMENTS, Verb } from '../protocol/remote-layout.js';

/** A peer's region, as this end's engine has attached it. */
export interface Attachment {
  readonly number: number;
  readonly size: number;
  readonly writable: boolean;
  readonly path: Path;
  /** Set with Path.Mapped. */
  readonly segments: { readonly region: Segment; readonly status: Segment } | undefined;
}

interface Request {
  /** This keeps the memory alive. */
  readonly local: Uint8Array;
  readonly done: (outcome: Outcome, record?: RingReader) => void;
}

/** One link's requests to its engine about the peer's regions. No `done` may run user code. */
export class Accessor {
  private readonly requests = new Map<number, Request>();
  private lastRequest = 0;
  private lastAttachment = 0;

  constructor(
    private readonly driver: Driver,
    private readonly link: number,
  ) {}

  attach(token: Uint8Array, done: (outcome: Outcome, attachment?: Attachment) => void): void {
    this.lastAttachment = (this.lastAttachment + 1) >>> 0;
    const number = this.lastAttachment;
    this.access(Verb.Attach, number, 0, token, token.length, (outcome, record) =>
      done(outcome, record && outcome === Outcome.Done ? this.attachmentIn(record, number) : undefined),
    );
  }

  /** Borrows `local` until it calls `done`. It must not move or shrink. */
  access(
    verb: Verb,
    attachment: number,
    offset: number,
    local: Uint8Array,
    length: number,
    done: Request['done'],
  ): void {
    this.lastRequest = (this.lastRequest + 1) & 0x3fffffff;
    const request = this.lastRequest;
    this.requests.set(request, { local, done });
    const address = addon().addressOf(local);
    this.driver.command(Command.Access, this.link, { address, length, verb, request, attachment, offset });
    this.driver.commit(length);
  }

  detach(attachment: number): void {
    const fields = { address: 0, length: 0, verb: Verb.Detach, request: 0, attachment, offset: 0 };
    this.driver.command(Command.Access, this.link, fields);
    this.driver.commit(0);
    // A view reaches the owner until the engine has acted.
    this.driver.handoff.settle();
  }

  onAccessed(record: RingReader): void {
    const request = this.requests.get(record.number(0));
    this.requests.delete(record.number(0));
    request?.done(record.number(1), record);
  }

  /** Call once the engine has dropped the link. */
  onReleased(): void {
    const requests = [...this.requests.values()];
    this.requests.clear();
    for (const { done } of requests) done(Outcome.Lost);
  }

  private attachmentIn(record: RingReader, number: number): Attachment {
    const path: Path = record.number(4);
    const [region, status] = [REGION_SEGMENTS, STATUS_SEGMENTS].map((first) => {
      const native = this.driver.handoff.native.takeMapped(this.link, first + number);
      return native && new Segment(native.size, native);
    });
    return {
      number,
      size: record.number(2),
      writable: record.number(3) > 0,
      path,
      segments: path === Path.Mapped && region && status ? { region, status } : undefined,
    };
  }
}
