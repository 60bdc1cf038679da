// An HTTP front end that has numpy filter each posted image, in one of two Python workers. An image is a byte for each
// pixel. It is read into a loan, which Python changes in place. It needs a `python3`, or a virtual environment, with numpy.
//   node dist/examples/image-filter/front-end.js [port]
//   head -c 64 /dev/urandom | curl --data-binary @- '127.0.0.1:PORT/blur?width=8' | od -tu1
import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import type { AddressInfo } from 'node:net';
import { finished } from 'node:stream/promises';
import { createRuntime, type Loan, type RinglaneError } from 'ringlane';

const STATUS: Record<string, number> = {
  BAD_IMAGE: 400,
  ERR_INVALID_ARGUMENT: 400,
  ERR_NO_HANDLER: 404,
  ERR_MESSAGE_TOO_LARGE: 413,
  ERR_TIMEOUT: 504,
};
const LIMITS = { timeout: 10_000 };

const runtime = await createRuntime();
// The compiler leaves the Python where it is.
const filters = new URL('../../../examples/image-filter/filters.py', import.meta.url);
const workers = runtime.spawn(filters, { as: 'processes', count: 2 });
await workers.ready();

async function answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
  const { pathname, searchParams } = new URL(`http://localhost/${request.url?.slice(1)}`);
  let image: Loan | undefined;
  try {
    image = await runtime.loan(Number(request.headers['content-length']), LIMITS);
    let filled = 0;
    for await (const chunk of request) filled += chunk.copy(image.data, filled);
    const meta = { width: searchParams.get('width') ?? '' };
    image = await workers.call(pathname.slice(1), image, { ...LIMITS, meta, borrow: true });
    // The loan goes back only once the socket has done with it.
    await finished(response.end(image.data)).catch(() => {});
  } catch (error) {
    const { code, remoteCode, message } = error as RinglaneError;
    response.writeHead(STATUS[remoteCode ?? code] ?? 503).end(message);
  } finally {
    image?.release();
  }
}

const server = createServer({ keepAliveTimeout: 500 }, answer).listen(Number(process.argv[2] ?? 0), '127.0.0.1');
await once(server, 'listening');
process.once('SIGTERM', () => server.close());
console.log(`http://127.0.0.1:${(server.address() as AddressInfo).port}`);
