import { borrowingSockets, limit, MILLISECONDS, nodePeers, pair, ringlane, trial } from '../cases.js';
import { type Contest, ratio, type Suite } from '../suite.js';
import { WARM_UP_MS } from '../trials/trial.js';
import { BANDWIDTH, LARGE, TCP, UCX } from './measures.js';

const [SMALL, PAGE] = [64, 4096].map((bytes) => ({ scenario: 'flood', bytes }) as const);
const IN_FLIGHT = { scenario: 'in-flight', bytes: 64 } as const;
const RATE = { perSecond: 'Messages a second', cpu: 'CPU for each, µs' };

const RING = 'A two-copy ring in C';
const OWNING = Object.keys(nodePeers(SMALL));
const BORROWING = Object.keys(borrowingSockets(SMALL));
const BATCHED = ['Unix socket, batched', 'TCP socket, batched'];

/** Owned beside owned, and borrowed beside borrowed. */
function contests(measure: string, figure: string, owning: readonly string[]): Contest[] {
  return [
    { measure, figure, ours: 'ringlane', rivals: owning },
    { measure: `${measure}, borrowed`, figure, ours: 'ringlane, borrowed', rivals: BORROWING },
  ];
}

export const rate: Suite = {
  title: '64-byte messages, one way',
  columns: RATE,
  cases: {
    [RING]: limit(SMALL),
    ucx_perftest: trial('perftest', { test: 'tag_bw', bytes: 64, iterations: 5_000_000 }),
    ringlane: ringlane(SMALL),
    'ringlane, borrowed': ringlane(SMALL, 'borrowed'),
    'ringlane, promises': ringlane(SMALL, 'promises'),
    'ringlane, ucx-shm': ringlane(SMALL, undefined, UCX),
    'ringlane, TCP': ringlane(SMALL, undefined, TCP),
    ...nodePeers(SMALL),
    ...borrowingSockets(SMALL),
  },
  headline: ['ucx_perftest', 'ringlane', 'ringlane, borrowed', ...BATCHED],
  contests: [
    { measure: '64 B rate, beside C', figure: 'perSecond', ours: 'ringlane', rivals: ['ucx_perftest'] },
    ...contests('64 B rate', 'perSecond', OWNING),
    { measure: '64 B rate over TCP', figure: 'perSecond', ours: 'ringlane, TCP', rivals: ['TCP socket, batched'] },
  ],
  targets: [
    {
      goal: 'Rate: times a hand-batched Unix socket',
      ratio: ratio('perSecond', 'ringlane', 'Unix socket, batched'),
      atLeast: 1.2,
    },
    {
      goal: 'Rate over TCP: times the best TCP socket',
      ratio: ratio('perSecond', 'ringlane, TCP', 'TCP socket', 'TCP socket, batched'),
      atLeast: 1,
    },
  ],
};

export const pages: Suite = {
  title: '4 KiB messages, one way',
  columns: BANDWIDTH,
  cases: {
    [RING]: limit(PAGE),
    ringlane: ringlane(PAGE),
    'ringlane, borrowed': ringlane(PAGE, 'borrowed'),
    ...nodePeers(PAGE),
    ...borrowingSockets(PAGE),
  },
  contests: contests('4 KiB', 'gigabytes', OWNING),
  targets: [
    { goal: '4 KiB: times the best Node peer', ratio: ratio('gigabytes', 'ringlane', ...OWNING), atLeast: 2 },
    {
      goal: '4 KiB, borrowed: times the best socket',
      ratio: ratio('gigabytes', 'ringlane, borrowed', ...BORROWING),
      atLeast: 2,
    },
  ],
};

export const bandwidth: Suite = {
  title: '1 MiB messages, one way',
  columns: BANDWIDTH,
  cases: {
    [RING]: limit(LARGE),
    ucx_perftest: trial('perftest', { test: 'tag_bw', bytes: LARGE.bytes, iterations: 5000 }),
    ringlane: ringlane(LARGE, 'promises'),
    'ringlane, borrowed': ringlane(LARGE, 'borrowed'),
    'ringlane, alloc()': ringlane(LARGE, 'shared'),
    'ringlane, ucx-shm': ringlane(LARGE, 'promises', UCX),
    'ringlane, TCP': ringlane(LARGE, 'promises', TCP),
    ...nodePeers(LARGE),
    ...borrowingSockets(LARGE),
  },
  headline: ['ucx_perftest', 'ringlane', 'ringlane, borrowed', 'Unix socket'],
  contests: [
    { measure: '1 MiB, beside C', figure: 'gigabytes', ours: 'ringlane', rivals: ['ucx_perftest'] },
    ...contests('1 MiB', 'gigabytes', Object.keys(nodePeers(LARGE))),
  ],
  targets: [
    { goal: '1 MiB Buffers: times the ring in C', ratio: ratio('gigabytes', 'ringlane', RING), atLeast: 0.95 },
    {
      goal: '1 MiB Buffers: times the best Node peer',
      ratio: ratio('gigabytes', 'ringlane', ...Object.keys(nodePeers(LARGE))),
      atLeast: 1.5,
    },
    {
      goal: '1 MiB over TCP: times the best TCP socket',
      ratio: ratio('gigabytes', 'ringlane, TCP', 'TCP socket', 'TCP socket, borrowed'),
      atLeast: 1,
    },
  ],
};

export const calls: Suite = {
  title: '64-byte calls, 64 in flight',
  columns: { ...RATE, perSecond: 'Calls a second' },
  cases: {
    'ringlane, by hand': ringlane(IN_FLIGHT, 'by hand'),
    ringlane: ringlane(IN_FLIGHT, 'calls'),
    'ringlane, with a deadline': ringlane(IN_FLIGHT, 'deadline calls'),
    'grpc-js': pair({ ...IN_FLIGHT, warmUp: 3 * WARM_UP_MS }, 'grpc'),
  },
  targets: [
    {
      goal: 'A call with a deadline, over the time of a request and reply by hand',
      ratio: ratio('perSecond', 'ringlane, by hand', 'ringlane, with a deadline'),
      atMost: 1.5,
    },
  ],
};

export const streams: Suite = {
  title: 'A stream of 64 KiB writes',
  columns: { gigabytes: 'GB/s' },
  cases: {
    ringlane: trial('stream', { ringlane: true, milliseconds: 2 * MILLISECONDS }),
    'Unix socket': trial('stream', { ringlane: false, milliseconds: 2 * MILLISECONDS }),
  },
  targets: [
    { goal: 'A stream: times a Unix socket', ratio: ratio('gigabytes', 'ringlane', 'Unix socket'), atLeast: 2 },
  ],
  contests: [{ measure: 'A stream', figure: 'gigabytes', ours: 'ringlane', rivals: ['Unix socket'] }],
};
