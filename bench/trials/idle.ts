// The share of a core that a process uses while its peers say nothing. It covers two heartbeats.
import { setTimeout as sleep } from 'node:timers/promises';
import { createRuntime } from 'ringlane';
import { cpuMicros } from './cpu.js';
import { announce, checkTransport, isServer, parameters, report, startServer } from './trial.js';

const WATCH_MS = 5000;
const runtime = await createRuntime();
if (isServer) {
  announce((await runtime.listen()).address);
} else {
  const { server, address } = await startServer();
  for (let i = 0; i < parameters<{ peers: number }>().peers; i++) checkTransport(await runtime.connect(address));
  await sleep(500);
  const before = cpuMicros(server.pid);
  await sleep(WATCH_MS);
  report({ percent: (cpuMicros(server.pid) - before) / WATCH_MS / 10 });
}
