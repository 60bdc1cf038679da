// A peer that has shaken hands, and then sends frames at random on every kind of channel.
import fc from 'fast-check';
import { assert, echo, KiB, MiB, range, until } from '../support/kit.js';
import { run, SOAK, test } from '../support/suite.js';
import { Frame, frame, frames, Kind, number, open, packet, Raw } from '../support/wire.js';

const numRuns = SOAK ? 5000 : 250;
const OPTIONS = { window: 64 * KiB, maxMessageSize: MiB };
const ENTRY = { address: '', window: 4 * MiB, maxMessageSize: MiB, host: 'elsewhere', sharesMemory: false };
const json = (value) => JSON.stringify(value);
const bytes = fc.uint8Array({ maxLength: 40 }).map((each) => Buffer.from(each));
const numbers = fc.tuple(fc.constantFrom(0, 1, 2, 65537, 2 ** 52), fc.nat(8)).map((pair) => number(...pair));

/** Packets for the channels with ids 2, 4 and so on that `opening` has opened, and for others. */
function packetsOf(opening, texts, wholeMessages = []) {
  const select = fc
    .constantFrom(...range(opening.length).map((index) => 2 * index + 2), 3, 5, 20)
    .map((id) => frame(Frame.Select, id));
  const text = fc.constantFrom('', '[]', '{', ...texts);
  const message = fc.tuple(select, text, fc.nat(2), bytes);
  const oneFrame = fc.oneof(
    {
      weight: 6,
      arbitrary: message.map(([to, head, tag, data]) =>
        Buffer.concat([to, frame(Frame.Head, 0, head), frame(Frame.Message, tag, data)]),
      ),
    },
    { weight: 2, arbitrary: select },
    ...(wholeMessages.length > 0 ? [fc.constantFrom(...wholeMessages)] : []),
    fc.tuple(fc.constantFrom(Frame.Open, Frame.Reset), fc.nat(8), text).map((fields) => frame(...fields)),
    {
      weight: 3,
      arbitrary: fc
        .tuple(fc.integer({ min: Frame.Begin, max: Frame.Farewell }), fc.nat(4), numbers)
        .map((fields) => frame(...fields)),
    },
  );
  const onePacket = fc.oneof(
    { weight: 12, arbitrary: fc.array(oneFrame, { maxLength: 4 }).map((list) => frames(...list)) },
    fc
      .tuple(fc.nat(7), fc.constantFrom(0, 8, 65537), fc.nat(8), fc.nat(2))
      .map(([kind, length, slot, end]) => packet(kind, Buffer.alloc(length), { slot, end })),
    bytes,
  );
  return fc.array(onePacket, { minLength: 1 });
}

const openAll = (list, from = 0) =>
  list.slice(from).map(([kind, label], index) => open(2 * (from + index) + 2, kind, label));

/** An error with any other cause is an exception that ringlane did not expect. */
function assertExpected(error, codes) {
  for (let each = error; each; each = each.cause) assert.ok(codes.includes(each.code), each.stack);
}

test("fuzzed messages, calls and streams end their own peer's connection only", async (t) => {
  const { listener, peer, runtime } = await t.pair(echo, { here: OPTIONS });
  const reached = new Set();
  runtime.handle('m', (data) => reached.add('call') && data);
  const opening = [[Kind.Messages], [Kind.Calls, '["m"]'], [Kind.Stream]];
  const texts = ['["m"]', '[null,{}]', '[-5,{}]', '["ERR_REMOTE",{"message":"x"}]'];
  const property = fc.asyncProperty(packetsOf(opening, texts), async (packets) => {
    const raw = new Raw(t, listener.address);
    await raw.shakeHands();
    const fuzzed = await listener.accept();
    fuzzed.onMessage(() => reached.add('message'));
    fuzzed.call('m').then(
      () => reached.add('reply'),
      () => {},
    );
    const stream = fuzzed.acceptStream();
    raw.socket.write(frames(...openAll(opening)));
    (await stream).on('error', () => {}).on('data', () => reached.add('stream'));
    raw.socket.end(Buffer.concat(packets));
    assertExpected(await fuzzed.closed, ['ERR_PROTOCOL', 'ERR_PEER_LOST']);
  });
  await fc.assert(property, { seed: 10, numRuns });
  assert.deepEqual([...reached].sort(), ['call', 'message', 'reply', 'stream']);
  await until(() => runtime.stats().peers.length === 1);
  await peer.send('still here');
  assert.equal(String((await peer.recv()).data), 'still here');
});

