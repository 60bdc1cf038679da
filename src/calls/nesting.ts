// Finds the calls that must not wait their turn, because those ahead of them may be waiting for them.
//
// Such a cycle needs a handler that waits for a call at each of its ends. So a caller marks a call as nested if one of
// its own handlers may have made it, and a server lets such a call pass while one of its handlers may be waiting for a
// call. Neither knows which handler that is, since following one across its `await`s would slow every promise.

import type { Dispatcher } from './dispatcher.js';

/** This thread's calls that have not ended. A handler may call by way of any of its runtimes. */
let outgoing = 0;
const sleepers = new Set<Dispatcher>();

export const nesting = {
  /** Whether a handler is on this thread's stack. */
  inHandler: false,

  get calling(): boolean {
    return outgoing > 0;
  },

  /** Each is reviewed, once, when this thread is next `calling`. */
  sleepers,

  countOutgoing(change: number): void {
    outgoing += change;
    if (outgoing === 0 || sleepers.size === 0) return;
    for (const sleeper of sleepers) sleeper.review();
    sleepers.clear();
  },
};
