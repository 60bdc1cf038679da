import { assert, assertPattern, echo, KiB, MiB, pattern, range, sleep, until } from '../support/kit.js';
import { run, testEachMode } from '../support/suite.js';

testEachMode('blocking calls exchange every size, with no event loop', async (t) => {
  const server = ({ peer }) => {
    for (let i = 0; i < 8; i++) peer.sendSync(peer.recvSync().data, { tag: 3 });
  };
  const { peer, runtime } = await t.pair(server);
  for (const size of [0, 64, 100 * KiB, 9 * MiB]) {
    for (const into of [undefined, runtime.alloc(size)]) {
      peer.sendSync(pattern(size, 1));
      const { data, tag } = peer.recvSync({ tag: 3, into });
      assertPattern(data, size, 1);
      assert.equal(tag, 3);
    }
  }
});

testEachMode('a timeout means that nothing was transferred', async (t) => {
  const reader = async ({ peer, heard }) => {
    await heard();
    return [String((await peer.recv()).data), String((await peer.recv()).data)];
  };
  const { peer, child } = await t.pair(reader, { there: { window: 1 } });
  for (const timeout of [0, 20]) assert.throws(() => peer.recvSync({ timeout }), { code: 'ERR_TIMEOUT' });
  peer.sendSync('first');
  assert.throws(() => peer.sendSync('never', { timeout: 20 }), { code: 'ERR_TIMEOUT' });
  child.tell();
  peer.sendSync('second');
  assert.deepEqual(await child.result, ['first', 'second']);
});

testEachMode('no handler runs inside a blocking call, and none loses a message to it', async (t) => {
  const { peer } = await t.pair(echo);
  const seen = [];
  peer.onMessage((data) => seen.push(Number(data)), { tag: 1 });
  const older = peer.recv({ tag: 2 });
  for (const index of range(3)) peer.sendSync(String(index), { tag: 1 });
  for (const text of ['older', 'newer']) peer.sendSync(text, { tag: 2 });
  assert.equal(String(peer.recvSync({ tag: 2 }).data), 'newer');
  assert.deepEqual(seen, []);
  assert.equal(String((await older).data), 'older');
  await until(() => seen.length === 3);
  assert.deepEqual(seen, [0, 1, 2]);
});

testEachMode('a handler may itself block', async (t) => {
  const { peer } = await t.pair(echo);
  const seen = [];
  const ask = (data) => {
    peer.sendSync(`${data}!`, { tag: 2 });
    seen.push(String(peer.recvSync({ tag: 2 }).data));
  };
  peer.onMessage(ask, { tag: 1 });
  for (const text of ['a', 'b', 'c']) peer.trySend(text, 1);
  await until(() => seen.length === 3);
  assert.deepEqual(seen, ['a!', 'b!', 'c!']);
});

testEachMode('a blocking call ends when the peer closes or dies', async (t) => {
  const closing = await t.pair(({ peer }) => peer.close());
  assert.throws(() => closing.peer.recvSync(), { code: 'ERR_PEER_CLOSED' });
  const dieWhenFull = async ({ peer }) => {
    await until(() => peer.stats().unreadBytes > 0);
    await sleep(50);
    process.kill(process.pid, 'SIGKILL');
  };
  const dying = await t.pair(dieWhenFull, { there: { window: 1 } });
  dying.peer.sendSync('fills the window');
  assert.throws(() => dying.peer.sendSync('waits'), { code: 'ERR_PEER_LOST' });
  assert.throws(() => dying.peer.recvSync(), { code: 'ERR_PEER_LOST' });
});

run();
