import {
  assert,
  assertPattern,
  createRuntime,
  holdUntilInput,
  isPending,
  KiB,
  MiB,
  pattern,
  range,
  rejects,
  sleep,
} from '../support/kit.js';
import { run, testEachMode } from '../support/suite.js';

const SIZES = [10, 70 * KiB, 0, MiB, 3000, 5 * MiB, 1];

async function expectAll(peer) {
  let count = 0;
  for await (const { data } of peer) assertPattern(data, SIZES[count % SIZES.length], count++);
  assert.equal(await peer.closed, undefined);
  return count;
}

const stay = ({ heard }) => heard();

testEachMode('send then close delivers everything', async (t) => {
  const sender = async ({ peer, arg }) => {
    for (const seed of range(21)) peer.send(pattern(arg[seed % arg.length], seed));
    await peer.close();
    process.exit(0);
  };
  const { peer } = await t.pair(sender, { arg: SIZES });
  assert.equal(await expectAll(peer), 21);
  await rejects(peer.recv(), 'ERR_PEER_CLOSED');
  await rejects(peer.send('x'), 'ERR_PEER_CLOSED');
  await rejects(peer.drain(), 'ERR_PEER_CLOSED');
  await rejects(peer.flush(), 'ERR_PEER_CLOSED');
  assert.equal(peer.trySend('x'), false);
  await peer.close();
});

testEachMode('send then fall off the end of the script delivers everything, and is a clean close', async (t) => {
  const sender = ({ peer, arg }) => {
    for (const seed of range(5)) peer.send(pattern(arg[seed], seed));
    assert.ok(peer.trySend(pattern(arg[5], 5)));
  };
  const { peer, child } = await t.pair(sender, { arg: SIZES });
  assert.equal(await expectAll(peer), 6);
  assert.deepEqual([await child.exited, child.stderr], [0, '']);
});

testEachMode('so it does if what is left to do at exit needs no turn of the event loop', async (t) => {
  const sender = async ({ peer, runtime, arg }) => {
    // A group of one is left at once.
    await runtime.join({ rank: 0, size: 1 });
    for (const seed of range(3)) peer.send(pattern(arg[seed], seed));
  };
  const { peer, child } = await t.pair(sender, { arg: SIZES });
  assert.equal(await expectAll(peer), 3);
  assert.deepEqual([await child.exited, child.stderr], [0, '']);
});

testEachMode('both ends close at once, and everything arrives', async (t) => {
  const side = async ({ peer, arg }) => {
    await peer.send('go');
    await peer.recv();
    for (const seed of range(14)) peer.send(pattern(arg[seed % arg.length], seed));
    const closed = peer.close();
    let count = 0;
    for await (const { data } of peer) assertPattern(data, arg[count % arg.length], count++);
    await closed;
    return [count, await peer.closed];
  };
  const { peer, child } = await t.pair(side, { arg: SIZES });
  assert.deepEqual(await Promise.all([side({ peer, arg: SIZES }), child.result]), Array(2).fill([14, undefined]));
});

testEachMode('close waits neither for reads nor for a busy application, and what arrived can be read', async (t) => {
  const late = async ({ peer, tell }) => {
    await peer.send('answer');
    tell();
    holdUntilInput();
    // It was delivered, and the goodbye said so.
    await peer.close();
    return String((await peer.recv()).data);
  };
  const { peer, child } = await t.pair(late);
  await Promise.all([peer.recv(), child.heard()]);
  await peer.send('parting');
  await Promise.all([peer.close(), peer.close()]);
  await rejects(peer.send('x'), 'ERR_CLOSED');
  child.release();
  assert.equal(await child.result, 'parting');
});

testEachMode(
  'a message far larger than the window reaches a reader that is busy until its sender has gone',
  async (t) => {
    const size = 48 * MiB;
    const late = async ({ peer, tell, arg }) => {
      tell();
      holdUntilInput();
      assertPattern((await peer.recv()).data, arg);
    };
    const { peer, runtime, child } = await t.pair(late, { arg: size });
    await child.heard();
    await peer.send(pattern(size));
    await runtime.close();
    child.release();
    await child.result;
  },
);

testEachMode('what was flushed survives the sender being killed', async (t) => {
  const sender = async ({ peer }) => {
    for (const seed of range(30)) peer.send(pattern(100 * KiB, seed));
    await peer.flush();
    process.kill(process.pid, 'SIGKILL');
  };
  const { peer } = await t.pair(sender);
  assert.equal((await peer.closed).code, 'ERR_PEER_LOST');
  assert.equal(peer.stats().unreadBytes, 30 * (100 * KiB + 128));
  for (const seed of range(30)) assertPattern((await peer.recv()).data, 100 * KiB, seed);
  await rejects(peer[Symbol.asyncIterator]().next(), 'ERR_PEER_LOST');
});

