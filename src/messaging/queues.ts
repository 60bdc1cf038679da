import { List, type Node } from '../base/list.js';

/** As a sender or a tag: matches every one. */
export const ANY = -1;

/** One number for a sender and a tag. It is 0 when both are ANY. */
export function keyOf(from: number, tag: number): number {
  return (from + 1) * 2 ** 33 + (tag + 1);
}

/** A queue for each key, which exists only while it has entries. */
export class Queues<T> {
  readonly wildcard = new List<T>();
  private readonly keyed = new Map<number, List<T>>();

  first(key: number): T | undefined {
    return key === 0 ? this.wildcard.first : this.keyed.get(key)?.first;
  }

  push(key: number, value: T): Node<T> {
    if (key === 0) return this.wildcard.push(value);
    const list = this.keyed.get(key) ?? new List<T>();
    if (list.size === 0) this.keyed.set(key, list);
    return list.push(value);
  }

  remove(key: number, node: Node<T>): void {
    const list = key === 0 ? this.wildcard : (this.keyed.get(key) as List<T>);
    list.remove(node);
    if (key !== 0 && list.size === 0) this.keyed.delete(key);
  }

  /** The first entry of each queue. */
  firsts(): T[] {
    return [this.wildcard, ...this.keyed.values()].flatMap((list) => list.first ?? []);
  }
}
