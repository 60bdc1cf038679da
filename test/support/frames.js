// A seeded schedule of three applications that pass frames among themselves, while calls, subscriptions and links end.
import { setImmediate } from 'node:timers/promises';
import { CallMaker } from '../../dist/src/calls/call-maker.js';
import { Failover } from '../../dist/src/client/failover.js';
import { assert, KiB, pattern, range } from './kit.js';
import { Host, MemoryPair, track } from './memory.js';

const SIZES = [8, 4 * KiB, 70 * KiB];
const BORROW = { borrow: true };
const METHODS = ['echo', 'slow', 'throw', 'relay', 'publish', 'fresh', 'owned', 'last', 'absent'];
const ACTIONS = {
  calls: 'loan loan call call clientCall answer release abort timer',
  streams: 'loan callStream sendStream read read leave answer release abort timer',
  topics: 'publish publish publish subscribe read read read leave release scribble abort closeTopic',
  frames: 'publish publish publish read read read release release scribble scribble call',
  all: 'loan loan loan call clientCall callStream sendStream publish subscribe send read leave answer release abort timer',
};

function label(data, id) {
  pattern(data.length, id).copy(data);
  data.writeUInt32LE(id);
}

function assertWhole(data) {
  const expected = Buffer.alloc(data.length);
  label(expected, data.readUInt32LE());
  assert.ok(SIZES.includes(data.length) && expected.equals(data), 'a frame was damaged');
}

class Application {
  ends = [];
  /** Its loans, each with the bytes that it must keep. */
  held = [];
  loops = [];
  gates = [];
  aborts = [];
  outcomes = [];
  published = new Set();

  constructor(schedule, host, index) {
    const { pick } = schedule;
    Object.assign(this, { schedule, host, pick, retain: pick([false, true]) });
    this.pools = new Set([host.pool]);
    const gate = () => (this.finishing ? undefined : new Promise((open) => this.gates.push(open)));
    const fresh = async (signal) => this.fill(await host.pool.loan(pick(schedule.sizes), { signal }));
    const handlers = {
      echo: (data) => data,
      throw: () => assert.fail('as asked'),
      relay: (data, { signal }) => pick(this.ends).peer.call(pick(['echo', 'slow']), data, { signal, borrow: true }),
      publish: (data) => this.published.add(data.readUInt32LE()) && this.topic.publish(data),
      fresh: (_, { signal }) => fresh(signal),
      async slow(data) {
        const before = Buffer.from(data);
        await gate();
        schedule.check(() => assert.ok(before.equals(data), 'a frame changed under its handler'));
        return data;
      },
      async *items(data, { signal }) {
        yield await fresh(signal);
        await gate();
        yield data;
        // It is ready only after the caller may have left.
        yield await fresh(undefined).finally(gate);
        if (pick([false, true])) throw new Error('as asked');
      },
      ...(index === 2 && { last: (data) => data }),
    };
    for (const [name, run] of Object.entries(handlers)) {
      const checked = (data, context) => schedule.check(() => assertWhole(data)) ?? run(data, context);
      host.handlers.add(name, checked, { borrow: true, concurrency: 2 });
    }
    host.handlers.add('owned', (data) => data);
    const takeOne = async (items) => {
      await gate();
      for await (const item of items) return item;
    };
    host.handlers.add('first', takeOne, { input: 'stream', borrow: true });
    const retry = (_, next) => next().catch((error) => (error.mayHaveRun === false ? next() : Promise.reject(error)));
    if (pick([false, true])) host.handlers.interceptors.add({ call: retry, handle: (_, next) => next() });
    const open = () => this.ends.filter(({ connection }) => !connection.workRefusal).map(({ backend }) => backend);
    const backends = {
      get ready() {
        return open();
      },
      pick: (_, except) => open().find((backend) => !except?.has(backend)),
      starved: true,
      shuffleTurns() {},
      verdict: () => Object.assign(new Error('no server'), { code: 'ERR_CONNECT' }),
      settings: { scheduler: { hold() {}, defer: (task) => queueMicrotask(() => task.run()) } },
    };
    this.failover = new Failover(backends);
    this.client = new CallMaker(this.failover, host.handlers.interceptors, undefined);
  }

  get topic() {
    const topic = this.host.topics.open('frames', { retain: this.retain });
    this.pools.add(topic.pool);
    return topic;
  }

