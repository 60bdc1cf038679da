// What callers that ask for 1 MiB pages, and do not read, add to their server's resident memory.
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { createRuntime, type Peer } from 'ringlane';
import { announce, isServer, parameters, report, startServer } from './trial.js';

const MIB = 1 << 20;
const CALLS = 100;
const spec = parameters<{ callers: number; maxMemory?: string }>();

// The callers are the second process.
if (isServer) {
  const runtime = await createRuntime();
  announce('');
  const [address] = await once(process, 'message');
  const peers: Peer[] = [];
  while (peers.length < spec.callers) peers.push(await runtime.connect(address));
  for (const peer of peers) for (let i = 0; i < CALLS; i++) void peer.call('page');
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 60_000);
} else {
  const runtime = await createRuntime({ maxMemory: spec.maxMemory });
  const { address } = await runtime.listen();
  const { server: callers } = await startServer();
  let pages = 0;
  runtime.handle('page', () => Buffer.alloc(MIB, ++pages));
  const before = process.memoryUsage.rss();
  callers.send(address);
  const arrived = (): number => runtime.stats().peers.reduce((sum, { callsWaiting }) => sum + callsWaiting, pages);
  for (let last = -1; pages === 0 || arrived() !== last; await sleep(1000)) last = arrived();
  const healthy = await (await createRuntime()).connect(address);
  await healthy.call('page', '', { timeout: 5000 });
  callers.kill('SIGKILL');
  report({ added: (process.resourceUsage().maxRSS * 1024 - before) / MIB, pages });
}
