import { assert, until } from './kit.js';
import { ROOT } from './processes.js';
import { test } from './suite.js';
import './workers.js';

export const PYTHON = process.env.TEST_PYTHON ?? '/usr/bin/python3';
export const HANDLERS = `${ROOT}test/python/handlers.py`;

/** Runs a script, which finds the package in this checkout. `prefix` is a command that starts it. */
export function python(t, args, { env, prefix = [], ...options } = {}) {
  const variables = { PYTHONPATH: `${ROOT}python`, PYTHONDEVMODE: '1', OPENBLAS_NUM_THREADS: '1', ...env };
  return t.start([...prefix, PYTHON, '-u', ...args], { env: variables, ...options });
}

/** Resolves once Python serves handlers.py, with these options of its runtime. */
export async function pythonServer(t, address = `unix:${t.directory()}/python.sock`, options = {}, how = {}) {
  const server = python(t, [HANDLERS, address, JSON.stringify(options)], how);
  await until(() => server.stdout.includes('\n') || server.process.exitCode !== null);
  assert.match(server.stdout, /\n/, server.stderr);
  return Object.assign(server, { address: server.stdout.split('\n')[0] });
}

export async function pythonWorkers(t, { module = HANDLERS, runtime: options, ...rest } = {}) {
  const runtime = await t.runtime(options);
  const env = { ...process.env, OPENBLAS_NUM_THREADS: '1' };
  const workers = runtime.spawn(module, { count: 1, as: 'processes', execPath: PYTHON, env, ...rest });
  await workers.ready();
  assert.deepEqual(new Set(workers.peers.map(({ transport }) => transport)), new Set(['unix']));
  return { runtime, workers, peer: workers.peers[0] };
}

const WAYS = {
  worker: (t) => pythonWorkers(t).then(({ workers, ...rest }) => ({ ...rest, target: workers })),
  path: (t) => connected(t, undefined, {}, 'unix'),
  loopback: (t) => connected(t, '127.0.0.1:0', {}, 'unix'),
  tcp: (t) => connected(t, '127.0.0.1:0', { transport: 'tcp' }, 'tcp'),
};

export async function connected(t, address, options = {}, transport = 'unix') {
  const server = await pythonServer(t, address);
  const runtime = await t.runtime(options);
  const peer = await runtime.connect(server.address);
  assert.deepEqual([peer.transport, peer.info().sharesMemory], [transport, transport === 'unix']);
  return { runtime, peer, target: peer, server };
}

/** `body` gets a `target` to call, which is `peer`, or else the pool that has it. */
export function testEachWay(name, body, ways = ['worker', 'path', 'tcp']) {
  for (const way of ways) test(`${name} [${way}]`, async (t) => body(t, { way, ...(await WAYS[way](t)) }));
}
