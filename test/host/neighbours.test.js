// Processes of one host that have little else in common: whom a listener lets in, and what they share.
import { chmodSync, readFileSync } from 'node:fs';
import { assert, assertPattern, createRuntime, loanOf, MiB, once, pattern, sendBack } from '../support/kit.js';
import { withMounts } from '../support/processes.js';
import { run, test } from '../support/suite.js';

const [SERVICE, SIDECAR, STRANGER] = [54321, 54322, 54323];

/** As in a container: namespaces of its own, a /dev/shm that it cannot write, no /proc and no UCX. */
function startIsolated(t, body, arg, ...more) {
  const unshare = ['unshare', '--pid', '--fork', '--ipc', '--uts', ...more];
  const prefix = [...unshare, ...withMounts('mount -t tmpfs -o ro none /dev/shm && mount -t tmpfs none /proc', 'sh')];
  const child = t.child(body, { arg, prefix, env: { RINGLANE_UCX_LIBRARY: '/nonexistent/libucp.so.0' } });
  // Killing `unshare` would not end a child of it that has changed its user.
  t.cleanup(() => child.process.connected && child.process.disconnect());
  return child;
}

function socketIn(t) {
  const directory = t.directory();
  chmodSync(directory, 0o777);
  return `unix:${directory}/service.sock`;
}

const serve = async ({ arg: { address, options, uid }, tell }) => {
  const runtime = await createRuntime(options);
  process.setuid(uid);
  const memory = runtime.alloc(MiB);
  const region = runtime.expose(memory, { writable: true });
  runtime.handle('key', () => region.key);
  runtime.handle('memory', () => memory);
  runtime.handle('whoami', (_, { peer }) => JSON.stringify({ ...peer.info(), ...peer.stats() }));
  const listener = await runtime.listen(address);
  tell(listener.address);
  for await (const peer of listener) sendBack({ peer }).catch(() => {});
};

test('a sidecar of another user, in a container of its own, shares rings, loans and regions', async (t) => {
  const visit = async ({ arg: { address, uid }, tell, heard }) => {
    const runtime = await createRuntime({ name: 'sidecar' });
    process.setuid(uid);
    const peer = await runtime.connect(address);
    await peer.send(await loanOf(peer, 4 * MiB, 1));
    assertPattern((await peer.recv()).data, 4 * MiB, 1);
    const remote = await peer.attach(await peer.call('key'));
    const here = { ...peer.info(), ...peer.stats() };
    tell([here, JSON.parse(await peer.call('whoami'))]);
    await heard();
    await remote.put(0, pattern(MiB, 2));
    tell();
    assertPattern(await peer.call('memory'), MiB, 2);
  };
  for (const [address, ...more] of [['127.0.0.1:0'], [socketIn(t), '--net']]) {
    const options = { name: 'service', allowUsers: [SIDECAR] };
    const service = startIsolated(t, serve, { address, options, uid: SERVICE }, ...more);
    const sidecar = startIsolated(t, visit, { address: await service.heard(), uid: SIDECAR }, ...more);
    const summary = ({ transport, name, uid, pid, sharesMemory, messagesShared }) => [
      transport,
      name,
      uid,
      pid,
      sharesMemory,
      messagesShared,
    ];
    assert.deepEqual((await sidecar.heard()).map(summary), [
      ['shm', 'service', SERVICE, undefined, true, 1],
      ['shm', 'sidecar', SIDECAR, undefined, true, 1],
    ]);
    // Only a mapping lets a put finish while the owner is stopped.
    const inner = Number(readFileSync(`/proc/${service.pid}/task/${service.pid}/children`, 'utf8'));
    process.kill(inner, 'SIGSTOP');
    t.cleanup(() => process.kill(inner, 'SIGCONT'));
    sidecar.tell();
    await sidecar.heard();
    process.kill(inner, 'SIGCONT');
    await sidecar.result;
  }
});

test('ranks of different users, in containers of their own, meet at one board', async (t) => {
  const spare = await (await t.runtime()).listen();
  await spare.close();
  const rank = async ({ arg: { rank, root, uid, allowUsers } }) => {
    const runtime = await createRuntime({ allowUsers });
    process.setuid(uid);
    const group = await runtime.join({ rank, size: 3, root });
    const before = runtime.stats().bytesSent;
    const sums = await group.allreduce(new Int32Array(MiB).fill(rank + 1), 'sum');
    const sent = runtime.stats().bytesSent - before;
    // Or rank 0 might be passing on another's goodbye before it has counted.
    await group.barrier();
    await group.close();
    return [sums[0], sums.at(-1), sent];
  };
  const allowUsers = [SERVICE, SIDECAR, STRANGER];
  const ranks = allowUsers.map((uid, index) =>
    startIsolated(t, rank, { rank: index, root: spare.address, uid, allowUsers }),
  );
  for (const child of ranks) assert.deepEqual([await child.result, child.stderr], [[6, 6, 0], '']);
});

