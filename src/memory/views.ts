// Making the view that a Loan shows is the dearest step of handing one over. A thread that has passed a loan on mostly waits
// for an answer next, so it makes that segment's next views then.
import { whenIdle } from '../loop/pump.js';
import { Claim } from './claim.js';
import { lendBuffer } from './lent.js';

/** A call needs two of one segment with no pause between: for its result, and for the next call's argument. */
const STOCK = 2;

/** The first few claims that have had a view since the thread was last idle. */
const recent: Claim[] = [];

/** Like `lendBuffer`. */
export function viewOf(bytes: Buffer): Buffer {
  if (!(bytes instanceof Claim)) return lendBuffer(bytes);
  const { views } = bytes.lease.segment;
  if (recent.length < 2 * STOCK && whenIdle(restock)) recent.push(bytes);
  if (views.length > 0 && views[0].length !== bytes.length) views.length = 0;
  return views.pop() ?? lendBuffer(bytes);
}

function restock(): void {
  for (let claim = recent.pop(); claim; claim = recent.pop()) {
    const { views } = claim.lease.segment;
    if (views.length < STOCK && (views.length === 0 || views[0].length === claim.length)) views.push(lendBuffer(claim));
  }
}
