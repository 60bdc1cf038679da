import { type Case, limit, nodePeers, pair, ringlane, trial } from '../cases.js';
import { figureOf, ratio, type Suite, type Target } from '../suite.js';
import { type Sample, WARM_UP_MS } from '../trials/trial.js';
import { LATENCY, NO_ASSIST, TCP, TRIP, UCX } from './measures.js';

const PACED = { scenario: 'paced', bytes: 64, milliseconds: 800 } as const;
const TRIP_CONTEST = { figure: 'p50', ours: 'ringlane', lowerWins: true };
const PAIRS = 8;

const COLD = { ...TRIP, cold: 5000 };
const PEERS = { ...nodePeers(COLD), ws: pair(COLD, 'ws'), 'child_process IPC': pair(COLD, 'ipc') };

/** Over what it may take: so many times C's round trip, or so many microseconds more where that is larger. */
function besideC(goal: string, name: string, times: number, more: number): Target {
  const allowed = ({ p50 }: Sample): number => Math.max(times * p50, p50 + more);
  return {
    goal: `${goal}, over the larger of ${times} times ucx_perftest and ${more} µs more`,
    ratio: { cases: [name, 'ucx_perftest'], of: (round) => round[name].p50 / allowed(round.ucx_perftest) },
    atMost: 1,
  };
}

export const latency: Suite = {
  title: '64-byte round trip',
  columns: { ...LATENCY, cold: 'The first 5,000: mean, µs' },
  cases: {
    'A ping-pong in C': limit(TRIP),
    ucx_perftest: trial('perftest', { test: 'tag_lat', bytes: 64, iterations: 500_000 }),
    'ringlane, blocking': ringlane(COLD, 'blocking'),
    ringlane: ringlane(COLD),
    'ringlane, call': ringlane(COLD, 'calls'),
    'ringlane, 500 idle peers': ringlane({ ...TRIP, idlePeers: 500 }),
    'ringlane, ucx-shm': ringlane(TRIP, undefined, UCX),
    'ringlane, ucx-shm, no assist': ringlane(TRIP, undefined, NO_ASSIST),
    'ringlane, TCP': ringlane(COLD, undefined, TCP),
    ...PEERS,
    'grpc-js': pair({ ...COLD, warmUp: 2 * WARM_UP_MS }, 'grpc'),
  },
  headline: ['ucx_perftest', 'ringlane, blocking', 'ringlane', 'Unix socket'],
  contests: [
    { ...TRIP_CONTEST, measure: '64 B round trip, beside C', rivals: ['ucx_perftest'] },
    { ...TRIP_CONTEST, measure: '64 B round trip', rivals: Object.keys(PEERS) },
  ],
  targets: [
    besideC('With await', 'ringlane', 1.6, 0.8),
    besideC('With blocking calls', 'ringlane, blocking', 1.25, 0.4),
    { goal: 'Round trip: times faster than a Unix socket', ratio: ratio('p50', 'Unix socket', 'ringlane'), atLeast: 5 },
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
  ],
};

export const firstCall: Suite = {
  title: 'From import to the first answered call',
  columns: { milliseconds: 'ms' },
  cases: {
    ringlane: trial('first-call', { ...TRIP, contender: 'ringlane', variant: 'calls' }),
    'grpc-js': trial('first-call', { ...TRIP, contender: 'grpc' }),
  },
  targets: [
    { goal: "The first call, over grpc-js's", ratio: ratio('milliseconds', 'ringlane', 'grpc-js'), atMost: 0.75 },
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
  mostRounds: 3,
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
  mostRounds: 3,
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
