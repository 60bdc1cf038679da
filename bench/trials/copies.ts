// How often each end copies a message that is sent while its reader's JavaScript is busy.
import { performance } from 'node:perf_hooks';
import { createRuntime, type RuntimeOptions } from 'ringlane';
import { announce, checkTransport, isServer, parameters, report, startServer } from './trial.js';

const BYTES = 1 << 20;
const SPELLS = 10;
const BUSY_MS = 50;
/** `burst` messages are sent in each busy spell. */
const { burst, options } = parameters<{ burst: number; options?: RuntimeOptions }>();
const runtime = await createRuntime(options);
const data = Buffer.alloc(BYTES, 'ringlane');

if (isServer) {
  const listener = await runtime.listen();
  announce(listener.address);
  const peer = await listener.accept();
  for (let spell = 0; spell < SPELLS; spell++) {
    peer.sendSync('busy');
    for (const end = performance.now() + BUSY_MS; performance.now() < end; );
    for (let i = 0; i < burst; i++) if (!data.equals((await peer.recv()).data)) throw new Error('a message changed');
  }
  await peer.send(String(peer.stats().copiedBytes));
} else {
  const peer = checkTransport(await runtime.connect((await startServer()).address), options);
  for (let spell = 0; spell < SPELLS; spell++) {
    await peer.recv();
    await Promise.all(Array.from({ length: burst }, () => peer.send(data)));
  }
  const copied = [Number((await peer.recv()).data), peer.stats().copiedBytes];
  const [reader, sender] = copied.map((bytes) => bytes / (SPELLS * burst * BYTES));
  report({ copies: sender + reader, sender, reader });
}