/** Resolves to the transport, or to the error's code and message. */
function knock(t, address, uid, options, spawning) {
  const body = async ({ arg: { address, uid, options } }) => {
    const runtime = await createRuntime(options);
    if (uid) process.setuid(uid);
    const outcome = await runtime.connect(address, { retry: true }).then(
      async (peer) => `in as ${JSON.parse(await peer.call('whoami')).uid}`,
      ({ code, message }) => `${code} ${message}`,
    );
    runtime.destroy();
    return outcome;
  };
  return t.child(body, { ...spawning, arg: { address, uid, options } }).result;
}

test('a listener admits its own user, root and allowUsers, and names the option to all others', async (t) => {
  for (const options of [{}, { transport: 'tcp' }, { assist: false }]) {
    for (const given of ['127.0.0.1:0', '[::1]:0', socketIn(t)]) {
      const arg = { address: given, options, uid: SERVICE };
      const address = await t.child(serve, { arg, env: { RINGLANE_ALLOW_USERS: ` 7, ${SIDECAR} ` } }).heard();
      const [refusal, ...admitted] = await Promise.all(
        [STRANGER, SERVICE, 0, SIDECAR].map((uid) => knock(t, address, uid, options)),
      );
      assert.deepEqual(admitted, [`in as ${SERVICE}`, 'in as 0', `in as ${SIDECAR}`]);
      assert.match(refusal, new RegExp(`^ERR_AUTH .*does not admit user ${STRANGER}.*allowUsers`));
    }
  }
});

test('a secret or insecure lets any user in, and allowUsers is no way round a secret', async (t) => {
  const listen = (options) => t.child(serve, { arg: { options, uid: SERVICE } }).heard();
  const [open, secret] = await Promise.all([
    listen({ insecure: true }),
    listen({ secret: 's', allowUsers: [SIDECAR] }),
  ]);
  assert.equal(await knock(t, open, STRANGER), `in as ${STRANGER}`);
  assert.equal(await knock(t, secret, STRANGER, { secret: 's' }), `in as ${STRANGER}`);
  assert.match(await knock(t, secret, SIDECAR), /^ERR_AUTH .*secret/);
});

test('a port forward counts as the user who runs it', async (t) => {
  const forward = async ({ arg: { address, uid }, tell }) => {
    const { connect, createServer } = await import('node:net');
    process.setuid(uid);
    const to = address.startsWith('unix:')
      ? { path: address.slice(5) }
      : { host: '127.0.0.1', port: address.split(':')[1] };
    const server = createServer((near) =>
      near
        .on('error', () => {})
        .pipe(connect(to).on('error', () => {}))
        .pipe(near),
    );
    await once(server.listen(0, '127.0.0.1'), 'listening');
    tell(`127.0.0.1:${server.address().port}`);
  };
  for (const given of [undefined, socketIn(t)]) {
    const address = await t.child(serve, { arg: { address: given, uid: SERVICE } }).heard();
    const through = async (uid) => knock(t, await t.child(forward, { arg: { address, uid } }).heard(), STRANGER);
    assert.equal(await through(SERVICE), `in as ${SERVICE}`);
    assert.match(await through(STRANGER), /^ERR_AUTH/);
  }
});

test('a user that the listener cannot see is not taken for nobody', async (t) => {
  const body = async ({ tell }) => tell((await (await createRuntime()).listen()).address);
  const address = await t.child(body, { prefix: ['unshare', '--user', '--map-user=65534'] }).heard();
  assert.match(await knock(t, address, STRANGER), /^ERR_AUTH .*user namespace does not map/);
});

test('without netlink sockets, the listener still knows who connects', async (t) => {
  const blind = `async (context) => {
    (await internal('addon/addon')).addon().credentialsOf = () => ({ uid: -1, pid: 0 });
    await (${serve})(context);
  }`;
  for (const given of ['127.0.0.1:0', '[::1]:0']) {
    const address = await t
      .child(blind, { arg: { address: given, options: { transport: 'tcp' }, uid: SERVICE } })
      .heard();
    assert.equal(await knock(t, address, SERVICE), `in as ${SERVICE}`);
    assert.match(await knock(t, address, STRANGER), new RegExp(`^ERR_AUTH .*user ${STRANGER}`));
  }
});

run();
