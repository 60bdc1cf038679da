import { FrameSchedule } from '../support/frames.js';
import { assert } from '../support/kit.js';
import { underSeeds } from '../support/seeds.js';
import { run, test } from '../support/suite.js';

test('however calls, subscriptions and links end, no frame changes under its holder, and each pool is whole', async () => {
  // The collector must not be what made a pool whole.
  const warnings = new Set();
  process.on('warning', ({ code }) => warnings.add(code));
  const endings = ['resolved', 'aborted', 'ERR_CLOSED', 'ERR_PEER_LOST'];
  const wanted = ['call', 'stream', 'upload', 'subscription'].flatMap((what) => endings.map((how) => `${what} ${how}`));
  for (const how of ['ERR_REMOTE', 'ERR_TIMEOUT', 'ERR_NO_HANDLER']) wanted.push(`call ${how}`, `stream ${how}`);
  wanted.push('upload ERR_TIMEOUT', 'subscription ERR_OVERFLOW', 'loan aborted', 'dropped', 'moved', 'shared');
  await underSeeds({ count: 500, wanted }, (random) => new FrameSchedule(random).run(120));
  assert.ok(!warnings.has('RINGLANE_LOAN_FORGOTTEN'));
});

run();
