import { addon, type NativeEngine } from '../addon/addon.js';
import type { Settings } from '../base/options.js';
import {
  allocateMemory,
  type BulkEnd,
  mapMemory,
  StepFlag,
  StepResult,
  Wake,
  Word,
} from '../protocol/engine-layout.js';
import type { Readers } from './readers.js';
import { RingReader } from './ring-reader.js';
import { RingWriter } from './ring-writer.js';
import { ApplicationState, announceApplication, hasEnded, ProgressState, StepLease, wakeProgress } from './sleep.js';
import { WatchedSockets } from './watched-sockets.js';

/** An assisting application steps after this much has been submitted, without waiting for its turn to end. */
const BATCH_BYTES = 128 * 1024;
/** A blocked thread looks this often for an engine that ended without a word. */
const LONGEST_WAIT_MS = 1000;
/** A shorter wait may well run out just as something comes. */
const RESCUE_WAIT_MS = 200;

/** `terminate()` cannot interrupt a wait in native code, so that one is short. */
const LONGEST_NATIVE_WAIT_MS = 50;
/** After this many polls in which only the peers' rings had work, the application stops stepping the engine. */
const NEEDLESS_STEPS = 64;

/** Without a progress thread, it looks in again after this many, since a thread that blocks hears no events. */
const UNSTEPPED_POLLS = 4096;

const UNFINISHED = StepResult.Polling | StepResult.Room | StepResult.Taken;

/**
 * The application's side of the rings: who steps the engine, and who must be woken.
 *
 * Assist exists because a wake-up costs more than a whole transfer, and a round trip through two progress threads takes
 * four of them. So the progress thread lends its engine. An application thread that is waiting anyway takes it with one
 * compare-and-swap, runs the same step over the same rings, and gives it back. If the swap fails, it does not wait.
 *
 * Meanwhile the progress thread parks, and looks in now and then to see whether the application has stopped: see
 * workers/progress.ts. A step that leaves work undone must wake a progress thread that sleeps untimed, since nothing
 * else will.
 */
export class Handoff {
  readonly memory: SharedArrayBuffer;
  readonly native: NativeEngine;
  readonly sockets: WatchedSockets;
  readonly writer: RingWriter;
  readonly reader: RingReader;
  readonly counts = {
    assists: 0,
    wakeupsSent: 0,
    applicationWakeups: 0,
    ringStalls: 0,
    completionStalls: 0,
    rescues: 0,
  };
  private readonly control: Int32Array;
  readonly assist: boolean;
  private joined = false;
  /** Set while a collective is under way, and waiting for it in the addon has paid. That wait sees no peer's ring. */
  attending = false;
  private unstepped = 0;
  private unsteppedPolls = 0;
  /** The first send since the last poll is probably awaited, so it leaves at once. Later ones are batched. */
  private eager = true;
  private eventsReady = false;
  /** The sockets have yet to be served for the latest wake-up. They stay ready, so a turn of the event loop does that too. */
  private unserved = false;
  /** While it is 0, the engine is armed and left to the progress thread. */
  private stepsLeft = NEEDLESS_STEPS;

  constructor(
    { ringSize, assist, spinMicros }: Settings,
    private readonly readers: Readers,
    onWake: () => void,
  ) {
    this.memory = allocateMemory(ringSize);
    const { control, submission, completion } = mapMemory(this.memory);
    this.control = control;
    this.assist = assist;
    this.writer = new RingWriter(submission);
    this.reader = new RingReader(completion);
    control[Word.ApplicationState] = ApplicationState.InLoop;
    const woken = (wake: Wake): void => {
      this.eventsReady ||= wake === Wake.Events;
      if (wake === Wake.Events) this.engage();
      if (wake !== Wake.Sockets || this.onSockets()) onWake();
    };
    this.native = addon().createEngine(new Uint8Array(this.memory), ringSize, woken, assist, spinMicros);
    this.sockets = new WatchedSockets(this.native);
  }

  get ended(): boolean {
    return hasEnded(this.control);
  }

  /** Until there is a progress thread, only the application steps the engine. */
  get alone(): boolean {
    this.joined ||= this.progressWakeups > 0;
    return !this.joined;
  }

  get progressWakeups(): number {
    return Atomics.load(this.control, Word.ProgressWakeups) >>> 0;
  }

  /** Starts a record, and returns the offset of its payload. The engine always drains, so a wait is short. */
  append(kind: number, link: number, length: number): number {
    const at = this.writer.append(kind, link, length);
    return at >= 0 ? at : this.appendWhenRoom(kind, link, length);
  }

  /** Publishes what was appended, and makes sure that some thread will take it. `bytes` is 0 if it can wait. */
  commit(bytes: number): void {
    this.writer.publish();
    this.engage();
    if (this.alone) {
      this.stepForSend();
      return;
    }
    if (!this.assist || bytes === 0) {
      this.wake(ProgressState.Polling);
      return;
    }
    this.unstepped += bytes;
    if (this.eager || this.unstepped >= BATCH_BYTES) this.stepForSend();
    // In case the application now computes for a long time.
    else this.wake(ProgressState.Parked);
  }

  /** See NativeEngine. It takes nothing unless the application may step the engine. Call `commit` next. */
  writeThrough(link: number, bytes: Uint8Array, slot: number, end: BulkEnd): boolean {
    if (!this.assist) return false;
    this.writer.publish();
    this.control[Word.Lease] = StepLease.Renewed;
    // The step that follows tells the progress thread of whatever is left to do.
    this.eager = true;
    return this.native.writeThrough(link, bytes, slot, end);
  }

  /** Makes the next send leave at once. */
  hurry(): void {
    this.eager = true;
  }

