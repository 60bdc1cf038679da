import { assert, createRuntime, echo, footprint, internal, range, until } from '../support/kit.js';
import { makeHosts } from '../support/network.js';
import { run, test, testEachMode } from '../support/suite.js';

/** Dials, and is killed once it has sent `step` messages of the handshake, or the one that has a field named `step`. */
const dieAt = async ({ arg: { address, options, step } }) => {
  const { prototype } = (await internal('net/handshake-socket')).HandshakeSocket;
  const { send } = prototype;
  let sent = 0;
  prototype.send = function (message, ...rest) {
    send.call(this, message, ...rest);
    if (++sent === step || step in message) process.kill(process.pid, 'SIGKILL');
  };
  await (await createRuntime(options)).connect(address);
};

/** How many messages a dialler sends. */
const STEPS = { tcp: 2, unix: 3, shm: 4, 'ucx-net': 5, 'ucx-shm': 6 };

testEachMode('a dialler killed at any step of the handshake leaves nothing behind', async (t) => {
  const { listener, runtime, peer } = await t.pair(echo);
  const before = await footprint();
  const children = range(STEPS[t.transport]).map((step) =>
    t.child(dieAt, { arg: { address: listener.address, options: t.options, step: step + 1 } }),
  );
  for (const child of children) assert.equal(await child.exited, 'SIGKILL');
  await until(async () => (await footprint()).descriptors === before.descriptors && runtime.stats().peers.length === 1);
  await peer.send('still here');
  assert.equal(String((await peer.recv()).data), 'still here');
});

test("a listener outlives UCX's wire-up request from a dialler that died before it was read", async (t) => {
  const stopAfterAddress = async ({ tell }) => {
    const { prototype } = (await internal('net/handshake-socket')).HandshakeSocket;
    const { send } = prototype;
    prototype.send = function (message, ...rest) {
      send.call(this, message, ...rest);
      if (!('address' in message)) return;
      prototype.send = send;
      process.kill(process.pid, 'SIGSTOP');
    };
    const runtime = await createRuntime({ assist: false });
    const listener = await runtime.listen();
    tell(listener.address);
    // The dead dialler may be accepted first, without UCX, and then lost.
    for (let lost = true; lost; ) lost = await echo({ peer: await listener.accept() }).catch(() => true);
    await runtime.close();
    return 'closed';
  };
  const child = t.child(stopAfterAddress);
  const address = await child.heard();
  // That message says that its endpoint exists, so its request has gone out.
  assert.equal(await t.child(dieAt, { arg: { address, step: 'oneSided' } }).exited, 'SIGKILL');
  await child.stop();
  child.kill('SIGCONT');
  const peer = await (await t.runtime()).connect(address);
  await peer.send('still here');
  assert.deepEqual([String((await peer.recv()).data), peer.transport], ['still here', 'ucx-shm']);
  await peer.close();
  assert.equal(await child.result, 'closed');
});

test('a listener outlives a dialler that UCX can reach in one direction only', async (t) => {
  const [near, far] = await makeHosts(t, 2);
  const ip = (host, line) => t.run([...host.prefix, 'ip', ...line.split(' ')]);
  // The listener's address is on a device that has no route to the dialler.
  await ip(far, 'link add side up type veth peer name end');
  await ip(far, 'link set end up');
  await ip(far, 'address add 10.78.0.1/24 dev side');
  await ip(near, `route add 10.78.0.0/24 via ${far.address}`);
  const options = { transport: 'ucx', ucx: { TLS: 'tcp' }, secret: 's' };
  const address = '10.78.0.1:7000';
  const server = async ({ arg, tell }) => {
    const listener = await (await createRuntime(arg.options)).listen(arg.address);
    tell();
    await echo({ peer: await listener.accept() });
  };
  const neighbour = async ({ peer, heard }) => {
    await heard();
    await peer.send('still here');
    return String((await peer.recv()).data);
  };
  const dialler = async ({ arg }) => {
    const runtime = await createRuntime(arg.options);
    return runtime.connect(arg.address).then(
      ({ transport }) => transport,
      ({ code }) => code,
    );
  };
  await t.child(server, { ...far, arg: { options, address } }).heard();
  const steady = t.child(neighbour, { ...far, connect: { address, options } });
  assert.equal(await steady.heard(), 'ucx-net');
  // UCX looks at routes from version 1.20.
  const outcome = await t.child(dialler, { ...near, arg: { options, address } }).result;
  assert.match(outcome, /^(ucx-net|ERR_UCX_UNAVAILABLE)$/);
  steady.tell();
  assert.equal(await steady.result, 'still here');
});

run();