  join(end) {
    Object.assign(end, { backend: end.peer.backend, application: this });
    this.ends.push(end);
    this.pools.add(end.connection.multiplexer.loans.pool);
    end.peer.onMessage((data) => this.schedule.check(() => assertWhole(data)), BORROW);
  }

  fill(loan) {
    label(loan.data, this.schedule.nextId++);
    return loan;
  }

  hold(loan) {
    if (!loan?.release) return;
    this.schedule.check(() => loan.data.length > 0 && assertWhole(loan.data));
    if (this.finishing || loan.data.length === 0) loan.release();
    else this.held.push({ loan, data: Buffer.from(loan.data) });
  }

  take() {
    const [{ loan, data } = {}] = this.held.splice(this.pick(range(this.held.length)), 1);
    assert.ok(!loan || data.equals(loan.data), 'a frame changed under its holder');
    return loan;
  }

  follow(what, promise) {
    this.outcomes.push({ what, outcome: track(promise) });
  }

  signal() {
    this.aborts.push(new AbortController());
    return this.aborts.at(-1).signal;
  }

  options() {
    return { signal: this.signal(), timeout: this.pick([undefined, 60_000]), borrow: this.pick([true, true, false]) };
  }

  /** Calls `use` with a loan that it holds, or else with a new one. */
  withLoan(use) {
    const loan = this.take();
    if (loan) use(loan);
    else this.loan(use);
  }

  loan(use = (granted) => this.hold(granted)) {
    const lender = this.pick([this.host.pool, this.topic, this.pick(this.ends).peer]);
    const loan = lender.loan(this.pick(this.schedule.sizes), { signal: this.signal() });
    this.follow(
      'loan',
      loan.then((granted) => (this.finishing ? granted.release() : use(this.fill(granted)))),
    );
  }

  release() {
    this.take()?.release();
  }

  /** Nobody else may see it, and whoever gets this loan next must. */
  scribble() {
    const loan = this.take();
    if (loan) this.hold(this.fill(loan));
  }

  send() {
    const { peer } = this.pick(this.ends);
    this.withLoan((loan) => this.follow('send', peer.send(loan, { signal: this.signal() }).finally(loan.release)));
  }

  call(caller = this.pick(this.ends).peer, options = this.options()) {
    this.withLoan((loan) => {
      const [method, id] = [this.pick(METHODS), loan.data.readUInt32LE()];
      const onReply = (reply) => {
        if (!['fresh', 'publish'].includes(method)) assert.equal((reply.data ?? reply).readUInt32LE(), id);
        this.hold(reply);
      };
      this.follow('call', caller.call(method, loan, options).then(onReply));
      assert.equal(loan.data.length, 0);
    });
  }

  clientCall() {
    this.call(this.client, { ...this.options(), idempotent: true });
  }

  callStream() {
    const [{ peer }, method] = [
      this.pick(this.ends),
      this.pick(['items', 'items', 'items', 'echo', 'throw', 'absent']),
    ];
    this.withLoan((loan) => this.loops.push({ what: 'stream', items: peer.callStream(method, loan, this.options()) }));
  }

  sendStream() {
    const take = () => this.take();
    function* frames() {
      for (let loan = take(); loan; loan = take()) yield loan;
    }
    const reply = this.pick(this.ends).peer.call('first', frames(), this.options());
    this.follow(
      'upload',
      reply.then((result) => this.hold(result)),
    );
  }

  subscribe() {
    const { pick } = this;
    const terms = { overflow: pick(['error', 'latest', 'drop-oldest']), limit: pick([1, 3]), signal: this.signal() };
    const { peer, other } = pick(this.ends);
    const items = peer.subscribe('frames', { ...terms, borrow: pick([true, true, false]) });
    this.loops.push({ what: 'subscription', items, published: other.application.published });
  }

  publish() {
    this.withLoan((loan) => {
      this.published.add(loan.data.readUInt32LE());
      this.topic.publish(loan, { key: this.pick([undefined, 1, 1]) });
    });
  }

  closeTopic() {
    if (this.pick(range(4)) === 0) this.topic.close();
  }

  read({ what, items, published } = this.pick(this.loops) ?? {}) {
    const take = ({ value }) => {
      if (value?.dropped > 0) this.schedule.seen.add('dropped');
      assert.ok(!value || !published || published.has(value.data.readUInt32LE()), 'an item was never published');
      this.hold(value);
    };
    if (items) this.follow(what, items.next().then(take));
  }

  leave() {
    const [loop] = this.loops.splice(this.pick(range(this.loops.length)), 1);
    if (loop) this.follow('leave', loop.items.return());
  }

