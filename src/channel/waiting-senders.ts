import { List, type Node } from '../base/list.js';

/** What a sender lacks, of all that the senders of a connection share. They are served in this order. */
export const enum Need {
  Block = 0,
  Slot = 1,
  /** The peer's word on whether it has mapped a segment. */
  Mapping = 2,
  Credit = 3,
}

interface WaitingSender {
  advance(): void;
}

/** A line of senders for each need, so that what comes free wakes only as many as can use it. */
export class WaitingSenders {
  private readonly lines = Array.from({ length: Need.Credit + 1 }, () => new List<WaitingSender>());
  private readonly places = new Map<WaitingSender, { readonly need: Need; readonly node: Node<WaitingSender> }>();

  get size(): number {
    return this.places.size;
  }

  /** One that is in that line already keeps its place. */
  add(sender: WaitingSender, need: Need): void {
    if (this.places.get(sender)?.need === need) return;
    this.delete(sender);
    this.places.set(sender, { need, node: this.lines[need].push(sender) });
  }

  delete(sender: WaitingSender): void {
    const place = this.places.get(sender);
    if (!place) return;
    this.places.delete(sender);
    this.lines[place.need].remove(place.node);
  }

  clear(): void {
    for (const sender of this.places.keys()) this.delete(sender);
  }

  /** Gives each a turn, while `isFree` says that what it needs is there. One that must wait again goes to the back. */
  serve(isFree: (need: Need) => boolean): void {
    for (let need = Need.Block; need <= Need.Credit; need++) {
      const line = this.lines[need];
      for (let turns = line.size; turns > 0 && line.first && isFree(need); turns--) {
        const sender = line.first;
        this.delete(sender);
        sender.advance();
      }
    }
  }
}
