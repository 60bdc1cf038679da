// One publisher, and subscribers in processes of their own. Each reports every burst that it has read whole, and the
// publisher stays a few bursts ahead of the slowest, so that no contender drops or hoards anything.
import { fork } from 'node:child_process';
import { EventEmitter, once } from 'node:events';
import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { PUBLISHERS } from '../services/publishers.js';
import { ITEM } from '../services/service.js';
import { cpuMicros } from './cpu.js';
import { isServer, parameters, report } from './trial.js';

const BURST = 4096;
const BURSTS_AHEAD = 4;
const PROBE = Buffer.of(1);
const spec = parameters<{ contender: string; subscribers: number; milliseconds: number; warmUp: number }>();
const contender = PUBLISHERS[spec.contender];

if (isServer) {
  let count = 0;
  process.on('disconnect', () => process.exit());
  await contender.subscribe(process.argv[4], (item) => {
    if (
      item.length === PROBE.length ||
      (item.length === ITEM.length && item[63] === ITEM[63] && ++count % BURST === 0)
    ) {
      process.send?.(count / BURST);
    }
  });
} else {
  const publisher = await contender.open();
  const progress = new EventEmitter();
  const read: number[] = Array(spec.subscribers).fill(-1);
  const pids = read.map((_, index) => {
    const child = fork(process.argv[1], [process.argv[2], 'server', publisher.address]);
    child.on('exit', () => process.exit(1));
    return child.on('message', (bursts: number) => {
      read[index] = Math.floor(bursts);
      progress.emit('burst');
    }).pid;
  });
  // Only an item that arrives shows that a subscription is in force.
  for (; read.includes(-1); await sleep(50)) await publisher.publish(PROBE, 1);

  let sent = 0;
  const publishFor = async (milliseconds: number): Promise<void> => {
    for (const end = performance.now() + milliseconds; performance.now() < end; sent++) {
      while (sent - Math.min(...read) >= BURSTS_AHEAD) await once(progress, 'burst');
      await publisher.publish(ITEM, BURST);
    }
    while (Math.min(...read) < sent) await once(progress, 'burst');
  };
  const cpu = (): number => cpuMicros(process.pid, ...pids, ...(publisher.broker ? [publisher.broker] : []));
  await publishFor(spec.warmUp);
  const [before, cpuBefore, start] = [sent, cpu(), performance.now()];
  await publishFor(spec.milliseconds);
  const deliveries = (sent - before) * BURST * spec.subscribers;
  report({ perSecond: (deliveries * 1000) / (performance.now() - start), cpu: (cpu() - cpuBefore) / deliveries });
}
