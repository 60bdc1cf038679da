import type { Cluster } from 'node:cluster';
import { requireFromPackage } from '../base/package.js';

let disconnection: AbortController | undefined;

/** In a worker of `node:cluster`, a signal that aborts when the worker is disconnected, which tells it to stop serving. */
export function workerDisconnection(): AbortSignal | undefined {
  const { worker } = requireFromPackage('node:cluster') as Cluster;
  if (!worker || disconnection) return disconnection?.signal;
  const controller = new AbortController();
  const abort = (): void => controller.abort(new Error('this cluster worker has been disconnected'));
  if (worker.isConnected()) worker.once('disconnect', abort);
  else abort();
  disconnection = controller;
  return controller.signal;
}
