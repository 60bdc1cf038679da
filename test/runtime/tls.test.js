import { writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { createServer as createTlsServer, TLSSocket } from 'node:tls';
import { Authority } from '../support/certificates.js';
import {
  assert,
  assertPattern,
  createRuntime,
  echo,
  MiB,
  once,
  pattern,
  range,
  rejects,
  seeded,
  until,
} from '../support/kit.js';
import { filter, makeHosts } from '../support/network.js';
import { CLI } from '../support/processes.js';
import { runRanks, startRanks } from '../support/ranks.js';
import { run, test } from '../support/suite.js';
import { hello } from '../support/wire.js';

const authority = new Authority();
const stranger = new Authority('stranger');
const [server, client] = [authority.issue('server'), authority.issue('client', 'DNS:client.test')];
const PAST = { to: '20210101000000Z' };

async function listen(t, tls, address, options) {
  const runtime = await t.runtime({ transport: 'tcp', tls, ...options });
  runtime.handle('who', (_, { peer }) => String(peer.info().tls.subject));
  runtime.handle('echo', (data) => data);
  const listener = await runtime.listen(address);
  return { runtime, listener, address: listener.address, port: Number(listener.address.split(':').at(-1)) };
}

async function dial(t, tls, address, options) {
  return (await t.runtime({ transport: 'tcp', tls, ...options })).connect(address);
}

/** Passes connections on to `port`. `alter` gets what goes there, and may change it. */
async function tap(t, port, alter = () => {}) {
  const seen = [];
  const proxy = createServer((near) => {
    const far = connect(port, '127.0.0.1');
    near.on('data', alter);
    for (const [from, to] of [
      [near, far],
      [far, near],
    ]) {
      from.on('data', (chunk) => seen.push(chunk)).on('error', () => to.destroy());
      from.pipe(to);
    }
  }).listen(0, '127.0.0.1');
  t.cleanup(() => proxy.close());
  await once(proxy, 'listening');
  return { address: `127.0.0.1:${proxy.address().port}`, seen };
}

function filesOf(t, tls) {
  const directory = t.directory();
  for (const [name, pem] of Object.entries(tls)) writeFileSync(`${directory}/${name}`, pem);
  return { key: `${directory}/key`, cert: `${directory}/cert`, ca: `${directory}/ca` };
}

test('each end learns who the other is, and the wire shows nothing that they send', async (t) => {
  const marker = 'in the clear '.repeat(100_000);
  for (const encrypted of [true, false]) {
    const { address, seen } = await tap(t, (await listen(t, encrypted && server)).port);
    const peer = await dial(t, encrypted && client, address);
    for (const text of [marker.slice(0, 26), marker]) assert.equal(String(await peer.call('echo', text)), text);
    const wire = Buffer.concat(seen);
    assert.deepEqual([wire.includes('in the clear'), wire.includes('RINGLANE')], [!encrypted, !encrypted]);
    if (!encrypted) return assert.equal(peer.info().tls, undefined);
    const { protocol, cipher, subject } = peer.info().tls;
    assert.deepEqual([protocol, subject, String(await peer.call('who'))], ['TLSv1.3', 'CN=server', 'CN=client']);
    assert.match(cipher, /^TLS_/);
  }
});

test('a secret encrypts a TCP socket, unless both ends say insecure', async (t) => {
  for (const [here, there] of [
    [false, false],
    [true, false],
    [false, true],
    [true, true],
  ]) {
    const { address, seen } = await tap(
      t,
      (await listen(t, undefined, undefined, { secret: 's', insecure: here })).port,
    );
    const peer = await dial(t, undefined, address, { secret: 's', insecure: there });
    for (const text of ['in the clear', 'in the clear'.repeat(100_000)])
      assert.equal(String(await peer.call('echo', text)), text);
    const plain = here && there;
    assert.equal(Buffer.concat(seen).includes('in the clear'), plain);
    assert.deepEqual(
      peer.info().tls,
      plain ? undefined : { protocol: 'TLSv1.3', cipher: 'TLS_AES_128_GCM_SHA256', subject: undefined },
    );
  }
});

test('nobody between two ends can talk them out of the secret, or stand in with a certificate', async (t) => {
  const { port } = await listen(t, undefined, undefined, { secret: 's' });
  const deny = (chunk) =>
    chunk.includes('"encrypts":true') && chunk.write('"encrypts":null', chunk.indexOf('"encrypts"'));
  assert.equal(
    (await dial(t, undefined, (await tap(t, port, deny)).address, { secret: 's' })).info().tls.protocol,
    'TLSv1.3',
  );

  const impostor = createServer({ pauseOnConnect: true }, async (socket) => {
    for (let heard = ''; !heard.includes('}'); heard += socket.read() ?? '') await once(socket, 'readable');
    socket.write(hello('s'));
    new TLSSocket(socket, { isServer: true, key: server.key, cert: server.cert }).on('error', () => {}).resume();
  }).listen(0, '127.0.0.1');
  t.cleanup(() => impostor.close());
  await once(impostor, 'listening');
  await rejects(
    dial(t, undefined, `127.0.0.1:${impostor.address().port}`, { secret: 's' }),
    'ERR_AUTH',
    /did not prove the secret/,
  );
});

test("a group's secret encrypts what goes between its hosts", async (t) => {
  const hosts = await makeHosts(t, 2);
  // This counts the packets whose data has the marker where a large message's would, over and over.
  const count = '@th,512,32 0x61616161 counter';
  await filter(t, hosts[0], count);
  const body = async ({ group }) => void (await group.allgather(Buffer.alloc(MiB, 'a')));
  const counts = [];
  for (const insecure of [false, true]) {
    const join = { root: `${hosts[0].address}:7000`, host: undefined };
    await runRanks(t, 2, body, { hosts, join, options: { secret: 's', insecure } });
    counts.push(Number(/packets (\d+)/.exec(await t.run([...hosts[0].prefix, 'nft', 'list ruleset']))[1]) > 0);
  }
  assert.deepEqual(counts, [false, true]);
});

test("'auto' takes shared memory or TLS, and never UCX's network", async (t) => {
  const { peer } = await t.pair(echo, { here: { tls: server }, there: { tls: client } });
  assert.equal(peer.info().tls.subject, 'CN=client');
  const network = { ucx: { TLS: 'tcp' }, transport: 'auto', maxShmPeers: 0 };
  const { address } = await listen(t, server, undefined, network);
  const { transport, passedOver } = (await dial(t, client, address, network)).info();
  assert.equal(transport, 'tcp');
  assert.match(JSON.stringify(passedOver), /UCX cannot encrypt/);
  await rejects(dial(t, client, address, { ...network, transport: 'ucx' }), 'ERR_UCX_UNAVAILABLE', /cannot encrypt/);
});

test('a certificate that will not do is ERR_AUTH, which says why, and the listener goes on', async (t) => {
  const own = (tls) => ({ ...tls, ca: authority.root });
  const { ca } = client;
  const lapsed = new Authority('lapsed', authority, PAST);
  for (const [listening, dialling, why] of [
    [authority.issue('old', undefined, PAST), client, /its certificate \(CN=old.*\) expired on Jan +1 .* 2021/],
    [authority.issue('new', undefined, { from: '21100101000000Z' }), client, /not valid until Jan +1 .* 2110/],
    [lapsed.issue(), client, /CN=lapsed.* expired/],
    [own(stranger.issue()), client, /its certificate .* is not trusted/],
    [server, { key: client.key, cert: client.cert }, /its certificate .* is not trusted/],
    [authority.issue('other', 'DNS:other.test'), client, /DNS:other.test.* does not match the name 127.0.0.1/],
    [server, { ...client, servername: 'other.test' }, /does not match the name other.test/],
    [server, authority.issue('old', undefined, PAST), /this end's certificate has expired/],
    [server, own(stranger.issue()), /does not trust this end's certificate/],
    [server, { ca }, /demands a client certificate/],
    [server, false, /it speaks TLS, and this end plain text/],
    [false, client, /it speaks plain text, and this end TLS/],
  ]) {
    const { runtime, address } = await listen(t, listening);
    const near = await t.runtime({ transport: 'tcp', tls: dialling });
    await rejects(near.connect(address, { retry: true }), 'ERR_AUTH', why);
    await rejects(near.client(address).call('who'), 'ERR_AUTH', why);
    assert.deepEqual(runtime.stats().peers, []);
    if (listening === server) assert.equal(String(await (await dial(t, client, address)).call('who')), 'CN=client');
    await Promise.all([runtime.destroy(), near.destroy()]);
  }
});

test('chains, wildcards, several issuers, Buffers and a listener without ca work as in node:tls', async (t) => {
  const { key, cert } = new Authority('intermediate', authority).issue('wild', 'DNS:*.pods.test,DNS:localhost');
  const { address, port } = await listen(t, { key: Buffer.from(key), cert: new TextEncoder().encode(cert) });
  const ca = [stranger.root, Buffer.from(authority.root)];
  assert.equal(String(await (await dial(t, { ca, servername: 'a.pods.test' }, address)).call('who')), 'undefined');
  await rejects(dial(t, { ca, servername: 'a.b.pods.test' }, address), 'ERR_AUTH', /does not match/);
  const near = await t.runtime({ transport: 'tcp', tls: { ca } });
  assert.equal(String(await near.client(`localhost:${port}`).call('echo', 'by name')), 'by name');
  const env = { NODE_EXTRA_CA_CERTS: filesOf(t, client).ca };
  const trusting = async ({ arg }) => (await (await createRuntime({ tls: {} })).connect(arg)).info().tls.subject;
  assert.equal(await t.child(trusting, { arg: `localhost:${port}`, env }).result, 'CN=wild');
});

test('bad credentials are refused by name, and no error shows a key', async (t) => {
  const { createPrivateKey } = await import('node:crypto');
  const locked = createPrivateKey(server.key).export({
    type: 'pkcs8',
    format: 'pem',
    cipher: 'aes-128-cbc',
    passphrase: 'p',
  });
  for (const [tls, why] of [
    [true, /false, or an object/],
    [{ ...server, cert: './cert.pem' }, /cert must be PEM.*not its name/],
    [{ ...server, key: client.key }, /key is not that of the first certificate/],
    [{ ...server, key: locked }, /passphrase is missing or wrong/],
    [{ ...server, ca: server.key }, /ca is not a list of certificates/],
    [{ ...server, cert: server.cert.slice(0, 200) }, /cert is not a list of certificates/],
    [{ ...server, ca: [server.ca, server.ca.trim() + server.ca] }, /ca\[1\] .* has lost a line break/],
    [{ ...server, ca: Buffer.from(server.ca, 'utf16le') }, /ca must be PEM, .* UTF-8/],
    [{ cert: server.cert }, /key and cert go together/],
    [{ ...server, rejectUnauthorized: false }, /unknown option 'rejectUnauthorized'/],
  ]) {
    const { stack } = await rejects(createRuntime({ tls }), 'ERR_INVALID_OPTION', why);
    assert.ok(!stack.includes(server.key.split('\n')[1]));
  }
  for (const passphrase of ['p', 'p\n', Buffer.from('\ufeffp\r\n')])
    await dial(t, client, (await listen(t, { ...server, key: locked, passphrase })).address);
  await rejects(listen(t, { ca: server.ca }), 'ERR_LISTEN', /no key and cert/);
});

test('openssl s_client completes a handshake of TLS 1.3, and none of 1.2, at either end', async (t) => {
  const { address } = await listen(t, server);
  const { key, cert, ca } = filesOf(t, client);
  const attempt = async (...flags) => {
    const trust = ['-CAfile', ca, '-verify_return_error', '-verify_ip', '127.0.0.1'];
    const openssl = t.start([
      'openssl',
      's_client',
      '-connect',
      address,
      '-key',
      key,
      '-cert',
      cert,
      ...trust,
      ...flags,
    ]);
    openssl.process.stdin.end();
    return [await openssl.exited, openssl.stdout + openssl.stderr];
  };
  const [code, said] = await attempt();
  assert.equal(code, 0);
  assert.match(said, /Verification: OK[\s\S]*New, TLSv1.3, Cipher is TLS_/);
  assert.match((await attempt('-tls1_2'))[1], /alert protocol version/);
  const older = createTlsServer({ ...server, maxVersion: 'TLSv1.2' }).listen(0, '127.0.0.1');
  t.cleanup(() => older.close());
  await once(older, 'listening');
  await rejects(dial(t, client, `127.0.0.1:${older.address().port}`), 'ERR_AUTH', /TLS 1.3 handshake failed.*version/);
});

test('certificates are replaced for new connections, and old ones go on', async (t) => {
  const { runtime, address } = await listen(t, server);
  const near = await t.runtime({ transport: 'tcp', tls: client });
  const old = await near.connect(address);
  assert.throws(() => runtime.setSecureContext({ key: client.key }), /key is not that of/);
  const { key, cert } = authority.issue('renewed');
  runtime.setSecureContext({ key, cert });
  assert.equal((await near.connect(address)).info().tls.subject, 'CN=renewed');
  await rejects(dial(t, { ca: client.ca }, address), 'ERR_AUTH', /demands a client certificate/);
  runtime.setSecureContext(stranger.issue('moved'));
  await rejects(near.connect(address), 'ERR_AUTH', /not trusted/);
  near.setSecureContext(stranger.issue('followed'));
  assert.equal(String(await (await near.connect(address)).call('who')), 'CN=followed');
  assert.equal(String(await old.call('who')), 'CN=client');
  const plain = await t.runtime();
  assert.throws(() => plain.setSecureContext(server), { code: 'ERR_INVALID_OPTION' });
});

test('a byte that is changed on the way ends the connection, and is never delivered', async (t) => {
  const { listener, port } = await listen(t, server);
  let altering = false;
  const { address } = await tap(t, port, (chunk) => altering && chunk.writeUInt8(chunk[8] ^ 1, 8));
  const [peer, far] = await Promise.all([dial(t, client, address), listener.accept()]);
  altering = true;
  await peer.send('pay 100');
  await rejects(far.recv(), 'ERR_PROTOCOL', /TLS refuses/);
});

test('a hello that is cut short or spoiled is hung up on, and the listener goes on', async (t) => {
  const { address, port } = await listen(t, server, undefined, { connectTimeout: 1000 });
  const { address: tapped, seen } = await tap(t, port);
  await dial(t, client, tapped);
  const [hello] = seen;
  const random = seeded(15);
  const strangers = range(200).map((index) => {
    const place = Math.floor(random() * hello.length);
    const bytes = index % 2 ? hello.subarray(0, place) : Buffer.from(hello).fill(index, place, place + 1);
    const socket = connect(port, '127.0.0.1').on('error', () => {});
    socket.resume().write(bytes);
    return new Promise((resolve) => socket.on('close', resolve));
  });
  await Promise.all(strangers);
  assert.equal(String(await (await dial(t, client, address)).call('who')), 'CN=client');
});

test('a connection goes on through a change of keys', async (t) => {
  const options = { transport: 'tcp', tls: server };
  const { peer } = await t.pair(echo, { options, transport: 'tcp' });
  // A key lasts for 1 GiB of full records.
  const [data, into] = [pattern(4 * MiB, 1), Buffer.alloc(4 * MiB)];
  for (const _ of range(260)) await Promise.all([peer.send(data), peer.recv({ into })]);
  assertPattern(into, 4 * MiB, 1);
});

test('the variables name files, for the command too', async (t) => {
  const { key, cert, ca } = filesOf(t, server);
  const env = { RINGLANE_TLS_KEY: key, RINGLANE_TLS_CERT: ` ${cert} `, RINGLANE_TLS_CA: ca };
  const perf = [process.execPath, CLI, ...'perf --transport tcp --sizes 64 --duration 20 --ranks 2'.split(' ')];
  assert.match(await t.run(perf, { env }), /^transport: tcp \(TLSv1.3, TLS_/);
  const missing = t.start(perf, { env: { ...env, RINGLANE_TLS_CA: `${ca}.gone` } });
  assert.equal(await missing.exited, 2);
  assert.match(missing.stderr, /RINGLANE_TLS_CA names \(ENOENT\)/);
});

test('a group spans hosts with certificates and no secret', async (t) => {
  const hosts = await makeHosts(t, 2);
  const tls = authority.issue('job', hosts.map(({ address }) => `IP:${address}`).join());
  const body = async ({ group }) => {
    const [sum] = await group.allreduce(new Float64Array(100_000).fill(group.rank), 'sum');
    await group.alltoall(range(4).map(() => pattern(MiB)));
    return [sum, group.stats().links.map(({ transport }) => transport)];
  };
  const results = await runRanks(t, 4, body, {
    hosts: [0, 0, 1, 1].map((index) => hosts[index]),
    join: { root: `${hosts[0].address}:7000`, host: undefined },
    options: { tls },
  });
  for (const [sum, transports] of results) assert.deepEqual([sum, transports.sort()], [6, ['shm', 'tcp', 'tcp']]);
});

test('a rank whose certificate is refused fails at once, and says why', async (t) => {
  for (const join of [{}, { root: '127.0.15.1:7015', host: undefined }]) {
    const directory = t.directory();
    const start = (rank, tls) =>
      startRanks(t, 2, () => {}, {
        ranks: [rank],
        directory,
        join,
        options: { tls: { ...tls, servername: 'localhost' } },
      })[0];
    const [root, refused] = [start(0, server), start(1, authority.issue('old', undefined, PAST))];
    await until(() => /certificate has expired[\s\S]*ERR_AUTH/.test(refused.stderr));
    await Promise.all([root.result, start(1, server).result]);
  }
});

run();
