// Bandwidth of 64 KiB writes through pipeline(), over a ringlane stream or a Unix socket.
import { performance } from 'node:perf_hooks';
import { type Duplex, Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { createRuntime } from 'ringlane';
import { Answers } from '../contenders/contender.js';
import { chunkReader } from '../contenders/socket-readers.js';
import { dial, listen } from '../contenders/sockets.js';
import { announce, checkTransport, isServer, parameters, report, startServer } from './trial.js';

/** Opens a stream, and hands each chunk that it reads to `onChunk`, which may keep it. */
type Open = (onChunk: (data: Uint8Array) => void) => Duplex;

const { ringlane, milliseconds } = parameters<{ ringlane: boolean; milliseconds: number }>();
const chunk = Buffer.alloc(64 * 1024, 7);

function count(open: Open): void {
  let bytes = 0;
  const stream = open((data) => {
    if (data[0] === 7 && data[data.length - 1] === 7) bytes += data.length;
  });
  stream.on('end', () => stream.end(String(bytes)));
}

async function gigabytesPerSecond(open: Open): Promise<number> {
  const answers = new Answers();
  const stream = open(answers.deliver);
  const start = performance.now();
  let bytes = 0;
  const source = new Readable({
    read(): void {
      const more = performance.now() - start < milliseconds;
      if (more) bytes += chunk.length;
      this.push(more ? chunk : null);
    },
  });
  const [answer] = await Promise.all([answers.next(), pipeline(source, stream)]);
  const arrived = Number(Buffer.from(answer));
  if (arrived !== bytes) throw new Error(`${bytes} bytes were written, and ${arrived} arrived`);
  return bytes / 1e6 / (performance.now() - start);
}

if (!isServer) {
  const { address } = await startServer();
  const peer = ringlane ? checkTransport(await (await createRuntime()).connect(address)) : undefined;
  const open: Open = (onChunk) => peer?.openStream().on('data', onChunk) ?? dial(address, chunkReader(onChunk));
  await gigabytesPerSecond(open);
  report({ gigabytes: await gigabytesPerSecond(open) });
} else if (ringlane) {
  const listener = await (await createRuntime()).listen();
  announce(listener.address);
  const peer = await listener.accept();
  for (let i = 0; i < 2; i++) {
    const stream = await peer.acceptStream();
    count((onChunk) => stream.on('data', onChunk));
  }
} else {
  announce(await listen(true, (open) => count((onChunk) => open(chunkReader(onChunk)))));
}
