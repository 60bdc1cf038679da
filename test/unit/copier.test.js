import fc from 'fast-check';
import { addon } from '../../dist/src/addon/addon.js';
import { Copier } from '../../dist/src/link/copier.js';
import { assert, assertPattern, pattern, range } from '../support/kit.js';
import { run, test } from '../support/suite.js';

test('a streaming copy writes its bytes and no others, at any alignment', () => {
  const property = fc.property(fc.nat(130), fc.nat(70), fc.nat(400), (at, from, length) => {
    const [target, expected] = [pattern(600, 1), pattern(600, 1)];
    const source = pattern(from + length, 2).subarray(from);
    addon().streamingCopy(target, at, source);
    expected.set(source, at);
    assert.deepEqual(target, expected);
  });
  fc.assert(property, { seed: 7, numRuns: 1000 });
  assert.throws(() => addon().streamingCopy(Buffer.alloc(100), 1, Buffer.alloc(100)), /within its target/);
});

test('a large copy is whole wherever in their pages its two ends lie', () => {
  const memory = pattern(64 * 1024, 3);
  for (const ahead of [0, 1, 16, 63, 64, 4095]) {
    const expected = Buffer.from(memory);
    expected.copy(expected, 32 * 1024 + ahead, 0, 20_001);
    addon().copy(memory, 32 * 1024 + ahead, memory.subarray(0, 20_001));
    assert.deepEqual(memory, expected);
  }
});

test('the copier streams while that is much faster, and one odd trial changes nothing', () => {
  const readings = [];
  const target = Buffer.alloc(5000);
  const copier = new Copier(target, { now: () => readings.shift() });
  const trial = ([ordinary, streaming]) => {
    readings.push(0, ordinary, 0, streaming);
    for (const seed of range(64)) {
      copier.copy(8, pattern(4096, seed), 4096);
      assertPattern(target.subarray(8, 8 + 4096), 4096, seed);
    }
    assert.equal(readings.length, 0);
    return Number(copier.streaming);
  };
  const [near, far] = [7, 40].map((ordinary) => [ordinary, 5]);
  const trials = [near, far, near, far, far, far, far, far, near, far, near, near];
  assert.equal(trials.map(trial).join(''), '000001111110');
});

run();
