import { once } from 'node:events';
import { parentPort, Worker } from 'node:worker_threads';
import type { Start } from './queue.js';

/** A bare number, which is the cheapest thing to post. */
export const start: Start = async (onEcho) => {
  const worker = new Worker(new URL(import.meta.url)).on('message', onEcho);
  await once(worker, 'online');
  return { submit: (number: number) => worker.postMessage(number) };
};

parentPort?.on('message', (number) => parentPort?.postMessage(number));
