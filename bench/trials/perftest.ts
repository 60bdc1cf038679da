// ucx_perftest over shared memory. Its server listens on every interface, so this runs in a network namespace.
import { execFile } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { promisify } from 'node:util';
import { parameters, report } from './trial.js';

const { test, bytes, iterations } = parameters<{ test: string; bytes: number; iterations: number }>();
const options = {
  env: { ...process.env, UCX_TLS: 'sm,self', UCX_NET_DEVICES: 'lo', UCX_LOG_LEVEL: 'error' },
  timeout: 60_000,
};
const perftest = (...args: string[]): Promise<{ stdout: string }> => promisify(execFile)('ucx_perftest', args, options);

const server = perftest();
await sleep(300);
const { stdout } = await perftest('127.0.0.1', '-t', test, '-s', String(bytes), '-n', String(iterations), '-f', '-v');
await server;
// Iterations; latency's median, mean and overall; bandwidth's mean and overall; rate's mean and overall.
const columns = (stdout.trim().split('\n').at(-1) ?? '').split(',').map(Number);
// Its latency is half a round trip.
report(test === 'tag_lat' ? { p50: 2 * columns[1] } : { perSecond: columns[7], gigabytes: (columns[7] * bytes) / 1e9 });
