import { type Case, MILLISECONDS, ringlane, trial } from '../cases.js';
import { ratio, type Suite } from '../suite.js';
import { WARM_UP_MS } from '../trials/trial.js';
import { LATENCY, TRIP } from './measures.js';

const SUBSCRIBERS = 8;

function service(scenario: string, contender: string, variant?: string): Case {
  const warmUp = (contender === 'grpc' ? 3 : 1) * WARM_UP_MS;
  return trial('service', { scenario, contender, variant, warmUp, milliseconds: 2 * MILLISECONDS });
}

function publisher(contender: string): Case {
  return trial('fan-out', { contender, subscribers: SUBSCRIBERS, warmUp: 3 * WARM_UP_MS, milliseconds: 2000 });
}

export const typed: Suite = {
  title: 'A typed call, through a client',
  columns: LATENCY,
  cases: {
    'ringlane, bytes': ringlane(TRIP, 'client'),
    ringlane: service('typed', 'ringlane'),
    'ringlane, JSON': service('typed', 'ringlane', 'json'),
    'grpc-js, protobuf': service('typed', 'grpc'),
  },
  targets: [
    { goal: 'A typed call, over a call with bytes', ratio: ratio('p50', 'ringlane', 'ringlane, bytes'), atMost: 2 },
  ],
};

export const items: Suite = {
  title: '64-byte items of a streaming call',
  mostRounds: 3,
  columns: { perSecond: 'Items a second', cpu: 'CPU for each, µs' },
  cases: {
    ringlane: service('items', 'ringlane'),
    'ringlane, promises': service('items', 'ringlane', 'async'),
    'grpc-js': service('items', 'grpc'),
  },
  targets: [
    { goal: 'Streamed items: times grpc-js', ratio: ratio('perSecond', 'ringlane', 'grpc-js'), atLeast: 20 },
    {
      goal: 'Streamed items, with promises: times grpc-js',
      ratio: ratio('perSecond', 'ringlane, promises', 'grpc-js'),
      atLeast: 20,
    },
  ],
};

export const fanOut: Suite = {
  title: `64-byte items to ${SUBSCRIBERS} subscribers`,
  mostRounds: 3,
  columns: { perSecond: 'Deliveries a second', cpu: 'CPU for each, µs' },
  cases: {
    ringlane: publisher('ringlane'),
    'ringlane, promises': publisher('ringlane-loop'),
    'zeromq.js': publisher('zeromq'),
    'nats.js': publisher('nats'),
  },
  targets: [
    {
      goal: 'Fan-out: times the better of zeromq.js and nats.js',
      ratio: ratio('perSecond', 'ringlane', 'zeromq.js', 'nats.js'),
      atLeast: 5,
    },
  ],
};
