import { trial } from '../cases.js';
import { figureOf, type Suite } from '../suite.js';

const ILLNESSES = ['wedged', 'failing', 'slow'];
const CONTENDERS = { ringlane: 'ringlane', 'grpc-js': 'grpc' };

export const sick: Suite = {
  title: 'One of three servers is ill',
  mostRounds: 3,
  columns: { hurt: 'Calls that fail or meet it, %', seconds: 'Until it has its share back, s' },
  cases: Object.fromEntries(
    ILLNESSES.flatMap((illness) =>
      Object.entries(CONTENDERS).map(([name, contender]) => [
        `${name}, ${illness}`,
        trial('sick', { contender, illness }),
      ]),
    ),
  ),
  targets: ILLNESSES.flatMap((illness) => [
    {
      goal: `A ${illness} server: % of calls that fail or meet it`,
      ratio: figureOf('hurt', `ringlane, ${illness}`),
      atMost: 2,
    },
    {
      goal: `A ${illness} server: seconds until it has its share back`,
      ratio: figureOf('seconds', `ringlane, ${illness}`),
      atMost: 10,
    },
  ]),
};

export const stalled: Suite = {
  title: 'Callers that ask for 1 MiB pages and do not read',
  mostRounds: 3,
  columns: { added: "The server's memory, MiB", pages: 'Pages made' },
  cases: {
    '10 callers': trial('stalled', { callers: 10 }),
    '1000 callers, 256 MiB': trial('stalled', { callers: 1000, maxMemory: '256MiB' }),
  },
  targets: [
    { goal: 'Ten callers that do not read: MiB', ratio: figureOf('added', '10 callers'), atMost: 200 },
    { goal: 'A thousand, over maxMemory', ratio: figureOf('added', '1000 callers, 256 MiB', 256), atMost: 1.1 },
  ],
};
