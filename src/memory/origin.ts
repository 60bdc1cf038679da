// Where loans were made, for the warning about one that is forgotten. Taking a stack trace and watching an object each cost
// more than the rest of a loan's journey. So a loop that runs flat out takes few traces, and only loans that last are watched.
import { warn } from '../base/diagnostics.js';
import { List, type Node } from '../base/list.js';
import { after, now, soon } from '../loop/timers.js';

/** How many traces may be taken in a burst. One more is allowed for each millisecond. */
const MOST_TRACES = 256;
/** Once those are used up, this is the time between reviews. */
const REVIEW_MS = 10;

/** A loan that is not yet being watched. */
export interface Unwatched {
  watch(): void;
}

const unwatched = new List<Unwatched>();
/** Those that have a trace for later loans to share. */
const sites: LoanSite[] = [];
const warned = new Set<string>();
let traces = MOST_TRACES;
let reviewedAt = 0;
let reviewing = false;

export class Origin {
  private trace: { stack?: unknown } | string;

  /** The trace starts below `entry`. */
  constructor(entry: Entry) {
    this.trace = {};
    Error.captureStackTrace(this.trace, entry);
  }

  /** Call before keeping it for long: until then it holds the functions on its stack, and so all that they refer to. */
  settle(): this {
    if (typeof this.trace === 'object') this.trace = String(this.trace.stack).replace(/^.*\n?/, '');
    return this;
  }

  /** Once for each place. */
  warn(): void {
    const trace = this.settle().trace as string;
    // The first line is ringlane's own method.
    const place = trace.split('\n', 2).join();
    if (warned.has(place)) return;
    warned.add(place);
    warn(
      'RINGLANE_LOAN_FORGOTTEN',
      'a loan was never released. The collector has now taken it back, but new loans may wait for that. ' +
        `Call release(). It was made\n${trace}`,
    );
  }
}

type Entry = (...args: never[]) => unknown;

/** Something that makes loans which are much alike, such as a pool's of one size. */
export class LoanSite {
  latest: Origin | undefined = undefined;

  /** That of a loan which is being asked for now, through `entry`. In a hot loop it is that of one just before. */
  origin(entry: Entry): Origin {
    if (this.latest && traces <= 0) return this.latest;
    if (!this.latest) sites.push(this);
    traces--;
    this.latest = new Origin(entry);
    if (!reviewing) scheduleReview();
    return this.latest;
  }
}

/** Calls its `watch` in a moment, unless `cancelWatch` comes first. */
export function watchSoon(loan: Unwatched): Node<Unwatched> {
  if (!reviewing) scheduleReview();
  return unwatched.push(loan);
}

export function cancelWatch(node: Node<Unwatched>): void {
  unwatched.remove(node);
}

function scheduleReview(): void {
  reviewing = true;
  if (traces > 0) soon(review);
  else after(REVIEW_MS, review, false);
}

function review(): void {
  const earned = Math.floor(now() - reviewedAt);
  reviewedAt += earned;
  traces = Math.min(Math.max(traces, 0) + earned, MOST_TRACES);
  reviewing = false;
  for (const site of sites.splice(0)) site.latest = undefined;
  while (unwatched.size > 0) unwatched.shift()?.watch();
}
