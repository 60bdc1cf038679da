// What channels promise, over the transport in memory: "pending" here means that nothing is left to move.
import { Readable, Writable } from 'node:stream';
import { buffer, text } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { assert, assertPattern, collectGarbage, KiB, MiB, once, pattern, range, rejects } from '../support/kit.js';
import { MemoryPair, track } from '../support/memory.js';
import { run, test } from '../support/suite.js';

const quiet = (stream) => stream.on('error', () => {});
const sink = () => new Writable({ write: (_data, _encoding, done) => done() });
const texts = (messages) => messages.map(({ data }) => String(data));
const channelCounts = ({ ends }) => ends.map(({ connection }) => connection.multiplexer.channels.size);

test('a receive, and a handler, get their tag from behind any number of others', async () => {
  const pair = new MemoryPair({ window: KiB });
  const { near, far } = pair;
  const sends = range(20_000).map((index) => near.send(String(index), { tag: 1 }));
  for (const tag of [2, 3, 3]) near.send(pattern(MiB, tag), { tag });
  assertPattern((await pair.complete(far.recv({ tag: 2 }))).data, MiB, 2);
  const handled = [];
  far.onMessage((data) => handled.push(data), { tag: 3 });
  const later = far.recv({ tag: 4 });
  await pair.settle();
  near.send('sent after it was asked for', { tag: 4 });
  await pair.complete(later);
  const passing = far.recv({ tag: 3 });
  for (const word of ['for the receive', 'for the handler']) near.send(word, { tag: 3 });
  await pair.complete(passing);
  assert.deepEqual([handled.length, far.stats().unreadBytes < 2 * KiB], [3, true]);
  const rest = await pair.complete(Promise.all(sends.map(() => far.recv())));
  assert.deepEqual(texts(rest), range(20_000).map(String));
});

test('a pulled message whose receive was aborted keeps its place for all but its own tag', async () => {
  for (const byTag of [false, true]) {
    const pair = new MemoryPair({ window: 1 });
    for (const [word, tag] of [
      ['a', 1],
      ['b', 1],
      ['c', 2],
      ['d', 1],
    ])
      pair.near.send(word, { tag });
    await pair.settle();
    const controller = new AbortController();
    track(pair.far.recv({ tag: 2, signal: controller.signal }));
    await pair.settle(pair.ends[1]);
    controller.abort();
    await pair.settle();
    const receives = range(4).map((index) => pair.far.recv(byTag && index === 0 ? { tag: 2 } : undefined));
    assert.equal(texts(await pair.complete(Promise.all(receives))).join(''), byTag ? 'cabd' : 'abcd');
  }
});

test("flush waits for a stream's buffered writes and its end, and close rejects if they cannot arrive", async () => {
  const pair = new MemoryPair();
  const stream = pair.near.openStream();
  for (const seed of range(20)) stream.write(pattern(100 * KiB, seed));
  stream.end();
  const controller = new AbortController();
  const [flushed, given] = [track(pair.near.flush()), track(pair.near.flush({ signal: controller.signal }))];
  await pair.settle();
  controller.abort('enough');
  await pair.settle();
  assert.deepEqual([flushed.state, given.error], ['pending', 'enough']);
  const read = buffer(await pair.far.acceptStream());
  assert.equal((await pair.complete(read)).length, 2000 * KiB);
  assert.equal(flushed.state, 'resolved');

  quiet(pair.near.openStream()).end(pattern(MiB));
  const promises = [pair.near.flush(), pair.near.close()].map((each) => rejects(each, 'ERR_PEER_CLOSED'));
  await pair.settle();
  await pair.complete(Promise.all([pair.far.close(), ...promises]));
});

test('close rejects for a request, a reply or a stream that may not have arrived, and not for those that did', async () => {
  const writes = {
    request: ({ near }) => track(near.call('m')),
    stream: ({ near }) => quiet(near.openStream()).end('small'),
    async reply({ far, ends: [here, there] }) {
      track(far.call('m'));
      while (there.move() || here.deliver() || here.tasks.run());
    },
  };
  for (const [what, write] of Object.entries(writes)) {
    for (const arrives of [false, true]) {
      const pair = new MemoryPair();
      for (const { handlers } of pair.ends) handlers.add('m', () => 'answer');
      await write(pair);
      if (arrives) await pair.settle();
      const closed = track(pair.near.close());
      if (arrives && what === 'reply') await pair.settle(pair.ends[1]);
      pair.ends[1].disconnect();
      await pair.settle();
      assert.equal(closed.error?.code, arrives ? undefined : 'ERR_PEER_LOST', what);
    }
  }
});

