// Runs scenarios under seeds. ringlane's clock decides when a timer fires and when a loop lets the event loop turn, so
// importing this replaces that clock with one that only the seed moves. A seed then takes the same course on any machine.
import { setImmediate as nextTurn } from 'node:timers/promises';
import { addon } from '../../dist/src/addon/addon.js';
import { breathe } from '../../dist/src/loop/pump.js';
import { assert, range, seeded } from './kit.js';
import { SOAK } from './suite.js';

/** The milliseconds that pass with each random number. They are powers of two, so no sum of them is rounded. */
const TICKS = [0, 2 ** -10, 2 ** -6, 2 ** -2];
/** Longer than any timer that a scenario leaves behind. */
const INTERVAL_MS = 2 ** 17;
/** How many seeds run a second time, to show that nothing else steers them. */
const REPLAYS = 25;

let time = INTERVAL_MS;
let ringing = false;
let fireDueTimer;

const { createAlarm } = addon();
addon().clockInto = (clock) => () => (clock[0] = time);
addon().createAlarm = (onTime, onTurn) => {
  fireDueTimer = onTime;
  return { ...createAlarm(onTime, onTurn), set() {} };
};

function advance(milliseconds) {
  time += milliseconds;
  if (ringing) return;
  ringing = true;
  setImmediate(() => {
    ringing = false;
    while (fireDueTimer?.(time));
  });
}

/** Leaves the timers, and the count towards the next breath, as they are for the first seed. */
async function rest() {
  do advance(INTERVAL_MS);
  while (!breathe());
  await breathe();
  await nextTurn();
}

async function runSeed(seed, scenario) {
  await rest();
  const next = seeded(7919 * seed);
  const tick = TICKS[seed % TICKS.length];
  let draws = 0;
  const random = () => {
    draws++;
    advance(tick);
    return next();
  };
  try {
    return { result: await scenario(random), draws };
  } catch (error) {
    throw Object.assign(error, { message: `with TEST_SEED=${seed}: ${error.message}` });
  }
}

/**
 * Calls `scenario` with each seed's source of random numbers. It resolves to the outcomes that it saw, and each that is
 * `wanted` must come of at least `least` seeds.
 */
export async function underSeeds({ count, soakCount = 20_000, wanted = [], least = 1 }, scenario) {
  if (process.env.TEST_SEED) return void (await runSeed(Number(process.env.TEST_SEED), scenario));
  const runs = [];
  for (const seed of range(SOAK ? soakCount : count)) runs.push(await runSeed(seed, scenario));
  for (const seed of range(REPLAYS).reverse())
    assert.deepEqual(await runSeed(seed, scenario), runs[seed], `TEST_SEED=${seed} took another course`);
  const seen = runs.flatMap(({ result }) => [...(result ?? [])]);
  const rare = wanted.filter((outcome) => seen.filter((each) => each === outcome).length < least);
  assert.deepEqual(rare, []);
}
