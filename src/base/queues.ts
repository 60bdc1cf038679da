import { List, type Node } from './list.js';

/** A queue for each key, which exists only while it has entries. That of key 0 is the fast one. */
export class Queues<T> {
  readonly zero = new List<T>();
  private readonly keyed = new Map<number, List<T>>();

  first(key: number): T | undefined {
    return key === 0 ? this.zero.first : this.keyed.get(key)?.first;
  }

  push(key: number, value: T): Node<T> {
    if (key === 0) return this.zero.push(value);
    const list = this.keyed.get(key) ?? new List<T>();
    if (list.size === 0) this.keyed.set(key, list);
    return list.push(value);
  }

  remove(key: number, node: Node<T>): void {
    const list = key === 0 ? this.zero : (this.keyed.get(key) as List<T>);
    list.remove(node);
    if (key !== 0 && list.size === 0) this.keyed.delete(key);
  }

  /** The first entry of each queue. */
  firsts(): T[] {
    return [this.zero, ...this.keyed.values()].flatMap((list) => list.first ?? []);
  }
}
