// The wire-up of links that share a worker, as RDMA links do. UCX's TCP stands in for the fabric.
import { connect, createServer } from 'node:net';
import { resolveOptions } from '../../dist/src/base/options.js';
import { endsOf, HandshakeSocket, takeOver } from '../../dist/src/net/handshake-socket.js';
import { Network } from '../../dist/src/net/network.js';
import { PIECE_BYTES, settingsFor } from '../../dist/src/net/ucx/library.js';
import { Wireup } from '../../dist/src/net/ucx/wireup.js';
import { assert, footprint, once } from '../support/kit.js';
import { run, test } from '../support/suite.js';

async function startEngine(t) {
  const network = new Network(resolveOptions({ transport: 'ucx' }), assert.ifError);
  await network.start();
  t.cleanup(() => network.stop(new Error('the test is over')));
  const plan = {
    settings: settingsFor('tcp', network.ucx, {}, '127.0.0.1'),
    pieceBytes: PIECE_BYTES.tcp,
    inboundLimit: 1 << 20,
    // Longer than the test's deadline.
    probeTimeoutMs: 1e7,
    features: 0,
    advice: '',
  };
  return { driver: network.drivers[0], plan };
}

/** Returns a wire-up for each engine, and the function that runs both. The second end is passive. */
async function prepareLink(engines, worker) {
  const server = createServer({ pauseOnConnect: true }).listen(0, '127.0.0.1');
  await once(server, 'listening');
  const dialled = connect(server.address().port, '127.0.0.1');
  const [[accepted]] = await Promise.all([once(server, 'connection'), once(dialled, 'connect')]);
  server.close();
  const wireups = [dialled, accepted].map((socket, i) => {
    const [{ driver }, ends] = [engines[i], endsOf(socket)];
    return new Wireup(driver, new HandshakeSocket(takeOver(socket), ends, driver.handoff.sockets));
  });
  const runBoth = () => Promise.all(engines.map(({ plan }, i) => wireups[i].run({ ...plan, worker, passive: i > 0 })));
  return { wireups, runBoth };
}

test('links share a worker, and the passive end makes its endpoint only after the probe', async (t) => {
  const hub = await startEngine(t);
  const costs = [];
  for (const worker of [1, 1, 2]) {
    const { wireups, runBoth } = await prepareLink([await startEngine(t), hub], worker);
    const passive = wireups[1];
    const seen = [];
    passive.connect = (...args) => {
      seen.push(passive.probed);
      return Wireup.prototype.connect.apply(passive, args);
    };
    const before = await footprint();
    assert.deepEqual(await runBoth(), ['', '']);
    costs.push((await footprint()).descriptors - before.descriptors);
    assert.deepEqual([seen, ...wireups.map(({ lanes }) => lanes)], [[true], ['tcp/lo'], ['tcp/lo']]);
  }
  assert.ok(costs[1] < costs[2], `the links took ${costs} descriptors`);
});

test('the passive end waits for no probe from a peer that could not make its endpoint', async (t) => {
  const { wireups, runBoth } = await prepareLink(await Promise.all([startEngine(t), startEngine(t)]), 1);
  wireups[0].connect = () => wireups[0].onStopped('no route');
  assert.deepEqual(await runBoth(), ['here, no route', 'at the peer, no route']);
});

run();
