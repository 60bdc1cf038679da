// What the threads and processes of `runtime.spawn` run.
import { closeSync } from 'node:fs';
import { isMainThread, workerData } from 'node:worker_threads';
import { addon } from '../src/addon/addon.js';
import { unlessItThrows } from '../src/base/errors.js';
import { loadFunction } from '../src/base/modules.js';
import { describeThrown } from '../src/base/thrown.js';
import { Gate } from '../src/calls/gate.js';
import { Channel } from '../src/channel/channel.js';
import { Kind } from '../src/channel/kinds.js';
import { NO_CONSUMER } from '../src/channel/receiver.js';
import { ignore } from '../src/channel/sender.js';
import type { WorkerSetup } from '../src/handling.js';
import { Runtime } from '../src/runtime.js';
import { unpackData } from '../src/workers/data.js';
import { Inherited, type ThreadData } from '../src/workers/launch.js';
import { openParcel } from '../src/workers/link.js';
import { writeDirectly } from '../src/workers/stdio.js';

const MOST_STACK_CHARACTERS = 8192;

const thread = isMainThread ? undefined : (workerData as ThreadData);
// Behind an `execPath` that is a wrapper, the parent knows only the wrapper's pid.
if (!thread) addon().killOnHangup(Inherited.Lifeline, process.pid);
const { own, dossier } = openParcel(thread?.parcel ?? Inherited.Parcel);
if (!thread) closeSync(Inherited.Parcel);

function report(thrown: unknown): void {
  const stack = unlessItThrows(() => (thrown as Error).stack?.slice(0, MOST_STACK_CHARACTERS));
  dossier.lastWords = { thrown: describeThrown(thrown), stack };
}

process.on('exit', (exitCode) => (dossier.lastWords = { exitCode }));
process.on('uncaughtExceptionMonitor', (thrown) => {
  if (process.listenerCount('uncaughtException') === 0 && !process.hasUncaughtExceptionCaptureCallback())
    report(thrown);
});
writeDirectly();

const { briefing, data } = dossier.arrive((bytes) => unpackData(thread?.data ?? { bytes }));
const { runtime, parent } = Runtime.inWorker(briefing, own);
const { connection, calls } = parent.backend;
const { scheduler } = connection;
let leaving = false;

/** It lets its calls finish, and then ends whatever else the module has going. */
function leave(): void {
  if (!leaving)
    void runtime
      .close()
      .catch(ignore)
      .then(() => process.exit());
  leaving = true;
}

function takeCalls(): void {
  const pulse = new Channel(Kind.Pulse);
  // As a task, since a thread that is in a blocking call hears signals too.
  const answer = { run: (): void => pulse.signal(0) };
  pulse.consumer = { ...NO_CONSUMER, onSignal: () => scheduler.defer(answer) };
  calls.incoming.gate = new Gate(scheduler, dossier.tickets, briefing.concurrency);
  connection.open(pulse);
}

async function setUp(): Promise<void> {
  const { source, index } = briefing;
  const { handlers } = calls.incoming;
  const setup = await loadFunction<WorkerSetup>(source, 'default');
  if (!setup) throw new Error('its default export is no function');
  // Its parent may be waiting for it, as for a handler.
  handlers.running++;
  await setup(runtime, { parent, data, index });
  handlers.running--;
}

// A signal for the whole group, from a terminal or from systemd, leaves the parent time to finish its calls, as threads do.
if (!thread) for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, leave);
void parent.closed.then(leave);
scheduler.hold(1);
setUp().then(takeCalls, (thrown: unknown) => {
  // Its parent may have closed the pool meanwhile.
  if (!leaving) report(thrown);
  process.exit(1);
});
