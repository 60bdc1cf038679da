// Whom Python admits, and where it goes. It needs root.
import { chmodSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { Authority } from '../support/certificates.js';
import { assert, MiB, once, rejects } from '../support/kit.js';
import { makeHosts } from '../support/network.js';
import { HANDLERS, python, pythonServer } from '../support/python.js';
import { run, test } from '../support/suite.js';
import { OFFER, Raw } from '../support/wire.js';

const STRANGER = 54321;
const SECRET = 'correct horse';
const DIAL = `import json, os, ringlane, sys
try:
    runtime = ringlane.Runtime(**json.loads(sys.argv[2]))
    peer = runtime.connect(sys.argv[1])
    print(peer.call('echo', peer.transport).decode())
except ringlane.RinglaneError as error:
    print(error.code, error)`;

const dial = (t, address, options = {}, how = {}) =>
  python(t, ['-c', DIAL, address, JSON.stringify(options)], how).succeeded();

async function nodeServer(t, address, options) {
  const runtime = await t.runtime(options);
  runtime.handle('echo', (data) => data);
  return (await runtime.listen(address)).address;
}

function addressesIn(t) {
  const folder = t.directory();
  chmodSync(folder, 0o755);
  return [`unix:${folder}/a.sock`, '127.0.0.1:0'];
}

/** Resolves to the address of a relay to one of the test's own listeners. */
async function forward(t, to) {
  const [host, port] = to.split(':');
  const relay = createServer((near) => {
    const far = connect(host === 'unix' ? port : { host, port });
    for (const [from, onto] of [
      [near, far],
      [far, near],
    ])
      from.on('error', () => onto.destroy()).pipe(onto);
  });
  t.cleanup(() => relay.close());
  await once(relay.listen(host === 'unix' ? `${port}.relay` : { host, port: 0 }), 'listening');
  return host === 'unix' ? `${to}.relay` : `${host}:${relay.address().port}`;
}

function callAsStranger(t, address, options) {
  const visit = async ({ arg }) => {
    const runtime = await createRuntime(arg.options);
    await runtime.connect((await runtime.listen()).address);
    process.setuid(arg.uid);
    try {
      const peer = await runtime.connect(arg.address);
      const file = await peer.call('file', await peer.loan(MiB));
      return `${JSON.parse(await peer.call('context')).peer[1]} ${String(file) !== '0'}`;
    } catch (error) {
      return `${error.code} ${error.message}`;
    } finally {
      await runtime.close();
    }
  };
  return t.child(visit, { arg: { address, options, uid: STRANGER } }).result;
}

test('another user gets in, and shares loans, only if it is allowed or has the secret', async (t) => {
  for (const [options, env, theirs, outcome] of [
    [{}, {}, {}, /ERR_AUTH.*does not admit user 54321/],
    [{}, { RINGLANE_ALLOW_USERS: ' 7, 54321 ' }, {}, /^54321 true$/],
    [{}, { RINGLANE_INSECURE: 'TRUE' }, {}, /^54321 true$/],
    [{ secret: `\ufeff${SECRET}\r\n` }, {}, { secret: SECRET }, /^54321 true$/],
  ]) {
    const visits = addressesIn(t).map(async (address) =>
      callAsStranger(t, (await pythonServer(t, address, options, { env })).address, theirs),
    );
    for (const visit of await Promise.all(visits)) assert.match(visit, outcome);
  }
});

test('a secret is always demanded, at either end, and never passes a forward in the clear', async (t) => {
  for (const address of addressesIn(t)) {
    const server = await pythonServer(t, address, {}, { env: { RINGLANE_SECRET: SECRET } });
    const reach = async (options, to = server.address) => (await t.runtime(options)).connect(to);
    assert.equal((await reach({ secret: SECRET })).transport, 'unix');
    await rejects(reach({}), 'ERR_AUTH', /it has a secret/);
    await rejects(reach({ secret: 'wrong' }), 'ERR_AUTH', /secrets differ/);
    await rejects(reach({ secret: SECRET }, await forward(t, server.address)), 'ERR_AUTH', /cannot encrypt/);
  }
  for (const address of addressesIn(t)) {
    const node = await nodeServer(t, address, { secret: SECRET });
    const answers = await Promise.all([
      dial(t, node, { secret: SECRET }),
      dial(t, node),
      dial(t, node, { secret: 'wrong' }),
      dial(t, await forward(t, node), { secret: SECRET }),
    ]);
    assert.match(answers.join(''), /^unix\nERR_AUTH.*has a secret.*\nERR_AUTH.*differ.*\nERR_AUTH.*cannot encrypt/);
  }
  const open = { secret: SECRET, insecure: true };
  assert.equal(await dial(t, await forward(t, await nodeServer(t, undefined, open)), open), 'tcp\n');
});

test('a hello that is changed on the way cannot keep two Nodes from encrypting', async (t) => {
  const raw = new Raw(t, await nodeServer(t, undefined, { secret: SECRET }));
  await raw.shakeHands(SECRET, { ...OFFER, insecure: false }, undefined, { plain: true });
  await raw.closed;
  assert.equal(raw.received.length, 0);
});

test('TLS and UCX are refused by name', async (t) => {
  const tls = { ...new Authority().issue(), servername: 'localhost' };
  const server = await pythonServer(t, '127.0.0.1:0');
  await rejects((await t.runtime({ tls })).connect(server.address), 'ERR_AUTH', /plain text, and this end TLS/);
  await rejects(
    (await t.runtime({ transport: 'ucx' })).connect(server.address),
    'ERR_UCX_UNAVAILABLE',
    /Python has no/,
  );
  assert.match(await dial(t, await nodeServer(t, undefined, { tls })), /^ERR_AUTH.*speaks TLS/);
  assert.match(await dial(t, await nodeServer(t, undefined, { transport: 'ucx' })), /^ERR_UCX_UNAVAILABLE/);
  const env = { RINGLANE_TLS_CA: '/ca.pem' };
  assert.match(await dial(t, server.address, {}, { env }), /^ERR_UNSUPPORTED TLS/);
  assert.equal(await dial(t, server.address, { tls: false }, { env }), 'unix\n');
});

test('it neither listens nor dials beyond its host, whatever its options', async (t) => {
  const [here, there] = await makeHosts(t, 2);
  const options = { secret: SECRET, insecure: true };
  const serve = async ({ arg, tell, heard }) => {
    const runtime = await createRuntime(arg);
    runtime.handle('echo', (data) => data);
    tell((await runtime.listen('0.0.0.0:7000')).address);
    await heard();
  };
  await t.child(serve, { ...there, arg: options }).heard();
  assert.match(await dial(t, `${there.address}:7000`, options, here), /^ERR_UNSUPPORTED.*stays on this host/);
  assert.equal(await dial(t, `${there.address}:7000`, options, there), 'unix\n');
  for (const host of ['0.0.0.0', '[::]', here.address]) {
    const server = python(t, [HANDLERS, `${host}:7000`, JSON.stringify(options)], here);
    assert.equal(await server.exited, 1);
    assert.match(server.stderr, /other hosts could reach it: Python cannot encrypt/);
  }
});

test('it takes addresses and options as people type them, and names what is wrong', async (t) => {
  const runtime = await t.runtime();
  const cwd = t.directory();
  const env = { RINGLANE_NAME: ' model ', RINGLANE_MAX_MESSAGE_SIZE: '1MiB', RINGLANE_WINDOW: '' };
  for (const address of [' localhost:0 ', '[::1]:0', './a b.sock', `unix:@ringlane-test-${process.pid}`]) {
    const server = await pythonServer(t, address, {}, { cwd, env });
    const { name, maxMessageSize, pid } = (await runtime.connect(server.address)).info();
    assert.deepEqual([name, maxMessageSize, pid], ['model', MiB, server.pid]);
  }
  for (const [address, options, env, problem] of [
    ['7000', {}, {}, /^ERR_INVALID_ARGUMENT address must be/],
    [`/${'x'.repeat(107)}`, {}, {}, /up to 107 bytes/],
    ['./missing.sock', {}, {}, /^ERR_CONNECT cannot connect to unix:.*missing\.sock.*No such file/],
    ['./a', { window: '1 lot' }, {}, /^ERR_INVALID_OPTION option window must be a size/],
    ['./a', {}, { RINGLANE_SECRET: ' ' }, /^ERR_INVALID_OPTION RINGLANE_SECRET must be/],
  ])
    assert.match(await dial(t, address, options, { cwd, env }), problem);
});

test("it replaces the socket's file that a crash left, and no other, and removes its own", async (t) => {
  const path = `${t.directory()}/a.sock`;
  const crashed = await pythonServer(t, path);
  await assert.rejects(pythonServer(t, path), /Address already in use/);
  crashed.kill();
  await crashed.exited;
  const successor = await pythonServer(t, path);
  successor.kill('SIGTERM');
  assert.deepEqual([await successor.exited, existsSync(path)], [0, false]);
  writeFileSync(path, 'mine');
  await assert.rejects(pythonServer(t, path), /Address already in use/);
  assert.equal(readFileSync(path, 'utf8'), 'mine');
});

run();
