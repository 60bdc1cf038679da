// An HTTP front end that hands each posted tensor to the least busy of its sidecar processes, under a deadline.
// On SIGTERM it stops taking requests, finishes those that it has, and then closes.
//   node dist/examples/inference/front-end.js [port]
//   head -c 4096 /dev/zero | curl --data-binary @- -H 'timeout-ms: 500' 127.0.0.1:PORT | od -f
import { fork } from 'node:child_process';
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { buffer } from 'node:stream/consumers';
import { createRuntime, type RinglaneError } from 'ringlane';

const STATUS: Record<string, number> = {
  ERR_TIMEOUT: 504,
  ERR_MESSAGE_TOO_LARGE: 413,
  ERR_INVALID_ARGUMENT: 400,
  BAD_TENSOR: 400,
};

const sidecars = [1, 2].map(() => fork(new URL('sidecar.js', import.meta.url)));
const addresses = await Promise.all(sidecars.map(async (sidecar) => (await once(sidecar, 'message'))[0]));
const client = (await createRuntime()).client(addresses);

async function answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const gone = new AbortController();
  response.on('close', () => gone.abort());
  try {
    const options = { timeout: Number(request.headers['timeout-ms'] ?? 10_000), signal: gone.signal, idempotent: true };
    response.end(await client.call('softmax', await buffer(request), options));
  } catch (error) {
    const { code, remoteCode, message } = error as RinglaneError;
    response.writeHead(STATUS[remoteCode ?? code] ?? 503).end(message);
  }
}

const server = createServer({ keepAliveTimeout: 500 }, answer).listen(Number(process.argv[2] ?? 0), '127.0.0.1');
await once(server, 'listening');
process.once('SIGTERM', () => {
  console.log('draining');
  server.close(() => sidecars.map((sidecar) => sidecar.kill()));
});
console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
