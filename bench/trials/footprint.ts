// What each further peer costs at each end, once it has made a call and gone quiet.
import { readdirSync, readFileSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { createRuntime, type RuntimeOptions } from 'ringlane';
import { announce, checkTransport, isServer, parameters, report, startServer } from './trial.js';

const SETTLE_MS = 1000;
const { peers, options } = parameters<{ peers: number; options?: RuntimeOptions }>();
const runtime = await createRuntime(options);

/** Shared pages count at both ends, and so does garbage that has not been collected. */
function usage(pid: number | undefined): { kib: number; files: number } {
  const kib = Number(/^VmRSS:\s+(\d+)/m.exec(readFileSync(`/proc/${pid}/status`, 'utf8'))?.[1]);
  return { kib, files: readdirSync(`/proc/${pid}/fd`).length };
}

if (isServer) {
  runtime.handle('echo', (data) => data);
  announce((await runtime.listen()).address);
} else {
  const { server, address } = await startServer();
  const add = async (count: number): Promise<ReturnType<typeof usage>[]> => {
    for (let i = 0; i < count; i++) await checkTransport(await runtime.connect(address), options).call('echo', 'x');
    await sleep(SETTLE_MS);
    return [server.pid, process.pid].map(usage);
  };
  // The first pays for what all of them use.
  const before = await add(1);
  const [listener, dialler] = (await add(peers - 1)).map(({ kib, files }, end) => ({
    kib: (kib - before[end].kib) / (peers - 1),
    files: (files - before[end].files) / (peers - 1),
  }));
  report({
    listenerKiB: listener.kib,
    diallerKiB: dialler.kib,
    listenerFiles: listener.files,
    diallerFiles: dialler.files,
  });
}
