// Large messages that the application writes to a socket from where they lie.

import { assert, assertPattern, echo, MiB, pattern, range } from '../support/kit.js';
import { pathsOf } from '../support/paths.js';
import { run, test } from '../support/suite.js';

for (const [way, extra] of [
  ['tcp', {}],
  ['tcp with a secret', { secret: 'sockets' }],
]) {
  const terms = { options: { transport: 'tcp', assist: true, ...extra }, transport: 'tcp' };

  test(`a socket with room takes a message without a copy [${way}]`, async (t) => {
    const { peer } = await t.pair(async ({ peer }) => {
      for await (const { data } of peer) await peer.send(String(data.length));
    }, terms);
    const copies = [];
    for (const seed of range(20)) {
      const { copiedBytes } = await pathsOf(peer, () => Promise.all([peer.send(pattern(MiB, seed)), peer.recv()]));
      copies.push(copiedBytes);
    }
    assert.equal(Math.min(...copies), 0, copies.join());
  });

  test(`what a full socket does not take is copied before the Buffer can change [${way}]`, async (t) => {
    const { peer, child } = await t.pair(echo, { ...terms, options: { ...terms.options, window: '64MiB' } });
    const size = 2 * MiB + 13;
    const reused = Buffer.alloc(size);
    child.kill('SIGSTOP');
    // Until the kernel holds no more.
    let seed = 0;
    for (; peer.stats().copiedBytes === 0; seed++) {
      reused.set(pattern(size, seed));
      const sent = peer.send(reused);
      reused.fill(0);
      await sent;
      await peer.send('between');
    }
    child.kill('SIGCONT');
    for (const each of range(seed)) {
      assertPattern((await peer.recv()).data, size, each);
      assert.equal(String((await peer.recv()).data), 'between');
    }
  });

  test(`a blocking send of many packets needs no event loop [${way}]`, async (t) => {
    const { peer } = await t.pair(echo, terms);
    peer.sendSync(pattern(40 * MiB), { timeout: 20_000 });
    assertPattern(peer.recvSync({ timeout: 20_000 }).data, 40 * MiB);
  });
}

run();
