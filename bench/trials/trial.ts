// A trial is a process that takes its parameters as JSON, and prints one sample as JSON.
import { type ChildProcess, fork } from 'node:child_process';
import { once } from 'node:events';
import type { RecordableHistogram } from 'node:perf_hooks';
import type { PeerInfo, RuntimeOptions } from 'ringlane';

export type Sample = Record<string, number>;

/** On two cores, the optimising compiler shares them with both ends, and needs about a second to finish. */
export const WARM_UP_MS = 1500;

export const isServer: boolean = process.argv[3] === 'server';

export function parameters<T>(): T {
  return JSON.parse(process.argv[2]);
}

export function report(sample: Sample): never {
  console.log(JSON.stringify(sample));
  process.exit(0);
}

/** In microseconds, from a histogram of nanoseconds. */
export function percentiles(histogram: RecordableHistogram): Sample {
  return { p50: histogram.percentile(50) / 1000, p99: histogram.percentile(99) / 1000 };
}

/** A figure must not be credited to a transport that did not carry it. */
export function checkTransport<T extends Pick<PeerInfo, 'transport'>>(link: T, options: RuntimeOptions = {}): T {
  const expected = { auto: 'shm', ucx: 'ucx-shm', tcp: 'tcp' }[options.transport ?? 'auto'];
  if (link.transport !== expected) throw new Error(`got ${link.transport}, in place of ${expected}`);
  return link;
}

/** Runs this same trial again as the other end, under the command `prefix`. It ends when this process does. */
export async function startServer(prefix: string[] = []): Promise<{ server: ChildProcess; address: string }> {
  const [execPath, ...execArgv] = [...prefix, process.execPath, ...process.execArgv];
  const server = fork(process.argv[1], [process.argv[2], 'server'], { execPath, execArgv, serialization: 'advanced' });
  const [address] = await once(server, 'message');
  return { server, address };
}

export function announce(address: string): void {
  process.on('disconnect', () => process.exit()).send?.(address);
}
