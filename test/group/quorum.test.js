// Ranks are stopped, or cut off from each other, and at most one side goes on.
import { assert, holdUntilInput, range, rejects, sleep, until } from '../support/kit.js';
import { filter, heal, makeHosts, partition } from '../support/network.js';
import { startRanks } from '../support/ranks.js';
import { run, test, testEachTransport } from '../support/suite.js';

const options = { peerTimeout: 1200, connectTimeout: 1500, secret: 's' };

/** Tells whom it blames for the failure, and then the old ranks with which it goes on, or whom it may be outvoted by. */
const goOn = async ({ group, runtime, tell, heard, arg = {} }) => {
  // Each rank then has a link to each other.
  await group.alltoall(range(group.size).map(() => 'x'));
  for (const other of range(group.size)) if (other > group.rank) await group.send(other, '');
  for (const from of range(group.rank)) await group.recv({ from });
  await group.barrier();
  tell();
  if (arg.busy) holdUntilInput();
  const { ranks } = await rejects(group.recv(), 'ERR_PEER_LOST');
  // If the cut healed while a link across it was left, the sides would not be those of the cut.
  if (arg.wait) await until(() => runtime.stats().threads[0].peers === 1);
  tell(ranks);
  if (arg.wait) await heard();
  let outcome;
  for (let team = group; !outcome; ) {
    team = await team.shrink({ quorum: arg.quorum }).catch((error) => error);
    if (team.code) outcome = /no quorum/.test(team.message) ? `outvoted by ${team.ranks}` : team.message;
    else outcome = await team.allgather(String(group.rank)).then(String, () => undefined);
  }
  tell(outcome);
  await heard();
};

const heardFrom = (children) => Promise.all(children.map((child) => child.heard()));

async function start(t, size, settings) {
  const children = startRanks(t, size, goOn, { options, ...settings });
  await heardFrom(children);
  return children;
}

test('a rank that was stopped blames itself, and cannot shrink beside the others', async (t) => {
  const attempt = async (victim) => {
    const children = await start(t, 3);
    const [stopped] = children.splice(victim, 1);
    const others = String(range(3).filter((rank) => rank !== victim));
    await stopped.stop();
    assert.deepEqual(await heardFrom(children), [[victim], [victim]]);
    // While they shrink, which is when its word could do harm.
    stopped.kill('SIGCONT');
    assert.deepEqual(await heardFrom(children), [others, others]);
    assert.deepEqual([await stopped.heard(), await stopped.heard()], [[victim], `outvoted by ${others}`]);
  };
  for (const victim of [0, 2]) await attempt(victim);
});

test('it is not believed when it speaks before the rank that gave it up', async (t) => {
  const directory = t.directory();
  const [hub] = startRanks(t, 3, goOn, { directory, ranks: [0], options, arg: { busy: true } });
  const [other, stopped] = startRanks(t, 3, goOn, { directory, ranks: [1, 2], options: { secret: 's' } });
  await heardFrom([hub, other, stopped]);
  await stopped.stop();
  await sleep(2 * options.peerTimeout);
  stopped.kill('SIGCONT');
  assert.deepEqual(await other.heard(), [2]);
  hub.release();
  assert.equal(await other.heard(), '0,1');
});

test('of two ranks, rank 0 goes on after its pause, and rank 1 does not', async (t) => {
  const [first, second] = await start(t, 2);
  await first.stop();
  assert.deepEqual([await second.heard(), await second.heard()], [[0], 'outvoted by 0']);
  first.kill('SIGCONT');
  assert.deepEqual([await first.heard(), await first.heard()], [[0], '0']);
});

test('a socket that closed during a pause proves no death', async (t) => {
  const [first, second] = await start(t, 2);
  await second.stop();
  assert.deepEqual([await first.heard(), await first.heard()], [[1], '0']);
  first.kill();
  await first.exited;
  second.kill('SIGCONT');
  assert.deepEqual([await second.heard(), await second.heard()], [[1], 'outvoted by 0']);
});

testEachTransport('one that closes otherwise does, so the last rank alive goes on', async (t) => {
  const children = await start(t, 3, { options: {} });
  for (const child of children.splice(0, 2)) child.kill();
  await children[0].heard();
  assert.equal(await children[0].heard(), '2');
});

test('ranks that are stopped together, and are the majority, go on together', async (t) => {
  const [awake, ...stopped] = await start(t, 3);
  await Promise.all(stopped.map((child) => child.stop()));
  await awake.heard();
  assert.equal(await awake.heard(), 'outvoted by 1,2');
  for (const child of stopped) child.kill('SIGCONT');
  await heardFrom(stopped);
  assert.deepEqual(await heardFrom(stopped), ['1,2', '1,2']);
});

test('a job that is stopped as a whole goes on as it was, and no timeout of its has run meanwhile', async (t) => {
  const body = async ({ group, tell, heard }) => {
    const sum = group.rank === 0 && group.allreduce(1, 'sum', { timeout: 1000 });
    tell();
    await heard();
    return sum || group.allreduce(1, 'sum');
  };
  const children = startRanks(t, 2, body, { options });
  await heardFrom(children);
  await Promise.all(children.map((child) => child.stop()));
  await sleep(1500);
  for (const child of children) child.kill('SIGCONT');
  await sleep(50);
  for (const child of children) child.tell();
  assert.deepEqual(await Promise.all(children.map(({ result }) => result)), [2, 2]);
});

test('of the two sides of a cut network, one goes on, or with quorum: false, both', async (t) => {
  const attempt = async (sides, arg, expected) => {
    const hosts = await makeHosts(t, 2);
    const join = { root: `${hosts[0].address}:7000`, host: undefined };
    const children = await start(t, sides.length, { hosts: sides.map((side) => hosts[side]), join, arg });
    await partition(t, hosts[0], hosts[1]);
    await heardFrom(children);
    if (arg.wait) await heal(t, hosts[0]);
    if (arg.wait) for (const child of children) child.tell();
    assert.deepEqual(await heardFrom(children), expected);
  };
  await Promise.all([
    attempt([0, 1, 1], {}, ['outvoted by 1,2', '1,2', '1,2']),
    attempt([0, 1, 1, 0], { wait: true }, ['0,3', 'outvoted by 0,3', 'outvoted by 0,3', '0,3']),
  ]);
  await attempt([0, 1, 1], { quorum: false }, ['0', '1,2', '1,2']);
});

test('a failure of UCX between two ranks that live is no death at either', async (t) => {
  const hosts = await makeHosts(t, 2);
  const body = async ({ group, tell, heard }) => {
    await group.barrier();
    tell(group.stats().links[0].transport);
    await heard();
    await rejects(group.barrier(), 'ERR_PEER_LOST');
    tell(
      await group
        .shrink()
        .catch(({ code }) => ({ code }))
        .then(({ size, code }) => size ?? code),
    );
    await heard();
  };
  const join = { root: `${hosts[0].address}:7000`, host: undefined };
  const children = startRanks(t, 2, body, {
    hosts,
    join,
    options: { secret: 's', transport: 'ucx', ucx: { TLS: 'tcp' } },
  });
  assert.deepEqual(await heardFrom(children), ['ucx-net', 'ucx-net']);
  const rules = ['tcp sport 7000 accept', 'tcp dport 7000 accept', 'tcp flags & rst == 0 reject with tcp reset'];
  for (const host of hosts) for (const rule of rules) await filter(t, host, rule);
  for (const child of children) child.tell();
  assert.deepEqual(await heardFrom(children), [1, 'ERR_PEER_LOST']);
});

run();
