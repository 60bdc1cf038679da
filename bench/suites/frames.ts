import { type Case, MILLISECONDS, ringlane, trial } from '../cases.js';
import { ratio, type Suite } from '../suite.js';
import { TRIP } from './measures.js';

const [KiB, MiB] = [1 << 10, 1 << 20];
const TIMES = { p50: 'p50, µs', p99: 'p99, µs' };
const SUBSCRIBERS = 3;

function iceoryx(subscribers: number, bytes: number, answerBytes: number): Case {
  return trial('iceoryx', { subscribers, bytes, answerBytes, milliseconds: MILLISECONDS });
}

function published(bytes: number, copied: boolean = false): Case {
  return trial('frames', { subscribers: SUBSCRIBERS, bytes, copied, milliseconds: MILLISECONDS });
}

function atMost(most: number, goal: string, ours: string, other: string): Suite['targets'][number] {
  return { goal, ratio: ratio('p50', ours, other), atMost: most };
}

export const loans: Suite = {
  title: 'Round trip of a loan',
  columns: TIMES,
  cases: {
    '64 B message': ringlane(TRIP),
    '4 KiB loan': ringlane({ ...TRIP, bytes: 4 * KiB }, 'loans'),
    '64 MiB loan': ringlane({ ...TRIP, bytes: 64 * MiB }, 'loans'),
    'iceoryx, 4 KiB': iceoryx(1, 4 * KiB, 4 * KiB),
    'Call, 64 B': ringlane(TRIP, 'calls'),
    'Call, 4 MiB loan': ringlane({ ...TRIP, bytes: 4 * MiB }, 'loan calls'),
    'Call, 4 MiB Buffer': ringlane({ ...TRIP, bytes: 4 * MiB }, 'calls'),
    'Messages, 4 MiB Buffer': ringlane({ ...TRIP, bytes: 4 * MiB }),
  },
  targets: [
    atMost(2, "A loan's round trip, over a 64 B message's", '4 KiB loan', '64 B message'),
    atMost(1, "A loan's round trip, over iceoryx's", '4 KiB loan', 'iceoryx, 4 KiB'),
    atMost(2, "A 64 MiB loan's round trip, over a 4 KiB loan's", '64 MiB loan', '4 KiB loan'),
    atMost(3, 'A call with a 4 MiB loan each way, over one of 64 B', 'Call, 4 MiB loan', 'Call, 64 B'),
    atMost(1.2, 'A call with 4 MiB Buffers, over the same as messages', 'Call, 4 MiB Buffer', 'Messages, 4 MiB Buffer'),
  ],
};

export const frames: Suite = {
  title: `A frame to ${SUBSCRIBERS} subscribers, and their answers`,
  columns: TIMES,
  cases: {
    '4 KiB loan': published(4 * KiB),
    '8 MiB loan': published(8 * MiB),
    '8 MiB Buffer': published(8 * MiB, true),
    'iceoryx, 4 KiB': iceoryx(SUBSCRIBERS, 4 * KiB, 8),
    'iceoryx, 8 MiB': iceoryx(SUBSCRIBERS, 8 * MiB, 8),
  },
  targets: [atMost(3, 'An 8 MiB frame to three subscribers, over a 4 KiB one', '8 MiB loan', '4 KiB loan')],
};