  answer() {
    this.gates.shift()?.();
  }

  abort() {
    this.pick(this.aborts.slice(-4))?.abort(new Error('aborted'));
  }

  timer() {
    this.pick(this.ends).fireTimer();
  }

  finish() {
    this.finishing = true;
    while (this.held.length > 0) this.release();
    while (this.gates.length > 0) this.answer();
    while (this.loops.length > 0) this.leave();
  }
}

export class FrameSchedule {
  nextId = 1;
  seen = new Set();
  #problems = [];

  constructor(random) {
    const pick = (list) => list[Math.floor(random() * list.length)];
    const limits = { window: pick([1, 100 * KiB]), maxLoanBytes: pick([150 * KiB, 4096 * KiB]) };
    const hosts = range(3).map(() => new Host(limits));
    this.pick = pick;
    this.sizes = [pick(SIZES), pick(SIZES)];
    this.applications = hosts.map((host, index) => new Application(this, host, index));
    this.ends = range(3).flatMap((index) => {
      const sides = [index, (index + 1) % 3];
      const sharing = pick([true, true, true, 'other user', false]);
      const { ends } = new MemoryPair({ ...limits, sharing, hosts: sides.map((side) => hosts[side]) });
      for (const [at, end] of ends.entries()) {
        if (sharing) end.exchange.refusals = 9;
        this.applications[sides[at]].join(end);
      }
      return ends;
    });
  }

  /** For a check whose failure a handler or a promise would swallow. */
  check(assertion) {
    try {
      assertion();
    } catch (error) {
      this.#problems.push(error);
    }
  }

  /** Resolves to the outcomes that it saw. */
  async run(steps) {
    const { pick, applications, ends } = this;
    const actions = ACTIONS[pick(Object.keys(ACTIONS))].split(' ');
    const ending = pick([undefined, undefined, 'disconnect', 'destroy', 'close']);
    if (actions.includes('publish')) for (const each of [...applications, ...applications]) each.subscribe();
    for (const step of range(steps)) {
      const end = pick(ends);
      if (!ending || step < steps / 2 || pick(range(25)) > 0) pick(applications)[pick(actions)]();
      else if (ending === 'disconnect') end.disconnect();
      else void end.peer[ending]()?.catch(() => {});
      for (const _ of range(pick([0, 3, 20, 200]))) pick(ends)[pick(['move', 'deliver'])]();
      for (const each of ends) if (pick([true, false])) each.tasks.run();
      await (pick([true, false]) ? setImmediate() : undefined);
    }
    // Nothing is closed for this check, which would give back a loan that had been mislaid.
    for (const application of applications) application.finish();
    await this.#settle();
    for (const { host } of applications) host.topics.close();
    await this.#settle();
    this.#judge();
    for (const { peer } of ends) peer.destroy();
    for (const { pools } of applications) for (const pool of pools) pool.close(new Error('over'));
    return this.seen;
  }

  async #settle() {
    for (let quiet = 0; quiet < 4; quiet++) {
      for (const end of this.ends) {
        while (end.move() || end.deliver()) quiet = 0;
        if (end.tasks.run()) quiet = 0;
      }
      await setImmediate();
    }
  }

  #judge() {
    const { seen } = this;
    if (this.#problems.length > 0) throw this.#problems[0];
    for (const { pools, outcomes, failover, host } of this.applications) {
      for (const pool of pools) assert.deepEqual([pool.lentBytes, pool.stats()], [0, []], 'a pool is not whole');
      for (const { what, outcome } of outcomes) {
        const how = outcome.error ? (outcome.error.code ?? outcome.error.message) : outcome.state;
        assert.match(how, /^(resolved|aborted|ERR_(?!PROTOCOL|INVALID|ASSERTION))/, outcome.error ?? `a ${what} hangs`);
        assert.notEqual(outcome.error?.remoteCode, 'ERR_INVALID_ARGUMENT', outcome.error);
        seen.add(`${what} ${how}`);
      }
      assert.deepEqual([failover.repeated, host.holds], [0, 0]);
      if (failover.moved > 0) seen.add('moved');
    }
    for (const { connection, peer } of this.ends) {
      assert.ok(!connection.failure?.cause && connection.failure?.code !== 'ERR_PROTOCOL', connection.failure);
      assert.equal(peer.stats().loansHeld, 0);
      if (peer.stats().messagesShared > 0) seen.add('shared');
    }
  }
}
