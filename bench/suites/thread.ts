// The progress thread by itself: what the handoff costs, and what the thread buys.
import { type Case, MILLISECONDS, trial } from '../cases.js';
import { ratio, type Suite } from '../suite.js';

function queue(name: string, variant?: string): Case {
  const run = (inFlight: number): ReturnType<Case> =>
    trial('handoff', { queue: name, variant, inFlight, milliseconds: MILLISECONDS })();
  return async () => {
    const [alone, many] = [await run(1), await run(4096)];
    return { ...many, p50: alone.p50, systemCallsAlone: alone.systemCalls };
  };
}

export const handoff: Suite = {
  title: 'A 32-byte descriptor to another thread and back',
  mostRounds: 3,
  columns: {
    perSecond: 'A second, 4,096 in flight',
    systemCalls: 'System calls for each',
    p50: 'Alone: p50, µs',
    systemCallsAlone: 'Alone: system calls',
  },
  cases: {
    'ringlane rings': queue('rings'),
    'mutex and pipe': queue('mutex-pipe'),
    'mutex and pipe, a write for each': queue('mutex-pipe', 'every'),
    postMessage: queue('post-message'),
    'piscina.run': queue('piscina'),
  },
  targets: [
    {
      goal: "Handoff: times mutex and pipe's rate",
      ratio: ratio('perSecond', 'ringlane rings', 'mutex and pipe'),
      atLeast: 10,
    },
    {
      goal: "Handoff: latency, over mutex and pipe's",
      ratio: ratio('p50', 'ringlane rings', 'mutex and pipe'),
      atMost: 1,
    },
  ],
};

export const busy: Suite = {
  title: 'Sending, and then computing for 5 ms',
  mostRounds: 3,
  columns: { p50: 'Delivery p50, µs', p99: 'Delivery p99, µs', loopDelay: 'Event-loop delay, µs' },
  cases: {
    'ringlane, 64 B': trial('busy', { ringlane: true, bytes: 64 }),
    'Unix socket, 64 B': trial('busy', { ringlane: false, bytes: 64 }),
    'ringlane, 1 MiB': trial('busy', { ringlane: true, bytes: 1 << 20 }),
    'Unix socket, 1 MiB': trial('busy', { ringlane: false, bytes: 1 << 20 }),
  },
  targets: [
    {
      goal: "A small send before 5 ms of work: delivery, over a socket's",
      ratio: ratio('p50', 'ringlane, 64 B', 'Unix socket, 64 B'),
      atMost: 1,
    },
  ],
  contests: [
    {
      measure: 'A send before 5 ms of work',
      figure: 'p50',
      ours: 'ringlane, 64 B',
      rivals: ['Unix socket, 64 B'],
      lowerWins: true,
    },
  ],
};