test('a stream that comes while this end is closing can be read afterwards', async () => {
  const pair = new MemoryPair();
  const closed = pair.far.close();
  pair.near.openStream().end('crossed the close');
  await pair.complete(Promise.all([closed, pair.near.close()]));
  assert.equal(await pair.complete(text(await pair.far.acceptStream())), 'crossed the close');
});

test('streams that are piped one way, in either direction, free their slots and their memory', async () => {
  const pair = new MemoryPair();
  const { near, far } = pair;
  const slow = near.openStream().end('question');
  const answering = (await pair.complete(far.acceptStream())).resume();
  const pipeMany = async () => {
    for (const index of range(3000)) {
      const ends = [near.openStream(), await far.acceptStream()];
      await Promise.all([pipeline(Readable.from(['x']), ends[index % 2]), pipeline(ends[1 - (index % 2)], sink())]);
    }
  };
  await pair.complete(pipeMany());
  assert.deepEqual([near.stats().streams, far.stats().streams], [0, 0]);
  for (const _ of range(2)) {
    collectGarbage();
    await pair.settle();
  }
  assert.ok(Math.max(...channelCounts(pair)) < 1100, String(channelCounts(pair)));
  answering.end('late answer');
  assert.equal(await pair.complete(text(slow)), 'late answer');
  await pair.complete(Promise.all([near.close(), far.close()]));
});

test("an idle stream that is only listened to still emits 'close', and close waits for an answer that is awaited", async () => {
  const pair = new MemoryPair();
  pair.near.openStream().end('one way');
  const idle = track(once((await pair.complete(pair.far.acceptStream())).resume(), 'close'));
  const answer = text(pair.near.openStream().end('question'));
  const asked = (await pair.complete(pair.far.acceptStream())).resume();
  await pair.settle();
  collectGarbage();
  const closed = pair.far.close();
  await pair.settle();
  asked.end('answer');
  assert.deepEqual(await pair.complete(Promise.all([answer, closed])), ['answer', undefined]);
  assert.equal(idle.state, 'resolved');
});

test('a writer that outruns acceptStream waits, and the 1025th running stream is refused', async () => {
  const pair = new MemoryPair();
  const writing = (async () => {
    for (const index of range(1500)) await pipeline(Readable.from([String(index)]), pair.near.openStream());
  })();
  const tracked = track(writing);
  await pair.settle();
  assert.deepEqual([tracked.state, pair.far.stats().streams], ['pending', 1024]);
  const reading = Promise.all(range(1500).map(() => pair.far.acceptStream().then(text)));
  assert.deepEqual(await pair.complete(reading), range(1500).map(String));
  await writing;
  const streams = range(1025).map(() => quiet(pair.near.openStream()));
  assert.deepEqual([streams[1023].destroyed, streams[1024].errored.code], [false, 'ERR_INVALID_ARGUMENT']);
});

test("a handler's result is taken before the next handler runs, however it is returned", async () => {
  for (const size of [100, 64 * KiB, 5 * MiB]) {
    const pair = new MemoryPair({ window: 100 * KiB });
    const [plain, shared] = [Buffer.alloc(size), Buffer.from(new SharedArrayBuffer(size))];
    const handlers = {
      plain: (data) => plain.fill(data[0]),
      async: async (data) => plain.fill(data[0]),
      shared: (data) => shared.fill(data[0]),
    };
    for (const [name, handler] of Object.entries(handlers)) pair.ends[1].handlers.add(name, handler);
    const calls = range(12).map((index) => pair.near.call(Object.keys(handlers)[index % 3], Uint8Array.of(index)));
    for (const [index, answer] of (await pair.complete(Promise.all(calls))).entries()) {
      assert.ok(answer.equals(Buffer.alloc(size, index)), `call ${index} of ${size} bytes`);
    }
  }
});

test('calls of methods that do not exist leave no channel behind, and one that is added later is found', async () => {
  const pair = new MemoryPair();
  await pair.complete(Promise.all(range(3000).map((index) => rejects(pair.near.call(`m${index}`), 'ERR_NO_HANDLER'))));
  assert.deepEqual(channelCounts(pair), [2, 2]);
  pair.ends[1].handlers.add('m7', () => 'found');
  assert.equal(String(await pair.complete(pair.near.call('m7'))), 'found');
});

test('many channels with credit put no more in flight to a busy peer than the window of the connection', async () => {
  const pair = new MemoryPair({ window: MiB });
  const [here, busy] = pair.ends;
  for (const index of range(100)) busy.handlers.add(`m${index}`, () => {});
  const calls = Promise.all(range(500).map((index) => pair.near.call(`m${index % 100}`, pattern(100 * KiB))));
  await pair.settle(busy);
  assert.ok(here.inFlight > 3 * MiB && here.inFlight < 5 * MiB, String(here.inFlight));
  const drained = pair.near.drain();
  await pair.complete(Promise.all([calls, drained]));
});

run();
