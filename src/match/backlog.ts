import { compact } from '../base/bytes.js';
import type { Node } from '../base/list.js';
import { ANY, keyOf, Queues } from './queues.js';

/** Whoever gets a message's cost back once it has been read. */
export interface Creditor {
  free(cost: number): void;
}

/** A run of waiting messages that are views of one buffer. */
interface Pin {
  readonly memory: ArrayBufferLike;
  readonly bytes: number;
  letters: number;
}

/** A message that waits for a reader. */
export interface Letter {
  readonly data: Buffer;
  readonly from: number;
  readonly tag: number;
  readonly creditor: Creditor;
  readonly cost: number;
  readonly pin: Pin;
  /** Its place in each queue, in the order of `keysOf`. Empty once it has been removed. */
  nodes: Node<Letter>[];
}

/** Every key under which a reader may ask for a message. */
export function keysOf(from: number, tag: number): number[] {
  return from === ANY ? [0, tag + 1] : [0, tag + 1, keyOf(from, ANY), keyOf(from, tag)];
}

/** Unread messages, in order of arrival. Finding the oldest that matches takes constant time. */
export class Backlog {
  private readonly queues = new Queues<Letter>();
  private pin: Pin | undefined;
  private pinnedBytes = 0;

  /** Past `mostPinnedBytes`, messages are copied out of the slabs that they would keep alive. */
  constructor(private readonly mostPinnedBytes: number) {}

  get size(): number {
    return this.queues.wildcard.size;
  }

  oldest(key: number): Letter | undefined {
    return this.queues.first(key);
  }

  after(letter: Letter): Letter | undefined {
    return letter.nodes[0].next?.value;
  }

  add(arrived: Buffer, from: number, tag: number, creditor: Creditor, cost: number): void {
    const data = this.pinnedBytes > this.mostPinnedBytes ? compact(arrived) : arrived;
    const memory = data.buffer;
    if (this.pin?.memory !== memory) {
      this.pin = { memory, bytes: memory.byteLength, letters: 0 };
      this.pinnedBytes += this.pin.bytes;
    }
    this.pin.letters++;
    const letter: Letter = { data, from, tag, creditor, cost, pin: this.pin, nodes: [] };
    letter.nodes = keysOf(from, tag).map((key) => this.queues.push(key, letter));
  }

  remove(letter: Letter): void {
    const keys = keysOf(letter.from, letter.tag);
    for (let i = 0; i < keys.length; i++) this.queues.remove(keys[i], letter.nodes[i]);
    letter.nodes = [];
    if (--letter.pin.letters === 0) {
      this.pinnedBytes -= letter.pin.bytes;
      if (this.pin === letter.pin) this.pin = undefined;
    }
    letter.creditor.free(letter.cost);
  }
}
