import { request } from 'node:http';
import { Duplex, Readable, Writable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { finished, pipeline } from 'node:stream/promises';
import {
  assert,
  assertPattern,
  isPending,
  KiB,
  MiB,
  once,
  pattern,
  range,
  rejects,
  sleep,
  until,
} from '../support/kit.js';
import { run, SANITIZED, SOAK, testEachMode, testEachTransport } from '../support/suite.js';

const mirror = async ({ peer }) => {
  for (;;) {
    const stream = await peer.acceptStream();
    stream.on('error', () => {}).pipe(stream);
  }
};

testEachMode('many streams carry their own bytes both ways, with half-close', async (t) => {
  const { peer } = await t.pair(mirror, { options: { window: 200 * KiB, maxMessageSize: KiB } });
  const sizes = [0, 1, 70 * KiB, 3 * MiB, ...range(100)];
  const streams = sizes.map((size, seed) => peer.openStream().end(pattern(size, seed)));
  assert.ok(streams[0] instanceof Duplex);
  for (const [seed, answer] of (await Promise.all(streams.map(buffer))).entries())
    assertPattern(answer, sizes[seed], seed);
  await until(() => peer.stats().streams === 0);
});

testEachMode('pipeline moves any amount in flat memory', async (t) => {
  const total = (SOAK ? 5120 : 512) * MiB;
  const sink = async ({ peer }) => {
    const expected = pattern(MiB);
    let [bytes, most] = [0, 0];
    for await (const chunk of await peer.acceptStream()) {
      assert.deepEqual([chunk[0], chunk.at(-1)], [expected[bytes % 251], expected[(bytes + chunk.length - 1) % 251]]);
      bytes += chunk.length;
      most = Math.max(most, process.memoryUsage.rss());
    }
    return { bytes, most };
  };
  const { peer, child } = await t.pair(sink);
  const block = pattern(251 * KiB);
  const before = process.memoryUsage.rss();
  function* source() {
    for (let sent = 0; sent < total; sent += block.length) yield block.subarray(0, total - sent);
  }
  await pipeline(Readable.from(source()), peer.openStream());
  const { bytes, most } = await child.result;
  assert.equal(bytes, total);
  assert.ok(SANITIZED || (most < 250 * MiB && process.memoryUsage.rss() - before < 100 * MiB), String(most));
});

testEachMode('node:http serves requests over streams', async (t) => {
  const web = async ({ peer }) => {
    const { createServer } = await import('node:http');
    const server = createServer(async (request, response) => {
      let bytes = 0;
      for await (const chunk of request) bytes += chunk.length;
      response.end(`${request.url} ${bytes}`);
    });
    for (;;) server.emit('connection', await peer.acceptStream());
  };
  const { peer } = await t.pair(web);
  for (const size of [0, MiB]) {
    const sent = request({ createConnection: () => peer.openStream(), method: 'POST', path: '/upload' }).end(
      pattern(size),
    );
    assert.equal(await text((await once(sent, 'response'))[0]), `/upload ${size}`);
  }
  await until(() => peer.stats().streams === 0);
});

testEachMode('a stalled stream holds up no other stream and no message, and goes on when it is read', async (t) => {
  const { peer } = await t.pair(mirror, { options: { window: 100 * KiB } });
  const stalled = peer.openStream().end(pattern(8 * MiB));
  assertPattern(await buffer(peer.openStream().end(pattern(2 * MiB, 1))), 2 * MiB, 1);
  await peer.send('x');
  await rejects(peer.call('anything'), 'ERR_NO_HANDLER');
  const flushed = peer.flush();
  assert.ok((await isPending(once(stalled, 'finish'))) && (await isPending(flushed, 0)));
  assert.ok(peer.stats().windowStalls > 0);
  assertPattern(await buffer(stalled), 8 * MiB);
  await flushed;
});

testEachMode("a stream that is cut short emits 'error', never 'end'", async (t) => {
  const cutter = async ({ peer }) => {
    for (const cut of [(stream) => stream.destroy(), () => process.kill(process.pid, 'SIGKILL')]) {
      const stream = await peer.acceptStream();
      stream.write('partial');
      await once(stream, 'data');
      cut(stream);
    }
  };
  const { peer } = await t.pair(cutter);
  for (const code of ['ERR_PEER_CLOSED', 'ERR_PEER_LOST']) {
    const stream = peer.openStream().on('end', () => assert.fail('it ended'));
    stream.once('data', () => stream.write('cut now'));
    await rejects(finished(stream), code);
  }
  await rejects(finished(peer.openStream()), 'ERR_PEER_LOST');
  await rejects(peer.acceptStream(), 'ERR_PEER_LOST');
});

testEachMode("a peer's death after a finished pipeline is no uncaught exception, and shows on reading", async (t) => {
  const { peer, child } = await t.pair(({ heard }) => heard());
  const stream = peer.openStream();
  await pipeline(Readable.from(['all of it']), stream);
  child.kill();
  await rejects(peer.recv(), 'ERR_PEER_LOST');
  assert.ok(await isPending(new Promise((resolve) => stream.on('close', resolve))));
  await rejects(text(stream), 'ERR_PEER_LOST');
});

testEachTransport(
  'a stream that is cut before anyone could listen throws nothing, and fails once it is used',
  async (t) => {
    const dropper = async ({ peer }) => {
      for (const _ of range(3)) {
        const stream = peer.openStream();
        await peer.recv();
        stream.destroy();
        await peer.send('destroyed');
      }
    };
    const { peer } = await t.pair(dropper);
    for (const use of [finished, text, (stream) => pipeline(Readable.from(['late']), stream)]) {
      const stream = await peer.acceptStream();
      await peer.send('accepted');
      await peer.recv();
      await sleep(5);
      await rejects(use(stream), 'ERR_PEER_CLOSED');
    }
  },
);

testEachTransport("close rejects if the peer closes with a stream's bytes unsent", async (t) => {
  const { peer, child } = await t.pair(({ peer, heard }) => heard().then(() => peer.close()));
  const cut = rejects(finished(peer.openStream().end(pattern(MiB))), 'ERR_PEER_CLOSED');
  const closed = rejects(peer.close(), 'ERR_PEER_CLOSED');
  child.tell();
  await Promise.all([cut, closed]);
});

testEachTransport('streams that are piped one way need nothing more, and hold up no exit', async (t) => {
  const writer = async ({ peer }) => {
    const { pipeline } = await import('node:stream/promises');
    for (const index of range(1500)) await pipeline([String(index)], peer.openStream());
    await peer.close();
  };
  const { peer, child } = await t.pair(writer);
  const seen = [];
  const sink = () => new Writable({ write: (data, _encoding, done) => done(void seen.push(Number(data))) });
  for (const _ of range(1500)) await pipeline(await peer.acceptStream(), sink());
  assert.deepEqual([seen, peer.stats().streams, await child.exited, await peer.closed], [range(1500), 0, 0, undefined]);
  await peer.close();
});

testEachMode('close lets a running stream finish, and what it carried can be read afterwards', async (t) => {
  const writer = async ({ peer }) => {
    const stream = peer.openStream();
    stream.write(pattern(9 * MiB).subarray(0, MiB));
    const closed = peer.close();
    stream.end(pattern(9 * MiB).subarray(MiB));
    await closed;
  };
  const { peer, child } = await t.pair(writer);
  assertPattern(await buffer(await peer.acceptStream()), 9 * MiB);
  assert.deepEqual([await child.exited, await peer.closed], [0, undefined]);
  const brief = await t.pair(({ peer }) => void peer.openStream().end('short'));
  await brief.child.exited;
  assert.equal(await text(await brief.peer.acceptStream()), 'short');
});

run();
