import { type Case, nodePeers, pair, ringlane, trial } from '../cases.js';
import { figureOf, ratio, type Suite } from '../suite.js';
import { WARM_UP_MS } from '../trials/trial.js';
import { LATENCY, NO_ASSIST, TCP, TRIP, UCX } from './measures.js';

const PACED = { scenario: 'paced', bytes: 64, milliseconds: 800 } as const;
const TRIP_CONTEST = { figure: 'p50', ours: 'ringlane', lowerWins: true };
const PAIRS = 8;

export const latency: Suite = {
  title: '64-byte round trip',
  columns: LATENCY,
  cases: {
    ucx_perftest: trial('perftest', { test: 'tag_lat', bytes: 64, iterations: 500_000 }),
    'ringlane, blocking': ringlane(TRIP, 'blocking'),
    ringlane: ringlane(TRIP),
    'ringlane, call': ringlane(TRIP, 'calls'),
    'ringlane, 500 idle peers': ringlane({ ...TRIP, idlePeers: 500 }),
    'ringlane, ucx-shm': ringlane(TRIP, undefined, UCX),
    'ringlane, ucx-shm, no assist': ringlane(TRIP, undefined, NO_ASSIST),
    'ringlane, TCP': ringlane(TRIP, undefined, TCP),
    ...nodePeers(TRIP),
    'grpc-js': pair({ ...TRIP, warmUp: 3 * WARM_UP_MS }, 'grpc'),
  },
  headline: ['ucx_perftest', 'ringlane, blocking', 'ringlane', 'Unix socket'],
  contests: [
    { ...TRIP_CONTEST, measure: '64 B round trip, beside C', rivals: ['ucx_perftest'] },
    { ...TRIP_CONTEST, measure: '64 B round trip', rivals: Object.keys(nodePeers(TRIP)) },
  ],
  targets: [
    { goal: 'Round trip with await, over ucx_perftest', ratio: ratio('p50', 'ringlane', 'ucx_perftest'), atMost: 3 },
    { goal: 'Blocking calls, over ucx_perftest', ratio: ratio('p50', 'ringlane, blocking', 'ucx_perftest'), atMost: 2 },
    { goal: 'Round trip: times faster than a Unix socket', ratio: ratio('p50', 'Unix socket', 'ringlane'), atLeast: 5 },
    { goal: "Its p99, over the socket's", ratio: ratio('p99', 'ringlane', 'Unix socket'), atMost: 1 },
    { goal: "Round trip over ucx-shm, over shm's", ratio: ratio('p50', 'ringlane, ucx-shm', 'ringlane'), atMost: 2.5 },
    {
      goal: 'ucx-shm without assist: times faster than zeromq.js',
      ratio: ratio('p50', 'zeromq.js', 'ringlane, ucx-shm, no assist'),
      atLeast: 2.5,
    },
    {
      goal: 'Over TCP: times faster than a TCP socket',
      ratio: ratio('p50', 'TCP socket', 'ringlane, TCP'),
      atLeast: 1.3,
    },
    {
      goal: 'Among 500 idle peers, over alone',
      ratio: ratio('p50', 'ringlane, 500 idle peers', 'ringlane'),
      atMost: 1.2,
    },
    { goal: 'A call, over a message', ratio: ratio('p50', 'ringlane, call', 'ringlane'), atMost: 1.5 },
    { goal: 'A call: times faster than grpc-js', ratio: ratio('p50', 'grpc-js', 'ringlane, call'), atLeast: 20 },
  ],
};

export const paced: Suite = {
  title: '64-byte round trip, about 1,000 a second',
  columns: LATENCY,
  cases: { ringlane: ringlane(PACED), 'Unix socket': pair(PACED, 'net', 'unix') },
  targets: [
    { goal: "Paced: p50, over the socket's", ratio: ratio('p50', 'ringlane', 'Unix socket'), atMost: 1.2 },
    { goal: "Paced: CPU, over the socket's", ratio: ratio('cpu', 'ringlane', 'Unix socket'), atMost: 1.3 },
  ],
  contests: [
    { measure: 'CPU at 1,000 a second', figure: 'cpu', ours: 'ringlane', rivals: ['Unix socket'], lowerWins: true },
  ],
};

function together(contender: string, variant?: string): Case {
  return async () => {
    const one = pair(
      { ...TRIP, milliseconds: 2000, warmUp: PAIRS * WARM_UP_MS, startAt: Date.now() + 5000 },
      contender,
      variant,
    );
    const samples = await Promise.all(Array.from({ length: PAIRS }, one));
    return { perSecond: samples.reduce((sum, { perSecond }) => sum + perSecond, 0) };
  };
}

export const crowded: Suite = {
  title: `${PAIRS} pairs at once`,
  columns: { perSecond: 'Round trips a second, in all' },
  cases: { ringlane: together('ringlane'), 'Unix socket': together('net', 'unix') },
  targets: [
    {
      goal: `${PAIRS} pairs: times the sockets' rate`,
      ratio: ratio('perSecond', 'ringlane', 'Unix socket'),
      atLeast: 1.2,
    },
  ],
  contests: [{ measure: `${PAIRS} pairs at once`, figure: 'perSecond', ours: 'ringlane', rivals: ['Unix socket'] }],
};

export const idle: Suite = {
  title: 'Idle',
  columns: { percent: 'Percent of a core' },
  cases: { 'ringlane, 100 peers': trial('idle', { peers: 100 }) },
  targets: [
    {
      goal: 'Idle with 100 peers: percent of a core',
      ratio: figureOf('percent', 'ringlane, 100 peers'),
      atMost: 0.2,
    },
  ],
};
