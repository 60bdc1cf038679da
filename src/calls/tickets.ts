/** A bit, since the only atomic operation that a Python worker has is to set one. */
const RUNNING = 1 << 31;

/**
 * The calls that a pool has sent to one worker, in memory that both map. The worker starts a call, and the pool takes one
 * back, by an exchange that only one of them can win. So a call never runs twice, even if the worker is stuck or dead.
 *
 * A ticket is a number above 0. Its word holds it from when it is sent, the same with the top bit set while it runs, and then 0.
 */
export class Tickets {
  private readonly mask: number;

  /** The number of `words` is a power of two. */
  constructor(private readonly words: Int32Array) {
    this.mask = words.length - 1;
  }

  /** The pool has a word to itself until it publishes the request, whose barrier covers this store. */
  issue(ticket: number): void {
    this.words[ticket & this.mask] = ticket;
  }

  /** Returns whether the call had not started. It then never will. */
  revoke(ticket: number): boolean {
    return this.change(ticket, ticket, 0);
  }

  /** Returns false if it has been revoked. */
  claim(ticket: number): boolean {
    return this.change(ticket, ticket, ticket | RUNNING);
  }

  /** The reply has left, so the word may be another ticket's already. */
  finish(ticket: number): void {
    this.change(ticket, ticket | RUNNING, 0);
  }

  isWaiting(ticket: number): boolean {
    return Atomics.load(this.words, ticket & this.mask) === ticket;
  }

  isRunning(ticket: number): boolean {
    return Atomics.load(this.words, ticket & this.mask) === (ticket | RUNNING);
  }

  private change(ticket: number, from: number, to: number): boolean {
    return Atomics.compareExchange(this.words, ticket & this.mask, from, to) === from;
  }
}
