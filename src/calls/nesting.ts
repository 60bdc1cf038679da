// Finds the calls that must not wait their turn, because those ahead of them may be waiting for them.
//
// Such a cycle needs a handler that waits for a call at each of its ends. So a caller marks a call as nested if one of
// its own handlers may have made it, and a server lets such a call pass while one of its handlers may be waiting for a
// call. Neither knows which handler that is, since following one across its `await`s would slow every promise.

import type { Dispatcher } from './dispatcher.js';

// V8 makes a dictionary of an object literal that has a getter.
class Nesting {
  /** Whether a handler is on this thread's stack. */
  inHandler = false;
  /** Each is reviewed, once, when this thread is next `calling`. */
  readonly sleepers = new Set<Dispatcher>();
  /** This thread's calls that have not ended. A handler may call by way of any of its runtimes. */
  private outgoing = 0;

  get calling(): boolean {
    return this.outgoing > 0;
  }

  countOutgoing(change: number): void {
    this.outgoing += change;
    if (this.outgoing === 0 || this.sleepers.size === 0) return;
    for (const sleeper of this.sleepers) sleeper.review();
    this.sleepers.clear();
  }
}

export const nesting: Nesting = new Nesting();
