// Listening on a Unix socket.
import { once } from 'node:events';
import { chmodSync, lstatSync, rmSync, statSync } from 'node:fs';
import type { ListenOptions, Server } from 'node:net';
import { dirname } from 'node:path';
import { addon, type Handle } from '../../addon/addon.js';
import { pause } from '../../loop/deadline.js';

/** Anyone who can read the folder can hold its lock, so the wait for it is short. */
const LOCK_ATTEMPTS = 100;
const LOCK_PAUSE_MS = 10;

/** Two that start at once must not both take the file for stale, or the second would remove the first's. */
async function lockFolder(folder: string): Promise<Handle | undefined> {
  for (let left = LOCK_ATTEMPTS; left > 0; left--) {
    const lock = addon().lockFolder(folder);
    if (lock) return lock;
    await pause({ timeout: LOCK_PAUSE_MS });
  }
  return undefined;
}

/** Whether it is a socket on which nothing listens. */
function isStale(path: string): boolean {
  if (!lstatSync(path, { throwIfNoEntry: false })?.isSocket()) return false;
  try {
    addon().release(addon().connectUnix(path).handle);
    return false;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === 'ECONNREFUSED';
  }
}

export async function listenOnPath(
  server: Server,
  path: string,
  options: ListenOptions,
  signal: AbortSignal,
): Promise<void> {
  if (path.startsWith('\0')) {
    // Node 20 would pad the name with zeros, and so mean another socket than later Nodes and other programs do.
    await once(
      server.listen({ ...options, exclusive: true, fd: addon().listenForNode(path) } as ListenOptions),
      'listening',
      { signal },
    );
    return;
  }
  // Node would report a missing folder as EACCES.
  statSync(dirname(path));
  const lock = await lockFolder(dirname(path));
  try {
    signal.throwIfAborted();
    if (isStale(path)) rmSync(path, { force: true });
    await once(server.listen({ ...options, path }), 'listening', { signal });
    // The handshake decides who gets in.
    chmodSync(path, 0o666);
  } finally {
    if (lock) addon().release(lock);
  }
}
