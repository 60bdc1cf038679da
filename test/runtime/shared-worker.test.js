// How RDMA links come to share a worker, and what is remembered of a fabric. test/rdma runs the same on a device.
import { Fabric } from '../../dist/src/net/ucx/fabric.js';
import { SharedWorker } from '../../dist/src/net/ucx/shared-worker.js';
import { assert, once, range, seeded, sleep } from '../support/kit.js';
import { run, test } from '../support/suite.js';

/** The two ends of a handshake, each of which sends one message. It arrives after `delay()` ms. */
function handshakes(delay) {
  const deliver = [];
  const arrivals = range(2).map(() => new Promise((resolve) => deliver.push(resolve)));
  return range(2).map((end) => ({
    send: (message) => setTimeout(deliver[1 - end], delay(), message),
    read: () => arrivals[end],
  }));
}

/** Resolves to what each end's turn gave. `finishes` says for each whether its wire-up does. */
function link(dialler, listener, { finishes = [true, true], delay = () => 0, during } = {}) {
  const sockets = handshakes(delay);
  return Promise.all(
    [dialler, listener].map((end, index) =>
      end.worker.inTurn([listener, dialler][index].name, index === 0, sockets[index], async (turn) => {
        const result = { proven: turn.proven, ...turn.begin() };
        await during?.(end);
        return { ...result, leave: finishes[index] ? turn.onPaired() : undefined };
      }),
    ),
  );
}

const engine = (name) => ({ name, worker: new SharedWorker(name), order: [] });
const summary = (ends) => ends.map(({ proven, worker, exists }) => [proven, worker, exists]);

test('a second link shares both workers and needs no trial; after a wire-up that one end gave up, the dialler moves', async () => {
  const [a, b] = [engine('a'), engine('b')];
  assert.deepEqual(summary(await link(a, b)), Array(2).fill([false, 1, false]));
  assert.deepEqual(summary(await link(b, a, { finishes: [true, false] })), Array(2).fill([true, 1, true]));
  assert.deepEqual(summary(await link(b, a)), [
    [false, 2, false],
    [false, 1, true],
  ]);
});

test('links that are dialled both ways at once wire up in the same order at both ends', async () => {
  for (const seed of range(10)) {
    const random = seeded(seed);
    const [a, b] = [engine('a'), engine('b')];
    const delay = () => 4 * random();
    const during = (id) => async (end) => {
      end.order.push(id);
      await sleep(delay());
      assert.equal(end.order.at(-1), id);
    };
    await Promise.all(range(8).map((id) => link(...(random() < 0.5 ? [a, b] : [b, a]), { delay, during: during(id) })));
    assert.deepEqual([a.order, a.order.length], [b.order, 8], `seed ${seed}`);
  }
});

test('a worker is replaced once 256 of its links have gone', async () => {
  const hub = engine('hub');
  await link(engine('steady'), hub);
  const numbers = [];
  for (const index of range(258)) {
    const [, { worker, leave }] = await link(engine(`passing${index}`), hub);
    numbers.push(worker);
    leave();
  }
  assert.deepEqual(numbers, [...Array(256).fill(1), 2, 2]);
});

test('a failed host is left alone for a minute, and every host is after three in a row', async () => {
  const fabric = new Fabric();
  const warned = once(process, 'warning');
  fabric.onFailed('a', 'no probe', 0);
  assert.deepEqual(
    [fabric.obstacleTo('a', 1000), fabric.obstacleTo('b', 1000)],
    ['RDMA failed with a, and is not tried again for 59 s (no probe)', ''],
  );
  assert.equal((await warned)[0].code, 'RINGLANE_RDMA_FAILED');
  fabric.onFailed('b', 'no probe', 2000);
  fabric.onWorked('c');
  fabric.onFailed('d', 'no probe', 3000);
  assert.equal(fabric.obstacleTo('e', 3000), '');
  for (const host of ['e', 'f']) fabric.onFailed(host, 'no probe', 4000);
  assert.match(fabric.obstacleTo('g', 5000), /3 hosts in a row/);
  assert.deepEqual([fabric.obstacleTo('g', 63_000), fabric.obstacleTo('a', 63_000)], ['', '']);
});

run();
