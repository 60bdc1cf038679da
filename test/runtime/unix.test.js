import { existsSync, mkdirSync, readFileSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { Authority } from '../support/certificates.js';
import { assert, assertPattern, createRuntime, loanOf, MiB, once, range, rejects } from '../support/kit.js';
import { run, test } from '../support/suite.js';

async function serve(t, address, options) {
  const runtime = await t.runtime(options);
  runtime.handle('echo', (data) => data);
  return runtime.listen(address);
}

async function assertAnswers(target) {
  assert.equal(String(await target.call('echo', 'hello')), 'hello');
}

test('a path is an address for listen, connect and clients, however it is written', async (t) => {
  const directory = t.directory();
  const body = async ({ arg: directory }) => {
    const runtime = await createRuntime();
    const results = [];
    for (const form of [
      'unix:DIR/a.sock',
      'DIR/a.sock',
      './a.sock',
      'unix:a.sock',
      'unix://DIR/a.sock',
      ' UNIX:./b/../a.sock\r\n',
    ]) {
      const address = form.replace('DIR', directory);
      const listener = await runtime.listen(address);
      const peer = await runtime.connect(address);
      results.push([listener.address, peer.transport, peer.info().remoteAddress].join());
      await listener.close();
    }
    return results;
  };
  const address = `unix:${directory}/a.sock`;
  assert.deepEqual(
    await t.child(body, { arg: directory, cwd: directory }).result,
    Array(6).fill(`${address},shm,${address}`),
  );

  const client = (await t.runtime()).client([address, (await serve(t)).address]);
  await serve(t, address);
  while (client.peers.length < 2) await assertAnswers(client).then(() => new Promise(setImmediate));
  assert.equal(statSync(address.slice(5)).mode & 0o777, 0o666);
});

test('an abstract name is the one that other programs mean', async (t) => {
  const name = `ringlane test ${process.pid}`;
  const listener = await serve(t, `unix:@${name}`);
  assert.equal(listener.address, `unix:@${name}`);
  assert.ok(readFileSync('/proc/net/unix', 'utf8').includes(` @${name}\n`));
  await assertAnswers(await (await t.runtime()).connect(listener.address));
  await rejects(serve(t, listener.address), 'ERR_LISTEN', /EADDRINUSE/);
  await listener.close();
  await serve(t, listener.address);
});

test("a file that a crash left is replaced, by one of those that start at once; a live listener's and other files are not", async (t) => {
  const path = `${t.directory()}/socket`;
  const listen = async ({ arg, tell, heard }) => {
    const runtime = await createRuntime();
    runtime.handle('echo', (data) => data);
    tell();
    await heard();
    tell(
      await runtime.listen(arg).then(
        () => 'listening',
        ({ code, message }) => `${code} ${/EADDRINUSE/.test(message)}`,
      ),
    );
  };
  const runtime = await t.runtime();
  for (const _ of range(3)) {
    const children = range(3).map(() => t.child(listen, { arg: path }));
    await Promise.all(children.map((child) => child.heard()));
    for (const child of children) child.tell();
    const outcomes = await Promise.all(children.map((child) => child.heard()));
    assert.deepEqual(outcomes.sort(), ['ERR_LISTEN true', 'ERR_LISTEN true', 'listening']);
    await assertAnswers(await runtime.connect(path));
    await Promise.all(children.map((child) => child.kill() && child.exited));
    await rejects(runtime.connect(path), 'ERR_CONNECT', /ECONNREFUSED/);
  }
  await (await runtime.listen(path)).close();
  assert.equal(existsSync(path), false);
  await rejects(runtime.connect(path), 'ERR_CONNECT', /ENOENT/);
  writeFileSync(path, 'precious');
  await rejects(runtime.listen(path), 'ERR_LISTEN', /EADDRINUSE/);
  assert.equal(readFileSync(path, 'utf8'), 'precious');
});

test("a listener that closes leaves its successor's file", async (t) => {
  const path = `${t.directory()}/socket`;
  const old = await serve(t, path);
  rmSync(path);
  const successor = await serve(t, path);
  await old.close();
  await assertAnswers(await (await t.runtime()).connect(path));
  await successor.close();
  assert.equal(existsSync(path), false);
});

test('a path that is too long, empty or in no folder is refused by name', async (t) => {
  const runtime = await t.runtime();
  const stem = `${t.directory()}/`;
  const longest = stem.padEnd(107, 'x');
  await assertAnswers(await runtime.connect((await serve(t, longest)).address));
  assert.ok(existsSync(longest));
  for (const address of [`${longest}x`, `${stem.padEnd(106, 'x')}é`, `unix:@${'x'.repeat(108)}`]) {
    for (const method of ['listen', 'connect'])
      await rejects(runtime[method](address), 'ERR_INVALID_ARGUMENT', /too long: it has 108 bytes.*107/);
  }
  for (const address of ['unix:', 'unix:@', 'users.sock', '/a\0b', 'unix://a.sock', 'unix://./a.sock'])
    await rejects(runtime.listen(address), 'ERR_INVALID_ARGUMENT', /unix:\/run/);
  await rejects(runtime.listen(`${stem}missing/socket`), 'ERR_LISTEN', /ENOENT.*missing/);
});

test('a relative path serves where the absolute one is too long', async (t) => {
  const cwd = `${t.directory()}/${'deep'.repeat(30)}`;
  mkdirSync(cwd);
  const body = async () => {
    const runtime = await createRuntime();
    const listener = await runtime.listen('./a.sock');
    const { transport } = await runtime.connect(listener.address);
    await runtime.close();
    return transport;
  };
  assert.equal(await t.child(body, { cwd }).result, 'shm');
});

test('a secret and certificates are checked over a path too', async (t) => {
  const tls = new Authority().issue();
  for (const [options, wrong] of [
    [{ secret: 's' }, { secret: 't' }],
    [{ tls }, { tls: { ca: tls.ca } }],
  ]) {
    const { address } = await serve(t, `${t.directory()}/socket`, options);
    const peer = await (await t.runtime(options)).connect(address);
    assert.deepEqual([peer.transport, Boolean(peer.info().tls)], ['shm', Boolean(options.tls)]);
    await assertAnswers(peer);
    await rejects((await t.runtime(wrong)).connect(address), 'ERR_AUTH');
  }
});

test('a path that leads through a forward works, by copying, and a secret encrypts it', async (t) => {
  for (const [more, readable] of [
    [{}, true],
    [{ secret: 's' }, false],
    [{ secret: 's', insecure: true }, true],
  ]) {
    const [near, far] = ['near', 'far'].map((name) => `${t.directory()}/${name}`);
    const options = { ucx: { TLS: 'tcp' }, ...more };
    const listener = await serve(t, far, options);
    const seen = [];
    const forward = createServer((socket) =>
      socket
        .on('error', () => {})
        .on('data', (chunk) => seen.push(chunk))
        .pipe(connect(far).on('error', () => {}))
        .pipe(socket),
    );
    t.cleanup(() => forward.close());
    await once(forward.listen(near), 'listening');
    const peer = await (await t.runtime(options)).connect(near);
    assert.deepEqual([peer.transport, peer.info().sharesMemory], ['unix', false]);
    assert.match(peer.info().passedOver[0].reason, /descriptor did not arrive.*forward/);
    await peer.send(await loanOf(peer, MiB, 1));
    assertPattern((await (await listener.accept()).recv()).data, MiB, 1);
    await peer.call('echo', 'a private matter');
    assert.deepEqual([Buffer.concat(seen).includes('a private matter'), !peer.info().tls], [readable, readable]);
  }
});

run();
