import { Piscina } from 'piscina';
import type { Start } from './queue.js';

export const start: Start = async (onEcho) => {
  const pool = new Piscina({
    filename: import.meta.url,
    minThreads: 1,
    maxThreads: 1,
    concurrentTasksPerWorker: 1024,
    recordTiming: false,
  });
  return { submit: (number: number) => void pool.run(number).then(onEcho) };
};

export default function echo(number: number): number {
  return number;
}
