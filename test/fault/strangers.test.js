import { createServer } from 'node:net';
import fc from 'fast-check';
import { assert, echo, isPending, KiB, MiB, once, range, rejects, until } from '../support/kit.js';
import { run, SOAK, test, testEachMode } from '../support/suite.js';
import {
  Frame,
  frame,
  frames,
  hello,
  Kind,
  message,
  number,
  OFFER,
  open,
  Packet,
  packet,
  Raw,
  word,
} from '../support/wire.js';

async function assertServes(peer) {
  await peer.send('still here');
  assert.equal(String((await peer.recv()).data), 'still here');
}

/** A server that is no ringlane listener, and answers each connection with these bytes. */
async function impostor(t, bytes) {
  const server = createServer((socket) =>
    socket
      .on('error', () => {})
      .resume()
      .write(bytes),
  ).listen(0, '127.0.0.1');
  t.cleanup(() => server.close());
  await once(server, 'listening');
  return `127.0.0.1:${server.address().port}`;
}

testEachMode('a wrong or missing secret is ERR_AUTH, and never reaches accept', async (t) => {
  const { listener, peer } = await t.pair(echo, { options: { secret: 'sesame' } });
  for (const secret of ['Sesame', undefined]) {
    const error = await rejects(
      (await t.runtime({ secret })).connect(listener.address, { retry: true }),
      'ERR_AUTH',
      /secret/,
    );
    assert.ok(!error.stack.includes('sesame'));
  }
  assert.ok(await isPending(listener.accept()));
  await assertServes(peer);
});

test('a replay, HTTP, silence, a huge length and another version are each dropped', async (t) => {
  const { listener, peer } = await t.pair(echo, {
    options: { secret: 's', insecure: true },
    here: { connectTimeout: 3000 },
  });
  const honest = new Raw(t, listener.address);
  assert.ok((await honest.shakeHands('s')).proof);
  await listener.accept();
  const attempts = [
    honest.sent,
    'GET / HTTP/1.1\r\n\r\n',
    '',
    Buffer.concat([hello('s'), word(2 ** 31)]),
    hello('s', 1),
  ];
  const strangers = attempts.map((bytes) => {
    const raw = new Raw(t, listener.address);
    raw.socket.write(bytes);
    return raw;
  });
  await assertServes(peer);
  await Promise.all(strangers.map(({ closed }) => closed));
  assert.match(String(strangers[0].received), /the secrets differ/);
  // So that a dialler of version 1 can name both versions.
  assert.deepEqual(strangers[4].received.subarray(0, 12), hello('s').subarray(0, 12));
  assert.deepEqual([strangers[1].received.length, await isPending(listener.accept())], [0, true]);
});

test('a dialler names what is wrong with a server that is not its match', async (t) => {
  const runtime = await t.runtime({ connectTimeout: 500 });
  await rejects(runtime.connect(await impostor(t, hello('', 2))), 'ERR_PROTOCOL', /version 2.*version 3; upgrade/);
  await rejects(
    runtime.connect(await impostor(t, 'HTTP/1.1 400 Bad Request\r\n\r\n')),
    'ERR_PROTOCOL',
    /does not speak/,
  );
  await rejects(runtime.connect(await impostor(t, '')), 'ERR_CONNECT', /connectTimeout/);
  const unproved = Buffer.concat([hello(''), message({ offer: JSON.stringify(OFFER), proof: '00' })]);
  await rejects(runtime.connect(await impostor(t, unproved)), 'ERR_AUTH');
});

test('connections that say nothing lock nobody out, and push out no handshake that is under way', async (t) => {
  const runtime = await t.runtime({ connectTimeout: 600_000 });
  const listener = await runtime.listen();
  const crowdIn = () => Promise.race(range(1100).map(() => new Raw(t, listener.address).closed));
  assert.ok((await new Raw(t, listener.address).shakeHands('', OFFER, crowdIn)).offer);
  await listener.accept();
  await assertServes((await t.visitor(listener, echo)).peer);
});

