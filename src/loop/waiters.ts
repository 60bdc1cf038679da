import { List } from '../base/list.js';
import { type Limits, type Settle, wait } from './deadline.js';

/** Promises that wait their turn for something. */
export class Waiters<T> {
  private readonly list = new List<Settle<T>>();

  get size(): number {
    return this.list.size;
  }

  wait(limits: Limits): Promise<T> {
    return wait(limits, (settle) => {
      const node = this.list.push(settle);
      return () => this.list.remove(node);
    });
  }

  /** Returns false if nobody was waiting. */
  resolveOne(value: T): boolean {
    const settle = this.list.shift();
    settle?.(undefined, value);
    return settle !== undefined;
  }

  resolveAll(value: T): void {
    while (this.resolveOne(value));
  }

  rejectAll(error: unknown): void {
    for (const settle of this.list.drain()) settle(error);
  }
}
