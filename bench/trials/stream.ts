// Bandwidth of 64 KiB writes through pipeline(), over a ringlane stream or a Unix socket.
import { once } from 'node:events';
import { performance } from 'node:perf_hooks';
import { type Duplex, Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createRuntime } from 'ringlane';
import { dial, listen } from '../contenders/net.js';
import { announce, isServer, parameters, report, startServer } from './trial.js';

const { ringlane, milliseconds } = parameters<{ ringlane: boolean; milliseconds: number }>();
const chunk = Buffer.alloc(64 * 1024, 7);

function count(stream: Duplex): void {
  let bytes = 0;
  stream.on('data', (data: Buffer) => {
    if (data[0] === 7 && data[data.length - 1] === 7) bytes += data.length;
  });
  stream.on('end', () => stream.end(String(bytes)));
}

async function gigabytesPerSecond(stream: Duplex): Promise<number> {
  const start = performance.now();
  let bytes = 0;
  const source = new Readable({
    read(): void {
      const more = performance.now() - start < milliseconds;
      if (more) bytes += chunk.length;
      this.push(more ? chunk : null);
    },
  });
  const [[answer]] = await Promise.all([once(stream, 'data'), pipeline(source, stream)]);
  if (Number(answer) !== bytes) throw new Error(`${bytes} bytes were written, and ${answer} arrived`);
  return bytes / 1e6 / (performance.now() - start);
}

if (!isServer) {
  const { address } = await startServer();
  const peer = ringlane ? await (await createRuntime()).connect(address) : undefined;
  await gigabytesPerSecond(peer?.openStream() ?? dial(address));
  report({ gigabytes: await gigabytesPerSecond(peer?.openStream() ?? dial(address)) });
} else if (ringlane) {
  const listener = await (await createRuntime()).listen();
  announce(listener.address);
  const peer = await listener.accept();
  for (let i = 0; i < 2; i++) count(await peer.acceptStream());
} else {
  announce(await listen(true, count));
}
