// Sends a file to another process in messages of mixed sizes, and compares the two ends' SHA-256.
//   node dist/examples/send-file.js [file]
import { fork } from 'node:child_process';
import { createHash } from 'node:crypto';
import { open } from 'node:fs/promises';
import { createRuntime } from 'ringlane';

const SIZES = [1, 64, 1000, 4096, 70_000, 1 << 20, 5 << 20];
const END = 1;

const runtime = await createRuntime();
const hash = createHash('sha256');

async function receive(address: string): Promise<void> {
  const peer = await runtime.connect(address);
  for await (const { data, tag } of peer) {
    if (tag === END) await peer.send(hash.digest('hex'));
    else hash.update(data);
  }
}

async function send(path: string): Promise<void> {
  const file = await open(path);
  const listener = await runtime.listen();
  fork(process.argv[1], ['--receive', listener.address]);
  const peer = await listener.accept();
  // Large sends from this memory skip a copy. It is free again once a send resolves.
  const buffer = runtime.alloc(Math.max(...SIZES));
  let count = 0;
  for (; ; count++) {
    const { bytesRead } = await file.read(buffer, 0, SIZES[count % SIZES.length]);
    if (bytesRead === 0) break;
    hash.update(buffer.subarray(0, bytesRead));
    await peer.send(buffer.subarray(0, bytesRead));
  }
  await file.close();
  await peer.send('', { tag: END });
  const [here, there] = [hash.digest('hex'), String((await peer.recv()).data)];
  console.log(`${count} messages over ${peer.transport}\nsent     ${here}\nreceived ${there}`);
  if (here !== there) process.exitCode = 1;
}

const [argument = process.execPath, address] = process.argv.slice(2);
await (argument === '--receive' ? receive(address) : send(argument));
await runtime.close();
