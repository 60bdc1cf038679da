// One end of a connection gives up, and lives on, at each step of set-up and teardown.
import { statSync, utimesSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { assert, createRuntime, echo, internal, MiB, once, pattern, range, seeded, sleep } from '../support/kit.js';
import { run, SOAK, test, testEachTransport } from '../support/suite.js';

/** Listens, and does as it is told. To `reuse` is to give every free low descriptor to another file. */
const obey = async ({ arg, tell, heard }) => {
  const { closeSync, openSync } = await import('node:fs');
  const runtime = await createRuntime(arg.options);
  const listener = await runtime.listen();
  void (async () => {
    for await (const peer of listener) echo({ peer }).catch(() => {});
  })();
  const files = [];
  tell(listener.address);
  for (;;) {
    const [action, address] = await heard();
    for (const fd of files.splice(0)) closeSync(fd);
    if (action === 'reuse') {
      // The engine drops a worker a moment after the socket has closed.
      await sleep(10);
      for (const _ of range(32)) files.push(openSync(arg.bystander, 'r+'));
      tell();
      continue;
    }
    const visit = async () => {
      const peer = await runtime.connect(address);
      await peer.send('hello');
      await peer.recv();
      await peer.close();
      return peer.transport;
    };
    void visit().then(
      (transport) => action === 'visit' && tell(transport),
      (error) => action === 'visit' && tell(error.message),
    );
  }
};

async function startEnd(t, bystander) {
  const child = t.child(obey, { arg: { options: { ...t.options, connectTimeout: 600 }, bystander } });
  const ask = (...request) => {
    child.tell(request);
    return child.heard();
  };
  return { child, ask, address: await child.heard() };
}

/**
 * Passes a connection on until `step` pieces have come from the end numbered `quitter`. That end is then cut off, and
 * reuses its descriptors before the other gets the last piece. Resolves to false if the connection ended sooner.
 */
async function cutAt(ends, quitter, step) {
  const proxy = createServer({ noDelay: true }).listen(0, '127.0.0.1');
  await once(proxy, 'listening');
  ends[0].child.tell(['try', `127.0.0.1:${proxy.address().port}`]);
  const [host, port] = ends[1].address.split(':');
  const sockets = [(await once(proxy, 'connection'))[0], connect({ host, port, noDelay: true })];
  proxy.close();
  const [from, to] = [sockets[quitter], sockets[1 - quitter]].map((socket) => socket.on('error', () => {}));
  to.pipe(from);
  let pieces = 0;
  const held = await new Promise((resolve) => {
    from.on('data', (piece) => (++pieces < step ? to.write(piece) : resolve(piece))).on('close', () => resolve());
  });
  from.destroy();
  if (held) {
    await ends[quitter].ask('reuse');
    to.write(held);
    await sleep(30);
  }
  to.destroy();
  return held !== undefined;
}

testEachTransport(
  'an end that gives up at any step harms neither process, and its other files are never mapped',
  async (t) => {
    const bystander = join(t.directory(), 'bystander');
    writeFileSync(bystander, pattern(2 * MiB));
    // Mapping a file sets its time of access.
    utimesSync(bystander, 0, 0);
    const ends = await Promise.all([startEnd(t, bystander), startEnd(t, bystander)]);
    for (const quitter of [0, 1]) {
      let step = 1;
      while (await cutAt(ends, quitter, step++)) {
        assert.equal(await ends[0].ask('visit', ends[1].address), t.transport);
        assert.equal(statSync(bystander).atimeMs, 0, `UCX mapped another file at step ${step - 1}`);
      }
      assert.ok(step > (['tcp', 'unix'].includes(t.transport) ? 3 : 6), `only ${step} steps were reached`);
    }
  },
);

/** Hangs up on half of its handshakes, within 2 ms of one of their later messages. Dials if it has an address. */
const hangUpAtRandom = async ({ arg: { options, address, attempts }, tell }) => {
  const { prototype } = (await internal('net/handshake-socket')).HandshakeSocket;
  const random = seeded(address ? 1 : 2);
  const messagesLeft = new WeakMap();
  const { send } = prototype;
  prototype.send = function (...args) {
    send.apply(this, args);
    const left = (messagesLeft.get(this) ?? 2 + Math.floor(10 * random())) - 1;
    messagesLeft.set(this, left);
    if (left > 0) return;
    const at = performance.now() + 2 * random() ** 3;
    setImmediate(() => {
      while (performance.now() < at);
      this.abort(new Error('it gave up'));
    });
  };
  const runtime = await createRuntime(options);
  if (!address) {
    const listener = await runtime.listen();
    tell(listener.address);
    for await (const peer of listener) peer.destroy();
  }
  const outcomes = new Set();
  for (const _ of range(attempts)) {
    const peer = await runtime.connect(address).catch((error) => void outcomes.add(error.code));
    if (peer) outcomes.add(peer.transport);
    peer?.destroy();
  }
  return [...outcomes];
};

testEachTransport('an end that hangs up in the midst of setting its transport up harms neither process', async (t) => {
  const { options } = t;
  const listener = t.child(hangUpAtRandom, { arg: { options } });
  const arg = { options, address: await listener.heard(), attempts: SOAK ? 5000 : 200 };
  // Two at once, so that the processes also preempt each other.
  for (const outcomes of await Promise.all(range(2).map(() => t.child(hangUpAtRandom, { arg }).result))) {
    assert.ok(outcomes.includes(t.transport) && outcomes.includes('ERR_CONNECT'), outcomes.join());
  }
  listener.kill('SIGTERM');
  assert.equal(await listener.exited, 'SIGTERM');
});

const ABORTS = SOAK ? 20_000 : 400;
test(`${ABORTS} connects that are aborted at random harm neither process`, async (t) => {
  const { ask, address } = await startEnd(t);
  const runtime = await t.runtime();
  const random = seeded(11);
  const abortMany = async () => {
    for (const _ of range(ABORTS / 4)) {
      const signal = AbortSignal.timeout(Math.floor(20 * random()));
      await runtime.connect(address, { signal }).then(
        (peer) => peer.destroy(),
        (error) => assert.equal(error, signal.reason),
      );
    }
  };
  await Promise.all(range(4).map(abortMany));
  assert.equal(await ask('visit', address), 'shm');
});

run();
