// The progress thread: step the engine, poll a little, sleep.
import { performance } from 'node:perf_hooks';
import { parentPort, workerData } from 'node:worker_threads';
import type { Addon } from '../src/addon/addon.js';
import { announcePolling, hasEnded, ProgressState, park, StepLease, wakeApplication } from '../src/engine/sleep.js';
import { Idle, IdlePolicy } from '../src/loop/idle.js';
import { mapMemory, StepFlag, StepResult, Wake, Word } from '../src/protocol/engine-layout.js';

export interface ProgressData {
  /** This thread has none of the application's loaders, which may be needed to find it. */
  addonPath: string;
  memory: SharedArrayBuffer;
  engineId: number;
  spinMicros: number;
  cpu: number | undefined;
}

/**
 * While the application steps the engine, this thread looks in every PARK_MS to see whether it has stopped. Each look
 * costs some round trip its place in the 99th percentile. An application that leaves sends behind wakes it, and then
 * it looks every WATCH_MS for a while.
 */
const PARK_MS = 4;
const WATCH_MS = 1;
const WATCHES = 8;

const { addonPath, memory, engineId, spinMicros, cpu } = workerData as ProgressData;
// The application has loaded it, so this opens no file, as `require` would.
const loaded = { exports: {} as Addon };
process.dlopen(loaded, addonPath);
const { joinEngine, pinThread, yieldCpu } = loaded.exports;
const { control } = mapMemory(memory);
const policy = new IdlePolicy(spinMicros / 1000);
let watchesLeft = 0;

/** Returns false if the application is stepping the engine, after keeping out of its way for a while. */
function takeOver(): boolean {
  if (Atomics.load(control, Word.Lease) === StepLease.None) return true;
  if (Atomics.exchange(control, Word.Lease, StepLease.None) !== StepLease.Renewed) return true;
  if (watchesLeft > 0) {
    watchesLeft--;
    park(control, ProgressState.Watching, WATCH_MS);
  } else if (park(control, ProgressState.Parked, PARK_MS)) {
    watchesLeft = WATCHES;
  }
  return false;
}

/** Returning is how this thread sleeps: the event loop calls it again. */
function run(wake: Wake): void {
  Atomics.store(control, Word.ProgressState, ProgressState.Running);
  control[Word.ProgressWakeups]++;
  watchesLeft = 1;
  let flags: number = wake === Wake.Events ? StepFlag.Events : 0;
  while (!hasEnded(control)) {
    if (!takeOver()) continue;
    const result = engine.step(flags);
    if (result & StepResult.Published) wakeApplication(control, engine);
    if (result & StepResult.Worked) {
      policy.worked(performance.now());
      flags = 0;
    } else if (result & StepResult.Taken) {
      yieldCpu();
    } else if (flags & StepFlag.Arm) {
      if (announcePolling(control)) return;
    } else {
      const next = policy.idle(performance.now());
      if (next === Idle.Yield) yieldCpu();
      flags = next === Idle.Sleep ? StepFlag.Arm : 0;
    }
  }
  engine.close();
}

if (cpu !== undefined) pinThread(cpu);
const engine = joinEngine(new Uint8Array(memory), engineId, run);
parentPort?.postMessage('ready');
run(Wake.Bell);
