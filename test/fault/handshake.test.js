import { assert, createRuntime, echo, footprint, range, until } from '../support/kit.js';
import { run, test, testEachMode } from '../support/suite.js';

/** Dials, and is killed once it has written `step` messages of the handshake. */
const dieAt = async ({ arg: { address, options, step } }) => {
  const { Socket } = await import('node:net');
  const runtime = await createRuntime(options);
  const { write } = Socket.prototype;
  let writes = 0;
  Socket.prototype.write = function (...args) {
    const result = write.apply(this, args);
    if (++writes === step) process.kill(process.pid, 'SIGKILL');
    return result;
  };
  await runtime.connect(address);
};

testEachMode('a dialler killed at any step of the handshake leaves nothing behind', async (t) => {
  const { listener, runtime, peer } = await t.pair(echo);
  const before = await footprint();
  const steps = range(t.transport === 'tcp' ? 3 : 6);
  const children = steps.map((step) =>
    t.child(dieAt, { arg: { address: listener.address, options: t.options, step: step + 1 } }),
  );
  for (const child of children) assert.equal(await child.exited, 'SIGKILL');
  await until(async () => (await footprint()).descriptors === before.descriptors && runtime.stats().peers.length === 1);
  await peer.send('still here');
  assert.equal(String((await peer.recv()).data), 'still here');
});

test("a listener outlives UCX's wire-up request from a dialler that died before it was read", async (t) => {
  const stopAfterAddress = async ({ tell }) => {
    const { Socket } = await import('node:net');
    const { write } = Socket.prototype;
    Socket.prototype.write = function (bytes, ...rest) {
      const result = write.call(this, bytes, ...rest);
      if (bytes.includes('{"address"')) {
        Socket.prototype.write = write;
        process.kill(process.pid, 'SIGSTOP');
      }
      return result;
    };
    const runtime = await createRuntime();
    const listener = await runtime.listen();
    tell(listener.address);
    // The dead dialler may be accepted first, over TCP, and then lost.
    for (let lost = true; lost; ) lost = await echo({ peer: await listener.accept() }).catch(() => true);
    await runtime.close();
    return 'closed';
  };
  const child = t.child(stopAfterAddress);
  const address = await child.heard();
  // Its fifth message says that its endpoint exists, so its request has gone out.
  assert.equal(await t.child(dieAt, { arg: { address, step: 5 } }).exited, 'SIGKILL');
  await child.stop();
  child.kill('SIGCONT');
  const peer = await (await t.runtime()).connect(address);
  await peer.send('still here');
  assert.deepEqual([String((await peer.recv()).data), peer.transport], ['still here', 'ucx-shm']);
  await peer.close();
  assert.equal(await child.result, 'closed');
});

run();
