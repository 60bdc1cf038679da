// Descriptors from the application thread to another thread and back, with `inFlight` of them under way.
import { createHistogram, performance } from 'node:perf_hooks';
import type { Start } from '../handoff/queue.js';
import { countSystemCalls } from './system-calls.js';
import { parameters, percentiles, report, WARM_UP_MS } from './trial.js';

const spec = parameters<{ queue: string; variant?: string; inFlight: number; milliseconds: number }>();
const { start }: { start: Start } = await import(`../handoff/${spec.queue}.js`);
const histogram = createHistogram();
let [submitted, echoed, balance, end, sentAt] = [0, 0, 0, 0, 0];
let onFinished: () => void;

const queue = await start((number) => {
  // A pool keeps no order, so the check is that all the numbers come back.
  balance += number - echoed++;
  if (spec.inFlight === 1 || echoed % 256 === 0) {
    const now = performance.now();
    if (spec.inFlight === 1) histogram.record(Math.ceil((now - sentAt) * 1e6));
    if (now > end) end = 0;
    sentAt = performance.now();
  }
  if (end > 0) queue.submit(submitted++);
  else if (echoed === submitted) onFinished();
}, spec.variant);

/** Resolves to how many made the trip. */
async function run(): Promise<number> {
  const before = echoed;
  histogram.reset();
  sentAt = performance.now();
  end = sentAt + spec.milliseconds;
  await new Promise<void>((resolve) => {
    onFinished = resolve;
    for (let i = 0; i < spec.inFlight; i++) queue.submit(submitted++);
  });
  if (balance !== 0) throw new Error('a descriptor came back changed');
  return echoed - before;
}

for (const warm = performance.now() + WARM_UP_MS; performance.now() < warm; ) await run();
const begun = performance.now();
const perSecond = ((await run()) * 1000) / (performance.now() - begun);
const latency = spec.inFlight === 1 ? percentiles(histogram) : {};
report({ ...latency, perSecond, systemCalls: await countSystemCalls(run) });
