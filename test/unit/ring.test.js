import fc from 'fast-check';
import { addon } from '../../dist/src/addon/addon.js';
import { RingReader } from '../../dist/src/engine/ring-reader.js';
import { RingWriter } from '../../dist/src/engine/ring-writer.js';
import { Idle, IdlePolicy } from '../../dist/src/loop/idle.js';
import { allocateMemory, Command, Completion, mapMemory } from '../../dist/src/protocol/engine-layout.js';
import { assert, assertPattern, pattern } from '../support/kit.js';
import { run, test } from '../support/suite.js';

// Counters start just short of each point where a signed or an unsigned word wraps.
const scenario = fc.record({
  size: fc.constantFrom(4096, 8192, 65536),
  firstCount: fc.constantFrom(0, -8, -4096, 2 ** 31 - 8, 2 ** 31 - 8192),
  steps: fc.array(fc.oneof(fc.nat(40), fc.nat(1016), fc.constantFrom(1016, 'step', 'read')), {
    maxLength: 400,
    size: 'max',
  }),
});

/** Writes and reads as the steps say, and checks that every record comes out whole and in order. */
function exercise(writer, reader, steps, kinds, move) {
  const expected = [];
  let written = 0;
  const read = () => {
    reader.refresh();
    while (reader.next()) {
      const { length, seed } = expected.shift();
      assert.deepEqual([reader.kind, reader.link, reader.start % 8], [kinds[1], seed, 0]);
      assertPattern(reader.bytes.subarray(reader.start, reader.end), length, seed);
    }
    reader.release();
  };
  for (const step of steps) {
    if (step === 'step') move();
    else if (step === 'read') read();
    else {
      const at = writer.append(kinds[0], written, step);
      if (at < 0) assert.ok(!writer.consumed, 'an empty ring refused a record');
      if (at < 0) continue;
      writer.bytes.set(pattern(step, written), at);
      writer.publish();
      expected.push({ length: step, seed: written++ });
    }
  }
  for (let turns = 0; expected.length > 0; turns++) {
    assert.ok(turns <= steps.length, 'records were lost');
    move();
    read();
  }
}

test('records cross a ring whole and in order, through wrap-around and counter overflow', () => {
  const property = fc.property(scenario, ({ size, firstCount, steps }) => {
    const { submission } = mapMemory(allocateMemory(size, firstCount));
    exercise(new RingWriter(submission), new RingReader(submission), steps, [7, 7], () => {});
  });
  fc.assert(property, { seed: 1, numRuns: 200 });
});

test("the same holds for the engine's ends, which keep what a full completion ring cannot take", () => {
  const property = fc.property(scenario, ({ size, firstCount, steps }) => {
    const memory = allocateMemory(size, firstCount);
    const { submission, completion } = mapMemory(memory);
    const engine = addon().createEngine(new Uint8Array(memory), size, () => {}, false, 0);
    const writer = new RingWriter(submission);
    const step = () => {
      engine.step(0);
      assert.ok(writer.consumed, 'the engine did not drain the submission ring');
    };
    try {
      exercise(writer, new RingReader(completion), steps, [Command.Echo, Completion.Echo], step);
    } finally {
      engine.close();
    }
  });
  fc.assert(property, { seed: 1, numRuns: 100 });
});

test('a reader sees nothing before it is published', () => {
  const { submission } = mapMemory(allocateMemory(4096));
  const [writer, reader] = [new RingWriter(submission), new RingReader(submission)];
  writer.append(1, 1, 8);
  assert.equal(reader.refresh(), false);
  writer.publish();
  assert.equal(reader.refresh(), true);
});

test('a thread polls, then yields, then sleeps; with a limit of 0 it never polls', () => {
  const policy = new IdlePolicy(0.05);
  assert.deepEqual(
    Array.from({ length: 14 }, (_, look) => policy.idle(10 + look * 0.004)),
    [Idle.Poll, ...Array(12).fill(Idle.Yield), Idle.Sleep],
  );
  assert.equal(new IdlePolicy(0).idle(10), Idle.Sleep);
});

test('time that other threads take is not polling, unless one of them keeps the core', () => {
  const looks = (gap) => {
    const policy = new IdlePolicy(0.05);
    policy.idle(10);
    let count = 0;
    for (let now = 10.004; policy.idle(now) !== Idle.Sleep; now += gap) count++;
    return count;
  };
  assert.deepEqual([looks(0.2), looks(3)], [10, 1]);
});

test('polling shrinks to nothing while it does not pay, and comes back when it would', () => {
  const policy = new IdlePolicy(0.05);
  for (let now = 0; now < 100; now += 10) {
    policy.idle(now);
    policy.worked(now + 5);
  }
  assert.equal(policy.idle(200), Idle.Sleep);
  policy.worked(200.04);
  assert.equal(policy.idle(201), Idle.Poll);
});

run();
