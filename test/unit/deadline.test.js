import { getEventListeners } from 'node:events';
import { deadline, wait, within } from '../../dist/src/loop/deadline.js';
import { assert } from '../support/kit.js';
import { run, test } from '../support/suite.js';

/** A clock whose one timer the test fires, and a count of the holds. */
function fakeLimits(catchUp) {
  const state = { holds: 0, fire: undefined };
  const after = (_milliseconds, action) => {
    state.fire = action;
    return () => (state.fire = undefined);
  };
  const hold = (change) => (state.holds += change);
  return { state, limits: { timeout: 1, late: () => new Error('late'), clock: { after, catchUp }, hold } };
}

test('a wait ends at its first limit, and leaves nothing behind', async () => {
  for (const ending of ['time', 0, 1]) {
    const { state, limits } = fakeLimits();
    const controllers = [new AbortController(), new AbortController()];
    const signals = [...controllers.map(({ signal }) => signal), undefined];
    let withdrawn = 0;
    const waiting = wait({ ...limits, signals }, () => () => withdrawn++);
    assert.equal(state.holds, 1);
    if (ending === 'time') state.fire();
    else controllers[ending].abort(new Error('aborted'));
    await assert.rejects(waiting, ending === 'time' ? /late/ : /aborted/);
    assert.deepEqual([state, withdrawn], [{ holds: 0, fire: undefined }, 1]);
    for (const { signal } of controllers) assert.equal(getEventListeners(signal, 'abort').length, 0);
  }
});

test('an answer that the last look finds is in time', async () => {
  let answer;
  const { state, limits } = fakeLimits(() => answer(undefined, 'answer'));
  const waiting = wait(limits, (settle) => {
    answer = settle;
    return () => assert.fail('it was withdrawn');
  });
  state.fire();
  assert.equal(await waiting, 'answer');
});

test('work that cannot be withdrawn is waited for', async () => {
  let answer;
  const { state, limits } = fakeLimits();
  const waiting = wait(limits, (settle) => {
    answer = settle;
    return () => false;
  });
  state.fire();
  assert.equal(state.holds, 1);
  answer(undefined, 'answer');
  assert.equal(await waiting, 'answer');
});

test('a signal that has aborted already counts at once', async () => {
  const { state, limits } = fakeLimits();
  const aborted = { ...limits, signals: [AbortSignal.abort(new Error('aborted'))] };
  const reasons = [];
  deadline(aborted, ({ message }) => reasons.push(message))();
  assert.deepEqual(reasons, ['aborted']);
  await assert.rejects(
    wait(aborted, () => assert.fail('it started')),
    /aborted/,
  );
  await assert.rejects(within(aborted, Promise.reject(new Error('failed'))), /aborted/);
  assert.deepEqual(state, { holds: 0, fire: undefined });
});

run();
