import type { RuntimeOptions } from 'ringlane';
import { type Case, MILLISECONDS, ringlane, trial } from '../cases.js';
import { ratio, type Suite } from '../suite.js';
import { TCP } from './measures.js';

const LARGE = 1 << 20;

function access(verb: string, bytes: number, options?: RuntimeOptions): Case {
  return trial('remote', { verb, bytes, options, milliseconds: MILLISECONDS });
}

export const words: Suite = {
  title: 'A word of remote memory, awaited',
  mostRounds: 3,
  columns: { p50: 'p50, µs' },
  cases: {
    get: access('get', 8),
    fetchAdd: access('fetchAdd', 8),
    "A message's round trip": ringlane({ scenario: 'round-trip', bytes: 8 }),
    'get, TCP': access('get', 8, TCP),
    "A message's round trip, TCP": ringlane({ scenario: 'round-trip', bytes: 8 }, undefined, TCP),
  },
  targets: ['get', 'fetchAdd'].map((verb) => ({
    goal: `An 8-byte ${verb}, over a message's round trip`,
    ratio: ratio('p50', verb, "A message's round trip"),
    atMost: 0.5,
  })),
};

export const regions: Suite = {
  title: '1 MiB of remote memory',
  mostRounds: 3,
  columns: { gigabytes: 'GB/s' },
  cases: {
    'ucx_perftest, ucp_get': trial('perftest', { test: 'ucp_get', bytes: LARGE, iterations: 10_000 }),
    get: access('get', LARGE),
    'ucx_perftest, ucp_put_bw': trial('perftest', { test: 'ucp_put_bw', bytes: LARGE, iterations: 10_000 }),
    put: access('put', LARGE),
    'get, TCP': access('get', LARGE, TCP),
    'put, TCP': access('put', LARGE, TCP),
  },
  targets: [
    { goal: '1 MiB get: times ucx_perftest', ratio: ratio('gigabytes', 'get', 'ucx_perftest, ucp_get'), atLeast: 0.9 },
    {
      goal: '1 MiB put: times ucx_perftest',
      ratio: ratio('gigabytes', 'put', 'ucx_perftest, ucp_put_bw'),
      atLeast: 0.9,
    },
  ],
};
