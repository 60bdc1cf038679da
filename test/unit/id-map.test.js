import fc from 'fast-check';
import { IdMap } from '../../dist/src/base/id-map.js';
import { assert } from '../support/kit.js';
import { run, test } from '../support/suite.js';

// Few low bits, so that many ids meet in a slot.
const id = fc.tuple(fc.nat(3), fc.nat(7)).map(([low, high]) => low + high * 2 ** 20);

test('an IdMap holds what a Map would, though ids meet in a slot', () => {
  const toggleEach = (ids) => {
    const [map, model] = [new IdMap(), new Map()];
    for (const id of ids) {
      const held = model.get(id);
      assert.equal(map.get(id), held);
      if (held) {
        map.delete(held);
        model.delete(id);
      } else {
        model.set(id, { id });
        map.add(model.get(id));
      }
    }
    assert.deepEqual(new Set(map.values()), new Set(model.values()));
  };
  fc.assert(fc.property(fc.array(id, { maxLength: 200, size: 'max' }), toggleEach), { seed: 1 });
});

run();