testEachMode('close gives up after closeTimeout, and says why', async (t) => {
  const { peer } = await t.pair(stay, { here: { closeTimeout: 100 }, there: { window: 1 } });
  await peer.send('fills the window');
  const waiting = rejects(peer.send('waits'), 'ERR_TIMEOUT');
  await rejects(peer.close(), 'ERR_TIMEOUT', /closeTimeout.*1 sends/);
  await waiting;
  assert.equal((await peer.closed).code, 'ERR_TIMEOUT');
});

testEachMode('close rejects if the peer closed before it had everything', async (t) => {
  const { peer, child } = await t.pair(({ peer, heard }) => heard().then(() => peer.close()), { there: { window: 1 } });
  await peer.send('fills the window');
  const waiting = rejects(peer.send('never fits'), 'ERR_PEER_CLOSED');
  child.tell();
  await waiting;
  await rejects(peer.close(), 'ERR_PEER_CLOSED');
});

testEachMode('destroy rejects all that is pending, and the peer finds this end lost', async (t) => {
  const { peer, child, runtime } = await t.pair(
    async ({ peer, heard }) =>
      (await Promise.all([peer.closed, heard(), peer.recv({ tag: 1 }).catch(() => {})]))[0].code,
    {
      there: { window: 1 },
    },
  );
  child.tell();
  await child.stop();
  const pending = [
    peer.send(runtime.alloc(64 * MiB)),
    peer.send('x'),
    peer.recv(),
    peer.drain(),
    peer.flush(),
    peer.call('m'),
    peer.acceptStream(),
  ];
  peer.destroy();
  peer.destroy();
  await Promise.all(pending.map((each) => rejects(each, 'ERR_CLOSED')));
  assert.equal((await peer.closed).code, 'ERR_CLOSED');
  await peer.close();
  child.kill('SIGCONT');
  assert.equal(await child.result, 'ERR_PEER_LOST');
});

testEachMode('closing a listener leaves its peers open, and closing the runtime closes them', async (t) => {
  const { peer, runtime, listener, child } = await t.pair(async ({ peer }) => [
    String((await peer.recv()).data),
    await peer.recv().catch((error) => error.code),
  ]);
  const accepting = rejects(listener.accept(), 'ERR_CLOSED');
  await listener.close();
  await accepting;
  for await (const _ of listener) assert.fail('there are no more peers');
  peer.send('still open');
  await Promise.all([runtime.close(), runtime[Symbol.asyncDispose]()]);
  assert.deepEqual(await child.result, ['still open', 'ERR_PEER_CLOSED']);
  await rejects(runtime.listen(), 'ERR_CLOSED');
  await rejects(runtime.connect(listener.address), 'ERR_CLOSED');
});

testEachMode('only a listener, a handler or a pending operation keeps the process alive', async (t) => {
  const holders = {
    listener: async ({ runtime }) => {
      const listener = await runtime.listen();
      process.once('SIGUSR2', () => listener.close());
    },
    handler: ({ peer }) =>
      void process.once(
        'SIGUSR2',
        peer.onMessage(() => {}),
      ),
    method: ({ peer, runtime }) => {
      runtime.handle('m', () => {});
      process.once('SIGUSR2', () => peer.close());
    },
    receive: ({ peer }) => {
      const controller = new AbortController();
      peer.recv({ signal: controller.signal }).catch(() => {});
      process.once('SIGUSR2', () => controller.abort());
    },
  };
  const listener = await (await t.runtime()).listen();
  const children = [];
  for (const holder of Object.values(holders)) children.push((await t.visitor(listener, holder)).child);
  const { child: idle } = await t.visitor(listener, () => {});
  assert.equal(await idle.exited, 0);
  await sleep(100);
  for (const child of children) {
    assert.ok(await isPending(child.exited, 0));
    child.kill('SIGUSR2');
  }
  assert.deepEqual(await Promise.all(children.map((child) => child.exited)), [0, 0, 0, 0]);
});

testEachMode('a script whose data cannot leave ends after closeTimeout, and warns once', async (t) => {
  const forgetful = ({ peer, tell }) => {
    tell();
    holdUntilInput();
    peer.trySend('never acknowledged');
  };
  const stuck = async ({ arg, tell, heard }) => {
    const listener = await (await createRuntime(arg)).listen();
    tell(listener.address);
    const peer = await listener.accept();
    if (await heard()) peer.close();
    await sleep(20);
    tell();
    holdUntilInput();
  };
  for (const saysGoodbye of [false, true]) {
    const receiver = t.child(stuck, { arg: t.options });
    const sender = t.child(forgetful, {
      connect: { address: await receiver.heard(), options: { ...t.options, closeTimeout: 200 } },
    });
    assert.equal(await sender.heard(), t.transport);
    await sender.heard();
    receiver.tell(saysGoodbye);
    await receiver.heard();
    await receiver.stop();
    sender.release();
    assert.equal(await sender.exited, 0);
    assert.equal(sender.stderr.match(/RINGLANE_DATA_LOST.*closeTimeout/g)?.length, 1);
  }
});

run();
