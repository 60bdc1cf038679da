// The coordinator's protocol in memory: reports are delayed, links take time to open, and ranks die, leave or are cut off
// at any moment.
import { Coordinator } from '../../dist/src/group/job/coordinator.js';
import { agreeOnSurvivors } from '../../dist/src/group/job/survivors.js';
import { assert, range } from '../support/kit.js';
import { underSeeds } from '../support/seeds.js';
import { run, test } from '../support/suite.js';

const DEATH = { why: 'it died', departed: false, dead: true };
const SILENCE = { why: 'it was silent', departed: false, dead: false };

class Network {
  /** Each is a queue of events that keep their order. */
  #queues = new Map();
  #cuts = new Set();
  /** What waits until nothing is left to happen. */
  idle = [];

  constructor(size, random) {
    this.random = random;
    this.ranks = range(size).map((rank) => {
      const self = { rank, network: this, alive: true, linked: new Set(), waiting: [], left: new Set() };
      const links = {
        linked: () => self.linked,
        isLinked: (other) => self.linked.has(other),
        report: (to, report) => this.#report(self, to, JSON.stringify(report)),
        reach: (to) => this.later(`${rank} dials ${to}`, self, () => this.link(self, this.ranks[to])),
      };
      const owner = {
        onLost(lost) {
          assert.ok(!self.ranks[lost].alive || self.network.divided, `rank ${lost} was taken for lost`);
          if (self.linked.delete(lost)) self.network.expel(self, self.ranks[lost]);
        },
        wasStopped: () => self.stopped === true,
        onNotice({ from }) {
          self.left.add(from);
          self.coordinator.review();
        },
      };
      self.coordinator = new Coordinator(rank, size, links, owner);
      return self;
    });
    for (const self of this.ranks) {
      self.ranks = this.ranks;
      for (const other of this.ranks.slice(0, self.rank)) {
        if (other.rank > 0 && random() > 0.2) continue;
        self.linked.add(other.rank);
        other.linked.add(self.rank);
      }
    }
  }

  later(name, actor, action) {
    this.#queues.set(name, [...(this.#queues.get(name) ?? []), () => actor.alive && action()]);
  }

