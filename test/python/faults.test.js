// Python beside peers that are killed, that flood it, and that break the protocol.
import { readdirSync, readFileSync } from 'node:fs';
import { assert, KiB, MiB, once, plateau, range, rejects, seeded, until } from '../support/kit.js';
import { connected } from '../support/python.js';
import { run, SOAK, test } from '../support/suite.js';
import { Frame, frame, frames, hello, Kind, number, OFFER, open, Packet, packet, Raw } from '../support/wire.js';

const LOAN = 16;
const RETURN = 17;
const PING = 20;
const descriptorsOf = ({ pid }) => readdirSync(`/proc/${pid}/fd`).length;
const residentOf = ({ pid }) => KiB * /VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))[1];

async function intruder(t, server) {
  const raw = new Raw(t, server.address);
  assert.ok((await raw.shakeHands('', { ...OFFER, lacks: ['heartbeats'] })).offer);
  return raw;
}

/** Nothing that another peer has done has harmed it, or made it say a word. */
async function assertWell({ peer, server }, descriptors) {
  assert.equal(String(await peer.call('echo', 'well')), 'well');
  await until(() => descriptorsOf(server) <= descriptors);
  assert.equal(server.stderr, '');
}

const calls = open(2, Kind.Calls, '["sleep"]');
const messages = open(2, Kind.Messages);
const BAD = {
  'a packet of no kind': packet(99, Buffer.alloc(0)),
  'a huge packet': packet(Packet.Data, Buffer.alloc(0), { length: 2 ** 31 }),
  'a huge frame': frames(frame(Frame.Message, 0, '', 65_537)),
  'a frame of no kind': frames(frame(99, 0, number(0))),
  'a count that is no number': frames(frame(Frame.Taken, 0, number(Number.NaN))),
  'a short count': frames(frame(Frame.Taken, 0, 'abc')),
  'an acknowledgement of nothing': packet(Packet.Ack, Buffer.alloc(0), { length: 5 }),
  "a channel with the other end's id": frames(open(3, Kind.Messages)),
  'two channels for messages': frames(messages, open(4, Kind.Messages)),
  'channels without end': frames(...range(1100).map((id) => open(2 * id + 2, Kind.Calls, `["m${id}"]`))),
  'a label that is not JSON': frames(open(2, Kind.Calls, '[')),
  'a label that nests without end': frames(open(2, Kind.Calls, '['.repeat(60_000))),
  'a ticket from no parent': frames(open(2, Kind.Calls, '["echo",0]')),
  'a head of another shape': frames(calls, frame(Frame.Head, 0, '[1,{"a":1}]'), frame(Frame.Message, 1, '0')),
  'a timeout that is no number': frames(calls, frame(Frame.Head, 0, '[NaN,{}]'), frame(Frame.Message, 1, '0')),
  'an id used twice': frames(calls, frame(Frame.Message, 1, '0'), frame(Frame.Message, 1, '0')),
  'a message above the limit': frames(messages, frame(Frame.Begin, 0, number(2 ** 40, 0))),
  'a slot that there is not': frames(messages, frame(Frame.Begin, 0, number(MiB, 8))),
  'bulk that was not announced': packet(Packet.Bulk, Buffer.alloc(8)),
  'a large message that ends early': Buffer.concat([
    frames(messages, frame(Frame.Begin, 0, number(MiB, 0))),
    packet(Packet.Bulk, Buffer.alloc(8), { end: 1 }),
  ]),
  'a loan in memory that was not shared': frames(messages, frame(LOAN, 0, number(8, 2, 0))),
  'the return of a loan that it never had': frames(frame(RETURN, 2, number(1))),
  'more than its window': Buffer.concat([
    frames(messages),
    ...range(70).map(() => frames(frame(Frame.Message, 0, Buffer.alloc(64 * KiB)))),
  ]),
};

test('a peer that breaks the protocol is dropped, and no other', async (t) => {
  const good = await connected(t, '127.0.0.1:0');
  const descriptors = descriptorsOf(good.server);
  let current;
  t.onFailure(() => current);
  for (const [name, bytes] of Object.entries(BAD)) {
    current = name;
    const raw = await intruder(t, good.server);
    raw.socket.write(bytes);
    await raw.closed;
  }
  await assertWell(good, descriptors);
});

