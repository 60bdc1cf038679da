// Names with several addresses. Each test runs on a host of its own, with its own /etc/hosts.
import { writeFileSync } from 'node:fs';
import { assert, createRuntime, once, range, rejects, sleep } from '../support/kit.js';
import { makeHosts } from '../support/network.js';
import { run, test } from '../support/suite.js';

const TABLE = `127.0.0.1 localhost
::1 localhost
127.0.0.2 many
127.0.0.3 many
127.0.0.4 many
10.77.0.9 partly-mine
10.77.0.1 partly-mine
`;

async function onHost(t, body, rules) {
  const [host] = await makeHosts(t, 1);
  const table = `${t.directory()}/hosts`;
  writeFileSync(table, TABLE);
  if (rules) await t.run([...host.prefix, 'nft', rules]);
  const script = 'mount --bind "$0" /etc/hosts && exec "$@"';
  return t.child(body, { prefix: [...host.prefix, 'sh', '-c', script, table] }).result;
}

test('localhost reaches a listener on either family, and a listener on localhost is reached by both', async (t) => {
  const body = async () => {
    const [runtime, near] = [await createRuntime(), await createRuntime()];
    runtime.handle('echo', (data) => data);
    const transports = [];
    for (const [listening, ...dialled] of [
      ['127.0.0.1', 'localhost'],
      ['[::1]', 'localhost'],
      ['localhost', '127.0.0.1', '[::1]', 'localhost'],
    ]) {
      const listener = await runtime.listen(`${listening}:0`);
      for (const host of dialled) {
        const address = listener.address.replace(/.*:/, `${host}:`);
        const client = near.client(address);
        await client.call('echo');
        transports.push((await near.connect(address)).transport, ...client.peers.map(({ transport }) => transport));
      }
    }
    return transports;
  };
  assert.deepEqual(await onHost(t, body), Array(10).fill('shm'));
});

test('a name connects by whichever address works, though the others are silent or refuse', async (t) => {
  const body = async () => {
    const [runtime, near] = [await createRuntime(), await createRuntime()];
    const reached = [];
    for (const ip of ['127.0.0.2', '127.0.0.3', '127.0.0.4']) {
      const listener = await runtime.listen(`${ip}:7000`);
      const mute = (await import('node:net')).createServer().listen(7000, ip.endsWith('2') ? '127.0.0.3' : '127.0.0.2');
      await once(mute, 'listening');
      reached.push((await near.connect('many:7000')).info().remoteAddress);
      mute.close();
      await listener.close();
    }
    const { message } = await rejects(near.connect('many:7000'), 'ERR_CONNECT');
    return [reached, message.match(/ECONNREFUSED/g).length];
  };
  assert.deepEqual(await onHost(t, body), [range(3).map((index) => `127.0.0.${index + 2}:7000`), 3]);
});

test('the first address is not given up for being slow', async (t) => {
  const body = async () => {
    const { execFileSync } = await import('node:child_process');
    const runtime = await createRuntime();
    await runtime.listen('127.0.0.2:7000');
    const connecting = runtime.connect('many:7000');
    // Its first SYN is dropped, and the next comes after a second.
    await sleep(600);
    execFileSync('nft', ['flush ruleset']);
    return (await connecting).info().remoteAddress;
  };
  const rules =
    'add table ip test; add chain ip test in { type filter hook input priority 0; }; add rule ip test in ip daddr 127.0.0.2 drop';
  assert.equal(await onHost(t, body, rules), '127.0.0.2:7000');
});

test('a listener that several addresses reach gets one peer, even if it is slow to answer', async (t) => {
  const body = async () => {
    const [runtime, near] = [await createRuntime(), await createRuntime()];
    await runtime.listen('many:7000');
    const { connect, createServer } = await import('node:net');
    let dialled = 0;
    const slow = createServer(async (socket) => {
      dialled++;
      await sleep(700);
      const far = connect(7000, socket.localAddress ?? '127.0.0.2');
      (await import('node:stream')).pipeline(socket, far, socket, () => {});
    }).listen(7001, '0.0.0.0');
    await once(slow.unref(), 'listening');
    await (await near.connect('many:7001')).flush();
    await sleep(700);
    return [dialled, runtime.stats().peers.length];
  };
  assert.deepEqual(await onHost(t, body), [3, 1]);
});

test('a listener takes those addresses of its name that are its own, and a group meets at such a name', async (t) => {
  const body = async () => {
    const runtimes = [await createRuntime({ secret: 's' }), await createRuntime({ secret: 's' })];
    const sums = [];
    for (const root of ['localhost:7001', 'partly-mine:7002']) {
      const groups = await Promise.all(runtimes.map((runtime, rank) => runtime.join({ rank, size: 2, root })));
      sums.push(...(await Promise.all(groups.map((group) => group.allreduce(1, 'sum')))));
    }
    return [(await runtimes[0].listen('partly-mine:7000')).address, sums];
  };
  assert.deepEqual(await onHost(t, body), ['10.77.0.1:7000', [2, 2, 2, 2]]);
});

run();
