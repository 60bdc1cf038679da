import type { RuntimeOptions } from 'ringlane';
import { formatSize } from '../../src/cli/perf-report.js';
import { type Case, ringlane, trial } from '../cases.js';
import { ratio, type Suite } from '../suite.js';
import { NO_ASSIST, UCX } from './measures.js';

const SIZES = [1, 4, 16, 64, 256, ...Array.from({ length: 17 }, (_, power) => 1024 << power)];
const NAMES = SIZES.map(formatSize);

export const sizes: Suite = {
  title: 'Bandwidth by size, with ordinary Buffers',
  columns: { gigabytes: 'GB/s' },
  cases: Object.fromEntries(
    SIZES.map((bytes) => [
      formatSize(bytes),
      ringlane({ scenario: 'flood', bytes }, bytes > 65536 ? 'promises' : undefined),
    ]),
  ),
  targets: NAMES.slice(1).map((name, index) => ({
    goal: `${name}, over the size before`,
    ratio: ratio('gigabytes', name, NAMES[index]),
    atLeast: 0.7,
  })),
};

const COUNTS = { messages: 10_000, receives: 10_000, peers: 100 };

export const scale: Suite = {
  title: 'Ten times the load',
  columns: { each: 'µs for each' },
  cases: Object.fromEntries(
    Object.entries({ ...COUNTS, 'bare promises': COUNTS.messages }).flatMap(([what, few]) =>
      [few, 10 * few].map((count) => [`${count} ${what}`, trial('scale', { what, count })]),
    ),
  ),
  targets: Object.entries(COUNTS).map(([what, few]) => ({
    goal: `Ten times the ${what}: cost for each`,
    ratio: ratio('each', `${10 * few} ${what}`, `${few} ${what}`),
    atMost: 1.5,
  })),
};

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
