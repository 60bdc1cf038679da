// Keeps large messages from leading a thread into a deadlock of Node's own (nodejs/node#54918).
//
// When a thread's event loop is empty, and in process.exit(), Node blocks until V8's background compiler has finished. If
// the heap is over its limit, that compiler waits for the same thread to collect garbage, and neither ever goes on. Buffers
// count against the limit, and V8 does not collect a small heap ahead of need. So a collection is made just before.
import { getHeapStatistics } from 'node:v8';
import { addon } from '../addon/addon.js';

/** V8 leaves a heap at least twice this much room. */
const LEAST_BUFFER_BYTES = 4 << 20;
/** A larger heap is collected ahead of need, and would take long. */
const MOST_HEAP_BYTES = 64 << 20;

let arranged = false;

function collectIfAtRisk(): void {
  const { external_memory: buffers, used_heap_size: heap } = getHeapStatistics();
  if (buffers >= LEAST_BUFFER_BYTES && heap <= MOST_HEAP_BYTES) addon().collectGarbage();
}

/** It lasts as long as the thread, because messages outlive their runtime. */
export function arrangeLastCollection(): void {
  if (arranged) return;
  arranged = true;
  addon().watchLoopEnd(collectIfAtRisk);
  process.on('exit', collectIfAtRisk);
}