const PROBE = Buffer.alloc(0);
const MESSAGES = open(2, Kind.Messages);
const begin = (size, slot = 0) => frames(MESSAGES, frame(Frame.Begin, 0, number(size, slot)));
const LIES = {
  'malformed packet': [
    packet(99, PROBE),
    packet(Packet.Data, PROBE, { length: 2 ** 31 }),
    packet(Packet.Bulk, PROBE, { slot: 9 }),
  ],
  'a frame of 16777215 bytes': [frames(frame(Frame.Message, 0, '', 0xffffff))],
  'a frame of kind 99': [frames(frame(99, 0))],
  'ignored its window': [frames(MESSAGES, ...range(100).map(() => frame(Frame.Message, 0, Buffer.alloc(KiB))))],
  'above the limit': [begin(2 ** 40), frames(open(2, Kind.Stream), frame(Frame.Begin, 0, number(MiB, 0)))],
  'malformed frame': [begin(Number.NaN), frames(frame(Frame.Taken, 0, 'odd'))],
  'slot 8': [begin(70_000, 8)],
  'than it announced': [
    packet(Packet.Bulk, Buffer.alloc(8), { end: 1 }),
    Buffer.concat([begin(70_000), packet(Packet.Bulk, Buffer.alloc(70_001))]),
    Buffer.concat([begin(70_000), packet(Packet.Bulk, Buffer.alloc(10), { end: 1 })]),
  ],
  'sent a piece of a collective out of turn': [
    packet(Packet.Piece, Buffer.alloc(15)),
    packet(Packet.Piece, Buffer.alloc(16, 9)),
  ],
  'acknowledged what was never sent': [packet(Packet.Ack, PROBE, { length: 5 })],
  'not JSON': [frames(open(2, Kind.Calls, '["m"]'), frame(Frame.Head, 0, '{'), frame(Frame.Message, 1))],
  'a bad id': [frames(open(1, Kind.Stream)), frames(MESSAGES, MESSAGES)],
  'a second channel': [frames(MESSAGES, open(4, Kind.Messages))],
  'too many channels': [frames(...[2, 4, 6, 8].map((id) => open(id, Kind.Calls, '["m"]')))],
  'is no parent': [frames(open(2, Kind.Calls, '["m",0]'))],
  'channels without end': [frames(...range(1025).map((index) => open(2 * index, Kind.Stream)))],
  'never opened': [frames(frame(Frame.Accept, Kind.Stream, number(0)))],
  'nobody pulled': [frames(open(2, Kind.Stream), frame(Frame.Pulled, 0, number(1)))],
  'after its end': [frames(open(2, Kind.Stream), frame(Frame.End, 0, number(0)), frame(Frame.Message, 0))],
  'against the direction': [frames(frame(Frame.Select, 3), frame(Frame.Message, 0))],
};

for (const assist of [true, false]) {
  test(`a peer that lies is dropped with the reason, and the rest go on [assist ${assist}]`, async (t) => {
    const { listener, peer } = await t.pair(echo, { here: { assist, window: 64 * KiB, maxMessageSize: MiB } });
    for (const [reason, lies] of Object.entries(LIES)) {
      for (const lie of lies) {
        const raw = new Raw(t, listener.address);
        await raw.shakeHands();
        const liar = await listener.accept();
        raw.socket.write(lie);
        await rejects(liar.recv({ tag: 1 }), 'ERR_PROTOCOL', new RegExp(reason));
        await raw.closed;
      }
    }
    await assertServes(peer);
  });
}

const numRuns = SOAK ? 5000 : 250;
const bytes = fc.uint8Array({ maxLength: 40 }).map((each) => Buffer.from(each));

test('fuzzed handshakes get no peer in, and break nothing', async (t) => {
  const { listener, peer, runtime } = await t.pair(echo, { options: { secret: 's', insecure: true } });
  const object = fc.record({
    nonce: fc.jsonValue(),
    secret: fc.jsonValue(),
    offer: fc.jsonValue(),
    proof: fc.jsonValue(),
  });
  const pieces = fc.array(fc.oneof(bytes, fc.jsonValue().map(message), object.map(message)), { maxLength: 3 });
  const property = fc.asyncProperty(fc.constantFrom(0, 8, 12, 99), pieces, async (honest, rest) => {
    const raw = new Raw(t, listener.address);
    raw.socket.end(Buffer.concat([hello('s').subarray(0, honest), ...rest]));
    await raw.closed;
  });
  await fc.assert(property, { seed: 9, numRuns });
  for (const key of ['transport', 'window', 'maxMessageSize', 'peerTimeout', 'obstacles', 'engine', 'ends', 'posix']) {
    for (const value of [null, -1, [], undefined]) {
      assert.match(
        (await new Raw(t, listener.address).shakeHands('s', { ...OFFER, [key]: value })).refusal,
        /malformed offer/,
      );
    }
  }
  assert.equal(runtime.stats().peers.length, 1);
  await assertServes(peer);
});

test('a channel of a kind that this end does not serve is refused by itself', async (t) => {
  const listener = await (await t.runtime()).listen();
  const raw = new Raw(t, listener.address);
  await raw.shakeHands();
  const peer = await listener.accept();
  raw.socket.write(frames(open(4, 77), frame(Frame.Message, 0, 'dropped'), MESSAGES, frame(Frame.Message, 0, 'kept')));
  assert.equal(String((await peer.recv()).data), 'kept');
  await until(() => raw.received.includes(frame(Frame.Reset, 0)));
});

test('with the defaults, a process listens on nothing but its address', async (t) => {
  const serve = async ({ runtime, tell, heard }) => {
    tell((await runtime.listen()).address);
    await heard();
  };
  const { child } = await t.pair(serve);
  const address = await child.heard();
  const sockets = (await t.run(['ss', '-Hlntup'])).split('\n').filter((line) => line.includes(`pid=${child.pid},`));
  assert.deepEqual(
    sockets.map((line) => line.split(/\s+/)[4]),
    [address],
  );
});

run();
