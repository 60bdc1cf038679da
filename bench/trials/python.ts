// Calls from Node to Python and back, one at a time, over a Unix socket.
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { createHistogram, performance } from 'node:perf_hooks';
import { createRuntime } from 'ringlane';
import { pathOf } from '../cases.js';
import { ADDRESS, dialEcho } from '../contenders/grpc.js';
import { parameters, percentiles, report, type Sample, WARM_UP_MS } from './trial.js';

export interface PythonTrial {
  /** The first two are ringlane's, and the rest are grpcio's two kinds of server. */
  readonly server: 'sidecar' | 'worker' | 'threads' | 'asyncio';
  readonly bytes: number;
  readonly loan?: boolean;
  readonly milliseconds: number;
}

/** Makes one call whose first and last bytes are `mark`, and resolves to whether the answer is right. */
type Trip = (mark: number) => Promise<boolean>;

const { server, bytes, loan, milliseconds } = parameters<PythonTrial>();
/** scripts/bench makes it. */
const PYTHON = pathOf('../../.cache/bench-python/bin/python');
const scriptAt = (name: string): string => pathOf(`../../bench/python/${name}.py`);
const plain = Buffer.alloc(loan ? 0 : bytes, 1);

function marked(data: Buffer, mark: number): Buffer {
  data[0] = data[bytes - 1] = mark;
  return data;
}

function hasMark(data: Buffer, mark: number): boolean {
  return data.length === bytes && data[0] === mark && data[bytes - 1] === mark;
}

async function startServer(name: string): Promise<string> {
  const env = { ...process.env, PYTHONPATH: pathOf('../../python') };
  const child = spawn(PYTHON, [scriptAt(name), ADDRESS, server], { env, stdio: ['ignore', 'pipe', 'inherit'] });
  process.on('exit', () => {
    child.kill('SIGKILL');
    rmSync(ADDRESS.slice('unix:'.length), { force: true });
  });
  await once(child.stdout, 'data');
  return ADDRESS;
}

async function ringlaneTrip(): Promise<Trip> {
  const runtime = await createRuntime();
  const target =
    server === 'worker'
      ? runtime.spawn(scriptAt('ringlane_server'), { count: 1, execPath: PYTHON })
      : await runtime.connect(await startServer('ringlane_server'));
  if (!loan) return async (mark) => hasMark(await target.call('echo', marked(plain, mark)), mark);
  return async (mark) => {
    const frame = await runtime.loan(bytes);
    marked(frame.data, mark);
    const { data, release } = await target.call('bump', frame, { borrow: true });
    const right = hasMark(data, mark + 1);
    release();
    return right;
  };
}

async function grpcTrip(): Promise<Trip> {
  const echo = dialEcho(await startServer('grpc_server'), {
    'grpc.max_receive_message_length': -1,
    'grpc-node.flow_control_window': 16 << 20,
    'grpc.enable_channelz': 0,
    'grpc.enable_retries': 0,
  });
  return async (mark) => hasMark(await echo(marked(plain, mark)), mark);
}

async function measure(trip: Trip, duration: number): Promise<Sample> {
  const histogram = createHistogram();
  for (let [count, end] = [0, performance.now() + duration]; performance.now() < end; count++) {
    const start = performance.now();
    if (!(await trip(count & 127))) throw new Error('an answer is wrong');
    histogram.record(Math.ceil((performance.now() - start) * 1e6));
  }
  return percentiles(histogram);
}

const trip = await (server === 'sidecar' || server === 'worker' ? ringlaneTrip() : grpcTrip());
await measure(trip, 2 * WARM_UP_MS);
report(await measure(trip, milliseconds));
