// From the `import` of a library to the answer to its first call, of a server that is running.
import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Contender, Spec } from '../contenders/contender.js';
import { announce, isServer, parameters, report, startServer } from './trial.js';

const SETTLE_MS = 300;
const spec = parameters<Spec>();
const load = async (): Promise<Contender> => (await import(`../contenders/${spec.contender}.js`)).contender;

if (isServer) {
  const contender = await load();
  const address = await contender.serve(spec, (message) => message);
  // What a server does only for its first caller is not the caller's cost.
  await (await contender.connect(spec, address, process as never)).roundTrip(Buffer.alloc(spec.bytes));
  await sleep(SETTLE_MS);
  announce(address);
} else {
  const { server, address } = await startServer();
  const data = Buffer.alloc(spec.bytes, 1);
  const start = performance.now();
  const client = await (await load()).connect(spec, address, server);
  const answer = await client.roundTrip(data);
  const milliseconds = performance.now() - start;
  if (!data.equals(answer)) throw new Error('the answer differs from its question');
  report({ milliseconds });
}
