// The coordinator's protocol in memory: reports are delayed, links take time to open, and ranks die or leave at any moment.
import { Coordinator } from '../../dist/src/group/job/coordinator.js';
import { agreeOnSurvivors } from '../../dist/src/group/job/survivors.js';
import { assert, range, seeded } from '../support/kit.js';
import { run, SOAK, test } from '../support/suite.js';

const DEATH = { why: 'it died', departed: false };

class Network {
  /** Each is a queue of events that keep their order. */
  #queues = new Map();

  constructor(size, random) {
    this.random = random;
    this.ranks = range(size).map((rank) => {
      const self = { rank, alive: true, linked: new Set(), waiting: [], left: new Set() };
      const links = {
        linked: () => self.linked,
        isLinked: (other) => self.linked.has(other),
        report: (to, report) => this.#report(self, to, JSON.stringify(report)),
        reach: (to) => this.later(`${rank} dials ${to}`, self, () => this.link(self, this.ranks[to])),
      };
      const owner = {
        onLost(lost) {
          assert.ok(!self.ranks[lost].alive, `rank ${lost} was taken for lost`);
          self.linked.delete(lost);
        },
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
    if (!other.alive) return self.coordinator.lose(other.rank, DEATH);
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
      const name = `${victim.rank} to ${other.rank}`;
      this.#queues.get(name)?.splice(this.random() * (this.#queues.get(name).length + 1));
      this.later(name, other, () => other.coordinator.lose(victim.rank, DEATH));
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
    if (self.linked.has(to))
      this.later(`${self.rank} to ${to}`, other, () => other.coordinator.onReport(self.rank, JSON.parse(text)));
    else self.waiting.push([to, text]);
  }
}

/** Some rank dies, the rest shrink or close their group, and more die meanwhile. Returns how many hubs it took. */
async function shrinkUnder(seed) {
  const random = seeded(seed);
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
      else self.outcome = await agreeOnSurvivors(coordinator, 'g', remaining, (survivors) => (self.made = survivors));
      if (self.alive) self.returned = self.outcome?.created;
      for (const other of self.returned ?? [])
        assert.ok(ranks[other].made || !ranks[other].alive, `rank ${other} has no group yet`);
    };
    network.later(`${rank} begins`, self, () => (self.running = begin()));
  }
  const deaths = range(Math.floor(random() * 3)).map(() => Math.floor(random() * 12 * size));
  for (let turn = 0, idle = 0; idle < 5; turn++) {
    for (const _ of deaths.filter((at) => at === turn)) if (ranks.some(({ alive }) => alive)) network.kill(victim());
    idle = network.step() ? 0 : idle + 1;
    await 0;
  }
  const living = members.filter((rank) => ranks[rank].alive && !leavers.includes(rank));
  for (const rank of living) assert.ok(ranks[rank].returned, `rank ${rank} hangs`);
  await Promise.all(living.map((rank) => ranks[rank].running));
  const answers = ranks.flatMap(({ returned }) => (returned ? [returned] : []));
  for (const answer of answers) {
    assert.deepEqual(answer, answers[0]);
    assert.ok(living.every((rank) => answer.includes(rank)));
    assert.ok(answer.every((rank) => members.includes(rank) && rank !== dead && !leavers.includes(rank)));
  }
  return living.length > 1 ? ranks[living[0]].coordinator.hub + 1 : 0;
}

test('shrink ends, with one set of survivors, whoever dies and whenever', async () => {
  const seeds = process.env.TEST_SEED ? [Number(process.env.TEST_SEED)] : range(SOAK ? 300_000 : 5000);
  const hubs = [];
  for (const seed of seeds) {
    hubs.push(await shrinkUnder(seed).catch((error) => assert.fail(`TEST_SEED=${seed}: ${error.stack}`)));
  }
  if (seeds.length > 1) for (const count of [1, 2, 3]) assert.ok(hubs.filter((each) => each === count).length > 100);
});

run();
