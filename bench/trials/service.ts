// Typed calls, one at a time, or the items of streaming calls. Every answer is checked.
import { createHistogram, performance } from 'node:perf_hooks';
import { ITEM, type ServiceClient, type ServiceContender, userOf } from '../services/service.js';
import { cpuMicros } from './cpu.js';
import { announce, isServer, parameters, percentiles, report, type Sample, startServer } from './trial.js';

const spec = parameters<{
  contender: string;
  variant?: string;
  scenario: 'typed' | 'items';
  milliseconds: number;
  warmUp: number;
}>();
const { contender }: { contender: ServiceContender } = await import(`../services/${spec.contender}.js`);
/** Each stream has as many items as lasted about this long the time before. */
const STREAM_MS = 200;
let streamLength = 1000;

async function typed(client: ServiceClient, milliseconds: number): Promise<Sample> {
  const histogram = createHistogram();
  const { email } = userOf(0);
  let count = 0;
  for (let now = performance.now(), end = now + milliseconds; now < end; count++) {
    const start = performance.now();
    const user = await client.get({ id: count });
    now = performance.now();
    histogram.record(Math.ceil((now - start) * 1e6));
    if (user.id !== count || user.email !== email) throw new Error('an answer is wrong');
  }
  return { count, ...percentiles(histogram) };
}

async function items(client: ServiceClient, milliseconds: number): Promise<Sample> {
  let [asked, count] = [0, 0];
  const onItem = (item: Buffer): void => {
    if (item.length === ITEM.length && item[63] === ITEM[63]) count++;
  };
  for (let now = performance.now(), end = now + milliseconds; now < end; now = performance.now()) {
    await client.stream(streamLength, onItem);
    asked += streamLength;
    streamLength = Math.ceil((streamLength * STREAM_MS) / (performance.now() - now));
  }
  if (count !== asked) throw new Error(`${asked} items were asked for, and ${count} arrived whole`);
  return { count };
}

if (isServer) {
  announce(await contender.serve(spec.variant));
} else {
  const { server, address } = await startServer();
  const client = await contender.connect(address, spec.variant);
  const scenario = spec.scenario === 'typed' ? typed : items;
  for (let i = 0; i < 4; i++) await scenario(client, spec.warmUp / 4);
  const [cpuBefore, start] = [cpuMicros(process.pid, server.pid), performance.now()];
  const { count, ...rest } = await scenario(client, spec.milliseconds);
  const perSecond = (count * 1000) / (performance.now() - start);
  report({ ...rest, perSecond, cpu: (cpuMicros(process.pid, server.pid) - cpuBefore) / count });
}