test('conversations with bytes changed at random harm nobody else', async (t) => {
  const good = await connected(t, '127.0.0.1:0');
  await good.peer.call('async echo');
  const descriptors = descriptorsOf(good.server);
  const conversation = Buffer.concat([
    frames(
      open(2, Kind.Calls, '["async echo"]'),
      frame(Frame.Head, 0, '[null,{"a":"b"}]'),
      frame(Frame.Message, 1, 'x'),
    ),
    frames(frame(Frame.Signal, 1, number(0)), open(4, Kind.StreamingCall, '["count"]'), frame(Frame.Message, 2, '9')),
    frames(frame(Frame.Credit, 0, number(9)), frame(Frame.Reset, 0, 'late'), open(6, Kind.Messages)),
    frames(frame(Frame.Message, 5, 'hello'), frame(Frame.Accept, 0, number(0)), frame(Frame.Farewell, 0, number(0))),
    packet(Packet.Goodbye, Buffer.alloc(0)),
  ]);
  for (const seed of range(SOAK ? 20_000 : 300)) {
    const [random, bytes] = [seeded(seed * 7919), Buffer.from(conversation)];
    for (const _ of range(1 + (seed % 3)))
      bytes[Math.floor(random() * bytes.length)] = random() * (seed % 2 ? 24 : 256);
    const raw = await intruder(t, good.server);
    raw.socket.end(bytes);
    await raw.closed;
  }
  await assertWell(good, descriptors);
});

test('strangers that say nothing, or something else, keep nobody out', async (t) => {
  const good = await connected(t, '127.0.0.1:0');
  const descriptors = descriptorsOf(good.server);
  for (const bytes of ['GET / HTTP/1.1\r\n', hello(false, 2), Buffer.concat([hello(), Buffer.alloc(8, 255)])]) {
    const raw = new Raw(t, good.server.address);
    raw.socket.write(bytes);
    await raw.closed;
  }
  for (const offer of [{}, { ...OFFER, window: -1 }, { ...OFFER, clock: 'now' }])
    assert.match((await new Raw(t, good.server.address).shakeHands('', offer)).refusal, /malformed offer/);
  const silent = range(200).map(() => new Raw(t, good.server.address));
  await Promise.all(silent.map(({ socket }) => once(socket, 'connect')));
  await (await good.runtime.connect(good.server.address)).close();
  for (const { socket } of silent) socket.destroy();
  await assertWell(good, descriptors);
});

test('a peer that asks and never reads takes little memory', async (t) => {
  const good = await connected(t, '127.0.0.1:0');
  const [descriptors, before] = [descriptorsOf(good.server), residentOf(good.server)];
  const [caller, pinger] = [await intruder(t, good.server), await intruder(t, good.server)];
  for (const { socket } of [caller, pinger]) socket.pause();
  const requests = range(2000).map((id) => frame(Frame.Message, id, String(MiB)));
  const endless = [Frame.Credit, Frame.Taken].map((kind) => frame(kind, 0, number(2 ** 40)));
  caller.socket.write(frames(open(2, Kind.Calls, '["zeros"]'), ...endless, ...requests));
  const pings = frames(...Array(16_000).fill(frame(PING, 0, number(0))));
  for (let sent = 0; sent < 200 && !pinger.socket.destroyed; sent++)
    await new Promise((resolve) => pinger.socket.write(pings, resolve));
  assert.ok(pinger.socket.destroyed);
  assert.ok((await plateau(() => residentOf(good.server))) - before < 40 * MiB);
  caller.socket.destroy();
  await assertWell(good, descriptors);
});

test('a caller that is killed cancels its handlers, and leaves nothing', async (t) => {
  const good = await connected(t);
  await good.peer.call('async echo');
  const descriptors = descriptorsOf(good.server);
  const call = async ({ peer }) => {
    await peer.call('return', await peer.loan(MiB));
    await peer.callStream('count', '1000000000').next();
    await Promise.all([peer.call('async wait'), peer.call('echo', Buffer.alloc(200 * MiB))]);
  };
  const caller = t.child(call, { connect: { address: good.server.address } });
  const events = async () => String(await good.peer.call('events'));
  await until(async () => /waiting/.test(await events()));
  caller.kill();
  await until(async () => /(?=.*counted)(?=.*woken True)/.test(await events()));
  await assertWell(good, descriptors);
});

test('a Python that is killed fails its calls and streams at once, and one that is paused loses nothing', async (t) => {
  const { peer, server } = await connected(t, undefined, { peerTimeout: 50 });
  await server.stop();
  const [kept, expired] = [peer.call('echo', 'kept'), peer.call('sleep', '0', { timeout: 200 })];
  await rejects(expired, 'ERR_TIMEOUT');
  server.kill('SIGCONT');
  assert.deepEqual([String(await kept), String(await peer.call('events'))], ['kept', '[]']);
  const items = peer.callStream('count', '1000000000');
  await items.next();
  const pending = [peer.call('async wait'), items.forEach(() => {}), peer.recv()];
  server.kill();
  await Promise.all(pending.map((promise) => rejects(promise, 'ERR_PEER_LOST')));
});

run();
