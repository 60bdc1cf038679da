import type { Run } from '../link/run.js';

/** A Run, or one message in the same shape. */
export interface Arrival extends Pick<Run, 'count' | 'lent' | 'tag' | 'take'> {
  readonly memory: ArrayBufferLike | undefined;
  next: Arrival | undefined;
}

class Single implements Arrival {
  next: Arrival | undefined = undefined;
  count = 1;
  readonly lent = false;
  readonly memory = undefined;

  constructor(
    private readonly data: Buffer,
    readonly tag: number,
  ) {}

  take(): Buffer {
    this.count = 0;
    return this.data;
  }
}

/** Messages that have arrived and have not been routed, oldest first. */
export class Batch {
  first: Arrival | undefined = undefined;
  /** How many of its runs are lent, and about how many slabs the others keep alive. */
  lent = 0;
  slabs = 0;
  private last: Arrival | undefined = undefined;

  add(run: Arrival): void {
    const { last } = this;
    if (run.lent) this.lent++;
    if (!last || startsSlab(last, run)) this.slabs++;
    if (last) last.next = run;
    else this.first = run;
    this.last = run;
  }

  addOne(data: Buffer, tag: number): void {
    this.add(new Single(data, tag));
  }

  /** Takes the first run's next message. */
  take(first: Arrival): Buffer {
    const data = first.take();
    if (first.count === 0) this.shift(first);
    return data;
  }

  private shift(first: Arrival): void {
    const { next } = first;
    if (first.lent) this.lent--;
    if (!next || startsSlab(first, next)) this.slabs--;
    // A dead run in the old generation must not keep its young successors alive.
    first.next = undefined;
    this.first = next;
    if (!next) this.last = undefined;
  }
}

function startsSlab(previous: Arrival, run: Arrival): boolean {
  return run.memory === undefined || run.memory !== previous.memory;
}
