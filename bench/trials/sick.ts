// Calls at a steady rate to three servers, of which one falls ill and later recovers.
import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { FleetContender } from '../sick/fleet.js';
import { announce, isServer, parameters, report, startServer } from './trial.js';

const WORK_MS = 5;
const GAP_MS = 2;
const WELL_MS = 2000;
const ILL_MS = 8000;
const GRACE_MS = 1000;
const LONGEST_RECOVERY_MS = 20_000;
/** It has its share back once it has answered a quarter of so many calls in a row. */
const RECENT_CALLS = 100;

const spec = parameters<{ contender: string; illness: 'wedged' | 'failing' | 'slow' }>();
const { contender }: { contender: FleetContender } = await import(`../sick/${spec.contender}.js`);

async function serve(): Promise<string> {
  let illUntil = 0;
  process.on('message', () => {
    illUntil = performance.now() + ILL_MS;
    if (spec.illness === 'wedged') Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ILL_MS);
  });
  return contender.serve(async () => {
    const ill = performance.now() < illUntil;
    if (ill && spec.illness === 'failing') throw new Error('no database');
    return sleep(ill ? 10 * WORK_MS : WORK_MS, String(process.pid));
  });
}

if (isServer) {
  announce(await serve());
} else {
  const servers = await Promise.all([startServer(), startServer(), startServer()]);
  const call = await contender.connect(servers.map(({ address }) => address));
  const [{ server: patient }] = servers;
  const answers: string[] = [];
  /** Resolves to the calls that it has made. */
  const load = async (milliseconds: number, isDone?: () => boolean): Promise<Promise<string>[]> => {
    const calls: Promise<string>[] = [];
    for (const end = performance.now() + milliseconds; performance.now() < end && !isDone?.(); await sleep(GAP_MS)) {
      const answer = call().catch(() => 'failed');
      calls.push(answer);
      void answer.then((who) => answers.push(who));
    }
    return calls;
  };
  const isPatient = (who: string): boolean => who === String(patient.pid);
  const hasShare = (): boolean => answers.slice(-RECENT_CALLS).filter(isPatient).length >= RECENT_CALLS / 4;
  await load(WELL_MS);
  if (!hasShare()) throw new Error('the server has no share while it is well');
  patient.send('fall ill');
  await load(GRACE_MS);
  const meanwhile = await load(ILL_MS - GRACE_MS);
  const recoveredAt = performance.now();
  answers.length = 0;
  await load(LONGEST_RECOVERY_MS, hasShare);
  const seconds = (performance.now() - recoveredAt) / 1000;
  const hurt = (await Promise.all(meanwhile)).filter((who) => who === 'failed' || isPatient(who));
  report({ hurt: (100 * hurt.length) / meanwhile.length, seconds });
}
