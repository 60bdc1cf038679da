import type { RuntimeOptions } from 'ringlane';
import { type Case, ringlane } from '../cases.js';
import type { Suite } from '../suite.js';
import { NO_ASSIST, UCX } from './measures.js';

function withOptions(options: RuntimeOptions): Case {
  return async () => {
    const { p50, cpu } = await ringlane({ scenario: 'round-trip', bytes: 64 }, undefined, options)();
    const { perSecond } = await ringlane({ scenario: 'flood', bytes: 64 }, undefined, options)();
    const { gigabytes } = await ringlane({ scenario: 'flood', bytes: 16384 }, undefined, options)();
    return { p50, cpu, perSecond, gigabytes };
  };
}

const CHANGES: RuntimeOptions[] = [
  ...['64KiB', '16MiB'].map((window) => ({ window })),
  ...[0, 10, 500].map((spinMicros) => ({ spinMicros })),
  { threads: 2 },
  UCX,
  // Messages cross the thread rings only where the progress thread carries them.
  ...['4KiB', '64KiB', '16MiB'].map((ringSize) => ({ ...UCX, ringSize })),
  NO_ASSIST,
];

function nameOf(change: RuntimeOptions): string {
  return Object.entries(change)
    .map((entry) => entry.join(': '))
    .join(', ');
}

export const options: Suite = {
  title: 'Options, one at a time',
  mostRounds: 3,
  columns: {
    p50: 'Round trip p50, µs',
    cpu: 'Its CPU, µs',
    perSecond: '64 B messages a second',
    gigabytes: '16 KiB: GB/s',
  },
  cases: {
    defaults: withOptions({}),
    ...Object.fromEntries(CHANGES.map((change) => [nameOf(change), withOptions(change)])),
  },
  targets: [],
};
