const alone: (readonly number[])[] = [];

/** The lists of a group that has no board. Every such group shares the inner ones. */
export function eachAlone(size: number): (readonly number[])[] {
  while (alone.length < size) alone.push([alone.length]);
  return alone.slice(0, size);
}

/** Which ranks of a group share a board. A rank without one counts as a host by itself. */
export class Hosts {
  /** The lowest rank of each host, which speaks for it to the others. */
  readonly leaders: readonly number[];
  /** This rank's host, as an index into `lists`. */
  readonly own: number;
  /** How many ranks this board has, and this rank's place among them. */
  readonly seats: number;
  readonly seat: number;
  /** Every seat, in order. */
  readonly everySeat: readonly number[];
  /** Whether the whole group is at one board. */
  readonly single: boolean;
  /** Whether it has no board at all. */
  readonly flat: boolean;

  /** `lists` has each host's ranks. Both the hosts and their ranks are in rising order. */
  constructor(
    readonly lists: readonly (readonly number[])[],
    rank: number,
  ) {
    this.leaders = lists.map(([leader]) => leader);
    this.own = this.hostOf(rank);
    this.seats = lists[this.own].length;
    this.seat = this.seatOf(rank);
    this.everySeat = [...lists[this.own].keys()];
    this.flat = lists.every((list) => list.length === 1);
    this.single = lists.length === 1 && !this.flat;
  }

  /** The leader this many places after this rank's, round the ring of the hosts. */
  neighbour(step: 1 | -1): number {
    return this.leaders.at((this.own + step) % this.leaders.length) as number;
  }

  hostOf(rank: number): number {
    return this.lists.findIndex((list) => list.includes(rank));
  }

  /** It is -1 for a rank of another host. */
  seatOf(rank: number): number {
    return this.lists[this.own].indexOf(rank);
  }
}

/** Lists the ranks that have the same key. */
export function groupRanks(keys: readonly unknown[]): number[][] {
  const lists = new Map<unknown, number[]>();
  for (const [rank, key] of keys.entries()) {
    if (!lists.get(key)?.push(rank)) lists.set(key, [rank]);
  }
  return [...lists.values()];
}
