import { availableParallelism } from 'node:os';
import { performance } from 'node:perf_hooks';
import { type Case, MILLISECONDS, trial } from '../cases.js';
import { BATCH } from '../pools/pool.js';
import { compute } from '../pools/tasks.js';
import { ratio, type Suite } from '../suite.js';
import type { PoolTrial } from '../trials/pool.js';

const CORES = availableParallelism();
const IN_FLIGHT = 64;

let steps: number | undefined;

/** How many steps take 50 µs on one core. */
function stepsOfTask(): number {
  const time = (): number => {
    const start = performance.now();
    compute(1e6);
    return performance.now() - start;
  };
  steps ??= Math.round((1e6 * 0.05) / Math.min(...Array.from({ length: 50 }, time)));
  return steps;
}

function pool(task: PoolTrial['task'], contender: string, rest: Partial<PoolTrial> = {}): Case {
  return trial('pool', { task, contender, count: 1, inFlight: 1, milliseconds: MILLISECONDS, ...rest });
}

function flood(task: PoolTrial['task'], contender: string, variant?: string): Case {
  return pool(task, contender, { variant, inFlight: IN_FLIGHT });
}

function computing(contender: string, rest: Partial<PoolTrial> = {}): Case {
  // V8 optimises by the number of calls, and at this rate it takes seconds, on the same cores.
  const spec = { count: CORES, inFlight: IN_FLIGHT * CORES, milliseconds: 2 * MILLISECONDS, warmUp: 6000, ...rest };
  return () => pool('compute', contender, { ...spec, steps: stepsOfTask() })();
}

export const tasks: Suite = {
  title: `Tasks for one worker, ${IN_FLIGHT} at a time`,
  columns: { perSecond: 'Tasks a second' },
  cases: {
    'ringlane, a thread': flood('echo', 'ringlane'),
    'ringlane, a process': flood('echo', 'ringlane', 'processes'),
    piscina: flood('echo', 'piscina'),
    tinypool: flood('echo', 'tinypool'),
    'ringlane, an object': flood('user', 'ringlane'),
    'piscina, an object': flood('user', 'piscina'),
  },
  targets: [
    ...['thread', 'process'].map((kind) => ({
      goal: `64 B tasks for a ${kind}: times the better of piscina and tinypool`,
      ratio: ratio('perSecond', `ringlane, a ${kind}`, 'piscina', 'tinypool'),
      atLeast: 10,
    })),
    {
      goal: 'A small object through a typed service: times piscina',
      ratio: ratio('perSecond', 'ringlane, an object', 'piscina, an object'),
      atLeast: 5,
    },
  ],
};

export const task: Suite = {
  title: "One task's round trip",
  columns: { p50: 'p50, µs', p99: 'p99, µs' },
  cases: {
    ringlane: pool('echo', 'ringlane'),
    'ringlane, callSync': pool('echo', 'ringlane', { variant: 'blocking' }),
    MessagePort: pool('echo', 'threads'),
    piscina: pool('echo', 'piscina'),
    tinypool: pool('echo', 'tinypool'),
    'ringlane, 4 MiB loan': pool('frame', 'ringlane'),
    'piscina, 4 MiB transferred': pool('frame', 'piscina'),
    'Module handler': pool('echo', 'module'),
    'Its call alone': pool('echo', 'module', { variant: 'function' }),
    'piscina, a Buffer': pool('echo', 'piscina', { variant: 'bytes' }),
  },
  targets: [
    { goal: "A task's round trip, over a MessagePort's", ratio: ratio('p50', 'ringlane', 'MessagePort'), atMost: 0.2 },
    { goal: "callSync's round trip, over call's", ratio: ratio('p50', 'ringlane, callSync', 'ringlane'), atMost: 1 },
    {
      goal: '4 MiB there and back as a loan, over piscina with a transfer list',
      ratio: ratio('p50', 'ringlane, 4 MiB loan', 'piscina, 4 MiB transferred'),
      atMost: 1,
    },
    {
      goal: 'A module handler, over piscina plus one call',
      ratio: {
        cases: ['Module handler', 'piscina, a Buffer', 'Its call alone'],
        of: (round) => round['Module handler'].p50 / (round['piscina, a Buffer'].p50 + round['Its call alone'].p50),
      },
      atMost: 1.3,
    },
  ],
};

export const speedUp: Suite = {
  title: `Tasks of 50 µs on ${CORES} cores`,
  mostRounds: 3,
  columns: { perSecond: 'Tasks a second' },
  cases: {
    'Bare threads': computing('threads', { batch: BATCH, inFlight: 2 * CORES }),
    ringlane: computing('ringlane'),
    piscina: computing('piscina'),
    tinypool: computing('tinypool'),
  },
  targets: [
    {
      goal: 'Tasks of 50 µs on all cores, over the same work in bare threads',
      ratio: ratio('perSecond', 'ringlane', 'Bare threads'),
      atLeast: 0.9,
    },
  ],
};

export const spawning: Suite = {
  title: 'From starting a pool to its first answer',
  columns: { milliseconds: 'ms' },
  cases: {
    'ringlane, a thread': pool('start', 'ringlane'),
    'ringlane, a process': pool('start', 'ringlane', { variant: 'processes' }),
    piscina: pool('start', 'piscina'),
    tinypool: pool('start', 'tinypool'),
    Worker: pool('start', 'threads'),
  },
  targets: [
    {
      goal: "From spawn to the first answer, over piscina's",
      ratio: ratio('milliseconds', 'ringlane, a thread', 'piscina'),
      atMost: 1.3,
    },
  ],
};

export const weight: Suite = {
  title: 'Memory of a thread that has answered a task',
  mostRounds: 3,
  columns: { megabytes: 'MB' },
  cases: {
    ringlane: pool('memory', 'ringlane'),
    piscina: pool('memory', 'piscina'),
    Worker: pool('memory', 'threads'),
  },
  targets: [
    {
      goal: "A thread's memory, less an empty Worker's, in MB",
      ratio: { cases: ['ringlane', 'Worker'], of: (round) => round.ringlane.megabytes - round.Worker.megabytes },
      atMost: 3,
    },
  ],
};
