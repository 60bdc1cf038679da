import { readFileSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import {
  assert,
  collect,
  createRuntime,
  isPending,
  once,
  plateau,
  range,
  rejects,
  sleep,
  until,
} from '../support/kit.js';
import { run, test, testEachMode, testEachTransport } from '../support/suite.js';

/** Tells of each call that it runs, through a file, which a kill does not lose. It closes on SIGTERM. */
const server = async ({ arg: { address, options, log }, tell }) => {
  const { openSync, writeSync } = await import('node:fs');
  const runtime = await createRuntime(options);
  const file = openSync(log, 'a');
  const work = (id) => writeSync(file, `${id}\n`) && (Number(id) % 3 ? id : sleep(Number(id) % 7, id));
  runtime.handle('work', work);
  runtime.handle('stream', async function* (id) {
    yield work(id);
  });
  runtime.handle('upload', async (items) => work((await collect(items)).join('')), { input: 'stream' });
  process.once('SIGTERM', () => runtime.close());
  tell((await runtime.listen(address)).address);
};

class Fleet {
  servers = [];

  constructor(t) {
    this.t = t;
    this.log = join(t.directory(), 'log');
  }

  /** Each has an IP address to itself, so that no outgoing connection takes its port while it is down. */
  async start(index) {
    const address = this.servers[index]?.address ?? `127.0.14.${index + 1}:0`;
    const child = this.t.child(server, { arg: { address, options: this.t.options, log: this.log } });
    this.servers[index] = { child, address: await child.heard() };
    return this.servers[index].address;
  }

  runs() {
    const runs = new Map();
    for (const id of readFileSync(this.log, 'utf8').split('\n')) runs.set(id, (runs.get(id) ?? 0) + 1);
    return runs;
  }
}

/** Keeps calls of each kind in flight. The function that it returns stops that, and resolves to their outcomes. */
function load(client, optionsOf = () => undefined) {
  const outcomes = [];
  let stopped = false;
  const stream = async (id, options) => {
    let answer;
    for await (answer of client.callStream('stream', id, options));
    return answer;
  };
  const kinds = [
    ...range(6).map(() => (id, options) => client.call('work', id, options)),
    stream,
    (id, options) => client.call('upload', Readable.from([...id]), options),
  ];
  const loops = range(32).map(async (loop) => {
    while (!stopped && outcomes.length < 2_000_000) {
      const outcome = { id: String(outcomes.length), unary: loop % 8 < 6, ...optionsOf(loop) };
      outcomes.push(outcome);
      await kinds[loop % 8](outcome.id, optionsOf(loop)).then(
        (answer) => assert.equal(String(answer), outcome.id),
        (error) => (outcome.error = error),
      );
    }
  });
  return async () => {
    stopped = true;
    await Promise.all(loops);
    return outcomes;
  };
}

/** Servers in this process, which answer with their index. */
function localServers(t, count, options) {
  const start = async (index) => {
    const runtime = await t.runtime(options);
    runtime.handle('who', () => String(index));
    return { runtime, address: (await runtime.listen()).address };
  };
  return Promise.all(range(count).map(start));
}

async function unusedAddress() {
  const probe = createServer().listen(0, '127.0.14.9');
  await once(probe, 'listening');
  const address = `127.0.14.9:${probe.address().port}`;
  await once(probe.close(), 'close');
  return address;
}

testEachMode(
  'under load, through rolling restarts and then one of all servers at once, no call fails or runs twice',
  async (t) => {
    const fleet = new Fleet(t);
    const client = (await t.runtime()).client(await Promise.all([fleet.start(0), fleet.start(1)]));
    const stop = load(client);
    const restart = async (index) => {
      fleet.servers[index].child.kill('SIGTERM');
      assert.equal(await fleet.servers[index].child.exited, 0);
      await fleet.start(index);
    };
    for (const indices of [[0], [1], [0, 1]]) {
      await until(() => client.peers.length === 2 && client.peers.every((peer) => peer.stats().messagesReceived > 100));
      assert.deepEqual(
        client.peers.map(({ transport }) => transport),
        [t.transport, t.transport],
      );
      await Promise.all(indices.map(restart));
    }
    const [outcomes, runs] = [await stop(), fleet.runs()];
    assert.deepEqual(
      outcomes.filter(({ id, error }) => error || runs.get(id) !== 1),
      [],
    );
    await client.close();
  },
);

testEachTransport(
  'when servers are killed, only calls that may have run fail, and only idempotent ones run twice',
  async (t) => {
    const fleet = new Fleet(t);
    const client = (await t.runtime()).client(await Promise.all([fleet.start(0), fleet.start(1)]));
    await until(() => client.peers.length === 2);
    const stop = load(client, (loop) => ({ idempotent: loop >= 16 }));
    const { child } = fleet.servers[0];
    await until(() => client.peers[0].stats().messagesReceived > 100);
    // Every loop comes to wait for the server that is stopped, or enough of them that the other stays the least busy.
    await child.stop();
    // Answers that were already on their way would count as pending, and then not be lost.
    await plateau(() => client.peers[0].stats().messagesReceived);
    await until(() => client.peers[0].stats().callsPending >= 15);
    child.kill();
    await until(() => client.peers.length === 1);
    const [outcomes, runs] = [await stop(), fleet.runs()];
    for (const { id, error, idempotent, unary } of outcomes) {
      if (error) assert.deepEqual([error.code, error.mayHaveRun, idempotent && unary], ['ERR_PEER_LOST', true, false]);
      assert.ok((runs.get(id) ?? 0) <= (idempotent ? 2 : 1) && (error || runs.has(id)), `call ${id}`);
    }
    assert.ok(outcomes.filter(({ error }) => error).length + client.stats().callsRepeated >= 15);
  },
);

test('a lost call is repeated only if it is idempotent and nothing of its stream has passed, and then five times at most', async (t) => {
  const [{ runtime, address }] = await localServers(t, 1);
  const client = (await t.runtime()).client(address);
  let [runs, deaths] = [0, 0];
  const die = (peer) => ++runs <= deaths && peer.flush().then(() => peer.destroy());
  runtime.handle('unary', async (_, { peer }) => void (await die(peer)));
  runtime.handle('stream', async function* (when, { peer }) {
    if (String(when) === 'late') yield 'first';
    await die(peer);
    yield 'last';
  });
  const outcome = async (count, call) => {
    [runs, deaths] = [0, count];
    return [await call().catch(({ code, mayHaveRun }) => `${code} ${mayHaveRun}`), runs];
  };
  const idempotent = { idempotent: true };
  assert.deepEqual(await outcome(1, () => client.call('unary')), ['ERR_PEER_LOST true', 1]);
  assert.deepEqual(await outcome(2, () => client.call('unary', '', idempotent).then(String)), ['', 3]);
  assert.deepEqual(await outcome(1, () => collect(client.callStream('stream', '', idempotent))), [['last'], 2]);
  assert.deepEqual(await outcome(1, () => collect(client.callStream('stream', 'late', idempotent))), [
    ['first', 'ERR_PEER_LOST'],
    1,
  ]);
  assert.deepEqual(await outcome(9, () => client.call('unary', '', idempotent)), ['ERR_PEER_LOST true', 5]);
  // The second attempt finds no server, and must not hide the first.
  runtime.handle('last', () => runtime.destroy());
  assert.deepEqual(await outcome(0, () => client.call('last', '', { ...idempotent, timeout: 2000 })), [
    'ERR_TIMEOUT true',
    0,
  ]);
});

test('a client that starts first waits for its server, within each deadline, unless it is told not to', async (t) => {
  const [address, runtime] = [await unusedAddress(), await t.runtime()];
  const [client, impatient] = [runtime.client(` ${address} `), runtime.client([address], { waitForReady: false })];
  const [call, items, ready] = [client.call('who'), collect(client.callStream('who')), impatient.ready()];
  const late = await rejects(
    client.call('who', '', { timeout: 100 }),
    'ERR_TIMEOUT',
    /no server ready within 100 ms.*ECONNREFUSED/,
  );
  const refused = await rejects(impatient.call('who'), 'ERR_CONNECT', /ECONNREFUSED/);
  await assert.rejects(client.call('who', '', { signal: AbortSignal.timeout(10) }), { name: 'TimeoutError' });
  await rejects(client.ready({ timeout: 10 }), 'ERR_TIMEOUT');
  await client.callStream('who').return();
  assert.deepEqual([late.mayHaveRun, refused.mayHaveRun, client.state], [false, false, 'connecting']);
  await until(() => client.stats().callsWaiting === 2);
  const other = await t.runtime();
  other.handle('who', () => 'me');
  await other.listen(address);
  assert.deepEqual([String(await call), await items, await ready, client.state], ['me', ['me'], undefined, 'ready']);
  // As in gRPC, a first attempt to connect is waited for.
  assert.equal(String(await runtime.client(address, { waitForReady: false }).call('who')), 'me');
});

test('what waiting cannot mend fails at once, and bad arguments are refused by name', async (t) => {
  const [{ address }] = await localServers(t, 1, { secret: 'right' });
  const runtime = await t.runtime({ secret: 'wrong' });
  await rejects(runtime.client([await unusedAddress(), address]).call('who'), 'ERR_AUTH');
  await rejects(runtime.client(() => ['no port']).call('who'), 'ERR_INVALID_ARGUMENT', /'no port'/);
  await rejects(runtime.client(() => [], { waitForReady: false }).call('who'), 'ERR_CONNECT', /empty/);
  for (const [addresses, options, message] of [
    [[], undefined, /at least one address/],
    [7000, undefined, /an address or a list/],
    ['localhost', undefined, /'host:port'/],
    ['localhost:0', undefined, /port above 0/],
    [address, { balance: 'round_robin' }, /one of 'least-busy', 'round-robin'/],
    [address, { retries: 3 }, /unknown option 'retries'/],
  ])
    assert.throws(() => runtime.client(addresses, options), message);
});

test('calls take turns or avoid the busy, and go on to a server that has the handler', async (t) => {
  const servers = await localServers(t, 3);
  const runtime = await t.runtime();
  servers[1].runtime.handle('hang', () => new Promise(() => {}));
  for (const [balance, expected] of [
    ['round-robin', '001122'],
    ['least-busy', '000222'],
  ]) {
    const client = runtime.client(
      servers.map(({ address }) => address),
      { balance },
    );
    await until(() => client.peers.length === 3);
    const hanging = rejects(client.call('hang'), 'ERR_CLOSED');
    await until(() => client.stats().callsMoved === 1 && client.peers[1].stats().callsPending === 1);
    const answers = [];
    for (const _ of range(6)) answers.push(await client.call('who'));
    assert.equal(answers.sort().join(''), expected);
    assert.equal((await rejects(client.call('absent'), 'ERR_NO_HANDLER')).mayHaveRun, false);
    client.destroy();
    await hanging;
  }
  assert.deepEqual(runtime.stats().clients, []);
});

test('a function is asked again, its failure loses no server, and a server that it drops finishes its calls', async (t) => {
  const servers = await localServers(t, 2);
  let list = () => [servers[0].address];
  let asked = 0;
  const client = (await t.runtime({ closeTimeout: 100 })).client(async () => ++asked && list(), { lookupInterval: 10 });
  let answer;
  servers[0].runtime.handle('slow', () => new Promise((resolve) => (answer = resolve)));
  const slow = client.call('slow');
  await until(() => answer);
  const [first] = client.peers;
  list = () => assert.fail('the registry is down');
  asked = 0;
  await until(() => asked > 2);
  assert.equal(String(await client.call('who')), '0');
  list = () => servers[1].address;
  await until(async () => String(await client.call('who')) === '1');
  assert.ok(await isPending(first.closed, 200));
  answer('done');
  assert.deepEqual([String(await slow), await first.closed], ['done', undefined]);
});

test('a name stands for all its records, and is looked up again when a server goes', async (t) => {
  const hosts = join(t.directory(), 'hosts');
  writeFileSync(hosts, '127.0.14.1 fleet.test\n127.0.14.2 fleet.test\n');
  const script = async ({ arg }) => {
    const { writeFileSync } = await import('node:fs');
    const servers = await Promise.all(range(3).map(() => createRuntime()));
    for (const [index, server] of servers.entries()) await server.listen(`127.0.14.${index + 1}:7000`);
    const runtime = await createRuntime();
    const client = runtime.client('fleet.test:7000', { lookupInterval: 3_600_000 });
    const connected = () =>
      client.peers
        .map((peer) => peer.info().remoteAddress)
        .sort()
        .join();
    await until(() => connected() === '127.0.14.1:7000,127.0.14.2:7000');
    writeFileSync(arg, '127.0.14.2 fleet.test\n127.0.14.3 fleet.test\n');
    await servers[0].close();
    await until(() => connected() === '127.0.14.2:7000,127.0.14.3:7000');
    await Promise.all([runtime, ...servers].map((each) => each.close()));
    return client.state;
  };
  const setUp = 'ip link set lo up && mount --bind "$0" /etc/hosts && exec "$@"';
  const prefix = ['unshare', '--mount', '--net', 'sh', '-c', setUp, hosts];
  assert.equal(await t.child(script, { arg: hosts, prefix, env: { RESOLV_MULTI: 'on' } }).result, 'closed');
});

test('a subscription outlasts a close, a death and an outage, and marks each gap', async (t) => {
  const [address, runtime] = [await unusedAddress(), await t.runtime()];
  const client = runtime.client(address);
  const subscription = client.subscribe('news');
  const items = [];
  const reading = (async () => {
    for await (const { data, ...rest } of subscription) items.push([String(data), rest]);
  })();
  for (const end of ['close', 'destroy', undefined]) {
    const publisher = await t.runtime();
    const topic = publisher.topic('news');
    await publisher.listen(address);
    await subscription.ready;
    await until(() => topic.subscribers === 1);
    const count = items.length;
    for (const text of ['first', 'second']) topic.publish(text);
    await until(() => items.length === count + 2);
    await publisher[end]?.();
  }
  const [plain, gap] = [
    { key: undefined, dropped: 0 },
    { key: undefined, dropped: 1, gap: true },
  ];
  assert.deepEqual(
    items,
    [plain, gap, gap].flatMap((first) => [
      ['first', first],
      ['second', plain],
    ]),
  );
  await client.close();
  await reading;
  assert.deepEqual(await collect(client.subscribe('news')), ['ERR_CLOSED']);
});

test('a close finishes running calls and refuses the rest, and a closing server can still use its own clients', async (t) => {
  const [back, middle] = await localServers(t, 2);
  const downstream = middle.runtime.client(back.address);
  await downstream.ready();
  let goOn;
  middle.runtime.handle('relay', () => new Promise((resolve) => (goOn = resolve)).then(() => downstream.call('who')));
  const runtime = await t.runtime();
  const [client, lonely] = [runtime.client(middle.address), runtime.client(await unusedAddress())];
  const [relayed, waiting] = [client.call('relay'), rejects(lonely.call('who'), 'ERR_CLOSED')];
  await until(() => goOn);
  const closes = [client[Symbol.asyncDispose](), lonely.close(), middle.runtime.close()];
  const refused = await rejects(client.call('who'), 'ERR_CLOSED');
  assert.deepEqual(
    [refused.mayHaveRun, (await waiting).mayHaveRun, client.state, client.peers],
    [false, false, 'closed', []],
  );
  await sleep(20);
  goOn();
  assert.equal(String(await relayed), '0');
  await Promise.all(closes);
  assert.equal(downstream.state, 'closed');
});

test('a waiting call keeps the process alive, and an idle client does not, even while it dials', async (t) => {
  const address = await unusedAddress();
  const silent = createServer((socket) => socket.resume()).listen(0, '127.0.0.1');
  await once(silent, 'listening');
  t.cleanup(() => silent.close());
  const script = async ({ arg, tell }) => {
    const client = (await createRuntime({ connectTimeout: 600_000 })).client(arg);
    tell();
    return String(await client.call('who'));
  };
  const child = t.child(script, { arg: [address, `127.0.0.1:${silent.address().port}`] });
  await child.heard();
  assert.ok(await isPending(child.exited, 200));
  const runtime = await t.runtime();
  runtime.handle('who', () => 'me');
  await runtime.listen(address);
  assert.deepEqual([await child.result, await child.exited, child.stderr], ['me', 0, '']);
});

run();
