// A pool's queue, tickets and gates over transports in memory, with every step in an order that the seed chooses.
import { setImmediate } from 'node:timers/promises';
import { CallMaker } from '../../dist/src/calls/call-maker.js';
import { Gate } from '../../dist/src/calls/gate.js';
import { Tickets } from '../../dist/src/calls/tickets.js';
import { Backends } from '../../dist/src/client/backends.js';
import { Failover } from '../../dist/src/client/failover.js';
import { Tasks } from '../../dist/src/loop/tasks.js';
import { ticketsFor, Workload } from '../../dist/src/workers/workload.js';
import { assert, collect, range } from '../support/kit.js';
import { Host, MemoryPair, track } from '../support/memory.js';
import { underSeeds } from '../support/seeds.js';
import { run, test } from '../support/suite.js';

class PoolSchedule {
  calls = [];
  /** How often each call's handler has started. */
  runs = [];
  sleepers = [];
  tasks = new Tasks();
  holds = 0;
  parent = new Host({});
  seen = new Set();

  constructor(random) {
    this.pick = (choices) => choices[Math.floor(random() * choices.length)];
    this.concurrency = this.pick([1, 1, 3]);
    const scheduler = { defer: (task) => this.tasks.push(task), hold: (change) => (this.holds += change) };
    const settings = { balance: 'least-busy', waitForReady: true, scheduler, pool: { capacity: 1000 } };
    this.backends = new Backends(settings, () => ({}));
    this.failover = new Failover(this.backends);
    this.client = new CallMaker(this.failover, this.parent.handlers.interceptors, undefined);
    this.keepers = range(this.pick([1, 2, 3])).map(() => ({ vouch: () => true }));
    this.backends.onListed(new Map(this.keepers.entries()), (keeper) => keeper);
    for (const keeper of this.keepers) this.start(keeper);
  }

  start(keeper) {
    const { concurrency, backends } = this;
    const pair = new MemoryPair({ window: this.pick([600, 1 << 20]), hosts: [this.parent, new Host({})] });
    const far = pair.ends[1];
    const tickets = new Tickets(new Int32Array(ticketsFor(concurrency)));
    let running = 0;
    const quick = (data) => {
      const id = Number.parseInt(data, 10);
      this.runs[id]++;
      if (running >= concurrency) this.seen.add('too many at once');
      return `${id}`;
    };
    const slow = async (data) => {
      const answer = quick(data);
      running++;
      await new Promise((wake) => this.sleepers.push(wake));
      running--;
      return answer;
    };
    const items = function* (data) {
      yield data;
    };
    for (const [name, handler] of Object.entries({ quick, slow, stream: (data) => items(quick(data)) }))
      far.handlers.add(name, handler);
    pair.far.backend.calls.incoming.gate = new Gate(far, tickets, concurrency);
    const owner = { onRoom: () => backends.onRoom(), onUnsettled() {} };
    const workload = new Workload(pair.near.backend.calls, tickets, concurrency, owner);
    Object.assign(keeper, { pair, workload, backend: { ...pair.near.backend, calls: workload } });
    backends.onChange(keeper);
  }

  call() {
    const id = this.runs.push(0) - 1;
    const leaving = new AbortController();
    const method = this.pick(['quick', 'quick', 'quick', 'slow', 'stream']);
    const data = `${id}`.padEnd(this.pick([1, 1, 1, 200, 70_000]));
    const options = { signal: leaving.signal };
    const { answer, items } =
      method === 'stream'
        ? this.client.open(method, data, options)
        : { answer: this.client.call(method, data, options) };
    const outcome = track(items ? answer.then(() => collect(items)) : answer);
    this.calls.push({ id, leaving, outcome, method });
  }

  review({ workload }) {
    const before = this.failover.waiting;
    workload.review(this.pick([false, true]));
    workload.suspect = false;
    if (this.keepers.length > 1) workload.checkStart();
    if (this.failover.waiting > before) this.seen.add('taken back');
    if (workload.abandoned.size > 0) this.seen.add('abandoned');
    this.backends.onRoom();
  }

  /** What it had written is in the ring, and nothing of it runs again. */
  kill(keeper) {
    const [near, far] = keeper.pair.ends;
    keeper.backend = undefined;
    this.backends.onChange(keeper);
    while (far.move() || near.deliver());
    far.connection.destroy();
    near.connection.onDisconnected('it was killed');
    this.start(keeper);
  }

  async step() {
    const keeper = this.pick(this.keepers);
    const end = this.pick(keeper.pair.ends);
    const several = (action) => () => range(this.pick([1, 3, 20])).map(action);
    const moves = [
      several(() => end.move()),
      several(() => end.deliver()),
      () => end.tasks.run(),
      () => this.tasks.run(),
    ];
    const others = [
      () => range(this.pick([1, 1, 5])).map(() => this.call()),
      () => this.sleepers.splice(this.pick(range(this.sleepers.length)), 1)[0]?.(),
      () => this.pick([1, 2]) === 1 && this.review(keeper),
      () => this.pick([1, 2]) === 1 && this.pick(this.calls)?.leaving.abort(),
      () => this.pick(range(12)) === 0 && this.kill(keeper),
      () => keeper.pair.settle(),
    ];
    await this.pick([...moves, ...moves, ...others])();
  }

  async finish() {
    for (let round = 0; round < 500; round++) {
      for (const wake of this.sleepers.splice(0)) wake();
      for (const keeper of this.keepers) {
        await keeper.pair.settle();
        keeper.workload.review(false);
        keeper.workload.suspect = false;
      }
      this.backends.onRoom();
      this.tasks.run();
      await setImmediate();
      if (this.keepers.every(({ workload }) => workload.size === 0) && this.failover.waiting === 0) break;
    }
    for (const { id, leaving, outcome } of this.calls) {
      const { state, value, error } = outcome;
      const runs = this.runs[id];
      assert.ok(state !== 'pending' && runs <= 1, `call ${id} is ${state}, and ran ${runs} times`);
      if (state === 'resolved') assert.deepEqual([runs, Number.parseInt(value, 10)], [1, id]);
      else if (!leaving.signal.aborted)
        assert.deepEqual([error.code, error.mayHaveRun, runs], ['ERR_PEER_LOST', true, 1]);
      this.seen.add(error?.name === 'AbortError' ? `aborted after ${runs} runs` : (error?.code ?? state));
    }
    if (this.failover.moved > 0) this.seen.add('moved');
    assert.deepEqual([this.holds, this.failover.unsettled], [0, 0]);
    for (const { pair, workload } of this.keepers)
      assert.deepEqual([workload.size, ...pair.ends.map(({ holds }) => holds)], [0, 0, 0]);
  }
}

test('however calls are taken back, cancelled or orphaned, none runs twice, and only one that ran is lost', async () => {
  const wanted = [
    'ERR_PEER_LOST',
    'abandoned',
    'aborted after 0 runs',
    'aborted after 1 runs',
    'moved',
    'resolved',
    'taken back',
  ];
  await underSeeds({ count: 300, wanted }, async (random) => {
    const schedule = new PoolSchedule(random);
    for (const _ of range(200)) await schedule.step();
    await schedule.finish();
    for (const outcome of schedule.seen) assert.ok(wanted.includes(outcome), outcome);
    return schedule.seen;
  });
});

run();
