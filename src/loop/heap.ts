export interface Scheduled {
  readonly due: number;
  /** Its place in the heap, or -1. */
  index: number;
}

/** A binary heap with the soonest first, from which any entry can be removed. */
export class Heap<T extends Scheduled> {
  private readonly entries: T[] = [];

  get first(): T | undefined {
    return this.entries[0];
  }

  add(entry: T): void {
    this.place(entry, this.entries.push(entry) - 1);
  }

  remove(entry: T): void {
    const last = this.entries.pop() as T;
    if (last !== entry) this.place(last, entry.index);
    entry.index = -1;
  }

  /** Moves the hole at `at` up or down to where `entry` belongs. */
  private place(entry: T, at: number): void {
    const { entries } = this;
    while (at > 0 && entries[(at - 1) >> 1].due > entry.due) at = this.move((at - 1) >> 1, at);
    for (let child = 2 * at + 1; child < entries.length; child = 2 * at + 1) {
      if (child + 1 < entries.length && entries[child + 1].due < entries[child].due) child++;
      if (entries[child].due >= entry.due) break;
      at = this.move(child, at);
    }
    entries[at] = entry;
    entry.index = at;
  }

  private move(from: number, to: number): number {
    this.entries[to] = this.entries[from];
    this.entries[to].index = to;
    return from;
  }
}