  /** Returns once the engine has carried out every command. */
  settle(): void {
    while (!this.writer.consumed) this.push();
  }

  /** The engine may have work, so polls step it. */
  engage(): void {
    this.stepsLeft = NEEDLESS_STEPS;
  }

  /** Call after a poll in which a peer's ring had work, and the engine had none. */
  onNeedlessStep(): void {
    if (this.alone && ++this.unsteppedPolls % UNSTEPPED_POLLS === 0) this.engage();
    if (!this.assist || this.stepsLeft === 0 || --this.stepsLeft > 0) return;
    if (this.arm()) this.returnLease();
    else this.engage();
  }

  /** Steps the engine, if the application may. Returns whether that did anything. */
  advance(): boolean {
    this.eager = true;
    return this.assist && this.stepsLeft > 0 && this.stepForPoll();
  }

  private stepForPoll(): boolean {
    // Receiving more while completions are unread would only overflow their ring.
    const flags = this.reader.behind ? StepFlag.SendOnly : this.eventsReady ? StepFlag.Events : 0;
    if (flags === StepFlag.Events) this.eventsReady = false;
    const attends = this.attending && flags !== StepFlag.SendOnly;
    const worked = (this.step(attends ? flags | StepFlag.Attend : flags) & StepResult.Worked) !== 0;
    if (attends && !worked) this.attending = false;
    return worked;
  }

  /** Gives back the completions that have been read. */
  release(): void {
    this.reader.release();
    // Pairs with announcePolling: either it sees the room, or this sees that room was needed.
    if ((Atomics.load(this.control, Word.Needs) & StepResult.Room) === 0) return;
    this.counts.completionStalls++;
    this.wake(ProgressState.Polling);
  }

  markAwake(): void {
    Atomics.store(this.control, Word.ApplicationState, ApplicationState.Awake);
  }

  /** Arranges for the event loop to call `onWake`. Returns false if there is work to do first. */
  rest(): boolean {
    if (this.unserved) this.onSockets();
    if (!this.readers.rest()) return false;
    if (this.assist && this.stepsLeft > 0 && !this.arm()) return false;
    if (this.readers.size > 0) this.stepsLeft = 0;
    return announceApplication(this.control, ApplicationState.InLoop);
  }

  /** Blocks until something has arrived, or for at most `milliseconds`. */
  wait(milliseconds: number): void {
    if (this.alone && !this.arm()) return;
    if (this.assist && this.stepsLeft > 0) this.returnLease();
    if (this.alone || this.readers.size > 0) this.waitForBells(milliseconds);
    else this.waitForCompletions(milliseconds);
  }

  /** No other process can end an `Atomics.wait`, so this sleeps as the event loop would. */
  private waitForBells(milliseconds: number): void {
    if (!this.readers.rest() || !announceApplication(this.control, ApplicationState.InLoop)) return;
    if (this.native.wait(Math.min(milliseconds, LONGEST_NATIVE_WAIT_MS), this.alone)) this.counts.applicationWakeups++;
    this.markAwake();
    this.sockets.serve();
    if (this.alone) this.engage();
  }

  private waitForCompletions(milliseconds: number): void {
    if (!announceApplication(this.control, ApplicationState.Blocked)) return;
    const limit = Math.min(milliseconds, LONGEST_WAIT_MS);
    const outcome = Atomics.wait(this.control, Word.ApplicationState, ApplicationState.Blocked, limit);
    const state = Atomics.exchange(this.control, Word.ApplicationState, ApplicationState.Awake);
    if (outcome !== 'timed-out') this.counts.applicationWakeups++;
    else if (state === ApplicationState.Blocked && limit >= RESCUE_WAIT_MS && this.reader.refresh())
      this.counts.rescues++;
  }

  /** Returns whether a bell has rung. Clearing one takes two system calls, for which its message need not wait. */
  private onSockets(): boolean {
    this.unserved = !this.unserved && this.readers.wakeLikeliest();
    return this.unserved || this.sockets.serve();
  }

  /** Returns false if the engine has work. */
  private arm(): boolean {
    const result = this.step(StepFlag.Arm);
    if (result & StepResult.Taken) this.returnLease();
    return (result & (StepResult.Worked | StepResult.Output)) === 0;
  }

  private stepForSend(): void {
    const flags = this.eager ? StepFlag.SendOnly : 0;
    this.eager = false;
    this.step(flags);
  }

  private appendWhenRoom(kind: number, link: number, length: number): number {
    this.counts.ringStalls++;
    for (;;) {
      this.push();
      const at = this.writer.append(kind, link, length);
      if (at >= 0) return at;
    }
  }

  /** One attempt to get the submission ring drained. */
  private push(): void {
    this.writer.publish();
    if (this.ended) {
      this.writer.discard();
    } else if (!this.assist || this.step(StepFlag.SendOnly) & StepResult.Taken) {
      this.wake(ProgressState.Polling);
      addon().yieldCpu();
    }
  }

  private step(flags: number): number {
    // Only a hint: a progress thread that misses it steps once more, and the Owner word keeps the two apart.
    this.control[Word.Lease] = StepLease.Renewed;
    this.unstepped = 0;
    this.counts.assists++;
    const result = this.native.step(flags);
    // Whatever this step left undone, no descriptor will report it to a progress thread that sleeps untimed.
    if (result & StepResult.Output) this.wake(ProgressState.Parked);
    else if (result & UNFINISHED) this.wake(ProgressState.Polling);
    return result;
  }

  private returnLease(): void {
    // Pairs with the second look in park.
    Atomics.store(this.control, Word.Lease, StepLease.Returned);
    this.wake(ProgressState.Watching);
  }

  private wake(from: number): void {
    if (wakeProgress(this.control, this.native, from)) this.counts.wakeupsSent++;
  }
}
