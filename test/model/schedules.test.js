import { Schedule } from '../support/schedule.js';
import { underSeeds } from '../support/seeds.js';
import { run, test } from '../support/suite.js';

test('under cuts, delays, aborts and closes, each byte arrives once and in order or is reported lost', async () => {
  const endings = ['resolved', 'rejected', 'ERR_CLOSED', 'ERR_PEER_CLOSED', 'ERR_PEER_LOST', 'ERR_TIMEOUT'];
  const wanted = ['sends', 'receives', 'calls', 'promises'].flatMap((what) => endings.map((how) => `${what} ${how}`));
  wanted.push('shared', 'loans resolved', 'loans rejected', 'loans ERR_CLOSED', 'loans ERR_PEER_LOST');
  for (const how of ['done', 'left', 'aborted', 'ERR_CLOSED', 'ERR_PEER_CLOSED', 'ERR_PEER_LOST'])
    wanted.push(`call ${how}`, `subscription ${how}`);
  wanted.push('call ERR_REMOTE', 'subscription ERR_OVERFLOW', 'dropped');
  await underSeeds({ count: 400, wanted }, (random) => new Schedule(random).run(80));
});

run();
