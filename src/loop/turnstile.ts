// Keeps handlers and generators from overwriting each other's results.
//
// What an async function returns, or an async generator yields, reaches ringlane only some microtasks later, and may lie
// in memory that the next call uses too. So whoever is handed a promise holds the turnstile, and no other handler or
// generator starts until that result has been taken. If the microtasks run out first, the code has an `await` of its
// own, and the hold lapses.
import { List } from '../base/list.js';
import { defer, soon } from './timers.js';

/** Work that may run user code. It takes each item off its queue first, so that it can go on after a throw. */
export interface Task {
  run(): void;
}

/** It may be a fake that never calls back. The event loop's next turn then ends the hold. */
const { nextTick } = process;
const waiting = new List<Task>();
/** The number of the hold that stands, or 0. */
let holder = 0;
let lastHolder = 0;
/** The hold that stood before the microtasks ran out. */
let watched = 0;
let watching = false;
let awaitingLoop = false;

export function isHeld(): boolean {
  return holder !== 0;
}

/** Call on getting a promise from user code. Returns what `letGo` needs. */
export function hold(): number {
  lastHolder = (lastHolder & 0x1fffffff) + 1;
  holder = lastHolder;
  return holder;
}

/** Call once the result has been taken. It runs user code. */
export function letGo(ticket: number): void {
  if (holder !== ticket) return;
  holder = 0;
  admit();
}

/** Call while it is held. The task must not throw. */
export function whenFree(task: Task): void {
  waiting.push(task);
  watch();
}

/** The same for a function, which keeps its caller's async context. */
export function inTurn<T>(action: () => T): Promise<Awaited<T>> {
  const turn = new Promise<number>((resolve) => whenFree({ run: () => resolve(hold()) }));
  return turn.then((): T => {
    holder = 0;
    try {
      return action();
    } finally {
      admit();
    }
  }) as Promise<Awaited<T>>;
}

/** Calls `make` once it may, and gives its result to `take` before any other is made. */
export function handOver<T, R>(make: () => T | PromiseLike<T>, take: (result: T) => R): R | Promise<R> {
  if (holder !== 0) return inTurn(() => handOver(make, take));
  const made = make();
  if (!isThenable(made)) return take(made);
  const ticket = hold();
  const onMade = (result: T): R => {
    try {
      return take(result);
    } finally {
      letGo(ticket);
    }
  };
  return Promise.resolve(made).then(onMade);
}

export function isThenable<T>(value: T | PromiseLike<T>): value is PromiseLike<T> {
  return typeof (value as PromiseLike<T> | undefined)?.then === 'function';
}

function admit(): void {
  while (holder === 0 && waiting.size > 0) waiting.shift()?.run();
}

function watch(): void {
  if (!awaitingLoop) soon(onLoopTurn);
  awaitingLoop = true;
  if (!watching) defer(awaitTick);
  watching = true;
}

/** A tick that a microtask asks for comes after all the other microtasks. */
function awaitTick(): void {
  watched = holder;
  nextTick(onTick);
}

function onTick(): void {
  watching = false;
  letGo(watched);
  if (waiting.size > 0) watch();
}

function onLoopTurn(): void {
  awaitingLoop = false;
  if (watching) onTick();
}
