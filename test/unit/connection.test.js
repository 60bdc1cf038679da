import fc from 'fast-check';
import { Account } from '../../dist/src/channel/account.js';
import { Budget } from '../../dist/src/channel/budget.js';
import { Goodbye } from '../../dist/src/channel/goodbye.js';
import { Window } from '../../dist/src/channel/window.js';
import { FrameParser } from '../../dist/src/link/parser.js';
import { Violation } from '../../dist/src/protocol/frames.js';
import { assert, pattern } from '../support/kit.js';
import { run, test } from '../support/suite.js';
import { frame } from '../support/wire.js';

function parse(bytes, cuts) {
  const frames = [];
  const onMessages = (messages) => {
    while (messages.count > 0) frames.push([0, messages.tag, messages.take()]);
  };
  const parser = new FrameParser({ onFrame: (...fields) => frames.push(fields), onMessages });
  const source = { bytes, view: new DataView(bytes.buffer, bytes.byteOffset, bytes.length) };
  for (let at = 0, turn = 0; at < bytes.length; turn++) {
    const end = Math.min(bytes.length, at + cuts[turn % cuts.length]);
    parser.parse(source, at, end);
    at = end;
  }
  return frames;
}

const cuts = fc.array(fc.oneof(fc.integer({ min: 1, max: 20 }), fc.integer({ min: 1, max: 99_999 })), { minLength: 1 });

test('frames come out whole and aligned, wherever their bytes are cut', () => {
  const fields = fc.tuple(
    fc.oneof(fc.constant(0), fc.nat(255)),
    fc.nat(2 ** 32 - 1),
    fc.oneof(fc.nat(20), fc.nat(65536)),
  );
  const property = fc.property(fc.array(fields), cuts, (list, cuts) => {
    const sent = list.map(([type, tag, length]) => [type, tag, pattern(length, tag)]);
    const bytes = Buffer.concat(sent.map((each) => frame(...each)));
    const parsed = parse(bytes, cuts);
    bytes.fill(0);
    assert.deepEqual(parsed, sent);
    assert.ok(parsed.every(([, , payload]) => payload.byteOffset % 8 === 0));
  });
  fc.assert(property, { seed: 3, numRuns: 150 });
});

test('any bytes give the same frames however they are cut, or a violation', () => {
  const outcome = (bytes, cuts) => {
    try {
      return parse(bytes, cuts);
    } catch (error) {
      assert.ok(error instanceof Violation, error.stack);
      return error.message;
    }
  };
  const noise = fc.array(fc.oneof({ weight: 6, arbitrary: fc.constant(0) }, fc.nat(255)), {
    maxLength: 300,
    size: 'max',
  });
  const property = fc.property(noise, cuts, (bytes, cuts) => {
    assert.deepEqual(outcome(Buffer.from(bytes), cuts), outcome(Buffer.from(bytes), [Infinity]));
  });
  fc.assert(property, { seed: 4, numRuns: 2000 });
});

test('a sender that keeps to its credit never breaks a window, and has credit again once all is read', () => {
  const steps = fc.array(fc.oneof(fc.integer({ min: 1, max: 3000 }), fc.constant('read')), { size: 'large' });
  const property = fc.property(fc.integer({ min: 1, max: 5000 }), steps, (size, steps) => {
    let credit = size;
    const window = new Window(size, size, new Account(new Budget(), assert.fail), (granted) => (credit += granted));
    const unread = [];
    for (const step of steps) {
      if (step === 'read') window.free(unread.shift() ?? 0);
      else if (credit > 0) {
        credit -= step;
        unread.push(step);
        window.charge(step);
      }
      assert.equal(credit > 0, window.unread < size);
    }
    if (credit <= 0) assert.throws(() => window.charge(1), Violation);
  });
  fc.assert(property, { seed: 5, numRuns: 500 });
});

function goodbyeWith(state) {
  const [log, timers] = [[], []];
  const actions = {
    drained: () => state.drained,
    say: () => log.push('say'),
    disconnect: () => log.push('disconnect'),
  };
  return { log, timers, goodbye: new Goodbye({ after: (_, action) => void timers.push(action) }, actions) };
}

test('a goodbye waits for the drain, and the end waits for its answer and for the other goodbye, in any order', () => {
  for (const order of [
    ['onHeard', 'onAcknowledged'],
    ['onAcknowledged', 'onHeard'],
  ]) {
    const state = { drained: false };
    const { log, goodbye } = goodbyeWith(state);
    goodbye.begin();
    assert.deepEqual([log, goodbye.clean], [[], false]);
    state.drained = true;
    goodbye.check();
    goodbye[order[0]]();
    assert.deepEqual([log, goodbye.clean], [['say'], true]);
    goodbye[order[1]]();
    assert.deepEqual(log, ['say', 'disconnect']);
  }
});

test('an acknowledged goodbye does not wait for ever for a peer that says nothing', () => {
  const { log, timers, goodbye } = goodbyeWith({ drained: true });
  goodbye.begin();
  assert.equal(goodbye.giveUpWaiting(), false);
  goodbye.onAcknowledged();
  assert.deepEqual(log, ['say']);
  timers[0]();
  assert.deepEqual(log, ['say', 'disconnect']);
});

run();
