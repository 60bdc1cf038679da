// Two processes, one contender, one scenario. Every payload is checked.
import { randomFillSync } from 'node:crypto';
import { createHistogram, performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Client, Contender, Respond, Spec } from '../contenders/contender.js';
import { cpuMicros } from './cpu.js';
import { announce, isServer, parameters, percentiles, report, type Sample, startServer, WARM_UP_MS } from './trial.js';

const FIRST = 0xa5;
const LAST = 0x5a;
const IN_FLIGHT = 64;
const LINE_BYTES = 64;
const spec = parameters<Spec>();
const { contender }: { contender: Contender } = await import(`../contenders/${spec.contender}.js`);

/** Borrowed bytes may not have left the sender's cache, so the receiver reads one of each cache line. */
function isAllThere(message: Uint8Array): boolean {
  for (let at = LINE_BYTES - 1; at < message.length; at += LINE_BYTES) if (message[at] !== LAST) return false;
  return true;
}

/** Counts the messages that look right, and answers an empty one with that count. */
function counter(): Respond {
  const borrowed = spec.variant?.includes('borrowed') === true;
  let count = 0;
  return (message: Uint8Array): Uint8Array | undefined => {
    if (message.length > 0) {
      const right = message.length === spec.bytes && message[0] !== 0 && message[message.length - 1] === LAST;
      if (right && (!borrowed || isAllThere(message))) count++;
      return undefined;
    }
    const answer = Buffer.from(String(count));
    count = 0;
    return answer;
  };
}

async function roundTrips(client: Client, data: Buffer, milliseconds: number): Promise<Sample> {
  const histogram = createHistogram();
  const end = performance.now() + milliseconds;
  let count = 0;
  for (let now = performance.now(); now < end; count++) {
    if (spec.scenario === 'paced') await sleep(1);
    data[0] = count;
    const start = performance.now();
    const pending = client.roundTrip(data);
    const answer = pending instanceof Promise ? await pending : pending;
    now = performance.now();
    histogram.record(Math.ceil((now - start) * 1e6));
    if (
      answer.length !== data.length ||
      answer[0] !== data[0] ||
      (count % 256 === 0 && answer !== data && !data.equals(answer))
    ) {
      throw new Error('an answer differs from its question');
    }
  }
  return { count, ...percentiles(histogram) };
}

async function coldMicros(client: Client, data: Buffer, count: number): Promise<number> {
  const start = performance.now();
  for (let i = 0; i < count; i++) if (!data.equals(await client.roundTrip(data))) throw new Error('an answer is wrong');
  return ((performance.now() - start) * 1000) / count;
}

async function inFlight(client: Client, data: Buffer, milliseconds: number): Promise<Sample> {
  let count = 0;
  let end = performance.now() + milliseconds;
  const loop = async (): Promise<void> => {
    while (end > 0) {
      const answer = await client.roundTrip(data);
      if (answer.length !== data.length || answer[answer.length - 1] !== LAST) throw new Error('an answer is wrong');
      if (++count % IN_FLIGHT === 0 && performance.now() > end) end = 0;
    }
  };
  await Promise.all(Array.from({ length: IN_FLIGHT }, loop));
  return { count };
}

async function flood(client: Client, data: Buffer, milliseconds: number): Promise<Sample> {
  const burst = Math.ceil((1 << 20) / (data.length + 192));
  let count = 0;
  for (const end = performance.now() + milliseconds; performance.now() < end; count += burst)
    await client.flood(data, burst);
  const arrived = Number(Buffer.from(await client.roundTrip(Buffer.alloc(0))));
  if (arrived !== count) throw new Error(`${count} messages were sent, and ${arrived} arrived whole`);
  return { count };
}

if (isServer) {
  announce(await contender.serve(spec, spec.scenario === 'flood' ? counter() : (message) => message));
} else {
  const { server, address } = await startServer(spec.sidecar?.prefix);
  const client = await contender.connect(spec, address, server);
  const data = randomFillSync(client.payload ?? Buffer.alloc(spec.bytes));
  for (let at = LINE_BYTES - 1; at < data.length; at += LINE_BYTES) data[at] = LAST;
  data[0] = FIRST;
  data[data.length - 1] = LAST;
  const scenario = spec.scenario === 'flood' ? flood : spec.scenario === 'in-flight' ? inFlight : roundTrips;
  if (spec.startAt) await sleep(spec.startAt - Date.now());
  const first: Sample = spec.cold ? { cold: await coldMicros(client, data, spec.cold) } : {};
  // The compiler needs a number of calls, not an amount of time, so a paced run warms up at full speed too.
  if (spec.scenario === 'paced') for (let i = 0; i < 20_000; i++) await client.roundTrip(data);
  // In parts, so that the way out of the loop is compiled too.
  for (let i = 0; i < 4; i++) await scenario(client, data, (spec.warmUp ?? WARM_UP_MS) / 4);

  const cpuBefore = cpuMicros(process.pid, server.pid);
  const start = performance.now();
  const { count, ...rest } = await scenario(client, data, spec.milliseconds);
  const perSecond = (count * 1000) / (performance.now() - start);
  const cpu = (cpuMicros(process.pid, server.pid) - cpuBefore) / count;
  report({ ...first, ...rest, perSecond, gigabytes: (perSecond * spec.bytes) / 1e9, cpu });
}
