// Which servers a client ejects, on a clock of the test's own.
import { Health, Outliers } from '../../dist/src/client/outliers.js';
import { assert, range, seeded } from '../support/kit.js';
import { run, test } from '../support/suite.js';

/** Each server in turn gets a call every `gap` ms, unless it is ejected. `answer` gives [outcome, milliseconds, method]. */
function simulate({ servers = 3, gap = 2, seconds, seed = 1 }, answer) {
  const [outliers, random] = [new Outliers(), seeded(seed)];
  const fleet = range(servers).map(
    (index) =>
      new Health(
        String(index),
        () => true,
        () => {},
      ),
  );
  for (const server of fleet) outliers.add(server);
  const calls = [];
  let running = [];
  for (let time = 1e6, turn = 0; time < 1e6 + 1000 * seconds; time += gap) {
    for (const { server, attempt, outcome, end } of running)
      if (end <= time) outliers.report(server, attempt, outcome, end);
    running = running.filter(({ end }) => end > time);
    while (fleet[turn % servers].ailment && fleet[turn % servers].dueAt > time) turn++;
    const index = turn++ % servers;
    const second = (time - 1e6) / 1000;
    const [outcome, took, method = 'm'] = answer({ index, second, random });
    const probe = outliers.onStart(fleet[index], { method, startedAt: time, timed: true });
    running.push({
      server: fleet[index],
      attempt: { method, startedAt: time, probe, timed: true },
      outcome,
      end: time + took,
    });
    calls.push({ index, second, probe });
  }
  const between = (from, to) => calls.filter(({ second }) => from <= second && second < to);
  const share = (index, from, to) =>
    between(from, to).filter((call) => call.index === index).length / between(from, to).length;
  return { share, probes: calls.filter(({ probe }) => probe) };
}

const ILLS = {
  'always fails': () => ['failed', 0.1],
  'fails half of its calls': (random) => (random() < 0.5 ? ['failed', 0.1] : ['answered', 5]),
  'times out': () => ['failed', 100],
  'never answers': () => ['answered', Infinity],
  'is ten times slower': () => ['answered', 50],
};

for (const [name, ill] of Object.entries(ILLS)) {
  test(`a server that ${name} gets under 2% of the calls, and its share within 10 s of recovering`, () => {
    for (const seed of range(10)) {
      const { share } = simulate({ seconds: 42, seed }, ({ index, second, random }) => {
        if (index === 0 && second >= 1 && second < 31) return ill(random);
        return [random() < 0.02 ? 'failed' : 'answered', 4 + 2 * random()];
      });
      assert.ok(share(0, 2, 31) < 0.02, `${share(0, 2, 31)} with seed ${seed}`);
      assert.ok(share(0, 41, 42) > 0.3, `${share(0, 41, 42)} with seed ${seed}`);
    }
  });
}

test('probes come one at a time, and ever more rarely', () => {
  const { probes } = simulate({ seconds: 21 }, ({ index }) => (index === 0 ? ['failed', 0.1] : ['answered', 5]));
  assert.deepEqual(
    probes.slice(1).map(({ second }, at) => Math.round(second - probes[at].second)),
    [1, 2, 4, 6, 6],
  );
});

const COMMON = {
  'rare errors': ({ random }) => [random() < 0.03 ? 'failed' : 'answered', 1],
  'frequent errors': ({ random }) => [random() < 0.4 ? 'failed' : 'answered', 1],
  'an outage of all': ({ second }) => [second % 10 > 5 ? 'failed' : 'answered', 1],
  'a long tail': ({ random }) => ['answered', random() < 0.1 ? 50 : 1],
  'methods that differ': ({ index }) => (index === 0 ? ['answered', 50, 'report'] : ['answered', 1, 'get']),
  'a pause of one': ({ index, second }) => [
    'answered',
    index === 0 && second % 10 > 9.7 ? 1e4 - 1000 * (second % 10) : 1,
  ],
  'a server that is twice as slow': ({ index }) => ['answered', index === 0 ? 10 : 5],
};

test('what any server may do ejects none', () => {
  for (const [name, answer] of Object.entries(COMMON))
    for (const seed of range(3)) assert.deepEqual(simulate({ seconds: 100, seed }, answer).probes, [], name);
});

test('a third of the servers always stays in service, and those that were ejected return when the rest fail too', () => {
  const most = simulate({ servers: 6, seconds: 5 }, ({ index }) => [index < 5 ? 'failed' : 'answered', 1]);
  assert.ok(range(6).filter((index) => most.share(index, 2, 5) > 0.1).length >= 2);
  const all = simulate({ seconds: 12 }, ({ index, second }) => [index === 0 || second > 10 ? 'failed' : 'answered', 1]);
  assert.deepEqual([all.share(0, 9, 10) < 0.01, all.share(0, 11, 12) > 0.3], [true, true]);
});

run();
