// Polls this thread's busy engines from the event loop, and runs the user code that their completions call for.
//
// While work keeps coming, each turn follows the last through the microtask and nextTick queues, which lets
// promises run in between at a small part of the cost of a trip round the event loop. That trip is still made
// once in every slice, so timers and I/O wait no longer than `spinMicros`, and up to 1 ms that other threads take.
import { addon } from '../addon/addon.js';
import { Idle, YIELD_COST_MS } from './idle.js';
import { now, RESOLVED, soon } from './timers.js';

export interface Pumped {
  readonly sliceMs: number;
  /** Moves bytes and takes in completions, without running user code. Returns whether any were taken. */
  poll(): boolean;
  /** Runs the user code that is due. Returns whether there was any. */
  runTasks(): boolean;
  /** Returns an Idle value. Sleep means that it has gone to sleep, and will call `heat` when it wakes. */
  tend(time: number): number;
  /** One of the above threw. It must reject what is pending, and then be able to sleep. */
  fail(cause: unknown, what: string): void;
}

/** How long a loop of operations that complete at once may run before it lets the event loop turn. */
const BREATH_MS = 1;
/** Reading the clock is a fifth of such an operation, so while they come within FAST_MS, only one in a stride does. */
const LONGEST_STRIDE = 16;
const FAST_MS = 0.002;
/** Looking at the clock takes longer than a poll of a ring, and a message that comes meanwhile must wait. */
export const POLLS_PER_LOOK = 4;
/** A loop that starts handlers asks `outOfBreath` once in so many. */
export const CALLS_PER_CLOCK_CHECK = 16;

/** It may be a fake that never calls back, so it only makes haste: the event loop takes a turn that it has not given. */
const { nextTick } = process;
const hot: Pumped[] = [];
/** The one that is being pumped. */
let current: Pumped | undefined;
let scheduled = false;
let awaitingTick = false;
let awaitingLoop = false;
let hurried = false;
let sliceStart = Number.NaN;
let tendedAt = 0;
/** How much of the slice other threads have had, which does not count. */
let awayMs = 0;
let breathStart = Number.NaN;
let breath: Promise<void> | undefined;
let lastLook = 0;
let stride = 1;
let untilLook = 1;
/** How many answers are due that only the event loop can bring. */
let dueByLoop = 0;
let chore: (() => void) | undefined;

/** A tick waits for all the promises that are due. A turn in a microtask is followed at once by those that it settles. */
function afterMicrotasks(): void {
  awaitingTick = true;
  requestLoopTurn();
  nextTick(afterTick);
}

function afterTick(): void {
  if (awaitingTick) void RESOLVED.then(turn);
  awaitingTick = false;
}

function requestLoopTurn(): void {
  if (!awaitingLoop) soon(onLoopTurn);
  awaitingLoop = true;
}

function onLoopTurn(): void {
  awaitingLoop = awaitingTick = false;
  if (scheduled) turnFromLoop();
}

function turnFromLoop(): void {
  sliceStart = breathStart = Number.NaN;
  hurried = false;
  turn();
}

/** An exception fails the runtime that raised it, and the pump goes on for the others. */
function turn(): void {
  try {
    spin();
  } catch (error) {
    requestLoopTurn();
    current?.fail(error, 'moving its messages failed');
  } finally {
    current = undefined;
  }
}

function spin(): void {
  // The turn before this one made haste, and left the looking at the clock to this one.
  for (let next = hurried ? tend() : Idle.Poll; next !== Idle.Sleep; next = tend()) {
    if (next === Idle.Yield) yieldCpu();
    for (let polls = next === Idle.Poll ? POLLS_PER_LOOK : 1; polls > 0; polls--) {
      hurried = pollAll();
      if (hurried) return void RESOLVED.then(afterMicrotasks);
      if (chore) doChore(chore);
    }
  }
  hurried = false;
}

/** Calls `action` when a poll next finds nothing to do, in place of any other. Returns false if the thread is not polling. */
export function whenIdle(action: () => void): boolean {
  if (hot.length > 0) chore = action;
  return hot.length > 0;
}

function doChore(action: () => void): void {
  chore = undefined;
  action();
}

/** With more threads than cores, every yield outlasts the slice, and a trip round the event loop costs a message's time. */
function yieldCpu(): void {
  addon().yieldCpu();
  const away = now() - tendedAt;
  if (away > YIELD_COST_MS) awayMs = Math.min(awayMs + away - YIELD_COST_MS, BREATH_MS);
}

/** Returns whether anything was taken in or run. */
function pollAll(): boolean {
  let delivered = false;
  for (let i = 0; i < hot.length; i++) {
    current = hot[i];
    const ingested = current.poll();
    delivered = hot[i].runTasks() || ingested || delivered;
  }
  return delivered;
}

/** Returns an Idle value. Sleep means that the turn is over, and that the next one, if any, has been arranged. */
function tend(): number {
  const time = now();
  tendedAt = time;
  if (Number.isNaN(sliceStart)) {
    sliceStart = time;
    awayMs = 0;
  }
  let next: number = Idle.Sleep;
  let sliceMs = Infinity;
  for (let i = hot.length - 1; i >= 0; i--) {
    current = hot[i];
    const wish = current.tend(time);
    next = Math.min(next, wish);
    if (wish === Idle.Sleep) hot.splice(i, 1);
    else sliceMs = Math.min(sliceMs, hot[i].sliceMs);
  }
  if (hot.length === 0) {
    scheduled = false;
    sliceStart = Number.NaN;
  } else if (breath !== undefined || (dueByLoop > 0 && !hurried) || time - sliceStart >= sliceMs + awayMs) {
    requestLoopTurn();
    return Idle.Sleep;
  }
  return next;
}

/** Counts the answers that come by the event loop, such as a thread's. While there are any, it turns between polls. */
export function countDueByLoop(change: number): void {
  dueByLoop += change;
}

/** Something is known to be waiting in the event loop. */
export function endSlice(): void {
  sliceStart = -Infinity;
}

/** Starts polling an engine that was asleep. `fromLoop` says that no user code is on the stack. */
export function heat(engine: Pumped, fromLoop: boolean): void {
  hot.push(engine);
  if (scheduled) return;
  scheduled = true;
  if (fromLoop) turnFromLoop();
  else void RESOLVED.then(afterMicrotasks);
}

/** Whether user code has been running for too long without the event loop. */
export function outOfBreath(time: number = now()): boolean {
  if (Number.isNaN(breathStart)) breathStart = time;
  return time - breathStart > BREATH_MS;
}

function breatheIfDue(): void {
  const time = now();
  untilLook = stride = time - lastLook < stride * FAST_MS ? Math.min(2 * stride, LONGEST_STRIDE) : 1;
  lastLook = time;
  if (outOfBreath(time)) void takeBreath();
}

/** Resolves once the event loop has turned. */
export function takeBreath(): Promise<void> {
  breath ??= new Promise((resolve) => {
    soon(() => {
      breath = undefined;
      breathStart = Number.NaN;
      resolve();
    });
  });
  return breath;
}

/** For each turn of a loop that need not wait. Now and then it gives a promise, which waits for the event loop to turn. */
export function breathe(): Promise<void> | undefined {
  if (--untilLook === 0) breatheIfDue();
  return breath;
}

/** The promise for an operation that is already done. Now and then it waits for the event loop to turn. */
export function done(): Promise<void> {
  return breathe() ?? RESOLVED;
}

export function doneWith<T>(value: T): Promise<T> {
  const promise = done();
  return promise === RESOLVED ? Promise.resolve(value) : promise.then(() => value);
}
