const SLOTS = 128;

/**
 * Values by ids that a peer chooses. Those of an IdTable seldom meet in a slot, so they avoid what a Map costs when its
 * entries come and go.
 */
export class IdMap<T extends { readonly id: number }> {
  private readonly slots: (T | undefined)[] = Array(SLOTS).fill(undefined);
  private readonly others = new Map<number, T>();

  get(id: number): T | undefined {
    const value = this.slots[id % SLOTS];
    if (value?.id === id) return value;
    return this.others.size === 0 ? undefined : this.others.get(id);
  }

  /** Its id must be free. */
  add(value: T): void {
    const slot = value.id % SLOTS;
    if (this.slots[slot]) this.others.set(value.id, value);
    else this.slots[slot] = value;
  }

  delete(value: T): void {
    const slot = value.id % SLOTS;
    if (this.slots[slot] === value) this.slots[slot] = undefined;
    else this.others.delete(value.id);
  }

  values(): T[] {
    return [...this.slots.filter((value) => value !== undefined), ...this.others.values()];
  }
}
