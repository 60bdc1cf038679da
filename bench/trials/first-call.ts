// From the `import` of a library to the answer to its first call, of a server that is running.
import { performance } from 'node:perf_hooks';
import type { Contender, Spec } from '../contenders/contender.js';
import { announce, isServer, parameters, report, startServer } from './trial.js';

const spec = parameters<Spec>();
const load = async (): Promise<Contender> => (await import(`../contenders/${spec.contender}.js`)).contender;

if (isServer) {
  announce(await (await load()).serve(spec, (message) => message));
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
