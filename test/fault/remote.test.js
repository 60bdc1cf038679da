// A peer that does not check its own accesses, as ringlane does, meets the checks of the owner's engine.
import { assert, assertPattern, pattern, range } from '../support/kit.js';
import { run, test } from '../support/suite.js';
import { Packet, packet, Raw, word } from '../support/wire.js';

const Verb = { Attach: 0, Detach: 1, Get: 2, Put: 3, FetchAdd: 4, CompareSwap: 5 };
const Outcome = { Done: 0, Closed: 1, OutOfBounds: 2, ReadOnly: 3, Revoked: 5 };

function access(verb, attachment, offset, length, data = Buffer.alloc(0)) {
  const fields = [
    word(verb),
    word(7),
    word(attachment),
    word(length),
    Buffer.from(BigUint64Array.of(BigInt(offset)).buffer),
  ];
  return packet(Packet.Access, Buffer.concat([...fields, data]));
}

async function connect(t, listener) {
  const raw = new Raw(t, listener.address);
  await raw.shakeHands();
  const ask = async (bytes) => {
    raw.socket.write(bytes);
    for (;;) {
      const header = await raw.take(8);
      const body = await raw.take(header.readUInt32LE());
      if (header[4] === Packet.Answer) return { outcome: body.readUInt32LE(), data: body.subarray(8) };
    }
  };
  const attach = (number, { key }) => ask(access(Verb.Attach, number, 0, 16, key.subarray(12, 28)));
  return { raw, ask, attach, peer: await listener.accept() };
}

test('the engine checks every bound, the right to write, and that the region is open', async (t) => {
  const runtime = await t.runtime();
  const { raw, ask, attach } = await connect(t, await runtime.listen());
  const memory = runtime.alloc(4096).fill(pattern(4096));
  const regions = [true, false].map((writable) => runtime.expose(memory.subarray(0, 100), { writable }));
  for (const [number, region] of regions.entries()) assert.equal((await attach(number, region)).outcome, Outcome.Done);
  assertPattern((await ask(access(Verb.Get, 0, 0, 100))).data, 100);
  const operands = Buffer.alloc(16, 1);
  for (const [bytes, outcome] of [
    [access(Verb.Get, 0, 1, 100), Outcome.OutOfBounds],
    [access(Verb.Get, 0, 2n ** 64n - 4n, 8), Outcome.OutOfBounds],
    [access(Verb.Put, 0, 100, 1, Buffer.of(1)), Outcome.OutOfBounds],
    [access(Verb.FetchAdd, 0, 96, 8, operands), Outcome.OutOfBounds],
    [access(Verb.CompareSwap, 0, 4, 8, operands), Outcome.OutOfBounds],
    [access(Verb.Put, 1, 0, 1, Buffer.of(1)), Outcome.ReadOnly],
    [access(Verb.FetchAdd, 1, 0, 8, operands), Outcome.ReadOnly],
    [access(Verb.Get, 2, 0, 1), Outcome.Closed],
    [access(Verb.Attach, 2, 0, 16, Buffer.alloc(16)), Outcome.Closed],
  ])
    assert.deepEqual(await ask(bytes), { outcome, data: Buffer.alloc(0) });
  const closing = regions[0].close();
  assert.equal((await ask('')).outcome, Outcome.Revoked);
  assert.equal((await ask(access(Verb.Put, 0, 0, 1, Buffer.of(1)))).outcome, Outcome.Closed);
  raw.socket.write(access(Verb.Detach, 0, 0, 0));
  await closing;
  assertPattern(memory, 4096);
});

test('a malformed access, an answer to nothing, and asking without reading each drop the peer', async (t) => {
  const runtime = await t.runtime();
  const listener = await runtime.listen();
  const region = runtime.expose(runtime.alloc(1 << 20), { writable: true });
  for (const bytes of [
    packet(Packet.Access, Buffer.alloc(23)),
    access(9, 0, 0, 8),
    access(Verb.Get, 0, 0, 65537),
    access(Verb.Put, 0, 0, 8, Buffer.alloc(9)),
    access(Verb.FetchAdd, 0, 0, 8, Buffer.alloc(8)),
    access(Verb.Attach, 0, 0, 16, region.key.subarray(12, 28)),
    packet(Packet.Answer, Buffer.alloc(16)),
    packet(Packet.Fetched, Buffer.alloc(0), { length: 1 }),
    Buffer.concat(range(2000).map(() => access(Verb.Get, 0, 0, 65536))),
  ]) {
    const { raw, attach, peer } = await connect(t, listener);
    await attach(0, region);
    raw.socket.pause().write(bytes);
    assert.equal((await peer.closed).code, 'ERR_PROTOCOL');
  }
  await region.close();
});

run();
