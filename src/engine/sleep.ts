// The sleep/wake handshake. A sleeper announces, looks again for work, and only then sleeps; a producer
// publishes, and only then looks for an announcement. All of it is sequentially consistent, so one of the two
// always sees the other. test/model/handoff.pml checks this file's protocol.
//
// While both sides are busy nobody announces, so a stream of messages makes no wake-up calls. Each thread has two ways
// to sleep, because V8's `Atomics.wait` cannot also watch descriptors, and no other process can end it.
//
//   Thread       State             Sleeps in                             Woken by
//   Progress     Parked, Watching  Atomics.wait, for 4 ms or 1 ms        Atomics.notify
//   Progress     Polling           Its event loop, untimed               The engine's epoll descriptor, or its eventfd
//   Application  Blocked           Atomics.wait, in a blocking call      Atomics.notify
//   Application  InLoop            Its event loop, or `ppoll` in a       Its eventfd, a bell, or with assist the
//                                  blocking call with peer rings         engine's descriptor
import { Life, StepResult, Word } from '../protocol/engine-layout.js';

/** In rising order of how long the progress thread may stay away. */
export const enum ProgressState {
  Running = 0,
  /** In Atomics.wait for a moment, while the application steps the engine and leaves sends behind. */
  Watching = 1,
  /** The same for longer, while it leaves none. */
  Parked = 2,
  /** In its event loop, on the engine's descriptor and its doorbell, with no timeout. */
  Polling = 3,
}

export const enum ApplicationState {
  Awake = 0,
  /** In the event loop, or in code that is not ours: ring the doorbell. */
  InLoop = 1,
  /** In Atomics.wait. */
  Blocked = 2,
}

export const enum StepLease {
  None = 0,
  /** The application has tried to step since the progress thread last looked. */
  Renewed = 1,
  /** The application has stopped stepping, and wants the progress thread to take over now. */
  Returned = 2,
}

export interface Doorbell {
  ringOther(): void;
}

/** Wakes the progress thread if it has announced `from` or a deeper sleep. Returns whether it had. */
export function wakeProgress(control: Int32Array, bell: Doorbell, from: number): boolean {
  if (Atomics.load(control, Word.ProgressState) < from) return false;
  rouseProgress(control, bell);
  return true;
}

function rouseProgress(control: Int32Array, bell: Doorbell): void {
  // Taking the announcement away makes this the only wake-up, and stops a wait that has not begun.
  const state = Atomics.exchange(control, Word.ProgressState, ProgressState.Running);
  if (state === ProgressState.Polling) bell.ringOther();
  else Atomics.notify(control, Word.ProgressState);
}

/** Call after publishing completions. */
export function wakeApplication(control: Int32Array, bell: Doorbell): void {
  if (Atomics.load(control, Word.ApplicationState) === ApplicationState.Awake) return;
  const state = Atomics.exchange(control, Word.ApplicationState, ApplicationState.Awake);
  if (state === ApplicationState.InLoop) bell.ringOther();
  else Atomics.notify(control, Word.ApplicationState);
}

function isEmpty(control: Int32Array, tail: number, head: number): boolean {
  return Atomics.load(control, tail) === Atomics.load(control, head);
}

export function hasEnded(control: Int32Array): boolean {
  return Atomics.load(control, Word.Life) === Life.Ended;
}

/** Announces an untimed sleep. Returns false, having taken it back, if the second look finds work. */
export function announcePolling(control: Int32Array): boolean {
  Atomics.store(control, Word.ProgressState, ProgressState.Polling);
  // Pairs with the store at the end of a step, which the application may have made since this thread's own.
  const needs = Atomics.load(control, Word.Needs);
  const work =
    !isEmpty(control, Word.SubmissionTail, Word.SubmissionHead) ||
    (needs & (StepResult.Polling | StepResult.Output)) !== 0 ||
    ((needs & StepResult.Room) !== 0 && isEmpty(control, Word.CompletionTail, Word.CompletionHead));
  if (work) Atomics.store(control, Word.ProgressState, ProgressState.Running);
  return !work;
}

/** Stays out of an assisting application's way for a while. Returns whether it was woken. */
export function park(control: Int32Array, state: number, milliseconds: number): boolean {
  Atomics.store(control, Word.ProgressState, state);
  // Pairs with the application's store of Returned, after which it looks at the state above.
  if (Atomics.load(control, Word.Lease) !== StepLease.Returned) {
    Atomics.wait(control, Word.ProgressState, state, milliseconds);
  }
  return Atomics.exchange(control, Word.ProgressState, ProgressState.Running) !== state;
}

/** Announces the application's sleep. Returns false, having taken it back, if the second look finds work. */
export function announceApplication(control: Int32Array, state: number): boolean {
  Atomics.store(control, Word.ApplicationState, state);
  if (isEmpty(control, Word.CompletionTail, Word.CompletionHead)) return true;
  Atomics.store(control, Word.ApplicationState, ApplicationState.Awake);
  return false;
}
