import { Buffer } from 'node:buffer';
import { closeSync } from 'node:fs';
import { addon } from '../addon/addon.js';
import { Mapping } from '../memory/mapping.js';
import type { Command, FieldsOf } from '../protocol/engine-layout.js';
import { LinkWord, PEER_RING_BYTES, PeerWord } from '../protocol/peer-layout.js';
import { type FileName, nameOf, openBell } from './files.js';

/** One direction's memory, with two ways to reach it. */
export class RingMemory {
  readonly bytes: Buffer;
  readonly words: Int32Array;

  constructor(readonly mapping: Mapping) {
    this.bytes = Buffer.from(mapping.view());
    this.words = new Int32Array(this.bytes.buffer);
  }
}

/** What a link over shared memory holds: a ring each way, and the peer's bell. */
export class Rings {
  readonly inbound: RingMemory;
  /** These two are set by `connect`. */
  outbound!: RingMemory;
  peerBell = -1;
  readonly words: Int32Array = new Int32Array(new SharedArrayBuffer(4 * LinkWord.End));

  /** `settings` are UCX's. */
  constructor(readonly settings: string) {
    this.inbound = new RingMemory(new Mapping(addon().allocate(settings, PEER_RING_BYTES)));
    this.inbound.words[PeerWord.Busy] = 1;
  }

  get fields(): FieldsOf<Command.UseRings> {
    const { addressOf } = addon();
    return {
      inbound: addressOf(this.inbound.bytes),
      outbound: addressOf(this.outbound.bytes),
      words: addressOf(new Uint8Array(this.words.buffer)),
      bell: this.peerBell,
    };
  }

  /** What the peer must be told. */
  describe(ownBell: number): { ring: string; bell: FileName } {
    return { ring: this.inbound.mapping.key.toString('base64'), bell: nameOf(ownBell) };
  }

  connect(outbound: Mapping, bell: unknown): void {
    if (outbound.size !== PEER_RING_BYTES) throw new Error(`the peer's ring has ${outbound.size} bytes`);
    this.outbound = new RingMemory(outbound);
    this.peerBell = openBell(bell);
  }

  /** Call once the engine has dropped the link. */
  closeOutbound(): void {
    this.outbound?.mapping.retire();
    if (this.peerBell >= 0) closeSync(this.peerBell);
    this.peerBell = -1;
  }

  closeInbound(): void {
    this.inbound.mapping.retire();
  }
}
