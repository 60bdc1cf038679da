const ID_MASK = 0x3fffffff;
const LEAST_SLOTS = 16;
const MOST_IDLE_SLOTS = 1024;

/**
 * Gives each value an id, which comes round again only after 2^30 of them. A Map would do, but one whose entries come
 * and go keeps making tables, and a dead one in the old generation keeps all the later ones and their entries alive.
 */
export class IdTable<T> {
  size = 0;
  private ids = new Int32Array(LEAST_SLOTS);
  private values: (T | undefined)[] = Array(LEAST_SLOTS).fill(undefined);
  private lastId = 0;

  /** An id that is free until the next `set`. */
  nextId(): number {
    if (2 * this.size >= this.ids.length) this.resize(2 * this.ids.length);
    const mask = this.ids.length - 1;
    do this.lastId = (this.lastId + 1) & ID_MASK;
    while (this.values[this.lastId & mask] !== undefined);
    return this.lastId;
  }

  /** In place of `nextId`, for an id from a table of which this one holds a part. It grows to that one's size at most. */
  makeRoomFor(id: number): number {
    while (this.values[id & (this.ids.length - 1)] !== undefined) this.resize(2 * this.ids.length);
    return id;
  }

  set(id: number, value: T): void {
    const slot = id & (this.ids.length - 1);
    this.ids[slot] = id;
    this.values[slot] = value;
    this.size++;
  }

  get(id: number): T | undefined {
    const slot = id & (this.ids.length - 1);
    return this.ids[slot] === id ? this.values[slot] : undefined;
  }

  /** Returns the value, if there was one. */
  take(id: number): T | undefined {
    const value = this.get(id);
    if (value === undefined) return undefined;
    this.values[id & (this.ids.length - 1)] = undefined;
    if (--this.size === 0 && this.ids.length > MOST_IDLE_SLOTS) this.resize(LEAST_SLOTS);
    return value;
  }

  /** In ascending order. */
  keys(): number[] {
    return Array.from(this.ids.filter((_, slot) => this.values[slot] !== undefined).sort());
  }

  private resize(slots: number): void {
    const { ids, values } = this;
    this.ids = new Int32Array(slots);
    this.values = Array(slots).fill(undefined);
    this.size = 0;
    for (const [slot, value] of values.entries()) if (value !== undefined) this.set(ids[slot], value);
  }
}
