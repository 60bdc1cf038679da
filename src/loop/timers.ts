// ringlane's clock and timers. They come from the addon, because test libraries and agents replace Node's, even before
// ringlane loads, and because an administrator may set the date.

import { addon, type NativeAlarm } from '../addon/addon.js';
import { Heap, type Scheduled } from './heap.js';

/** Calling it again, or after the action, does nothing. */
export type Cancel = () => void;

interface Timer extends Scheduled {
  readonly action: () => void;
  readonly keepsAlive: boolean;
}

/** V8's own kind of promise, whatever the global `Promise` has become. */
export const RESOLVED: Promise<void> = (async (): Promise<void> => {})();

/** `afterRunning` looks at the clock this many times, within these bounds. */
const SLICES = 8;
const SHORTEST_SLICE_MS = 100;
const LONGEST_SLICE_MS = 1000;

const timers = new Heap<Timer>();
let nextTurn: (() => void)[] = [];
/** A number that the addon returned would have to be allocated. */
const clock = new Float64Array(new SharedArrayBuffer(8));
let readClock = (): void => {
  readClock = addon().clockInto(clock);
  readClock();
};
let native: NativeAlarm | undefined;
let ringsAt = Infinity;
let keepers = 0;

function alarm(): NativeAlarm {
  native ??= addon().createAlarm(onTime, onTurn);
  return native;
}

/** Milliseconds since the host booted, suspensions included. The engines use the same clock. */
export function now(): number {
  readClock();
  return clock[0];
}

function arm(): void {
  const due = timers.first?.due ?? Infinity;
  if (due >= ringsAt) return;
  ringsAt = due;
  alarm().set(Math.max(1, Math.ceil(due - now())));
}

function remove(timer: Timer): void {
  if (timer.index < 0) return;
  timers.remove(timer);
  if (timer.keepsAlive && --keepers === 0) alarm().keepAlive(false);
}

/** Runs one timer, and returns true, if any was due by `time`. */
function onTime(time: number): boolean {
  const timer = timers.first;
  const due = timer !== undefined && timer.due <= time;
  if (due) remove(timer);
  // First, since the action may throw.
  ringsAt = Infinity;
  arm();
  if (due) timer.action();
  return due;
}

function onTurn(): void {
  const actions = nextTurn;
  nextTurn = [];
  let ran = 0;
  try {
    while (ran < actions.length) actions[ran++]();
  } finally {
    while (ran < actions.length) soon(actions[ran++]);
  }
}

function never(): void {}

/** Calls `action` after at least this long, or never for Infinity. */
export function after(milliseconds: number, action: () => void, keepsAlive: boolean = true): Cancel {
  if (milliseconds === Infinity) return never;
  const timer: Timer = { due: now() + Math.max(1, milliseconds), index: -1, action, keepsAlive };
  timers.add(timer);
  if (keepsAlive && keepers++ === 0) alarm().keepAlive(true);
  arm();
  return (): void => remove(timer);
}

/**
 * Like `after`, for a wait whose end blames another process. Time in which this one was stopped, or this thread blocked,
 * does not count: the answer may be waiting unread, or the other process may be waiting for this one.
 */
export function afterRunning(milliseconds: number, action: () => void, keepsAlive: boolean = true): Cancel {
  if (milliseconds === Infinity) return never;
  const slice = Math.min(Math.max(milliseconds / SLICES, SHORTEST_SLICE_MS), LONGEST_SLICE_MS);
  let cancel: Cancel;
  const wait = (left: number, forgiven: boolean): void => {
    const start = now();
    const step = Math.min(left, slice);
    const onStep = (): void => {
      const took = now() - start;
      // Not twice in a row, or a thread that is always behind would wait for ever.
      if (took > step + slice && !forgiven) wait(left, true);
      else if (took < left) wait(left - took, false);
      else action();
    };
    cancel = after(step, onStep, keepsAlive);
  };
  wait(milliseconds, false);
  return (): void => cancel();
}

/** Calls `action` once the event loop has next looked for I/O, as `setImmediate` would. */
export function soon(action: () => void): void {
  if (nextTurn.push(action) === 1) alarm().requestTurn();
}

/** Calls `action` in a microtask. */
export function defer(action: () => unknown): void {
  void RESOLVED.then(action);
}

/** Makes an uncaught exception of what user code threw, once the stack has unwound. */
export function throwUncaught(error: unknown): void {
  defer(() => addon().throwUncaught(error));
}
