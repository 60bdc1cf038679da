// Publishes to 50 subscribers, of which one is slow. Each has its own window, so the slow one holds up nobody:
// when it is backed up, `trySend` says so, and this publisher lets it skip that update.
//   node dist/examples/fan-out.js
import { fork } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { createRuntime, type Peer } from 'ringlane';

const SUBSCRIBERS = 50;
const UPDATES = 1000;
const END = 1;

const runtime = await createRuntime({ window: '256KiB' });

async function subscribe(address: string, slow: boolean): Promise<void> {
  const peer = await runtime.connect(address);
  await peer.send(slow ? 'may skip' : 'needs all');
  let count = 0;
  for await (const { tag } of peer) {
    if (tag === END) await peer.send(String(count));
    else count++;
    if (slow) await sleep(20);
  }
}

async function publish(): Promise<void> {
  const listener = await runtime.listen();
  fork(process.argv[1], [listener.address]);
  const subscribers: { peer: Peer; maySkip: boolean }[] = [];
  for await (const peer of listener) {
    const maySkip = String((await peer.recv()).data) === 'may skip';
    if (subscribers.push({ peer, maySkip }) === SUBSCRIBERS) break;
  }

  const update = Buffer.alloc(4096);
  for (let number = 0; number < UPDATES; number++) {
    update.writeUInt32LE(number);
    for (const { peer, maySkip } of subscribers) if (!peer.trySend(update) && !maySkip) await peer.send(update);
  }

  const counts = await Promise.all(
    subscribers.map(async ({ peer }): Promise<number> => {
      await peer.send('', { tag: END });
      return Number((await peer.recv()).data);
    }),
  );
  const complete = counts.filter((count) => count === UPDATES).length;
  console.log(`${complete} subscribers got all ${UPDATES} updates; the slow one got ${Math.min(...counts)}`);
}

const [address] = process.argv.slice(2);
if (address) await Promise.all(Array.from({ length: SUBSCRIBERS }, (_, index) => subscribe(address, index === 0)));
else await publish();
await runtime.close();
