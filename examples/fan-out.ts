// Publishes to 50 subscribers, of which one is slow. It holds up nobody, and skips to the latest update.
//   node dist/examples/fan-out.js
import { fork } from 'node:child_process';
import { setTimeout as sleep } from 'node:timers/promises';
import { createRuntime } from 'ringlane';

const SUBSCRIBERS = 50;
const UPDATES = 1000;

const runtime = await createRuntime();

async function subscribe(address: string, slow: boolean): Promise<number> {
  const peer = await runtime.connect(address);
  let count = 0;
  for await (const _ of peer.subscribe('updates', slow ? { overflow: 'latest' } : {})) {
    count++;
    if (slow) await sleep(20);
  }
  return count;
}

const [address] = process.argv.slice(2);
if (address) {
  const [slow, ...others] = await Promise.all(
    Array.from({ length: SUBSCRIBERS }, (_, i) => subscribe(address, i === 0)),
  );
  const complete = others.filter((count) => count === UPDATES).length;
  console.log(`${complete} subscribers got all ${UPDATES} updates; the slow one got ${slow}`);
} else {
  const topic = runtime.topic('updates');
  fork(process.argv[1], [(await runtime.listen()).address]).on('exit', () => runtime.close());
  while (topic.subscribers < SUBSCRIBERS) await sleep(10);
  for (let number = 0; number < UPDATES; number++) topic.publish(Buffer.alloc(1024, number));
  topic.close();
}
