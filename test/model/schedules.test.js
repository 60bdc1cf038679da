import { assert, range } from '../support/kit.js';
import { Schedule } from '../support/schedule.js';
import { run, SOAK, test } from '../support/suite.js';

const SEEDS = process.env.TEST_SEED ? [Number(process.env.TEST_SEED)] : range(SOAK ? 20_000 : 400);

test('under cuts, delays, aborts and closes, each byte arrives once and in order or is reported lost', async () => {
  const seen = new Set();
  for (const seed of SEEDS) {
    const outcomes = await new Schedule(7919 * seed).run(80).catch((error) => {
      throw Object.assign(error, { message: `with TEST_SEED=${seed}: ${error.message}` });
    });
    for (const outcome of outcomes) seen.add(outcome);
  }
  const endings = ['resolved', 'rejected', 'ERR_CLOSED', 'ERR_PEER_CLOSED', 'ERR_PEER_LOST', 'ERR_TIMEOUT'];
  const wanted = ['sends', 'receives', 'calls', 'promises'].flatMap((what) => endings.map((how) => `${what} ${how}`));
  wanted.push('shared', 'loans resolved', 'loans rejected', 'loans ERR_CLOSED', 'loans ERR_PEER_LOST');
  for (const how of ['done', 'left', 'aborted', 'ERR_CLOSED', 'ERR_PEER_CLOSED', 'ERR_PEER_LOST'])
    wanted.push(`call ${how}`, `subscription ${how}`);
  wanted.push('call ERR_REMOTE', 'subscription ERR_OVERFLOW', 'dropped');
  if (SEEDS.length > 1)
    assert.deepEqual(
      wanted.filter((outcome) => !seen.has(outcome)),
      [],
    );
});

run();