  link(self, other) {
    if (self.linked.has(other.rank) || self.coordinator.lost.has(other.rank)) return;
    if (this.#isCut(self, other) || other.coordinator.lost.has(self.rank))
      return self.coordinator.lose(other.rank, this.#silenceAt(self));
    // Once the network is divided, a rank that is gone may have finished on the other side.
    if (!other.alive) return self.coordinator.lose(other.rank, this.divided ? SILENCE : DEATH);
    for (const [near, far] of [
      [self, other],
      [other, self],
    ]) {
      near.linked.add(far.rank);
      near.coordinator.onLinked(far.rank);
      for (const [to, text] of near.waiting.splice(0)) this.#report(near, to, text);
    }
  }

  /** Any part of what it has sent may still arrive, and then its links end. */
  kill(victim) {
    victim.alive = false;
    for (const other of this.ranks.filter(({ linked }) => linked.has(victim.rank))) {
      if (victim.linked.has(other.rank) && !this.#isCut(victim, other)) this.#end(victim, other, DEATH);
    }
  }

  get divided() {
    return this.#cuts.size > 0;
  }

  /** From now on nothing passes between the two, and in time each notices. */
  cut(one, other) {
    this.#cuts.add(`${one.rank} ${other.rank}`).add(`${other.rank} ${one.rank}`);
    if (other.linked.has(one.rank)) this.#end(one, other, this.#silenceAt(other));
    if (one.linked.has(other.rank)) this.#end(other, one, this.#silenceAt(one));
  }

  expel(self, other) {
    this.later(`${self.rank} to ${other.rank}`, other, () => other.coordinator.lose(self.rank, this.#silenceAt(other)));
  }

  #isCut(one, other) {
    return this.#cuts.has(`${one.rank} ${other.rank}`);
  }

  #silenceAt({ stopped }) {
    return { ...SILENCE, afterStop: stopped };
  }

  #end(from, to, loss) {
    const name = `${from.rank} to ${to.rank}`;
    this.#queues.get(name)?.splice(this.random() * (this.#queues.get(name).length + 1));
    this.later(name, to, () => to.coordinator.lose(from.rank, loss));
  }

  async run(onTurn) {
    for (let turn = 0, idle = 0; idle < 5; turn++) {
      onTurn(turn);
      idle = this.step() ? 0 : idle + 1;
      await 0;
    }
  }

  /** Returns false if nothing is left to happen. */
  step() {
    const ready = [...this.#queues.values()].filter((queue) => queue.length > 0);
    ready[Math.floor(this.random() * ready.length)]?.shift()();
    return ready.length > 0;
  }

  #report(self, to, text) {
    const other = this.ranks[to];
    if (!self.linked.has(to)) self.waiting.push([to, text]);
    else if (!this.#isCut(self, other))
      this.later(`${self.rank} to ${to}`, other, () => other.coordinator.onReport(self.rank, JSON.parse(text)));
  }
}

/** Some rank dies, the rest shrink or close their group, and more die meanwhile. Returns how many hubs it took. */
async function shrinkUnder(random) {
  const size = 2 + Math.floor(random() * 7);
  const network = new Network(size, random);
  const { ranks } = network;
  // Sometimes the hub is not in the group.
  const members = range(size).filter((rank) => rank > 0 || random() < 0.8);
  const victim = () => (random() < 0.6 ? ranks.find(({ alive }) => alive) : ranks[Math.floor(random() * size)]);
  network.kill(victim());
  const dead = ranks.findIndex(({ alive }) => !alive);
  const leavers = members.filter(() => random() < 0.15);
  for (const self of members.map((rank) => ranks[rank])) {
    const { rank, coordinator } = self;
    const remaining = () => members.filter((member) => !self.left.has(member));
    const begin = async () => {
      if (leavers.includes(rank))
        coordinator.notify(members, { group: 'g', from: rank, left: { collectives: 0, receivers: [] } });
      else
        self.outcome = await agreeOnSurvivors(
          coordinator,
          { id: 'g', members },
          remaining,
          (survivors) => (self.made = survivors),
        );
      if (self.alive) self.returned = self.outcome?.created;
      for (const other of self.returned ?? [])
        assert.ok(ranks[other].made || !ranks[other].alive, `rank ${other} has no group yet`);
    };
    network.later(`${rank} begins`, self, () => (self.running = begin()));
  }
  const deaths = range(Math.floor(random() * 3)).map(() => Math.floor(random() * 12 * size));
  await network.run((turn) => {
    for (const _ of deaths.filter((at) => at === turn)) if (ranks.some(({ alive }) => alive)) network.kill(victim());
  });
  const living = members.filter((rank) => ranks[rank].alive && !leavers.includes(rank));
  for (const rank of living) assert.ok(ranks[rank].returned, `rank ${rank} hangs`);
  for (const rank of living) assert.equal(ranks[rank].outcome.outvotedBy, undefined);
  await Promise.all(living.map((rank) => ranks[rank].running));
  const answers = ranks.flatMap(({ returned }) => (returned ? [returned] : []));
  for (const answer of answers) {
    assert.deepEqual(answer, answers[0]);
    assert.ok(living.every((rank) => answer.includes(rank)));
    assert.ok(answer.every((rank) => members.includes(rank) && rank !== dead && !leavers.includes(rank)));
  }
  return living.length > 1 ? ranks[living[0]].coordinator.hub + 1 : 0;
}

/** Each rank shrinks until it has a whole group, which it then keeps as `final`, or is outvoted. */
function keepShrinking(network) {
  for (const self of network.ranks) {
    const begin = async () => {
      for (let group = { id: '', members: range(network.ranks.length) }; !self.final; ) {
        const { id, members } = group;
        const make = (survivors) => ({ id: `${id}/${survivors[0]}`, members: survivors });
        const { created, outvotedBy } = await agreeOnSurvivors(self.coordinator, group, () => members, make);
        group = created;
        // So that it hears of all that has happened.
        await new Promise((resolve) => network.idle.push(resolve));
        if (outvotedBy) self.final = [];
        else if (!group.members.some((rank) => self.coordinator.lost.has(rank))) self.final = group.members;
      }
    };
    network.later(`${self.rank} begins`, self, begin);
  }
}

/** Returns the groups that go on once nothing more happens. */
async function outcomeOf(network, onTurn) {
  keepShrinking(network);
  for (let first = true; first || network.idle.length > 0; first = false) {
    for (const resume of network.idle.splice(0)) resume();
    await network.run(first ? onTurn : () => {});
  }
  const living = network.ranks.filter(({ alive }) => alive);
  for (const { rank, final } of living) assert.ok(final, `rank ${rank} hangs`);
  return [...new Set(living.map(({ final }) => String(final)))].filter(Boolean);
}

/** Links are cut at any moment, between two sides or anyhow, and ranks may die too. Returns how many groups go on. */
async function divideUnder(random) {
  const size = 2 + Math.floor(random() * 6);
  const network = new Network(size, random);
  const { ranks } = network;
  const moment = () => Math.floor(random() ** 2 * 10 * size);
  const [sides, anyhow, at] = [ranks.map(() => random() < 0.5), random() < 0.4, moment()];
  const cuts = ranks.flatMap((one) =>
    ranks
      .slice(0, one.rank)
      .filter((other) => (anyhow ? random() < 0.4 : sides[one.rank] !== sides[other.rank]))
      .map((other) => [anyhow ? moment() : at, one, other]),
  );
  const deaths = ranks.filter(() => random() < 0.15).map((victim) => [moment(), victim]);
  const groups = await outcomeOf(network, (turn) => {
    for (const [when, one, other] of cuts) if (when === turn) network.cut(one, other);
    for (const [when, victim] of deaths) if (when === turn) network.kill(victim);
  });
  assert.ok(groups.length <= 1, `the job goes on as ${groups.join(' and as ')}`);
  return groups.length;
}

/** A cut that comes before the shrink leaves the larger side, or the lowest rank's. A stopped rank takes nobody along. */
async function outvoteUnder(random) {
  const size = 2 + Math.floor(random() * 6);
  const network = new Network(size, random);
  const { ranks } = network;
  const stopped = size > 2 && random() < 0.5 ? ranks[Math.floor(random() * size)] : undefined;
  const apart = stopped ? [stopped] : ranks.filter(({ rank }) => rank > 0 && random() < 0.5);
  const rest = ranks.filter((each) => !apart.includes(each));
  if (stopped) stopped.stopped = true;
  // It wakes when only one of its links has timed out.
  const givers = stopped ? rest.filter(({ rank }) => stopped.linked.has(rank)).slice(-1) : rest;
  for (const one of apart) for (const other of givers) network.cut(one, other);
  const winners = apart.length > rest.length ? apart : rest;
  assert.deepEqual(await outcomeOf(network, () => {}), [String(winners.map(({ rank }) => rank))]);
}

const soakCount = 300_000;

test('shrink ends, with one set of survivors, whoever dies and whenever', () =>
  underSeeds({ count: 5000, soakCount, wanted: [1, 2, 3], least: 101 }, async (random) => [await shrinkUnder(random)]));

test('at most one group goes on, however the network is cut and whenever', () =>
  underSeeds({ count: 4000, soakCount, wanted: [0, 1], least: 101 }, async (random) => [await divideUnder(random)]));

test('the side with a quorum goes on whole', () => underSeeds({ count: 1000, soakCount }, outvoteUnder));

run();
