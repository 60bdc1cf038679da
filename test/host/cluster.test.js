import cluster from 'node:cluster';
import { writeFileSync } from 'node:fs';
import { assert, collect, createRuntime, once, range, rejects, sleep, until } from '../support/kit.js';
import { ROOT } from '../support/processes.js';
import { run, test } from '../support/suite.js';

/** Runs `primary` in a process whose workers run `worker`. Both get the kit, and `cluster`, as globals. */
function runCluster(t, primary, worker, env) {
  const script = `${t.directory()}/cluster.mjs`;
  writeFileSync(
    script,
    `import cluster from 'node:cluster';
    import * as kit from ${JSON.stringify(`${ROOT}test/support/kit.js`)};
    Object.assign(globalThis, kit, { cluster });
    await (cluster.isPrimary ? ${primary} : ${worker})();`,
  );
  return t.run([process.execPath, script], { env });
}

async function serveUntilDisconnected() {
  const runtime = await createRuntime();
  runtime.handle('who', () => sleep(2, String(cluster.worker.id)));
  const listener = await runtime.listen(process.env.ADDRESS);
  process.once('message', () => cluster.worker.disconnect()).send(listener.address);
  for await (const _ of listener);
  await runtime.close();
  process.exitCode = 42;
}

test('workers share a port, and are disconnected and replaced under load with no call lost', async (t) => {
  const primary = async () => {
    const start = async () => {
      const worker = cluster.fork();
      await once(worker, 'message');
      return worker;
    };
    const workers = [await start(), await start()];
    const runtime = await createRuntime();
    const clients = range(4).map(() => runtime.client(process.env.ADDRESS, { waitForReady: true }));
    const answered = new Set();
    let stopped = false;
    const load = clients.map(async (client) => {
      while (!stopped) answered.add(Number(await client.call('who')));
    });
    await until(() => answered.size === 2);
    const codes = [];
    for (const side of ['primary', 'worker', 'primary']) {
      const old = workers.shift();
      workers.push(await start());
      if (side === 'primary') old.disconnect();
      else old.send('leave');
      codes.push((await once(old, 'exit'))[0]);
    }
    await until(() => workers.some(({ id }) => answered.has(id)));
    stopped = true;
    await Promise.all(load);
    console.log(...codes, ...new Set(clients.flatMap(({ peers }) => peers.map(({ transport }) => transport))));
    await runtime.close();
    cluster.disconnect();
  };
  const worker = serveUntilDisconnected;
  assert.equal(await runCluster(t, primary, worker, { ADDRESS: '127.0.15.3:7015' }), '42 42 42 shm\n');
});

test('over a shared path, a peer is the worker that answers', async (t) => {
  const primary = async () => {
    const worker = cluster.fork();
    const [address] = await once(worker, 'message');
    const runtime = await createRuntime();
    const peer = await runtime.connect(address);
    console.log(peer.transport, peer.info().pid === worker.process.pid);
    await runtime.close();
    cluster.disconnect();
  };
  assert.equal(await runCluster(t, primary, serveUntilDisconnected, { ADDRESS: `${t.directory()}/s` }), 'shm true\n');
});

test('with port 0 each worker has its own, and its listener ends with it too', async (t) => {
  const primary = async () => {
    const workers = [cluster.fork(), cluster.fork()];
    const addresses = await Promise.all(workers.map(async (worker) => (await once(worker, 'message'))[0]));
    const exits = workers.map(async (worker) => (await once(worker, 'exit'))[0]);
    cluster.disconnect();
    console.log(new Set(addresses).size, ...(await Promise.all(exits)));
  };
  assert.equal(await runCluster(t, primary, serveUntilDisconnected, { ADDRESS: '127.0.0.1:0' }), '2 42 42\n');
});

test('a worker that is disconnected is refused a shared port, rather than left waiting for it', async (t) => {
  const worker = async () => {
    const runtime = await createRuntime();
    const racing = runtime.listen('127.0.15.4:7015').then(collect, () => []);
    await once(cluster.worker.disconnect(), 'disconnect');
    await racing;
    console.log((await rejects(runtime.listen('127.0.15.4:7016'), 'ERR_LISTEN')).message);
  };
  assert.match(await runCluster(t, () => cluster.fork(), worker), /worker has been disconnected/);
});

test('workers form a group', async (t) => {
  const worker = async () => {
    const runtime = await createRuntime();
    const group = await runtime.join({ rank: cluster.worker.id - 1, size: 3, root: '127.0.15.5:7015' });
    console.log(await group.allreduce(cluster.worker.id, 'sum'));
    await runtime.close();
    cluster.worker.disconnect();
  };
  assert.equal(await runCluster(t, () => range(3).map(() => cluster.fork()), worker), '6\n6\n6\n');
});

run();
