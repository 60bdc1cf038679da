// The order in which a listener greets a crowd, and a thread dials.
import { Pace } from '../../dist/src/loop/pace.js';
import { now, soon } from '../../dist/src/loop/timers.js';
import { Lobby } from '../../dist/src/net/lobby.js';
import { assert, busy, range } from '../support/kit.js';
import { run, test } from '../support/suite.js';

/** Counts the turns of the event loop. */
function turns(t) {
  const counter = { turn: 0, on: true };
  const count = () => counter.on && ++counter.turn && soon(count);
  count();
  t.cleanup(() => (counter.on = false));
  return counter;
}

const guest = () => ({ advancedAt: now(), firstByte: async () => 0, readAhead() {}, abort: assert.fail });

test('a crowd is greeted in order, one in each turn of the event loop, and none is dropped', async (t) => {
  const [lobby, counter, greeted] = [new Lobby(600_000), turns(t), []];
  const greet = async (index) => {
    const handshake = guest();
    await lobby.enter(handshake);
    greeted.push([index, counter.turn]);
    lobby.leave(handshake);
  };
  await Promise.all(range(3000).map(greet));
  assert.deepEqual(
    greeted.map(([index]) => index),
    range(3000),
  );
  assert.equal(new Set(greeted.map(([, turn]) => turn)).size, 3000);
});

test('once the oldest would give up in mid-handshake, the newest go first', async () => {
  const [lobby, greeted] = [new Lobby(20), []];
  const all = Promise.all(range(4).map((index) => lobby.enter(guest()).then(() => greeted.push(index))));
  busy(15);
  await all;
  assert.deepEqual(greeted, [3, 2, 1, 0]);
});

test('a pace starts a few at once and a few more in each turn, and an abort ends a wait', async (t) => {
  const [pace, counter, { signal }] = [new Pace(4), turns(t), new AbortController()];
  const starts = range(10).map(async () => (await pace.next(signal)) ?? counter.turn);
  const leaving = new AbortController();
  const left = pace.next(leaving.signal);
  leaving.abort();
  await assert.rejects(left, { name: 'AbortError' });
  assert.deepEqual(await Promise.all(starts), [1, 1, 1, 1, 2, 2, 2, 2, 3, 3]);
});

run();