test("fuzzed streaming calls and subscriptions end their own peer's connection only", async (t) => {
  const runtime = await t.runtime(OPTIONS);
  const [listener, topic, reached] = [await runtime.listen(), runtime.topic('m'), new Set()];
  runtime.handle(
    'm',
    async function* (items) {
      for await (const item of items) yield reached.add('call') && item;
    },
    { input: 'stream' },
  );
  const terms = '["m","latest",1]';
  const opening = [
    [Kind.StreamingCall, '["m"]'],
    [Kind.Subscription, terms],
  ];
  const texts = [
    '["m"]',
    terms,
    '[null,{}]',
    '[1,{}]',
    '["ERR_REMOTE",{"message":"x","details":"AAAA","errors":[{"message":"y"},""]}]',
    'ok',
    'overflow',
    'closing',
  ];
  // The two that this end opens have the ids 5 and 7, after that of its messages.
  const answers = [5, 7].flatMap((id) =>
    [
      frame(Frame.Signal, 0, number(0)),
      frame(Frame.Message, 0),
      ...texts.map((text) => frame(Frame.Reset, 0, text)),
    ].map((each) => Buffer.concat([frame(Frame.Select, id), frame(Frame.Signal, 0, number(0)), each])),
  );
  const property = fc.asyncProperty(packetsOf(opening, texts, answers), async (packets) => {
    const raw = new Raw(t, listener.address);
    await raw.shakeHands();
    const fuzzed = await listener.accept();
    const loops = Promise.allSettled([
      fuzzed.callStream('m').forEach(() => void reached.add('item')),
      fuzzed.subscribe('m').forEach(() => void reached.add('published')),
    ]);
    raw.socket.write(frames(...openAll(opening), frame(Frame.Select, 2), frame(Frame.Message, 3)));
    await until(() => topic.subscribers === 1 && fuzzed.stats().callsRunning === 1);
    for (const _ of range(3)) topic.publish(Buffer.alloc(8 * KiB));
    raw.socket.end(Buffer.concat(packets));
    assertExpected(await fuzzed.closed, ['ERR_PROTOCOL', 'ERR_PEER_LOST']);
    for (const { reason } of await loops) {
      assertExpected(reason, ['ERR_PROTOCOL', 'ERR_PEER_LOST', 'ERR_PEER_CLOSED', 'ERR_REMOTE', 'ERR_OVERFLOW']);
    }
    assert.equal(topic.subscribers, 0);
  });
  await fc.assert(property, { seed: 10, numRuns: numRuns / 2 });
  assert.deepEqual([...reached].sort(), ['call', 'item', 'published']);
});

test('a rank that sends fuzzed messages, collectives, tunnels and control fails its own group only', async (t) => {
  const runtime = await t.runtime({ ...OPTIONS, transport: 'tcp' });
  const spare = await runtime.listen();
  await spare.close();
  const plan = { size: 3, direct: false, treeWidth: 16 };
  const opening = [[Kind.Control], [Kind.RankMessages], [Kind.Collective], [Kind.Tunnel, json([1, 2, ENTRY])]];
  const hello = json(['hello', 1, 0, { ...plan, entry: ENTRY }]);
  const texts = [hello, json(['report', 1, 0]), json(['late', 1, 0]), json(['table', 1, 0]), json([1, 2, ENTRY])];
  const inTunnel = ['0', '1', '4', '6', '8', '12', '99', 'more', 'last', 'mark', 'ack'];
  const failure = ['ERR_TIMEOUT', 'x', [1]];
  const reports = [
    ['notice', { group: '', from: 1, failure }, [0, 2]],
    ['notice', { group: '', from: 1, left: { collectives: 0, receivers: [] } }, [2]],
    ['lost', 2, { why: 'x', departed: false, dead: false }],
    ['vote', 'x', [0, 1], null],
    ['decision', 'x', { present: [9], absent: [] }],
  ].map((report) =>
    Buffer.concat([frame(Frame.Select, 2), frame(Frame.Head, 0, texts[1]), frame(Frame.Message, 0, json(report))]),
  );
  const arbitrary = packetsOf(opening, [...texts, ...inTunnel, 'barrier()', json(failure)], reports);
  const reached = new Set();
  const property = fc.asyncProperty(arbitrary, async (packets) => {
    const joining = [0, 2].map((rank) => runtime.join({ ...plan, rank, root: spare.address }));
    await until(() => runtime.stats().threads[0].peers === 2);
    const raw = new Raw(t, spare.address);
    await raw.shakeHands();
    raw.socket.write(frames(open(2, Kind.Control), frame(Frame.Head, 0, hello), frame(Frame.Message, 0)));
    const groups = await Promise.all(joining);
    const failures = groups.map(async (group) => {
      group.barrier().catch(({ code }) => reached.add(`collective ${code}`));
      for (;;) reached.add(`message to ${(await group.recv()) && group.rank}`);
    });
    // The tunnel starts with a channel of its own, so that what follows reaches rank 2's mailbox.
    const inner = [
      [Frame.Select, 2],
      [Frame.Open, Kind.RankMessages],
    ].flatMap(([kind, tag]) => [frame(Frame.Head, 0, String(kind)), frame(Frame.Message, tag)]);
    raw.socket.end(Buffer.concat([frames(...openAll(opening, 1), ...inner), ...packets]));
    for (const { reason } of await Promise.allSettled(failures)) {
      assertExpected(reason, [
        'ERR_PROTOCOL',
        'ERR_PEER_LOST',
        'ERR_PEER_CLOSED',
        'ERR_COLLECTIVE_MISMATCH',
        'ERR_TIMEOUT',
      ]);
      assert.doesNotMatch(reason.message, /could not receive/);
    }
    if (groups[0].stats().relayedMessages > 0) reached.add('relay');
    await Promise.all(groups.map((group) => group.close()));
    await until(() => runtime.stats().threads[0].peers === 0);
  });
  await fc.assert(property, { seed: 12, numRuns });
  for (const what of ['message to 0', 'relay', 'collective ERR_COLLECTIVE_MISMATCH', 'collective ERR_TIMEOUT']) {
    assert.ok(reached.has(what), `the fuzzer never reached: ${what}`);
  }
});

run();
