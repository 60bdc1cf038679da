import { type Case, MILLISECONDS, trial } from '../cases.js';
import { type Ratio, ratio, type Suite } from '../suite.js';
import type { PythonTrial } from '../trials/python.js';

const [KiB, MiB] = [1 << 10, 1 << 20];

function call(server: PythonTrial['server'], bytes: number, loan: boolean = false): Case {
  return trial('python', { server, bytes, loan, milliseconds: 2 * MILLISECONDS });
}

/** How many times as long the quicker of grpcio's servers takes. */
function leadOf(ours: string, size: string): Ratio {
  const rivals = ['threads', 'asyncio'].map((kind) => `gRPC with ${kind}, ${size}`);
  return {
    cases: [ours, ...rivals],
    of: (round) => Math.min(...rivals.map((rival) => round[rival].p50)) / round[ours].p50,
  };
}

export const python: Suite = {
  title: 'A call from Node to Python and back',
  columns: { p50: 'p50, µs', p99: 'p99, µs' },
  cases: {
    '64 B': call('sidecar', 64),
    '64 B, to a worker': call('worker', 64),
    '4 KiB loan': call('sidecar', 4 * KiB, true),
    '4 MiB loan': call('sidecar', 4 * MiB, true),
    '64 MiB loan': call('sidecar', 64 * MiB, true),
    '4 MiB Buffer': call('sidecar', 4 * MiB),
    'gRPC with threads, 64 B': call('threads', 64),
    'gRPC with asyncio, 64 B': call('asyncio', 64),
    'gRPC with threads, 4 MiB': call('threads', 4 * MiB),
    'gRPC with asyncio, 4 MiB': call('asyncio', 4 * MiB),
  },
  targets: [
    { goal: 'A 64 B call: times as fast as grpc-js with grpcio', ratio: leadOf('64 B', '64 B'), atLeast: 5 },
    { goal: 'The same to a worker', ratio: leadOf('64 B, to a worker', '64 B'), atLeast: 5 },
    { goal: 'A 4 MiB frame as a loan: times as fast as those', ratio: leadOf('4 MiB loan', '4 MiB'), atLeast: 50 },
    { goal: 'A 64 MiB loan, over a 4 KiB one', ratio: ratio('p50', '64 MiB loan', '4 KiB loan'), atMost: 2 },
  ],
};
