import { FrameSchedule } from '../support/frames.js';
import { assert, range } from '../support/kit.js';
import { run, SOAK, test } from '../support/suite.js';

const SEEDS = process.env.TEST_SEED ? [Number(process.env.TEST_SEED)] : range(SOAK ? 20_000 : 500);

test('however calls, subscriptions and links end, no frame changes under its holder, and each pool is whole', async () => {
  const seen = new Set();
  // The collector must not be what made a pool whole.
  process.on('warning', ({ code }) => seen.add(code));
  for (const seed of SEEDS) {
    const outcomes = await new FrameSchedule(7919 * seed).run(120).catch((error) => {
      throw Object.assign(error, { message: `with TEST_SEED=${seed}: ${error.message}` });
    });
    for (const outcome of outcomes) seen.add(outcome);
  }
  const endings = ['resolved', 'aborted', 'ERR_CLOSED', 'ERR_PEER_LOST'];
  const wanted = ['call', 'stream', 'upload', 'subscription'].flatMap((what) => endings.map((how) => `${what} ${how}`));
  for (const how of ['ERR_REMOTE', 'ERR_TIMEOUT', 'ERR_NO_HANDLER']) wanted.push(`call ${how}`, `stream ${how}`);
  wanted.push('upload ERR_TIMEOUT', 'subscription ERR_OVERFLOW', 'loan aborted', 'dropped', 'moved', 'shared');
  assert.ok(!seen.has('RINGLANE_LOAN_FORGOTTEN'));
  if (SEEDS.length > 1)
    assert.deepEqual(
      wanted.filter((outcome) => !seen.has(outcome)),
      [],
    );
});

run();
