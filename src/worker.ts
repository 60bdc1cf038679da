// A worker's life, from its parent's parcel to its exit. With the package's exports, this is the bundle that workers load.
import { closeSync } from 'node:fs';
import { isMainThread, workerData } from 'node:worker_threads';
import { addon } from './addon/addon.js';
import { framesOf, unlessItThrows } from './base/errors.js';
import type { LoadFunction } from './base/modules.js';
import { describeThrown } from './base/thrown.js';
import { Gate } from './calls/gate.js';
import type { IncomingCalls } from './calls/incoming-calls.js';
import { Channel } from './channel/channel.js';
import { Kind } from './channel/kinds.js';
import { NO_CONSUMER } from './channel/receiver.js';
import type { WorkerSetup } from './handling.js';
import { Inherited } from './protocol/worker-layout.js';
import { Runtime } from './runtime.js';
import { unpackData } from './workers/data.js';
import type { Dossier } from './workers/dossier.js';
import type { ThreadData } from './workers/launch.js';
import { openParcel } from './workers/link.js';
import { writeDirectly } from './workers/stdio.js';

export * as ringlane from './index.js';

const MOST_STACK_CHARACTERS = 8192;

function report(dossier: Dossier, thrown: unknown): void {
  const stack = unlessItThrows(() => (thrown as Error).stack?.slice(0, MOST_STACK_CHARACTERS));
  dossier.lastWords = { thrown: describeThrown(thrown), stack, frames: framesOf(thrown) };
}

function reportEnd(dossier: Dossier): void {
  process.on('exit', (exitCode) => (dossier.lastWords = { exitCode }));
  process.on('uncaughtExceptionMonitor', (thrown) => {
    const caught = process.listenerCount('uncaughtException') > 0 || process.hasUncaughtExceptionCaptureCallback();
    if (!caught) report(dossier, thrown);
  });
}

function takeCalls(incoming: IncomingCalls, { tickets }: Dossier, concurrency: number): void {
  const { connection } = incoming;
  const pulse = new Channel(Kind.Pulse);
  // As a task, since a thread that is in a blocking call hears signals too.
  const answer = { run: (): void => pulse.signal(0) };
  pulse.consumer = { ...NO_CONSUMER, onSignal: () => connection.scheduler.defer(answer) };
  incoming.gate = new Gate(connection.scheduler, tickets, concurrency);
  connection.open(pulse);
}

export async function runWorker(loadFunction: LoadFunction): Promise<void> {
  const thread = isMainThread ? undefined : (workerData as ThreadData);
  // Behind an `execPath` that is a wrapper, the parent knows only the wrapper's pid.
  if (!thread) addon().killOnHangup(Inherited.Lifeline, process.pid);
  const { own, dossier } = openParcel(thread?.parcel ?? Inherited.Parcel);
  if (!thread) closeSync(Inherited.Parcel);
  reportEnd(dossier);
  writeDirectly();
  const { briefing, data } = dossier.arrive((bytes) => unpackData(thread?.data ?? { bytes }));
  const { runtime, parent } = Runtime.inWorker(briefing, own);
  const { incoming } = parent.backend.calls;

  // Its parent may be waiting for it, as for a handler.
  incoming.handlers.running++;
  const loading = loadFunction<WorkerSetup>(briefing.source, 'default');
  // It lets its calls finish, and then ends whatever else the module has going. An end in mid-load would leak open files.
  const leave = (): void => void Promise.allSettled([runtime.close(), loading]).then(() => process.exit());
  // A signal for the whole group, from a terminal or from systemd, must leave the parent time to finish its calls.
  if (!thread) for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, leave);
  void parent.closed.then(leave);
  incoming.connection.scheduler.hold(1);

  try {
    const setup = await loading;
    if (!setup) throw new Error('its default export is no function');
    await setup(runtime, { parent, data, index: briefing.index });
    incoming.handlers.running--;
    takeCalls(incoming, dossier, briefing.concurrency);
  } catch (thrown) {
    report(dossier, thrown);
    process.exit(1);
  }
}
